/* The primitives that are not fused. */
#include "internal.h"

#include "philox.h"

void d2s_check_index(Call *call, int failure, i64 *result, const i64 *index, i64 count, i64 size, int wrap) {
    if (!result && count >= LANES) { /* Vectors can tell that none is outside. */
        const i64 lowest = wrap ? -size : 0;
        i64 is_outside = 0;
        _Pragma("omp simd reduction(| : is_outside)") for (i64 i = 0; i < count; i++)
            is_outside |= (index[i] < lowest) | (index[i] >= size);
        if (!is_outside) return;
    }
    for (i64 i = 0; i < count; i++) {
        const i64 position = d2s_position(call, failure, index[i], size, wrap);
        if (result) result[i] = position;
    }
}

enum { MASK_RUN = 64 };

INLINE int any_in_run(const b8 *mask) {
    u64 words[MASK_RUN / 8], any = 0;
    memcpy(words, mask, MASK_RUN);
    _Pragma("GCC unroll 8") for (int i = 0; i < MASK_RUN / 8; i++) any |= words[i];
    return any != 0;
}

/* NumPy takes any byte but zero for true. Each such byte gets its top bit set. */
INLINE int count_in_run(const b8 *mask) {
    const u64 low = 0x7f7f7f7f7f7f7f7f;
    u64 words[MASK_RUN / 8], counts = 0;
    memcpy(words, mask, MASK_RUN);
    _Pragma("GCC unroll 8") for (int i = 0; i < MASK_RUN / 8; i++)
        counts += ((((words[i] & low) + low) | words[i]) & ~low) >> 7;
    return counts * 0x0101010101010101 >> 56;
}

static i64 count_true(const b8 *mask, i64 first, i64 end) {
    i64 found = 0;
    for (; first + MASK_RUN <= end; first += MASK_RUN)
        if (any_in_run(mask + first)) found += count_in_run(mask + first);
    for (; first < end; first++) found += mask[first] != 0;
    return found;
}

static void find_true(i64 *positions, const b8 *mask, i64 first, i64 count) {
    i64 found = 0;
    while (count - first >= MASK_RUN && !any_in_run(mask + count - MASK_RUN)) count -= MASK_RUN;
    while (count > first && !mask[count - 1]) count--; /* Each position is written before it is known to count. */
    for (; first < count; first += 8) {
        while (first % MASK_RUN == 0 && first + MASK_RUN <= count && !any_in_run(mask + first)) first += MASK_RUN;
        u64 eight = 1;
        if (first + 8 <= count) memcpy(&eight, mask + first, 8);
        for (i64 i = first; eight && i < smaller(first + 8, count); i++) positions[found] = i, found += mask[i] != 0;
    }
}

/* A long mask is searched in parts, most by the thread whose kernel wrote them and whose cache has them. */
enum { MASK_PARTS = 16 };
typedef struct {
    i64 *positions;
    const b8 *mask;
    i64 count, part, found[MASK_PARTS];
} Search;

static void search_part(void *job, i64 part, int thread) {
    Search *s = job;
    const i64 first = smaller(part * s->part, s->count), end = smaller(first + s->part, s->count);
    if (!s->positions) s->found[part] = count_true(s->mask, first, end);
    i64 before = 0;
    for (i64 i = 0; s->positions && i < part; i++) before += s->found[i];
    if (s->positions && s->found[part]) find_true(s->positions + before, s->mask, first, end);
}

i64 d2s_nonzero(i64 *positions, const b8 *mask, i64 count) {
    if (count < WORK_PER_TASK) return positions ? (find_true(positions, mask, 0, count), 0) : count_true(mask, 0, count);
    Search search = {NULL, mask, count, ceil_divide(count, MASK_PARTS * MASK_RUN) * MASK_RUN};
    d2s_parallel(search_part, &search, MASK_PARTS);
    if ((search.positions = positions)) d2s_parallel(search_part, &search, MASK_PARTS);
    i64 total = 0;
    for (int part = 0; part < MASK_PARTS; part++) total += search.found[part];
    return total;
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

static inline int is_short_line(int rank, const i64 *sizes) { return rank == 1 && *sizes && *sizes < WORK_PER_TASK / 4; }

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
#define T bf16
#include "primitives.h"
#define T c64
#include "primitives.h"
#define T c128
#include "primitives.h"
