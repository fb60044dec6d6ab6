/* Matrix products for one floating-point type `T`.
 *
 * A tile reads `x` through its strides, and `y` from panels. Each result is summed in the same order
 * however the work is divided among threads. */
#include "tile.h"

#include "batches.h"
#include "narrow.h"
#include "packing.h"
#include "strip.h"

/* A block of `y` this deep and wide stays in the second-level cache. */
enum { BLOCK_DEPTH = 256, BLOCK_COLUMNS = 1024 / sizeof(T), FIRST_LEVEL_BYTES = 32768, TURNED_TILES = 4 };
enum { FEW_ROWS = 96, NEAR_BYTES = 8 * FIRST_LEVEL_BYTES };

/* Between tiles no sums are in registers, and a copy in each kind of strip would slow the compiler. */
static __attribute__((noinline)) void fetch_between_tiles(Ahead *ahead) { fetch_ahead(ahead); }

INLINE void multiply_strip(const Strip *s, const int rows, const int vectors) {
    const i64 x_depth_stride = s->x_depth_stride, y_stride = s->y_stride, depth = s->depth;
    /* The smaller tiles are few, or wait for memory anyway. */
    const int is_full = vectors == TILE_VECTORS && rows >= 4;
    Ahead *const ahead = is_full ? s->within_tiles : NULL;
    i64 row_offsets[TILE_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) row_offsets[row] = row * s->x_row_stride;
    for (i64 tile = 0; tile < s->tiles; tile++) {
        if (s->between_tiles) fetch_between_tiles(s->between_tiles);
        for (i64 k = 0; !is_full && s->within_tiles && k < depth; k += STEPS_PER_TURN)
            fetch_between_tiles(s->within_tiles);
        Sums sums = {0};
        const T *x = s->x, *y = s->y + tile * s->panel_stride;
        UNROLLED for (int row = 0; row < rows; row++)
            __builtin_prefetch(s->result + tile * PANEL + row * s->result_stride + PANEL - 1, 1);
        for (i64 left = depth; left > 0;) {
            i64 k = left;
            if (__builtin_expect(ahead && ahead->rows > 0, 0)) fetch_ahead(ahead), k = smaller(k, STEPS_PER_TURN);
            left -= k;
            /* In the commonest case, unrolling leaves few instructions but the arithmetic. */
            if (UNROLLS_DEPTH && vectors == TILE_VECTORS && rows >= 5 && x_depth_stride == 1) {
                _Pragma("GCC unroll 4") for (; k > 0; k--, x++, y += y_stride)
                    add_products(sums, x, row_offsets, y, rows, vectors);
            }
            for (; k > 0; k--, x += x_depth_stride, y += y_stride) add_products(sums, x, row_offsets, y, rows, vectors);
        }
        const T *const addend = s->addend ? s->addend + tile * PANEL : NULL;
        store_sums(sums, s->result + tile * PANEL, s->result_stride, addend, s->addend_stride, rows, vectors);
    }
}

#define DEFINE_STRIP(rows, vectors) \
    static void strip_##rows##_##vectors(const Strip *s) { multiply_strip(s, rows, vectors); }
#define NAME_STRIP(rows, vectors) strip_##rows##_##vectors,
EACH_TILE(DEFINE_STRIP)
void (*const TYPED(d2s_strips)[])(const Strip *) = {EACH_TILE(NAME_STRIP)};

/* The columns that do not fill a panel. `rest` has all that is the same for every row, and `whole` the others. */
INLINE void multiply_rest(Strip *rest, const Strip *whole, i64 first, i64 rows, i64 columns) {
    T sums[TILE_ROWS * PANEL];
    T *const result = whole->result + first;
    const T *const addend = whole->addend ? whole->addend + first : NULL;
    const int fills_vectors = columns % WIDTH == 0;
    rest->x = whole->x, rest->x_row_stride = whole->x_row_stride, rest->x_depth_stride = whole->x_depth_stride;
    rest->result = fills_vectors ? result : sums, rest->result_stride = fills_vectors ? whole->result_stride : PANEL;
    rest->addend = fills_vectors ? addend : NULL;
    TYPED(d2s_strips)[tile_number(rows, columns)](rest);
    for (i64 row = 0; row < rows && !fills_vectors; row++) {
        T *const to = result + row * whole->result_stride, *const from = sums + row * PANEL;
        if (addend) {
            SIMD for (i64 j = 0; j < columns; j++) to[j] = from[j] + addend[row * whole->addend_stride + j];
        } else {
            copy_row(to, from, columns);
        }
    }
}

