/* The gradient of a float32 convolution for its weights: taps by filters, summed along the positions. */
#define T f32
#include "tile.h"

#include "staging.h"

enum { BAND_RESULTS = 400, BAND_STAGED = 40000, BLOCK_TAPS = 576, WANTED_TASKS = 16, FEW_FILTERS = 2 };

/* Sizes are per group. A task is one block of channels of one group, over one share of the bands. Each share has
 * sums of its own, and their number follows from the sizes alone, so the result is the same on any number of threads.
 */
typedef struct {
    const Convolution *convolution;
    Staging staging;
    i64 channels, filters, window, block_channels, blocks, bands, shares;
    i64 sums_stride, block_size, staged_size, panels_size;
    i64 *offsets, *positions;
    T *sums, *scratch;
    i32 *is_position;
} Job;

INLINE void sum_tile(const Job *job, const T *staged, const i64 *offsets, const T *panel, i64 count, T *to,
                     const int vectors) {
    Sums sums = {0};
    i64 row_offsets[TILE_ROWS];
    UNROLLED for (int row = 0; row < TILE_ROWS; row++) row_offsets[row] = offsets[row];
    for (const i64 *position = job->positions, *end = position + count; position < end; position++, panel += PANEL)
        add_products(sums, staged + *position, row_offsets, panel, TILE_ROWS, vectors);
    store_sums(sums, to, job->sums_stride, to, job->sums_stride, TILE_ROWS, vectors);
}

typedef void Tile(const Job *, const T *, const i64 *, const T *, i64, T *);
#define DEFINE_TILE(rows, vectors)                                                                             \
    static void tile_##vectors(const Job *job, const T *staged, const i64 *offsets, const T *panel, i64 count, \
                               T *to) {                                                                        \
        sum_tile(job, staged, offsets, panel, count, to, vectors);                                             \
    }
#define NAME_TILE(rows, vectors) tile_##vectors,
EACH_TILE_WIDTH(DEFINE_TILE, TILE_ROWS)
static Tile *const tiles[] = {EACH_TILE_WIDTH(NAME_TILE, TILE_ROWS)};

static void sum_by_tiles(const Job *job, T *sums, const T *staged, i64 taps, const T *maps, i64 rows, T *panel) {
    const Convolution *c = job->convolution;
    for (i64 filter = 0; filter < job->filters; filter += PANEL) {
        const i64 width = smaller(PANEL, job->filters - filter), plane = c->rows * c->columns;
        d2s_pack_panel_f32(panel, maps + filter * plane, rows * c->columns, width, 1, plane);
        for (i64 k = 0; k < taps; k += TILE_ROWS)
            tiles[(width - 1) / WIDTH](job, staged, job->offsets + k, panel, rows * c->columns,
                                       sums + k * job->sums_stride + filter);
    }
}

/* With very few filters, as in a depthwise convolution, the vectors run along the positions instead. */
static void sum_by_dots(const Job *job, T *sums, const T *staged, i64 taps, const T *maps, i64 rows, T *flat) {
    typedef i32 Mask __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
    const Convolution *c = job->convolution;
    const i64 pitch = job->staging.pitch, count = (rows - 1) * pitch + c->columns;
    const i32 *const mask = job->is_position + (job->staging.rows - rows) * pitch; /* It ends where this band does. */
    for (i64 filter = 0; filter < job->filters; filter++) {
        for (i64 row = 0; row < rows; row++)
            copy_row(flat + row * pitch, maps + (filter * c->rows + row) * c->columns, c->columns);
        for (i64 k = 0; k < taps; k += 3) {
            Vector totals[3] = {0};
            for (i64 i = 0; i < count; i += WIDTH) {
                const Mask counts = *(const Mask *)(mask + i);
                const Vector map = (Vector)(*(const Mask *)(flat + i) & counts);
                UNROLLED for (int t = 0; t < 3; t++)
                    totals[t] += map * (Vector)(*(const Mask *)(staged + job->offsets[k + t] + i) & counts);
            }
            UNROLLED for (int t = 0; t < 3; t++) sums[(k + t) * job->sums_stride + filter] += across_lanes(totals[t]);
        }
    }
}

