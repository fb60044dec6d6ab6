/* Matrix products for one floating-point type `T`.
 *
 * A tile of TILE_ROWS by PANEL results stays in registers while it runs along the depth. It reads
 * `x` through its strides, and `y` from panels: copies of PANEL columns, laid out row after row.
 * Each result is summed in the same order however the work is divided among threads. */
#include "internal.h"

#include "batches.h"

#if defined(__AVX512F__)
enum { VECTOR_BYTES = 64, TILE_VECTORS = 4 };
#elif defined(__AVX__)
enum { VECTOR_BYTES = 32, TILE_VECTORS = 2 };
#elif defined(__aarch64__)
enum { VECTOR_BYTES = 16, TILE_VECTORS = 4 };
#else
enum { VECTOR_BYTES = 16, TILE_VECTORS = 2 };
#endif

enum { WIDTH = VECTOR_BYTES / sizeof(T), PANEL = TILE_VECTORS * WIDTH, TILE_ROWS = 6 };
/* A block of `y` this deep and wide stays in the second-level cache. */
enum { BLOCK_DEPTH = 256, BLOCK_COLUMNS = 1024 / sizeof(T) };

typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));

#define UNROLLED _Pragma("GCC unroll 8")

typedef struct {
    const T *x, *y;
    T *result;
    i64 x_row_stride, x_depth_stride, y_stride, result_stride, depth, columns;
    int accumulate;
} Tile;

static __attribute__((noinline)) void store_part(T *to, const T *from, i64 count, int accumulate) {
    SIMD for (i64 i = 0; i < count; i++) to[i] = accumulate ? to[i] + from[i] : from[i];
}

INLINE void multiply_tile(const Tile *t, const int rows, const int vectors) {
    Vector sums[TILE_ROWS][TILE_VECTORS] = {0};
    const T *x = t->x, *y = t->y;
    const i64 x_row_stride = t->x_row_stride, x_depth_stride = t->x_depth_stride, y_stride = t->y_stride;
    for (i64 k = t->depth; k > 0; k--, x += x_depth_stride, y += y_stride) {
        Vector right[TILE_VECTORS];
        UNROLLED for (int v = 0; v < vectors; v++) right[v] = ((const Vector *)y)[v];
        UNROLLED for (int row = 0; row < rows; row++) {
            const T left = x[row * x_row_stride];
            UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] += left * right[v];
        }
    }
    const i64 last_width = t->columns - (vectors - 1) * WIDTH;
    const int accumulate = t->accumulate;
    Vector ragged[TILE_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) {
        Vector *const to = (Vector *)(t->result + row * t->result_stride);
        UNROLLED for (int v = 0; v < vectors; v++) {
            if (v == vectors - 1 && last_width < WIDTH)
                ragged[row] = sums[row][v];
            else if (accumulate)
                to[v] += sums[row][v];
            else
                to[v] = sums[row][v];
        }
    }
    for (int row = 0; row < rows && last_width < WIDTH; row++)
        store_part(t->result + row * t->result_stride + (vectors - 1) * WIDTH, (T *)&ragged[row], last_width, accumulate);
}

#define DEFINE_TILE(rows, vectors) \
    static void tile_##rows##_##vectors(const Tile *t) { multiply_tile(t, rows, vectors < TILE_VECTORS ? vectors : TILE_VECTORS); }
#define DEFINE_TILES(rows) DEFINE_TILE(rows, 1) DEFINE_TILE(rows, 2) DEFINE_TILE(rows, 3) DEFINE_TILE(rows, 4)
#define TILES(rows) {tile_##rows##_1, tile_##rows##_2, tile_##rows##_3, tile_##rows##_4}
DEFINE_TILES(1) DEFINE_TILES(2) DEFINE_TILES(3) DEFINE_TILES(4) DEFINE_TILES(5) DEFINE_TILES(6)
static void (*const tiles[TILE_ROWS][4])(const Tile *) = {TILES(1), TILES(2), TILES(3), TILES(4), TILES(5), TILES(6)};

typedef T Quad __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));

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

