extern "C" __global__ void random_bits(i32 *result, i64 count, i64 key, i64 counter) {
    FOR_EACH(i64, i, (count + 3) / 4) {
        u32 words[4];
        philox(words, (u64)key, (u64)counter + i);
        for (int word = 0; word < 4; word++)
            if (4 * i + word < count) result[4 * i + word] = (i32)words[word];
    }
}
