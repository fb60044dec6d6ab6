/* float32 convolution, and its gradient for the images, which is a few convolutions of the other gradient. */
#define T f32
#include "tile.h"

#include "convolution.h"
#include "staging.h"
#include "strip.h"
#include "winograd.h"

/* A band's sums stay in the first-level cache, and its staged planes in the second. */
enum { BAND_RESULTS = 1100, BAND_STAGED = 80000, BLOCK_DEPTH = 288, MOST_TASKS = 64 };
/* With so many filters to use them, a band's patches are worth copying into panels, which tiles read much faster. */
enum { FILTERS_WORTH_PACKING = 24, PACKED_BAND_RESULTS = 256, PACKED_DEPTH = 192 };

typedef struct {
    const T *weights, *staged;
    const i64 *offsets;
    T *sums;
    i64 weight_stride, sums_stride, depth, tiles;
    int accumulate;
} TapStrip;

INLINE void correlate_strip(const TapStrip *s, const int rows, const int vectors) {
    i64 row_offsets[TILE_ROWS];
    UNROLLED for (int row = 0; row < rows; row++) row_offsets[row] = row * s->weight_stride;
    for (i64 first = 0; first < s->tiles * PANEL; first += PANEL) {
        Sums sums = {0};
        const T *x = s->weights, *const y = s->staged + first;
        const i64 *offset = s->offsets, *const end = offset + s->depth;
        if (UNROLLS_DEPTH && vectors == TILE_VECTORS && rows >= 5) {
            _Pragma("GCC unroll 4") for (; offset < end; offset++, x++)
                add_products(sums, x, row_offsets, y + *offset, rows, vectors);
        }
        for (; offset < end; offset++, x++) add_products(sums, x, row_offsets, y + *offset, rows, vectors);
        store_sums(sums, s->sums + first, s->sums_stride, s->accumulate ? s->sums + first : NULL, s->sums_stride, rows,
                   vectors);
    }
}

#define DEFINE_STRIP(rows, vectors) \
    static void strip_##rows##_##vectors(const TapStrip *s) { correlate_strip(s, rows, vectors); }
#define NAME_STRIP(rows, vectors) strip_##rows##_##vectors,
EACH_TILE(DEFINE_STRIP)
static void (*const strips[])(const TapStrip *) = {EACH_TILE(NAME_STRIP)};

/* Sizes are per group. A unit of work is one block of filters on one band of one group of one image. */
typedef struct {
    const T *source, *weights;
    T *target;
    i64 batch, groups, channels, filters;
    i64 target_plane, target_row_stride, target_column_stride;
    Finish finish; /* Only for a dense target. */
    Staging staging;
    i64 depth, bands, blocks, units, tasks, staged_size, sums_stride, sums_size, scratch_size;
    int packs;
    i64 *offsets;
    T *scratch;
} Correlation;

static void write_rows(const Correlation *c, T *to, const T *sums, i64 rows, i64 pitch) {
    const i64 columns = c->staging.x.results, step = c->target_column_stride;
    for (i64 row = 0; row < rows; row++, to += c->target_row_stride, sums += pitch) {
        if (step == 1)
            copy_row(to, sums, columns);
        else
            for (i64 i = 0; i < columns; i++) to[i * step] = sums[i];
    }
}

/* `count` results of one filter, from `sums` to the target's element `first`, where they may be already. */
static void finish_results(const Correlation *c, const T *sums, i64 first, i64 count, i64 filter) {
    T *const results = c->target + first;
    const Finish f = c->finish;
    const T bias = f.bias ? f.bias[filter] : -0.0f;
    const T floor = f.rectifies ? 0 : NAN; /* Nothing is at or below NaN. */
    if (f.addend) {
        SIMD for (i64 i = 0; i < count; i++) {
            const T result = sums[i] + bias + f.addend[first + i];
            results[i] = result <= floor ? 0 : result;
        }
    } else {
        SIMD for (i64 i = 0; i < count; i++) results[i] = sums[i] + bias <= floor ? 0 : sums[i] + bias;
    }
}

