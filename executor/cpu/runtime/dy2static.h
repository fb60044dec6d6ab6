/* What generated programs and kernels see of the runtime. */
#ifndef DY2STATIC_H
#define DY2STATIC_H

#include <stddef.h>
#include <stdint.h>

#include "scalar_math.h"

enum { MAX_RANK = 12, MAX_DETAILS = 256, LANES = 16, MAX_THREADS = 256 };

/* ---- Values ---- */

/* A counted reference to a buffer or a list. NULL stands for memory that the caller lent. */
typedef struct Object Object;
struct Object {
    _Atomic long references;
    int size_class;                /* Of a buffer, whose data starts one cache line after this header. */
    void (*destroy)(Object *self); /* Of anything else. */
    Object *next_free;
};

#define WORD_MEMBER(T) T T;
typedef union {
    void *pointer;
    FOR_EACH_REAL(WORD_MEMBER)
    c64 c64;
} Word;

/* A value in transit. A scalar is held in `data` itself; a tensor is dense. */
typedef struct {
    Object *owner;
    union {
        struct {
            Word data;
            i64 sizes[MAX_RANK];
        };
        c128 wide; /* The one scalar that is longer than a word takes the place of the first size too. */
    };
} Slot;

/* ---- One run of a program ---- */

typedef struct Call Call;
struct Call {
    void (*host)(Call *, int number, Slot *given, Slot *returned);
    int (*is_interrupted)(Call *);
    i64 work_until_poll;
    Object *scratch;
    struct Failure *failure;
    void *context;
    b8 is_due; /* Set by each look for an interrupt. */
    struct Spares *spares;
};

typedef void Program(Call *, Object **refs, Slot *in, Slot *out);

/* Abandon the run. Numbers from zero up are the program's own. */
enum { FAILED_TO_ALLOCATE = -1, FAILED_IN_HOST = -2, SUCCEEDED = -3 };
_Noreturn void d2s_fail(Call *, int number, int detail_count, const i64 *details);

/* Abandon the run if Ctrl-C was pressed. Work, in additions, is counted so that this is asked only now and then. */
void d2s_check_interrupt(Call *);
static inline void d2s_count_work(Call *call, i64 work) {
    if (call->work_until_poll < 0) d2s_check_interrupt(call);
    call->work_until_poll -= work;
}

/* Called once per iteration of a loop, so that an endless one can be interrupted. */
static inline void d2s_poll(Call *call) { d2s_count_work(call, 1000); }

/* The same for a loop of a few instructions, whose `ticks` can stay in a register. */
enum { TICKS = 4096 };
INLINE void d2s_tick(Call *call, i64 *ticks) {
    if (__builtin_expect(--*ticks < 0, 0)) d2s_count_work(call, (*ticks = TICKS) * 64);
}

/* The ticks of many steps at once, from `first` on. Returns where those end. */
INLINE i64 d2s_stretch(Call *call, i64 *ticks, i64 first, i64 end) {
    const i64 count = smaller(end - first, TICKS);
    if (__builtin_expect((*ticks -= count) < 0, 0)) d2s_count_work(call, (*ticks = TICKS - 1) * 128);
    return first + count;
}

INLINE b8 d2s_is_due(Call *call) { return __builtin_expect(call->is_due, 0) ? (call->is_due = 0, 1) : 0; }

/* A checked index, counted from the front. */
INLINE i64 d2s_position(Call *call, int failure, i64 index, i64 size, int wrap) {
    if (__builtin_expect((u64)index < (u64)size, 1)) return index;
    if (!wrap || (u64)(index + size) >= (u64)size) d2s_fail(call, failure, 2, (i64[]){index, size});
    return index + size;
}

/* ---- Memory ---- */

void *d2s_allocate(Call *, Object **ref, i64 bytes);
i64 d2s_count(Call *, int rank, const i64 *sizes);
Object *d2s_retain(Object *);
void d2s_drop(Object **ref);
/* The same, but the run may keep a small buffer for its own next request. */
void d2s_release(Call *, Object **ref);
/* `data` itself if `*ref` is the only reference to it, else a copy, which replaces `*ref`. */
void *d2s_writable(Call *, Object **ref, void *data, i64 bytes);
/* As `d2s_allocate`, but takes over `data` if `*dying` is the only reference to it. */
void *d2s_reuse(Call *, Object **ref, i64 bytes, Object **dying, void *data);

static inline Object *take(Object **ref) {
    Object *object = *ref;
    *ref = NULL;
    return object;
}

/* ---- Lists ---- */

/* Each entry is a word that says whether it is filled, then a Slot cut short after the sizes in use. */
typedef struct {
    Object object;
    i64 entry_bytes, extent, capacity;
    char *entries;
    Object *home, *storage; /* The buffer that holds the list and its first entries, and the one that they grow into. */
} List;

