/* Tiles side by side: the inner loop of a matrix product, for one floating-point type `T`. See tile.h. */

/* Rows of memory that will be wanted soon. Each tile asks for `lines_per_tile` more cache lines of them, so that
 * they arrive while the arithmetic goes on. */
typedef struct {
    const char *row;
    i64 rows, row_bytes, stride, lines_per_tile, done_bytes;
} Ahead;

static inline Ahead spread_over(i64 tiles, const T *first, i64 rows, i64 count, i64 stride) {
    if (count == stride) count *= rows, rows = smaller(rows, 1);
    const i64 bytes = count * sizeof(T) + 63;
    return (Ahead){(const char *)first, rows, bytes, stride * sizeof(T), ceil_divide(rows * (bytes / 64 + 1), tiles)};
}

INLINE void fetch_ahead(Ahead *a) {
    for (i64 lines = a->lines_per_tile; lines > 0 && a->rows > 0;) {
        i64 done = a->done_bytes;
        for (; lines > 0 && done < a->row_bytes; lines--, done += 64) __builtin_prefetch(a->row + done, 0, 2);
        if (done >= a->row_bytes) a->row += a->stride, a->rows--, done = 0;
        a->done_bytes = done;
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
