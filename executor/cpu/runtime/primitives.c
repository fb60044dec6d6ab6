/* The primitives that are not fused. */
#include "internal.h"

void d2s_check_index(Call *call, int failure, i64 *result, const i64 *index, i64 count, i64 size, int wrap) {
    for (i64 i = 0; i < count; i++) {
        if (index[i] >= size || index[i] < (wrap ? -size : 0)) d2s_fail(call, failure, 2, (i64[]){index[i], size});
        if (result) result[i] = index[i] < 0 ? index[i] + size : index[i];
    }
}

i64 d2s_nonzero(i64 *positions, const b8 *mask, i64 count) {
    i64 found = 0;
    for (i64 i = 0; i < count; i++) {
        if (mask[i] && positions) positions[found] = i;
        found += mask[i] != 0;
    }
    return found;
}

/* Philox4x32-10: four words per counter. */
void d2s_random_bits(i32 *result, i64 count, i64 key, i64 counter) {
    for (i64 first = 0; first < count; first += 4 * LANES) {
        uint32_t words[LANES][4];
        SIMD for (int lane = 0; lane < LANES; lane++) {
            const uint64_t position = (uint64_t)counter + first / 4 + lane;
            uint32_t a = position, b = position >> 32, c = 0, d = 0, key_low = key, key_high = (uint64_t)key >> 32;
#pragma GCC unroll 10
            for (int round = 0; round < 10; round++, key_low += 0x9E3779B9, key_high += 0xBB67AE85) {
                const uint64_t left = (uint64_t)a * 0xD2511F53, right = (uint64_t)c * 0xCD9E8D57;
                a = right >> 32 ^ b ^ key_low, b = right, c = left >> 32 ^ d ^ key_high, d = left;
            }
            words[lane][0] = a, words[lane][1] = b, words[lane][2] = c, words[lane][3] = d;
        }
        memcpy(result + first, words, smaller(4 * LANES, count - first) * sizeof *result);
    }
}

/* Take off the trailing axes that are dense on both sides; return how many elements they hold. */
static i64 dense_run(int *rank, const i64 *sizes, const i64 *to_strides, const i64 *from_strides) {
    i64 run = 1;
    for (int last; (last = *rank - 1) >= 0; --*rank) {
        if (sizes[last] != 1 && (to_strides[last] != run || from_strides[last] != run)) break;
        run *= sizes[last];
    }
    return run;
}

#define PLUS(a, b) ((a) | (b))
#define T b8
#define LOWEST 0
#define HIGHEST 1
#include "primitives.h"

#undef PLUS
#define PLUS(a, b) ((a) + (b))
#define T u8
#define LOWEST 0
#define HIGHEST UINT8_MAX
#include "primitives.h"

#define T i8
#define LOWEST INT8_MIN
#define HIGHEST INT8_MAX
#include "primitives.h"

#define T i32
#define LOWEST INT32_MIN
#define HIGHEST INT32_MAX
#include "primitives.h"

#define T i64
#define LOWEST INT64_MIN
#define HIGHEST INT64_MAX
#include "primitives.h"

/* Only the functions that move elements are ever called on float16. */
#define T f16
#define LOWEST 0
#define HIGHEST 0
#include "primitives.h"

#define T f32
#define LOWEST -INFINITY
#define HIGHEST INFINITY
#include "primitives.h"

#define T f64
#define LOWEST -INFINITY
#define HIGHEST INFINITY
#include "primitives.h"