void d2s_list_new(Call *, Object **ref, int rank, i64 expected);
void d2s_list_grow(Call *, List *);
/* Empty a slot of `*ref`, copying the list if it is shared. With `fill`, the caller then fills the slot. */
Slot *d2s_list_open(Call *, Object **ref, i64 index, int fill);

/* A loop over single elements spends most of its gradient's time in these. */
INLINE i64 *list_entry(const List *list, i64 index) { return (i64 *)(list->entries + index * list->entry_bytes); }
INLINE i64 d2s_list_extent(Object *list) { return ((List *)list)->extent; }

INLINE b8 d2s_list_has(Object *list, i64 index) {
    return (u64)index < (u64)d2s_list_extent(list) && *list_entry((List *)list, index);
}

static inline const Slot *d2s_list_get(Call *call, int failure, Object *list, i64 index) {
    if (!d2s_list_has(list, index)) d2s_fail(call, failure, 2, (i64[]){index, d2s_list_extent(list)});
    return (Slot *)(list_entry((List *)list, index) + 1);
}

/* As `d2s_list_open`, to fill the slot. Most stores append, or replace a scalar, and take no call. */
INLINE Slot *d2s_list_put(Call *call, Object **ref, i64 index) {
    List *const list = (List *)*ref;
    if (__builtin_expect(list->object.references == 1 && (u64)index < (u64)list->capacity, 1)) {
        i64 *const entry = list_entry(list, index);
        if (!*entry || !((Slot *)(entry + 1))->owner) {
            *entry = 1;
            if (index >= list->extent) list->extent = index + 1;
            return (Slot *)(entry + 1);
        }
    }
    return d2s_list_open(call, ref, index, 1);
}

/* Make room for one more element, so that appending it cannot fail. */
static inline void d2s_list_reserve(Call *call, Object *list) {
    if (((List *)list)->extent == ((List *)list)->capacity) d2s_list_grow(call, (List *)list);
}

static inline void d2s_list_append(Object *list, const Slot *item, int rank) {
    i64 *const entry = list_entry((List *)list, ((List *)list)->extent++);
    *entry = 1;
    __builtin_memcpy(entry + 1, item, offsetof(Slot, sizes) + rank * sizeof(i64));
}

/* ---- Kernels ---- */

/* Combine `count` elements of `more` into `total`; without `more`, set them to the starting value. */
typedef void (*Fold)(void *total, const void *more, i64 count);

typedef struct {
    void (*rows)(const Word *args, i64 begin, i64 end, char *scratch);
    int argument_count, cost, scratch_rows;
    /* Totals across rows come first among the arguments, each as a pointer and a count. */
    int total_count;
    const Fold *folds;
    const int *item_sizes;
} Kernel;

void d2s_launch(Call *, const Kernel *, const Word *args, i64 rows, i64 length);
void d2s_launch_near(Call *, const Kernel *, const Word *args, i64 rows, i64 length);
void d2s_launch_whole(Call *, const Kernel *, const Word *args, i64 rows, i64 length);

/* One short row, of a kernel that has no scratch and starts its own totals, needs nothing of a launch. */
INLINE void d2s_launch_lightly(__typeof__(d2s_launch) launch, Call *call, const Kernel *kernel, const Word *args,
                               i64 rows, i64 length) {
    if (rows > 1 || length > 1024) return launch(call, kernel, args, rows, length);
    kernel->rows(args, 0, rows, NULL);
}

/* An odd number of cache lines, so that scratch rows do not all fall into the same cache sets. */
static inline i64 scratch_row_bytes(i64 length) { return ((length * 16 + 63) / 64 | 1) * 64; }
static inline char *scratch_row(char *scratch, i64 length, int number) {
    return scratch + number * scratch_row_bytes(length);
}

#define SIMD _Pragma("omp simd")
#define DECLARE_LANES(T, name, start) \
    T name[LANES];                    \
    SIMD for (int lane = 0; lane < LANES; lane++) name[lane] = start

/* ---- Loops with independent steps ---- */

/* An array of the caller's. Step `i` touches `span` of its rows, from `first_row + slope * i` on. */
typedef struct {
    void *data;
    i64 first_row, slope, span, row_bytes, item_bytes;
} Lent;

typedef struct {
    void (*run)(Call *, Object **refs, const void *captured, const Lent *, i64 first, i64 end);
    const void *captured;
    const Lent *lent;
    int lent_count, ref_count;
} Steps;

/* Runs them all. Returns how often the loop may now be run directly, having been too short for threads. */
int d2s_spread(Call *, Object **refs, const Steps *, i64 count);