typedef enum {
    ONE_ROW,   /* `x` is a vector, and `y` has long dense rows. */
    DOTS,      /* Both operands are dense along the depth, and one is too narrow to fill a tile. */
    PACKED,    /* `y` comes in panels. */
    IN_PLACE,  /* `y` is read where it lies, being small or read only once. */
    BY_PANELS, /* Each block of `y` is packed first. */
} Method;

/* A product cut into pieces of `rows` by `columns` results. */
typedef struct {
    const Product *product;
    Method method;
    i64 rows, columns, row_pieces, column_pieces, block_depth, block_columns, scratch_elements;
    T *scratch;
    int looks_ahead, fetches_batch; /* For the next block of `y`, or the next product's. */
    int is_symmetric;               /* Only the blocks on and below the diagonal are computed. */
} Job;

/* Gather the next few tiles' rows of a transposed `x`, which uses whole cache lines of it. */
static void turn_tiles(T *turned, const T *x, i64 rows, i64 depth, i64 stride) {
    i64 starts[TURNED_TILES], count = 0;
    for (i64 row = 0; count < TURNED_TILES && rows - row >= TILE_ROWS; row += next_tile_height(rows - row))
        starts[count++] = row;
    for (i64 k = 0; k < depth; k++, x += stride, turned += TILE_ROWS) {
        UNROLLED for (i64 tile = 0; tile < TURNED_TILES; tile++) {
            if (tile >= count) break;
            __builtin_prefetch(x + 12 * stride + starts[tile] + TILE_ROWS - 1);
            memcpy(turned + tile * TILE_ROWS * depth, x + starts[tile], TILE_ROWS * sizeof(T));
        }
    }
}

static void multiply_block(const Job *job, const T *x, const T *y, const T *addend, T *result, i64 rows, i64 columns,
                           i64 first_depth, T *scratch, Ahead *ahead) {
    const Product *p = job->product;
    const i64 depth = smaller(job->block_depth, p->depth - first_depth), whole = columns - columns % PANEL;
    Strip strip = {.y_stride = PANEL, .panel_stride = depth * PANEL, .result_stride = p->columns, .depth = depth,
                   .addend_stride = first_depth ? p->columns : p->addend_stride, .within_tiles = ahead};
    if (first_depth) addend = result;
    x += first_depth * p->x.column_stride, y += first_depth * (job->method == PACKED ? PANEL : p->y.row_stride);
    if (job->method == PACKED) {
        strip.panel_stride = p->depth * PANEL;
    } else if (job->method == IN_PLACE) {
        strip.y_stride = p->y.row_stride, strip.panel_stride = PANEL;
    } else {
        pack_panels(scratch, depth, y, depth, columns, p->y.row_stride, p->y.column_stride);
        y = scratch;
    }
    Strip rest = strip;
    rest.y = y + whole / PANEL * strip.panel_stride, rest.tiles = 1;
    if (job->method == IN_PLACE && columns % WIDTH) { /* A whole vector would read past the end. */
        TYPED(d2s_pack_panel)(scratch, rest.y, depth, columns - whole, p->y.row_stride, 1);
        rest.y = scratch, rest.y_stride = PANEL;
    }
    /* Turning pays for many panels, or where the depth would otherwise fall into a few sets of the cache. */
    const i64 panels_worth_turning = p->x.column_stride * sizeof(T) % 256 ? 3 : 1;
    const int turns = p->x.row_stride == 1 && p->x.column_stride > 64 && columns > panels_worth_turning * PANEL;
    /* Rows a whole number of pages apart would all fall into one set of the first-level cache. */
    const int collides = p->x.column_stride == 1 && p->x.row_stride * sizeof(T) % 4096 == 0 && columns > 2 * PANEL;
    const int is_x_distant =
        p->rows > FEW_ROWS && depth * sizeof(T) > 256 && p->rows * p->x.row_stride * sizeof(T) > NEAR_BYTES;
    const int fetches_x = p->x.column_stride == 1 && columns > PANEL && (is_x_distant || job->fetches_batch);
    Ahead next_x;
    T turned[TURNED_TILES * TILE_ROWS * BLOCK_DEPTH];
    for (i64 row = 0, height, tile = 0; row < rows; row += height, tile++) {
        height = next_tile_height(rows - row);
        strip.x = x + row * p->x.row_stride;
        strip.x_row_stride = p->x.row_stride, strip.x_depth_stride = p->x.column_stride;
        if (turns && rows - row >= TILE_ROWS) {
            if (tile % TURNED_TILES == 0) {
                const i64 count = TURNED_TILES * TILE_ROWS;
                turn_tiles(turned, strip.x, rows - row, depth, p->x.column_stride);
                next_x = spread_over(TURNED_TILES * (whole / PANEL), strip.x + count, rows - row > count ? depth : 0,
                                     count, p->x.column_stride);
                strip.between_tiles = &next_x;
            }
            strip.x = turned + tile % TURNED_TILES * TILE_ROWS * depth, strip.x_depth_stride = TILE_ROWS;
        } else if (collides) {
            for (i64 i = 0; i < height; i++)
                copy_row(turned + i * (BLOCK_DEPTH + PANEL), strip.x + i * p->x.row_stride, depth);
            strip.x = turned, strip.x_row_stride = BLOCK_DEPTH + PANEL;
        }
        if (fetches_x) {
            next_x = spread_over(whole / PANEL, x + (row + height) * p->x.row_stride,
                                 smaller(TILE_ROWS, rows - row - height), depth, p->x.row_stride);
            strip.between_tiles = &next_x;
        }
        strip.y = y, strip.result = result + row * p->columns, strip.tiles = whole / PANEL;
        strip.addend = addend ? addend + row * strip.addend_stride : NULL;
        if (whole) TYPED(d2s_strips)[tile_number(height, PANEL)](&strip);
        if (columns > whole) multiply_rest(&rest, &strip, whole, height, columns - whole);
    }
}

