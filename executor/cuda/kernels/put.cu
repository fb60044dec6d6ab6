/* `order` sorts the indices, stably. One thread makes all the writes to one element, in their order, so the result
 * is NumPy's, and the same on every run. */
extern "C" __global__ void put(T *x, const T *update, const i64 *index, const i64 *order, i64 count, i64 before,
                               i64 along, i64 after, b8 accumulate) {
    FOR_EACH(i64, i, before * count * after) {
        const i64 inner = i % after, first = i / after % count, outer = i / after / count;
        const i64 position = index[order[first]];
        if ((first > 0 && index[order[first - 1]] == position) || position < 0 || position >= along) continue;
        T *const target = x + (outer * along + position) * after + inner;
        T value = *target;
        for (i64 next = first; next < count && index[order[next]] == position; next++) {
            const T written = update[(outer * count + order[next]) * after + inner];
            value = accumulate ? PLUS(value, written) : written;
        }
        *target = value;
    }
}
