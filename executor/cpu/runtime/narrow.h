/* Products too narrow to fill a tile, for one floating-point type `T`. See matmul.h. */

enum { DOTS_AT_ONCE = 4 };

/* One vector with each of `count` others. */
INLINE void dots(T *to, i64 to_stride, int accumulate, const T *one, const T *others, i64 stride, i64 depth,
                 const int count) {
    Vector even[DOTS_AT_ONCE] = {0}, odd[DOTS_AT_ONCE] = {0};
    i64 k = 0;
    for (; k + 2 * WIDTH <= depth; k += 2 * WIDTH) {
        UNROLLED for (int i = 0; i < count; i++) {
            even[i] += *(const Vector *)(one + k) * *(const Vector *)(others + i * stride + k);
            odd[i] += *(const Vector *)(one + k + WIDTH) * *(const Vector *)(others + i * stride + k + WIDTH);
        }
    }
    UNROLLED for (int i = 0; i < count; i++) {
        T total = across_lanes(even[i] + odd[i]);
        for (i64 rest = k; rest < depth; rest++) total += one[rest] * others[i * stride + rest];
        to[i * to_stride] = accumulate ? total + to[i * to_stride] : total;
    }
}

/* Vectors of the depth: `count` of them `stride` apart, whose results lie `result_stride` apart. */
typedef struct {
    const T *data;
    i64 count, stride, result_stride;
} Vectors;

static void multiply_by_dots(T *result, Vectors few, Vectors many, i64 depth, int accumulate) {
    for (i64 j = 0; j < many.count;) {
        const int count = j + DOTS_AT_ONCE <= many.count ? DOTS_AT_ONCE : 1;
        for (i64 i = 0; i < few.count; i++) {
            T *const to = result + i * few.result_stride + j * many.result_stride;
            const T *const one = few.data + i * few.stride, *const others = many.data + j * many.stride;
            count > 1 ? dots(to, many.result_stride, accumulate, one, others, many.stride, depth, DOTS_AT_ONCE)
                      : dots(to, 0, accumulate, one, others, 0, depth, 1);
        }
        j += count;
    }
}

enum { ROWS_AT_ONCE = 8 };

INLINE void add_scaled_rows(T *totals, const T *x, i64 x_stride, const T *y, i64 y_stride, i64 columns,
                            const int count) {
    T factors[ROWS_AT_ONCE];
    UNROLLED for (int k = 0; k < count; k++) factors[k] = x[k * x_stride];
    i64 j = 0;
    for (; j + WIDTH <= columns; j += WIDTH) {
        Vector sum = {0};
        UNROLLED for (int k = 0; k < count; k++) sum += factors[k] * *(const Vector *)(y + k * y_stride + j);
        *(Vector *)(totals + j) += sum;
    }
    for (; j < columns; j++) {
        T sum = 0;
        for (int k = 0; k < count; k++) sum += factors[k] * y[k * y_stride + j];
        totals[j] += sum;
    }
}

/* Memory sets the pace, and is fastest when a few rows are each read from end to end. */
static void multiply_one_row(const Product *p, T *result, const T *x, const T *y, i64 columns) {
    const i64 x_stride = p->x.column_stride, y_stride = p->y.row_stride;
    i64 k = 0;
    for (; k + ROWS_AT_ONCE <= p->depth; k += ROWS_AT_ONCE)
        add_scaled_rows(result, x + k * x_stride, x_stride, y + k * y_stride, y_stride, columns, ROWS_AT_ONCE);
    for (; k < p->depth; k++) add_scaled_rows(result, x + k * x_stride, 0, y + k * y_stride, 0, columns, 1);
}

enum { PANELS_AT_ONCE = 4 };

/* As above, for a `y` in panels. A few are read side by side, and the last few may be the same one. */
static void multiply_one_row_packed(const Product *p, T *result, const T *x, const T *y, i64 columns, i64 block_depth) {
    const i64 x_stride = p->x.column_stride;
    for (i64 first = 0; first < columns; first += PANELS_AT_ONCE * PANEL) {
        const i64 count = smaller(PANELS_AT_ONCE * PANEL, columns - first);
        const T *panels[PANELS_AT_ONCE];
        for (i64 i = 0; i < PANELS_AT_ONCE; i++)
            panels[i] = y + (first + smaller(i, (count - 1) / PANEL) * PANEL) * p->depth;
        for (i64 begin = 0; begin < p->depth; begin += block_depth) {
            Vector sums[PANELS_AT_ONCE * TILE_VECTORS] = {0};
            for (i64 k = begin; k < smaller(p->depth, begin + block_depth); k++)
                UNROLLED for (int i = 0; i < PANELS_AT_ONCE; i++)
                    UNROLLED for (int v = 0; v < TILE_VECTORS; v++)
                        sums[i * TILE_VECTORS + v] += x[k * x_stride] * ((const Vector *)(panels[i] + k * PANEL))[v];
            T lanes[PANELS_AT_ONCE * PANEL];
            memcpy(lanes, sums, sizeof sums);
            SIMD for (i64 j = 0; j < count; j++) result[first + j] += lanes[j];
        }
    }
}