/* The block of `y` that this thread is likely to take next: further down these columns, or the top of the next. */
static Ahead block_after(const Job *job, const T *y, i64 k, i64 first_column, i64 rows, i64 columns) {
    const Product *p = job->product;
    const i64 turns = turns_in(ceil_divide(rows, TILE_ROWS) * ceil_divide(columns, PANEL), job->block_depth);
    if ((k += job->block_depth) >= p->depth) {
        k = 0, y += columns * (job->method == PACKED ? p->depth : p->y.column_stride);
        columns = smaller(job->columns, p->columns - first_column - columns);
    }
    const i64 depth = columns ? smaller(job->block_depth, p->depth - k) : 0;
    if (job->method == PACKED)
        return spread_over(turns, y + k * PANEL, ceil_divide(columns, PANEL), depth * PANEL, p->depth * PANEL);
    y += k * p->y.row_stride;
    return p->y.column_stride == 1 ? spread_over(turns, y, depth, columns, p->y.row_stride)
                                   : spread_over(turns, y, columns, depth, p->y.column_stride);
}

/* The `y` of another product in the batch. */
static Ahead next_in_batch(const Product *p, i64 batch) {
    const i64 turns = turns_in(ceil_divide(p->rows, TILE_ROWS) * ceil_divide(p->columns, PANEL), p->depth);
    if (batch == batch_count(p)) return (Ahead){0};
    const T *const y = (const T *)p->y.data + batch_offset(p, &p->y, batch);
    return p->y.column_stride == 1 ? spread_over(turns, y, p->depth, p->columns, p->y.row_stride)
                                   : spread_over(turns, y, p->columns, p->depth, p->y.column_stride);
}

/* Copy a block of a symmetric result to the other side of the diagonal, a cache line of columns at a time. */
static void mirror(const Product *p, i64 first_row, i64 end_row, i64 first_column, i64 columns) {
    T *const result = p->result;
    for (i64 top = first_row; top < end_row; top += 16)
        for (i64 j = first_column; j < first_column + columns; j++)
            for (i64 i = top; i < smaller(top + 16, end_row); i++) result[j * p->rows + i] = result[i * p->rows + j];
}