static void sum_share(void *argument, i64 task, int thread) {
    const Job *job = argument;
    const Convolution *c = job->convolution;
    const Staging *s = &job->staging;
    const i64 first_channel = task % job->blocks * job->block_channels, group = task / job->blocks % c->groups;
    const i64 share = task / job->blocks / c->groups,
              channels = smaller(job->block_channels, job->channels - first_channel);
    T *const sums = memset(job->sums + task * job->block_size, 0, job->block_size * sizeof(T));
    T *const staged = job->scratch + thread * (job->staged_size + job->panels_size);
    const i64 all_bands = c->batch * job->bands;
    for (i64 band = all_bands * share / job->shares; band < all_bands * (share + 1) / job->shares; band++) {
        const i64 part = band / job->bands * c->groups + group, first_row = band % job->bands * s->rows;
        const T *const maps = (T *)c->maps + (part * job->filters * c->rows + first_row) * c->columns;
        stage(staged, s, (T *)c->images + (part * job->channels + first_channel) * c->height * c->width, channels,
              first_row);
        (job->filters > FEW_FILTERS ? sum_by_tiles : sum_by_dots)(job, sums, staged, channels * job->window, maps,
                                                                  smaller(s->rows, c->rows - first_row),
                                                                  staged + job->staged_size);
    }
}

/* Add up the shares of one block, and write them out filter by filter. */
static void collect_block(void *argument, i64 block, int thread) {
    const Job *job = argument;
    const Convolution *c = job->convolution;
    T *const sums = job->sums + block * job->block_size;
    for (i64 share = 1; share < job->shares; share++)
        d2s_reduce_sum_f32(sums, sums + share * c->groups * job->blocks * job->block_size, job->block_size);
    const i64 first_channel = block % job->blocks * job->block_channels, depth = job->channels * job->window;
    const i64 taps = smaller(job->block_channels, job->channels - first_channel) * job->window;
    T *const weights = (T *)c->weights + block / job->blocks * job->filters * depth + first_channel * job->window;
    for (i64 filter = 0; filter < job->filters; filter++)
        for (i64 k = 0; k < taps; k++) weights[filter * depth + k] = sums[k * job->sums_stride + filter];
}

static void fill_tables(const Job *job, i64 padded_taps, i64 flat_size) {
    const i64 columns = job->convolution->columns;
    memset(job->offsets, 0, padded_taps * sizeof(i64));
    fill_offsets(job->offsets, &job->staging, job->block_channels);
    memset(job->is_position, 0, flat_size * sizeof(i32));
    for (i64 row = 0, i = 0; row < job->staging.rows; row++)
        for (i64 column = 0; column < columns; column++)
            job->is_position[job->positions[i++] = row * job->staging.pitch + column] = -1;
}

void d2s_conv2d_weight_gradient(Call *call, const Convolution *c) {
    Job job = {c, .channels = c->channels / c->groups, .filters = c->filters / c->groups,
               .window = c->window_height * c->window_width};
    const i64 count = c->filters * job.channels * job.window;
    if (!count || !c->batch) return (void)memset(c->weights, 0, count * sizeof(T));
    job.block_channels = ceil_divide(job.channels, ceil_divide(job.channels, larger(1, BLOCK_TAPS / job.window)));
    job.blocks = ceil_divide(job.channels, job.block_channels);
    job.staging = plan_bands(call, vertical(c), horizontal(c), job.block_channels, BAND_RESULTS, BAND_STAGED);
    job.bands = ceil_divide(c->rows, job.staging.rows);
    const i64 work = c->batch * c->rows * c->columns * count / 2, blocks = c->groups * job.blocks;
    job.shares = larger(1, smaller(smaller(c->batch * job.bands, WANTED_TASKS / blocks), work / WORK_PER_TASK));
    call->work_until_poll -= work;

    const i64 padded_taps = ceil_divide(job.block_channels * job.window, TILE_ROWS) * TILE_ROWS;
    const i64 flat_size = (ceil_divide(job.staging.rows * job.staging.pitch, PANEL) + 1) * PANEL;
    job.sums_stride = job.filters > FEW_FILTERS ? ceil_divide(job.filters, WIDTH) * WIDTH : job.filters;
    job.block_size = ceil_divide(padded_taps * job.sums_stride, PANEL) * PANEL;
    job.staged_size = staged_size(call, &job.staging, job.block_channels), job.panels_size = flat_size * PANEL;
    const i64 working = d2s_threads() * (job.staged_size + job.panels_size),
              sums = job.shares * blocks * job.block_size;
    job.scratch =
        (T *)d2s_scratch(call, (working + sums + flat_size) * sizeof(T) + (padded_taps + flat_size) * sizeof(i64));
    job.sums = job.scratch + working, job.is_position = (i32 *)(job.sums + sums);
    job.offsets = (i64 *)(job.is_position + flat_size), job.positions = job.offsets + padded_taps;
    fill_tables(&job, padded_taps, flat_size);
    d2s_parallel_if(work >= WORK_PER_TASK, sum_share, &job, job.shares * blocks);
    d2s_parallel_if(sums >= WORK_PER_TASK, collect_block, &job, blocks);
}
