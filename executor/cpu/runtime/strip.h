/* Tiles side by side: the inner loop of a matrix product, for one floating-point type `T`. See tile.h. */

/* Rows of memory that will be wanted soon. Each tile asks for a few more cache lines of them, so that they arrive
 * while the arithmetic goes on. */
typedef struct {
    const char *row;
    i64 rows, row_bytes, stride, bytes_per_tile, done_bytes;
} Ahead;

static inline Ahead spread_over(i64 tiles, const T *first, i64 rows, i64 count, i64 stride) {
    if (count == stride) count *= rows, rows = smaller(rows, 1);
    const i64 lines = ceil_divide((uintptr_t)first % 64 + count * sizeof(T), 64);
    return (Ahead){(const char *)first, rows, lines * 64, stride * sizeof(T), ceil_divide(rows * lines, tiles) * 64};
}

INLINE void fetch_ahead(Ahead *a) {
    for (i64 wanted = a->bytes_per_tile; wanted > 0 && a->rows > 0;) {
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
    Ahead *ahead; /* Or NULL. */
} Strip;

/* Indexed by `tile_number`. */
extern void (*const TYPED(d2s_strips)[])(const Strip *);