static void multiply_piece(void *argument, i64 piece, int thread) {
    const Job *job = argument;
    const Product *p = job->product;
    i64 batch = piece, first_row = 0, first_column = 0;
    if (job->row_pieces * job->column_pieces > 1) {
        first_row = piece % job->row_pieces * job->rows, piece /= job->row_pieces;
        first_column = piece % job->column_pieces * job->columns, batch = piece / job->column_pieces;
    }
    const i64 end_row = smaller(first_row + job->rows, p->rows);
    if (job->is_symmetric && (first_row = larger(first_row, first_column)) >= end_row) return;
    const i64 rows = end_row - first_row, columns = smaller(job->columns, p->columns - first_column);
    const T *x = (const T *)p->x.data + batch_offset(p, &p->x, batch) + first_row * p->x.row_stride;
    const T *y = (const T *)p->y.data + batch_offset(p, &p->y, batch);
    y += first_column * (job->method == PACKED ? p->depth : p->y.column_stride);
    T *result = (T *)p->result + (batch * p->rows + first_row) * p->columns + first_column;
    const T *addend = p->addend ? (const T *)p->addend + first_row * p->addend_stride + first_column : NULL;
    if (job->method == ONE_ROW || (job->method == PACKED && p->rows == 1)) {
        addend ? memmove(result, addend, columns * sizeof(T)) : memset(result, 0, columns * sizeof(T));
        return job->method == PACKED ? multiply_one_row_packed(p, result, x, y, columns, job->block_depth)
                                     : multiply_one_row(p, result, x, y, columns);
    }
    if (job->method == DOTS) {
        for (i64 row = 0; addend && row < rows; row++)
            memmove(result + row * p->columns, addend + row * p->addend_stride, columns * sizeof(T));
        const Vectors left = {x, rows, p->x.row_stride, p->columns}, right = {y, columns, p->y.column_stride, 1};
        const int is_wide = p->rows < p->columns;
        return multiply_by_dots(result, is_wide ? left : right, is_wide ? right : left, p->depth, addend != NULL);
    }
    for (i64 k = 0; k < p->depth; k += job->block_depth) {
        Ahead ahead, *const if_any = job->looks_ahead || job->fetches_batch ? &ahead : NULL;
        if (job->looks_ahead) ahead = block_after(job, y, k, first_column, rows, columns);
        if (job->fetches_batch) ahead = next_in_batch(p, batch + 1);
        for (i64 j = 0; j < columns; j += job->block_columns)
            multiply_block(job, x, y + j * (job->method == PACKED ? p->depth : p->y.column_stride),
                           addend ? addend + j : NULL, result + j, rows, smaller(job->block_columns, columns - j), k,
                           job->scratch + thread * job->scratch_elements, if_any);
    }
    if (job->is_symmetric) mirror(p, larger(first_row, first_column + columns), end_row, first_column, columns);
}

static int is_small(const Matrix *y, i64 depth) {
    return depth * llabs(y->row_stride) * (i64)sizeof(T) <= FIRST_LEVEL_BYTES;
}

static i64 y_bytes(const Product *p) { return p->depth * p->columns * (i64)sizeof(T); }

/* Whether `y` is unlikely to be in the second-level cache. */
static int is_distant(const Product *p) { return y_bytes(p) > NEAR_BYTES; }

static i64 streamed_depth(i64 rows) { return rows <= TILE_ROWS ? 8 : rows <= 12 ? 16 : rows <= 32 ? 32 : 64; }

static Method choose_method(const Product *p) {
    if (p->y.is_packed) return PACKED;
    const int is_narrow = p->columns < 4 || p->rows <= 4;
    if (is_narrow && p->depth >= 2 * WIDTH && p->x.column_stride == 1 && p->y.row_stride == 1) return DOTS;
    return p->y.column_stride == 1 && (p->rows <= TILE_ROWS || is_small(&p->y, p->depth)) ? IN_PLACE : BY_PANELS;
}

/* Cut until each thread has a few pieces. Cutting rows costs more where each piece packs its own `y`. */
static void cut(Job *job, i64 batches, i64 wanted, i64 most_columns) {
    const Product *p = job->product;
    const int packs = job->method == BY_PANELS;
    const i64 unit = job->method == DOTS ? DOTS_AT_ONCE : PANEL, units = ceil_divide(p->columns, unit),
              threads = d2s_threads();
    i64 pieces = ceil_divide(p->columns, most_columns);
    if (p->rows < p->columns) pieces = smaller(units, larger(pieces, ceil_divide(wanted, batches)));
    job->columns = ceil_divide(units, pieces) * unit;
    job->column_pieces = ceil_divide(p->columns, job->columns);
    const i64 so_far = batches * job->column_pieces;
    pieces = so_far >= wanted ? 1 : packs ? (so_far % threads ? threads : 1) : ceil_divide(wanted, so_far);
    const i64 row_unit = job->method == DOTS ? DOTS_AT_ONCE : TILE_ROWS;
    job->rows = ceil_divide(ceil_divide(p->rows, pieces), row_unit) * row_unit;
    job->row_pieces = ceil_divide(p->rows, job->rows);
}