static void sum_band(const Correlation *c, const T *weights, i64 filters, const T *staged, T *sums, i64 count) {
    const i64 block_depth = ceil_divide(c->depth, ceil_divide(c->depth, BLOCK_DEPTH)), whole = count - count % PANEL;
    for (i64 k = 0; k < c->depth; k += block_depth) {
        TapStrip strip = {weights + k, staged, c->offsets + k, sums, c->depth, c->sums_stride,
                       smaller(block_depth, c->depth - k), whole / PANEL, k > 0};
        /* The weights of a deep layer come from memory: ask for the next ones while these are used. */
        const T *const next = k + block_depth < c->depth ? weights + k + block_depth : weights + filters * c->depth;
        for (i64 row = 0; row < filters && c->filters * c->depth > BAND_STAGED; row++)
            for (i64 i = 0; i < block_depth; i += 64 / sizeof(T)) __builtin_prefetch(next + row * c->depth + i, 0, 2);
        strips[tile_number(filters, PANEL)](&strip);
        strip.staged += whole, strip.sums += whole, strip.tiles = 1;
        if (count > whole) strips[tile_number(filters, count - whole)](&strip);
    }
}

/* Filters `first` to `end` on `rows` rows of one group of one image. */
typedef struct {
    i64 part, first_row, rows, first, end;
} Unit;

static const T *weights_of(const Correlation *c, const Unit *u, i64 filter) {
    return c->weights + (u->part % c->groups * c->filters + filter) * c->depth;
}

static void write_filters(const Correlation *c, const Unit *u, i64 filter, i64 count, const T *sums, i64 pitch) {
    const i64 columns = c->staging.x.results;
    const int is_one_run = pitch == columns && c->target_row_stride == columns && c->target_column_stride == 1;
    for (; count; count--, filter++, sums += c->sums_stride) {
        const i64 first = (u->part * c->filters + filter) * c->target_plane + u->first_row * c->target_row_stride;
        if (!is_one_run) write_rows(c, c->target + first, sums, u->rows, pitch);
        if (is_one_run || c->finish.bias || c->finish.addend || c->finish.rectifies)
            finish_results(c, is_one_run ? sums : c->target + first, first, u->rows * columns,
                           u->part % c->groups * c->filters + filter);
    }
}

static void correlate_in_place(const Correlation *c, const Unit *u, const T *staged, T *sums) {
    const Staging *s = &c->staging;
    for (i64 filter = u->first, height; filter < u->end; filter += height) {
        height = next_tile_height(u->end - filter);
        sum_band(c, weights_of(c, u, filter), height, staged, sums, (u->rows - 1) * s->pitch + s->x.results);
        write_filters(c, u, filter, height, sums, s->pitch);
    }
}

/* The `count` results of a band, without the gaps between its rows. A vector that passes the end of a row leaves
 * numbers that the next one covers, so the panels need one spare vector after them. */
static void pack_patches(T *panels, const Staging *s, const T *staged, const i64 *offsets, i64 depth, i64 count) {
    for (i64 first = 0; first < count; first += PANEL) {
        i64 from[PANEL], to[PANEL], moves = 0;
        for (i64 at = first; at < smaller(count, first + PANEL); moves++) {
            const i64 column = at % s->x.results;
            from[moves] = at / s->x.results * s->pitch + column, to[moves] = at - first;
            at += smaller(WIDTH, s->x.results - column);
        }
        for (i64 k = 0; k < depth; k++, panels += PANEL) {
            const T *const tap = staged + offsets[k];
            if (moves == TILE_VECTORS) {
                UNROLLED for (int i = 0; i < TILE_VECTORS; i++)
                    *(Vector *)(panels + to[i]) = *(Vector *)(tap + from[i]);
            } else {
                for (i64 i = 0; i < moves; i++) *(Vector *)(panels + to[i]) = *(Vector *)(tap + from[i]);
            }
        }
    }
}