/* ---- The other primitives ---- */

typedef struct {
    const void *data;
    i64 row_stride, column_stride;
    const i64 *batch_strides;
    int is_packed;
} Matrix;

typedef struct {
    i64 rows, columns, depth;
    int batch_rank;
    const i64 *batch_sizes;
    Matrix x, y;
    void *result;
    const void *addend; /* NULL, or rows to add to the results. They may be the results' own memory. */
    i64 addend_stride;
} Product;

typedef struct {
    void *image, *patches;
    i64 planes, height, width, window_height, window_width, rows, columns;
    i64 stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
} Patches;

/* `maps` is the result of convolving `images` with `weights`, or its gradient. Each function writes one of the three.
 */
typedef struct {
    void *images, *weights, *maps;
    i64 batch, channels, height, width, filters, rows, columns, window_height, window_width;
    i64 stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x, groups;
} Convolution;

void d2s_conv2d(Call *, const Convolution *);
void d2s_conv2d_input_gradient(Call *, const Convolution *);
void d2s_conv2d_weight_gradient(Call *, const Convolution *);

void d2s_check_index(Call *, int failure, i64 *result, const i64 *index, i64 count, i64 size, int wrap);
/* Finds the `positions` of the true elements; or, if that is NULL, returns how many there are. */
i64 d2s_nonzero(i64 *positions, const b8 *mask, i64 count);
void d2s_random_bits(i32 *result, i64 count, i64 key, i64 counter);

#define FOLD_LANES(name, T)                                                                   \
    INLINE T name##_lanes_##T(const T *lanes) {                                               \
        T half[8], quarter[4];                                                                \
        SIMD for (int i = 0; i < 8; i++) half[i] = name##_##T(lanes[i], lanes[i + 8]);        \
        SIMD for (int i = 0; i < 4; i++) quarter[i] = name##_##T(half[i], half[i + 4]);       \
        return name##_##T(name##_##T(quarter[0], quarter[2]), name##_##T(quarter[1], quarter[3])); \
    }                                                                                         \
    void d2s_##name##_##T(void *total, const void *more, i64 count);

/* An axis is described by the element counts `before`, `along` and `after` it. */
#define DECLARE_FOR(T)                                                                                     \
    INLINE T reduce_sum_##T(T a, T b) { return a + b; }                                                    \
    INLINE T reduce_max_##T(T a, T b) { return (a > b) | (a != a) ? a : b; }                               \
    INLINE T reduce_min_##T(T a, T b) { return (a < b) | (a != a) ? a : b; }                               \
    FOLD_LANES(reduce_sum, T) FOLD_LANES(reduce_max, T) FOLD_LANES(reduce_min, T)                          \
    INLINE T flush_##T(T *lanes) {                                                                         \
        T total = reduce_sum_lanes_##T(lanes);                                                             \
        SIMD for (int i = 0; i < LANES; i++) lanes[i] = 0;                                                 \
        return total;                                                                                      \
    }                                                                                                      \
    void d2s_iota_##T(T *result, i64 count);                                                               \
    void d2s_argmax_##T(Call *, i64 *result, const T *x, i64 before, i64 along, i64 after, int largest);   \
    void d2s_argsort_##T(Call *, i64 *result, const T *x, i64 before, i64 along, i64 after, int descending); \
    void d2s_cumsum_##T(Call *, T *result, const T *x, i64 before, i64 along, i64 after);                  \
    void d2s_matmul_##T(Call *, const Product *);                                                          \
    void d2s_pack_##T(T *panels, const T *y, i64 depth, i64 columns, i64 row_stride, i64 column_stride);   \
    void d2s_unfold_##T(const Patches *);                                                                  \
    void d2s_fold_##T(const Patches *);

#define DECLARE_MOVES(T)                                                                                   \
    void d2s_copy_##T(int rank, const i64 *sizes, T *to, const i64 *to_strides, const T *from, const i64 *); \
    void d2s_add_##T(int rank, const i64 *sizes, T *to, const i64 *to_strides, const T *from, const i64 *); \
    void d2s_take_##T(Call *, int failure, T *result, const T *x, const i64 *index, i64 count, i64 before, \
                      i64 along, i64 after);                                                               \
    void d2s_put_##T(Call *, int failure, T *x, const T *update, const i64 *index, i64 count, i64 before,  \
                     i64 along, i64 after, int accumulate);                                                \
    void d2s_store_where_##T(T *x, const T *update, int stride, const b8 *mask, i64 count);

FOR_EACH_REAL(DECLARE_FOR)
FOR_EACH_REAL(DECLARE_MOVES)
FOR_EACH_COMPLEX(DECLARE_MOVES)

#endif
