/* Tiles side by side: the inner loop of a matrix product, for one floating-point type `T`. See tile.h. */

/* Rows of memory that will be wanted soon. They are asked for a few cache lines at a *turn*, so that they arrive while
 * the arithmetic goes on: a core that asks for many at once stands still until most have come. */
typedef struct {
    const char *row;
    i64 rows, row_bytes, stride, bytes_per_turn, done_bytes;
} Ahead;

enum { STEPS_PER_TURN = 32 }; /* Along the depth. */

static inline i64 turns_in(i64 tiles, i64 depth) { return tiles * ceil_divide(depth, STEPS_PER_TURN); }

static __attribute__((noinline)) Ahead spread_over(i64 turns, const T *first, i64 rows, i64 count, i64 stride) {
    if (count == stride) count *= rows, rows = smaller(rows, 1);
    const i64 lines = ceil_divide((uintptr_t)first % 64 + count * sizeof(T), 64);
    return (Ahead){(const char *)first, rows, lines * 64, stride * sizeof(T), ceil_divide(rows * lines, turns) * 64};
}

INLINE void fetch_ahead(Ahead *a) {
    for (i64 wanted = a->bytes_per_turn; wanted > 0 && a->rows > 0;) {
        const i64 done = a->done_bytes, end = smaller(done + wanted, a->row_bytes);
        for (const char *line = a->row + done; line < a->row + end; line += 64) __builtin_prefetch(line, 0, 2);
        wanted -= end - done, a->done_bytes = end;
        if (end == a->row_bytes) a->row += a->stride, a->rows--, a->done_bytes = 0;
    }
}

typedef struct {
    const T *x, *y, *addend;
    T *result;
    i64 x_row_stride, x_depth_stride, y_stride, panel_stride, addend_stride, result_stride, depth, tiles;
    Ahead *within_tiles, *between_tiles; /* Where each takes its turns. Either may be NULL. */
} Strip;

/* Indexed by `tile_number`. */
extern void (*const TYPED(d2s_strips)[])(const Strip *);