static void correlate_packed(const Correlation *c, const Unit *u, const T *staged, T *sums) {
    const i64 columns = c->staging.x.results, count = u->rows * columns, whole = count - count % PANEL;
    const i64 block_depth = ceil_divide(c->depth, ceil_divide(c->depth, PACKED_DEPTH));
    T *const panels = sums + c->sums_size;
    for (i64 k = 0; k < c->depth; k += block_depth) {
        const i64 depth = smaller(block_depth, c->depth - k);
        pack_patches(panels, &c->staging, staged, c->offsets + k, depth, count);
        for (i64 filter = u->first, height; filter < u->end; filter += height) {
            height = next_tile_height(u->end - filter);
            T *const own_sums = sums + (depth < c->depth ? (filter - u->first) * c->sums_stride : 0);
            const T *const weights = weights_of(c, u, filter) + k;
            Ahead next = spread_over(turns_in(larger(1, whole / PANEL), depth), weights + height * c->depth,
                                     smaller(TILE_ROWS, u->end - filter - height), depth, c->depth);
            Strip strip = {weights, panels, k ? own_sums : NULL, own_sums, c->depth, 1, PANEL, depth * PANEL,
                           c->sums_stride, c->sums_stride, depth, whole / PANEL, &next};
            d2s_strips_f32[tile_number(height, PANEL)](&strip);
            strip.y += whole * depth, strip.result += whole, strip.addend = k ? strip.result : NULL, strip.tiles = 1;
            if (count > whole) d2s_strips_f32[tile_number(height, count - whole)](&strip);
            if (k + depth == c->depth) write_filters(c, u, filter, height, own_sums, columns);
        }
    }
}

static void correlate_units(void *job, i64 task, int thread) {
    const Correlation *c = job;
    const Staging *s = &c->staging;
    T *const staged = c->scratch + thread * c->scratch_size;
    const i64 tiles = ceil_divide(c->filters, TILE_ROWS), first_unit = c->units * task / c->tasks;
    for (i64 unit = first_unit; unit < c->units * (task + 1) / c->tasks; unit++) {
        const i64 block = unit % c->blocks, first_row = unit / c->blocks % c->bands * s->rows;
        const Unit u = {unit / c->blocks / c->bands, first_row, smaller(s->rows, s->y.results - first_row),
                        tiles * block / c->blocks * TILE_ROWS,
                        smaller(c->filters, tiles * (block + 1) / c->blocks * TILE_ROWS)};
        if (block == 0 || unit == first_unit)
            stage(staged, s, c->source + u.part * c->channels * s->y.source * s->x.source, c->channels, first_row);
        (c->packs ? correlate_packed : correlate_in_place)(c, &u, staged, staged + c->staged_size);
    }
}

/* Returns room for `spare` numbers of the caller's. */
static T *prepare(Call *call, Correlation *c, Axis y, Axis x, i64 spare) {
    c->packs = c->filters >= FILTERS_WORTH_PACKING && x.results <= 2 * PACKED_BAND_RESULTS;
    c->staging = plan_bands(call, y, x, c->channels, c->packs ? PACKED_BAND_RESULTS : BAND_RESULTS,
                            (c->packs ? 2 : 1) * BAND_STAGED);
    c->depth = c->channels * y.taps * x.taps, c->bands = ceil_divide(y.results, c->staging.rows);
    c->staged_size = staged_size(call, &c->staging, c->channels);
    c->sums_stride = (ceil_divide(c->staging.rows * c->staging.pitch, PANEL) | 1) * PANEL;
    const i64 work = c->batch * c->groups * y.results * x.results * (c->filters + 8) * c->depth / 2;
    const i64 threads = work >= 2 * WORK_PER_TASK ? d2s_threads() : 1, pieces = c->batch * c->groups * c->bands;
    c->blocks =
        pieces >= 4 * threads || pieces % threads == 0 ? 1 : smaller(threads, ceil_divide(c->filters, TILE_ROWS));
    c->units = pieces * c->blocks, c->tasks = threads > 1 ? smaller(c->units, MOST_TASKS) : 1;
    call->work_until_poll -= work;
    c->sums_size = (c->packs && c->depth > PACKED_DEPTH ? c->filters : TILE_ROWS) * c->sums_stride;
    c->scratch_size = c->staged_size + c->sums_size + c->packs * (PACKED_DEPTH * c->sums_stride + PANEL);
    const i64 working = threads * c->scratch_size;
    c->scratch = (T *)d2s_scratch(call, (working + spare) * sizeof(T) + c->depth * sizeof(i64));
    c->offsets = (i64 *)(c->scratch + working);
    fill_offsets(c->offsets, &c->staging, c->channels);
    return (T *)(c->offsets + c->depth);
}

