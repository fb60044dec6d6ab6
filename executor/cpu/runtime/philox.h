/* Philox4x32-10 (Salmon et al., 2011): four random words for each key and counter, on the CPU and the GPU alike. */
#define PHILOX_ROUND                                                                 \
    left = (u64)a * 0xD2511F53, right = (u64)c * 0xCD9E8D57;                         \
    a = (u32)(right >> 32) ^ b ^ key_low, b = (u32)right;                            \
    c = (u32)(left >> 32) ^ d ^ key_high, d = (u32)left;                             \
    key_low += 0x9E3779B9, key_high += 0xBB67AE85;

INLINE void philox(u32 *words, u64 key, u64 counter) {
    u32 a = (u32)counter, b = (u32)(counter >> 32), c = 0, d = 0, key_low = (u32)key, key_high = (u32)(key >> 32);
    u64 left, right;
    /* Written out, so that a loop around this vectorises. */
    PHILOX_ROUND PHILOX_ROUND PHILOX_ROUND PHILOX_ROUND PHILOX_ROUND
    PHILOX_ROUND PHILOX_ROUND PHILOX_ROUND PHILOX_ROUND PHILOX_ROUND
    words[0] = a, words[1] = b, words[2] = c, words[3] = d;
}