/* Copy `columns` (at most PANEL) columns into a panel, padded with zeros to whole vectors. */
static void pack_panel(T *panel, const T *y, i64 depth, i64 columns, i64 row_stride, i64 column_stride) {
    if (columns % WIDTH)
        for (i64 k = 0; k < depth; k++) ((Vector *)(panel + k * PANEL))[columns / WIDTH] = (Vector){0};
    if (column_stride == 1) {
        for (i64 k = 0; k < depth; k++, panel += PANEL, y += row_stride) {
            for (i64 v = 0; v < columns / WIDTH; v++) ((Vector *)panel)[v] = ((const Vector *)y)[v];
            for (i64 j = columns - columns % WIDTH; j < columns; j++) panel[j] = y[j];
        }
        return;
    }
    i64 j = 0;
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

typedef struct {
    T *panels;
    const T *y;
    i64 depth, columns, row_stride, column_stride;
} Packing;

static void pack_task(void *job, i64 panel, int thread) {
    const Packing *p = job;
    const i64 first = panel * PANEL;
    pack_panel(p->panels + first * p->depth, p->y + first * p->column_stride, p->depth,
               smaller(PANEL, p->columns - first), p->row_stride, p->column_stride);
}

void TYPED(d2s_pack)(T *panels, const T *y, i64 depth, i64 columns, i64 row_stride, i64 column_stride) {
    Packing packing = {panels, y, depth, columns, row_stride, column_stride};
    const i64 count = ceil_divide(columns, PANEL);
    if (depth * columns > WORK_PER_TASK / 4) return d2s_parallel(pack_task, &packing, count);
    for (i64 panel = 0; panel < count; panel++) pack_task(&packing, panel, 0);
}

/* A product cut into pieces of `rows` by `columns` results. */
typedef struct {
    const Product *product;
    i64 rows, columns, row_pieces, column_pieces, block_depth, scratch_elements;
    int packs_y;
    T *scratch;
} Job;

static void multiply_block(const Job *job, const T *x, const T *y, T *result, i64 rows, i64 columns, i64 first_depth,
                           T *scratch) {
    const Product *p = job->product;
    Tile tile = {.result_stride = p->columns, .depth = smaller(job->block_depth, p->depth - first_depth),
                 .accumulate = first_depth > 0, .y_stride = PANEL};
    i64 panel_stride = p->depth; /* Per column. */
    if (p->y.is_packed) {
        y += first_depth * PANEL;
    } else if (job->packs_y) {
        for (i64 j = 0; j < columns; j += PANEL)
            pack_panel(scratch + j * tile.depth, y + first_depth * p->y.row_stride + j * p->y.column_stride, tile.depth,
                       smaller(PANEL, columns - j), p->y.row_stride, p->y.column_stride);
        y = scratch, panel_stride = tile.depth;
    } else {
        y += first_depth * p->y.row_stride, panel_stride = 1, tile.y_stride = p->y.row_stride;
    }
    T turned[TILE_ROWS * BLOCK_DEPTH];
    /* Rows are spread evenly over the tiles, since a tile of one or two keeps too few sums in flight. */
    for (i64 row = 0, tiles_left = ceil_divide(rows, TILE_ROWS); tiles_left; tiles_left--) {
        const i64 height = tiles_left > 4 ? TILE_ROWS : ceil_divide(rows - row, tiles_left);
        tile.x = x + row * p->x.row_stride + first_depth * p->x.column_stride;
        tile.x_row_stride = p->x.row_stride, tile.x_depth_stride = p->x.column_stride;
        if (tile.x_row_stride == 1 && tile.x_depth_stride > 64 && height == TILE_ROWS && columns > PANEL) {
            for (i64 k = 0; k < tile.depth; k++)
                memcpy(turned + k * TILE_ROWS, tile.x + k * tile.x_depth_stride, TILE_ROWS * sizeof(T));
            tile.x = turned, tile.x_depth_stride = TILE_ROWS;
        }
        for (i64 j = 0; j < columns; j += PANEL) {
            tile.y = y + j * panel_stride, tile.result = result + row * p->columns + j;
            tile.columns = smaller(PANEL, columns - j);
            tiles[height - 1][(tile.columns - 1) / WIDTH](&tile);
        }
        row += height;
    }
}

/* With very few columns a tile would be mostly padding, so each result is a dot product instead. */
static int prefers_dots(const Product *p) {
    return p->columns < 4 && p->depth >= 2 * WIDTH && p->x.column_stride == 1 && p->y.row_stride == 1;
}

static T dot(const T *x, const T *y, i64 depth) {
    Vector even = {0}, odd = {0};
    i64 k = 0;
    for (; k + 2 * WIDTH <= depth; k += 2 * WIDTH) {
        even += *(const Vector *)(x + k) * *(const Vector *)(y + k);
        odd += *(const Vector *)(x + k + WIDTH) * *(const Vector *)(y + k + WIDTH);
    }
    T total = 0;
    even += odd;
    for (int lane = 0; lane < WIDTH; lane++) total += even[lane];
    for (; k < depth; k++) total += x[k] * y[k];
    return total;
}

static void multiply_piece(void *argument, i64 piece, int thread) {
    const Job *job = argument;
    const Product *p = job->product;
    i64 batch = 0, first_row = 0, first_column = 0;
    if (piece) {
        first_row = piece % job->row_pieces * job->rows, piece /= job->row_pieces;
        first_column = piece % job->column_pieces * job->columns, batch = piece / job->column_pieces;
    }
    const i64 rows = smaller(job->rows, p->rows - first_row), columns = smaller(job->columns, p->columns - first_column);
    const T *x = (const T *)p->x.data + batch_offset(p, &p->x, batch) + first_row * p->x.row_stride;
    const T *y = (const T *)p->y.data + batch_offset(p, &p->y, batch);
    y += first_column * (p->y.is_packed ? p->depth : p->y.column_stride);
    T *result = (T *)p->result + (batch * p->rows + first_row) * p->columns + first_column;
    if (prefers_dots(p)) {
        for (i64 i = 0; i < rows; i++)
            for (i64 j = 0; j < columns; j++)
                result[i * p->columns + j] = dot(x + i * p->x.row_stride, y + j * p->y.column_stride, p->depth);
        return;
    }
    for (i64 k = 0; k < p->depth; k += job->block_depth)
        multiply_block(job, x, y, result, rows, columns, k, job->scratch + thread * job->scratch_elements);
}

/* Cut until each thread has a few pieces. Cutting rows costs more, because each piece packs its own `y`. */
static void cut(Job *job, i64 batches, i64 wanted) {
    const Product *p = job->product;
    const i64 panels = ceil_divide(p->columns, PANEL), threads = d2s_threads();
    i64 pieces = ceil_divide(p->columns, BLOCK_COLUMNS);
    if (!job->packs_y || p->rows < p->columns) pieces = smaller(panels, larger(pieces, ceil_divide(wanted, batches)));
    job->columns = panels / pieces * PANEL;
    if (job->packs_y) job->columns = ceil_divide(panels, pieces) * PANEL;
    job->column_pieces = ceil_divide(p->columns, job->columns);
    const i64 so_far = batches * job->column_pieces;
    pieces = so_far >= wanted ? 1 : job->packs_y ? (so_far % threads ? threads : 1) : ceil_divide(wanted, so_far);
    job->rows = ceil_divide(ceil_divide(p->rows, pieces), TILE_ROWS) * TILE_ROWS;
    job->row_pieces = ceil_divide(p->rows, job->rows);
}

void TYPED(d2s_matmul)(Call *call, const Product *p) {
    const i64 batches = batch_count(p), results = batches * p->rows * p->columns;
    if (results == 0 || p->depth == 0) {
        memset(p->result, 0, results * sizeof(T));
        return;
    }
    const i64 work = results * p->depth / 2;
    const int in_parallel = work >= 2 * WORK_PER_TASK && d2s_threads() > 1;
    call->work_until_poll -= work;
    /* `y` is read where it lies if it has whole vectors, and is small or is read only once. */
    const int fits_as_is = p->y.column_stride == 1 && p->columns % WIDTH == 0 &&
                           (p->rows <= TILE_ROWS || p->depth * p->y.row_stride * (i64)sizeof(T) <= 32768);
    Job job = {p, p->rows, p->columns, 1, 1, p->depth, .packs_y = !p->y.is_packed && !fits_as_is && !prefers_dots(p)};
    if (p->depth > BLOCK_DEPTH) job.block_depth = ceil_divide(p->depth, ceil_divide(p->depth, BLOCK_DEPTH));
    if (in_parallel || p->columns > BLOCK_COLUMNS) cut(&job, batches, in_parallel ? 4 * d2s_threads() : 1);
    if (job.packs_y) {
        job.scratch_elements = ceil_divide(job.columns, PANEL) * PANEL * job.block_depth;
        job.scratch = (T *)d2s_scratch(call, (in_parallel ? d2s_threads() : 1) * job.scratch_elements * sizeof(T));
    }
    const i64 pieces = batches * job.row_pieces * job.column_pieces;
    if (in_parallel) return d2s_parallel(multiply_piece, &job, pieces);
    for (i64 piece = 0; piece < pieces; piece++) multiply_piece(&job, piece, 0);
}