void d2s_conv2d_finished(Call *call, const Convolution *c, const Finish *finish) {
    const i64 plane = c->rows * c->columns, count = c->batch * c->filters * plane;
    Correlation job = {c->images, c->weights, c->maps, c->batch, c->groups, c->channels / c->groups,
                       c->filters / c->groups, plane, c->columns, 1, *finish};
    if (!count || !c->channels) {
        memset(c->maps, 0, count * sizeof(T));
        for (i64 first = 0; first < count; first += plane)
            finish_results(&job, job.target + first, first, plane, first / plane % c->filters);
    } else if (!d2s_winograd(call, c, finish)) {
        prepare(call, &job, vertical(c), horizontal(c), 0);
        d2s_parallel(correlate_units, &job, job.tasks);
    }
}

void d2s_conv2d(Call *call, const Convolution *c) { d2s_conv2d_finished(call, c, &(Finish){0}); }

/* The pixels `phase`, `phase + stride` and so on are reached by every `period`-th tap, from `*last_tap` back. */
static Axis reversed(Axis forward, i64 phase, i64 *last_tap) {
    i64 tap = forward.taps - 1;
    while (tap >= 0 && (phase - forward.first - tap * forward.step) % forward.stride) tap--;
    *last_tap = tap;
    return (Axis){forward.results,
                  ceil_divide(forward.source - phase, forward.stride),
                  tap < 0 ? 0 : tap / period(forward) + 1,
                  (phase - forward.first - tap * forward.step) / forward.stride,
                  shift(forward),
                  1};
}

/* From [group, filter, channel, tap] to [group, channel, filter, the taps that reach one phase]. */
static void turn_weights(T *to, const Convolution *c, Axis y, Axis x, i64 last_y, i64 last_x) {
    const i64 channels = c->channels / c->groups, filters = c->filters / c->groups, taps = y.taps * x.taps;
    const i64 window = c->window_height * c->window_width, step_y = period(vertical(c)), step_x = period(horizontal(c));
    for (i64 channel = 0; channel < c->channels; channel++, to += filters * taps) {
        const T *const from = (T *)c->weights + (channel / channels * filters * channels + channel % channels) * window;
        for (i64 i = 0; i < y.taps; i++) {
            for (i64 j = 0; j < x.taps; j++) {
                const T *const tap = from + (last_y - i * step_y) * c->window_width + last_x - j * step_x;
                for (i64 filter = 0; filter < filters; filter++)
                    to[filter * taps + i * x.taps + j] = tap[filter * channels * window];
            }
        }
    }
}

void d2s_conv2d_input_gradient(Call *call, const Convolution *c) {
    if (d2s_winograd_input_gradient(call, c)) return;
    const Axis down = vertical(c), across = horizontal(c);
    const i64 plane = c->height * c->width, count = c->batch * c->channels * plane;
    if (!c->filters || phases(down) < down.stride || phases(across) < across.stride)
        memset(c->images, 0, count * sizeof(T));
    for (i64 top = 0; count && c->filters && top < smaller(down.stride, c->height); top++) {
        for (i64 left = 0, last_y, last_x; left < smaller(across.stride, c->width); left++) {
            const Axis y = reversed(down, top, &last_y), x = reversed(across, left, &last_x);
            if (!y.taps || !x.taps) continue;
            Correlation job = {c->maps,
                               NULL,
                               (T *)c->images + top * c->width + left,
                               c->batch,
                               c->groups,
                               c->filters / c->groups,
                               c->channels / c->groups,
                               plane,
                               down.stride * c->width,
                               across.stride};
            T *const turned = prepare(call, &job, y, x, c->channels * job.channels * y.taps * x.taps);
            turn_weights(turned, c, y, x, last_y, last_x);
            job.weights = turned;
            d2s_parallel(correlate_units, &job, job.tasks);
        }
    }
}
