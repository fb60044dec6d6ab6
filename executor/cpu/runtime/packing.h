/* Copying a matrix into panels, for one floating-point type `T`. */

INLINE void turn_square(T *to, const T *from, i64 stride) {
    const Quad a = *(const Quad *)from, b = *(const Quad *)(from + stride);
    const Quad c = *(const Quad *)(from + 2 * stride), d = *(const Quad *)(from + 3 * stride);
    const Quad ab_low = {a[0], b[0], a[1], b[1]}, ab_high = {a[2], b[2], a[3], b[3]};
    const Quad cd_low = {c[0], d[0], c[1], d[1]}, cd_high = {c[2], d[2], c[3], d[3]};
    *(Quad *)to = (Quad){ab_low[0], ab_low[1], cd_low[0], cd_low[1]};
    *(Quad *)(to + PANEL) = (Quad){ab_low[2], ab_low[3], cd_low[2], cd_low[3]};
    *(Quad *)(to + 2 * PANEL) = (Quad){ab_high[0], ab_high[1], cd_high[0], cd_high[1]};
    *(Quad *)(to + 3 * PANEL) = (Quad){ab_high[2], ab_high[3], cd_high[2], cd_high[3]};
}

void TYPED(d2s_pack_panel)(T *panel, const T *y, i64 depth, i64 columns, i64 row_stride, i64 column_stride) {
    if (columns % WIDTH)
        for (i64 k = 0; k < depth; k++) ((Vector *)(panel + k * PANEL))[columns / WIDTH] = (Vector){0};
    i64 j = 0;
    for (; column_stride == 1 && j + WIDTH <= columns; j += WIDTH)
        for (i64 k = 0; k < depth; k++) *(Vector *)(panel + k * PANEL + j) = *(const Vector *)(y + k * row_stride + j);
    if (column_stride == 1) {
        for (i64 k = 0; k < depth && j < columns; k++)
            copy_row(panel + k * PANEL + j, y + k * row_stride + j, columns - j);
        return;
    }
    /* A transposed matrix is turned in squares of four by four. */
    for (; row_stride == 1 && j + 4 <= columns; j += 4) {
        const T *const from = y + j * column_stride;
        i64 k = 0;
        for (; k + 4 <= depth; k += 4) turn_square(panel + k * PANEL + j, from + k, column_stride);
        for (; k < depth; k++)
            for (int i = 0; i < 4; i++) panel[k * PANEL + j + i] = from[i * column_stride + k];
    }
    for (; j < columns; j++)
        for (i64 k = 0; k < depth; k++) panel[k * PANEL + j] = y[k * row_stride + j * column_stride];
}

/* Panels that lie `panel_depth` rows apart. Rows that are dense are read along, as the prefetcher expects. */
static void pack_panels(T *panels, i64 panel_depth, const T *y, i64 depth, i64 columns, i64 row_stride,
                        i64 column_stride) {
    const i64 whole = column_stride == 1 ? columns - columns % PANEL : 0;
    for (i64 k = 0; k < depth && whole; k++) {
        for (i64 j = 0; j < whole; j += PANEL) {
            Vector *const to = (Vector *)(panels + j * panel_depth + k * PANEL);
            UNROLLED for (int v = 0; v < TILE_VECTORS; v++) to[v] = ((const Vector *)(y + k * row_stride + j))[v];
        }
    }
    for (i64 j = whole; j < columns; j += PANEL)
        TYPED(d2s_pack_panel)(panels + j * panel_depth, y + j * column_stride, depth, smaller(PANEL, columns - j),
                              row_stride, column_stride);
}

enum { COLUMNS_PER_PACKING = 512 / sizeof(T) };

typedef struct {
    T *panels;
    const T *y;
    i64 depth, columns, row_stride, column_stride;
} Packing;

static void pack_task(void *job, i64 piece, int thread) {
    const Packing *p = job;
    const i64 first = piece * COLUMNS_PER_PACKING;
    pack_panels(p->panels + first * p->depth, p->depth, p->y + first * p->column_stride, p->depth,
                smaller(COLUMNS_PER_PACKING, p->columns - first), p->row_stride, p->column_stride);
}

void TYPED(d2s_pack)(T *panels, const T *y, i64 depth, i64 columns, i64 row_stride, i64 column_stride) {
    Packing packing = {panels, y, depth, columns, row_stride, column_stride};
    d2s_parallel_if(depth * columns > WORK_PER_TASK / 4, pack_task, &packing,
                    ceil_divide(columns, COLUMNS_PER_PACKING));
}