/* Whether it is a large matrix times its own transpose. */
static int is_symmetric(const Product *p) {
    const int is_own = p->x.data == p->y.data && p->x.row_stride == p->y.column_stride &&
                       p->x.column_stride == p->y.row_stride;
    return is_own && p->rows == p->columns && p->rows >= 2 * BLOCK_COLUMNS && p->depth >= 64 && !p->addend;
}

static Matrix transposed(Matrix m) { return (Matrix){m.data, m.column_stride, m.row_stride, m.batch_strides}; }

void TYPED(d2s_matmul)(Call *call, const Product *p) {
    const i64 batches = batch_count(p), results = batches * p->rows * p->columns;
    for (i64 i = 0; p->depth == 0 && i < results; i++)
        ((T *)p->result)[i] =
            p->addend ? 0 + ((const T *)p->addend)[i / p->columns * p->addend_stride + i % p->columns] : 0;
    if (results == 0 || p->depth == 0) return;
    if (p->columns == 1 && p->rows > 1 && p->x.row_stride == 1 && !p->y.is_packed && !p->addend) {
        /* A column and a row lie alike in memory, and as a row this one fills vectors. */
        const Product row = {
            1, p->rows, p->depth, p->batch_rank, p->batch_sizes, transposed(p->y), transposed(p->x), p->result};
        return TYPED(d2s_matmul)(call, &row);
    }
    /* A narrow product waits for memory rather than for arithmetic. */
    const i64 work = batches * larger(p->rows, 4) * larger(p->columns, 4) * p->depth / (8 / sizeof(T));
    const int in_parallel = work >= 2 * WORK_PER_TASK && d2s_threads() > 1;
    call->work_until_poll -= work;
    Job job = {p, choose_method(p), p->rows, p->columns, 1, 1, p->depth};
    /* Few rows would wait for a large `y`. They take a few whole rows of it at a time, while the next ones arrive. */
    const int is_large = (job.method == IN_PLACE || job.method == BY_PANELS) && !is_small(&p->y, p->depth);
    const int streams = is_large && p->y.column_stride == 1 && p->columns > 2 * PANEL &&
                        (job.method == IN_PLACE || (p->rows <= FEW_ROWS && is_distant(p)));
    if (streams && p->rows <= 2 * TILE_ROWS) job.method = p->rows == 1 ? ONE_ROW : IN_PLACE;
    job.looks_ahead =
        job.method == PACKED ? p->rows > 3 && y_bytes(p) > 2 * NEAR_BYTES : is_large && is_distant(p);
    const i64 most_depth = streams ? streamed_depth(p->rows) : BLOCK_DEPTH;
    if (p->depth > most_depth) job.block_depth = ceil_divide(p->depth, ceil_divide(p->depth, most_depth));
    i64 most_columns = BLOCK_COLUMNS * smaller(8, BLOCK_DEPTH / job.block_depth);
    /* The first block has to be waited for, so it is small. */
    if (job.method == PACKED && job.looks_ahead && p->rows <= FEW_ROWS) most_columns = BLOCK_COLUMNS / 4;
    job.is_symmetric = job.method == BY_PANELS && batches == 1 && is_symmetric(p);
    if (job.is_symmetric) most_columns = BLOCK_COLUMNS / 2;
    if (in_parallel || p->columns > most_columns)
        cut(&job, batches, !in_parallel ? 1 : (streams ? 1 : 4) * d2s_threads(), most_columns);
    job.fetches_batch = batches > 1 && !job.looks_ahead && job.block_depth == p->depth && job.columns >= p->columns &&
                        p->rows >= 4 * TILE_ROWS && y_bytes(p) >= 4096 && !p->y.is_packed;
    job.block_columns = streams && job.method == BY_PANELS ? smaller(job.columns, BLOCK_COLUMNS / 2) : job.columns;
    const i64 panels = job.method == BY_PANELS ? ceil_divide(job.block_columns, PANEL)
                                               : job.method == IN_PLACE && p->columns % WIDTH;
    job.scratch_elements = panels * PANEL * job.block_depth;
    if (panels)
        job.scratch = (T *)d2s_scratch(call, (in_parallel ? d2s_threads() : 1) * job.scratch_elements * sizeof(T));
    d2s_parallel_if(in_parallel, multiply_piece, &job, batches * job.row_pieces * job.column_pieces);
}
