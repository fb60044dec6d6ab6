/* The primitives that are not fused. */
#include "internal.h"

#include "philox.h"

void d2s_check_index(Call *call, int failure, i64 *result, const i64 *index, i64 count, i64 size, int wrap) {
    for (i64 i = 0; i < count; i++) {
        const i64 position = d2s_position(call, failure, index[i], size, wrap);
        if (result) result[i] = position;
    }
}

enum { MASK_RUN = 64 };

INLINE int count_in_run(const b8 *mask) {
    u8 count = 0;
    _Pragma("omp simd reduction(+ : count)") for (int i = 0; i < MASK_RUN; i++) count += mask[i] != 0;
    return count;
}

INLINE int any_in_run(const b8 *mask) {
    u64 words[MASK_RUN / 8], any = 0;
    memcpy(words, mask, MASK_RUN);
    _Pragma("GCC unroll 8") for (int i = 0; i < MASK_RUN / 8; i++) any |= words[i];
    return any != 0;
}

i64 d2s_nonzero(i64 *positions, const b8 *mask, i64 count) {
    i64 found = 0, first = 0;
    if (!positions) {
        for (; first + MASK_RUN <= count; first += MASK_RUN) found += count_in_run(mask + first);
        for (; first < count; first++) found += mask[first] != 0;
        return found;
    }
    while (count >= MASK_RUN && !any_in_run(mask + count - MASK_RUN)) count -= MASK_RUN;
    while (count && !mask[count - 1]) count--; /* Each position is written before it is known to count. */
    for (; first < count; first += 8) {
        while (first % MASK_RUN == 0 && first + MASK_RUN <= count && !any_in_run(mask + first)) first += MASK_RUN;
        u64 eight = 1;
        if (first + 8 <= count) memcpy(&eight, mask + first, 8);
        for (i64 i = first; eight && i < smaller(first + 8, count); i++) positions[found] = i, found += mask[i] != 0;
    }
    return found;
}

void d2s_random_bits(i32 *result, i64 count, i64 key, i64 counter) {
    for (i64 first = 0; first < count; first += 4 * LANES) {
        u32 words[LANES][4];
        SIMD for (int lane = 0; lane < LANES; lane++) philox(words[lane], key, (u64)counter + first / 4 + lane);
        memcpy(result + first, words, smaller(4 * LANES, count - first) * sizeof *result);
    }
}

/* A strided copy or addition, made in dense runs of `run` elements. */
typedef struct {
    int rank, accumulate;
    const i64 *sizes, *to_strides, *from_strides;
    void *to;
    const void *from;
    i64 run, shares;
} Transfer;

static void transfer(Task *transfer_share, Transfer t) {
    i64 count = 1;
    for (int axis = 0; axis < t.rank; axis++) count *= t.sizes[axis];
    for (t.run = 1; t.rank > 0; t.run *= t.sizes[--t.rank]) {
        const int last = t.rank - 1;
        if (t.sizes[last] != 1 && (t.to_strides[last] != t.run || t.from_strides[last] != t.run)) break;
    }
    for (; t.rank > 1 && t.sizes[0] == 1; t.rank--) t.sizes++, t.to_strides++, t.from_strides++;
    t.shares = count >= WORK_PER_TASK / 4 ? d2s_threads() : 1;
    if (count) d2s_parallel(transfer_share, &t, t.shares);
}

#define PLUS(a, b) ((a) | (b))
#define LOWEST 0
#define HIGHEST 1
#define T b8
#include "primitives.h"

#undef PLUS
#undef LOWEST
#undef HIGHEST
#define PLUS(a, b) ((a) + (b))
#define LOWEST (T)((u64)((T)-1 < 0) << (8 * sizeof(T) - 1)) /* The sign bit, if there is one. */
#define HIGHEST (T)~LOWEST
#define T u8
#include "primitives.h"
#define T i8
#include "primitives.h"
#define T i32
#include "primitives.h"
#define T i64
#include "primitives.h"

#undef LOWEST
#undef HIGHEST
#define LOWEST -INFINITY
#define HIGHEST INFINITY
#define T f32
#include "primitives.h"
#define T f64
#include "primitives.h"

/* Only the functions that move elements are ever called on a type that is widened, or taken apart, to compute. */
#define ONLY_MOVES
#define T f16
#include "primitives.h"
#define T c64
#include "primitives.h"
#define T c128
#include "primitives.h"
