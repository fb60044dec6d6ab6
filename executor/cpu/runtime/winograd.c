/* Winograd's F(2x2, 3x3): a *square* of two by two results takes 16 multiplications per channel instead of 36.
 *
 * Pixels and weights are each transformed into 16 *parts*, and each part is one matrix product: squares by channels,
 * times channels by filters. Vectors run along channels and filters, so the size of an image does not matter.
 * Weights are transformed a cache's worth at a time, since reading them ready-made would take longer.
 *
 * The transforms only add and halve, and a result depends on no pixel outside its window, so an error is a rounding of
 * the window's largest pixel times the largest tap. But they can turn an infinity into NaN, or overflow: if any result
 * is not finite, none is used. */
#define T f32
#include "tile.h"

#include "quads.h"
#include "strip.h"
#include "winograd.h"

enum { PARTS = 16, LINE = 64 / sizeof(T), DEPTH = 64, MOST_SQUARES = 120, LONGEST_RUN = 32, MOST_TASKS = 64 };
/* The distance between parts is an odd number of cache lines, or they would fall into the same cache sets. */
enum { WEIGHT_PART = DEPTH * PANEL + LINE, WEIGHT_BLOCK = PARTS * WEIGHT_PART, MOST_SHARED_WEIGHTS = 1 << 19 };

/* A unit of work is one share of the panels of filters, on one batch of squares. */
typedef struct {
    const T *source, *weights;
    T *target;
    Finish finish;
    i64 images, channels, height, width, filters, rows, columns, padding_y, padding_x;
    i64 filter_stride, channel_stride;
    int is_flipped;
    i64 squares_across, squares_down, squares, blocks, panels, batches, shares, tasks;
    i64 pixel_part, sum_part, scratch_size;
    T *scratch, *shared_weights;
    atomic_int is_spoiled;
} Job;

/* Squares side by side. `row` and `column` are those of the first result. */
typedef struct {
    i64 image, row, column, count;
} Run;

static Run run_at(const Job *job, i64 square, i64 end) {
    const i64 across = square % job->squares_across, down = square / job->squares_across;
    return (Run){down / job->squares_down, down % job->squares_down * 2, across * 2,
                 smaller(smaller(end - square, LONGEST_RUN), job->squares_across - across)};
}

/* The channels of a block. Blocks are whole lines, so the last may start early, with channels that do not count. */
typedef struct {
    i64 first, skipped, count;
} Block;

static Block block_at(const Job *job, i64 number) {
    const i64 count = smaller(DEPTH, job->channels - number * DEPTH), skipped = larger(0, LINE - count);
    return (Block){number * DEPTH - skipped, skipped, count + skipped};
}

/* ---- Weights ---- */

INLINE void transform_taps(Vector parts[4], Vector a, Vector b, Vector c) {
    const Vector ends = (a + c) * 0.5f;
    parts[0] = a, parts[1] = ends + b * 0.5f, parts[2] = ends - b * 0.5f, parts[3] = c;
}

/* A last vector that would not be full overlaps the one before it. */
static i64 first_filter(const Job *job, i64 panel, i64 vector) {
    return smaller(panel * PANEL + vector * WIDTH, job->filters - WIDTH);
}

static i64 panel_width(const Job *job, i64 panel) { return smaller(PANEL, job->filters - panel * PANEL); }

/* Into [part, channel, filter]. */
static void transform_weights(const Job *job, T *to, i64 panel, Block block) {
    const i64 stride = job->filter_stride, step = job->channel_stride;
    const int is_flipped = job->is_flipped;
    for (i64 vector = 0; vector * WIDTH < panel_width(job, panel); vector++) {
        const T *from = job->weights + first_filter(job, panel, vector) * stride + (block.first + block.skipped) * step;
        for (i64 k = 0; k < block.count - block.skipped; k++, from += step) {
            Vector taps[9], down[3][4], parts[4];
            load_columns(taps + 5, from + 5, stride), load_columns(taps, from, stride);
            load_columns(taps + 4, from + 4, stride);
            if (is_flipped) {
                UNROLLED for (int i = 0; i < 4; i++) {
                    const Vector other = taps[8 - i];
                    taps[8 - i] = taps[i], taps[i] = other;
                }
            }
            UNROLLED for (int j = 0; j < 3; j++) transform_taps(down[j], taps[j], taps[3 + j], taps[6 + j]);
            UNROLLED for (int i = 0; i < 4; i++) {
                transform_taps(parts, down[0][i], down[1][i], down[2][i]);
                UNROLLED for (int j = 0; j < 4; j++)
                    ((Vector *)(to + (4 * i + j) * WEIGHT_PART + k * PANEL))[vector] = parts[j];
            }
        }
    }
}

static void share_weights(void *argument, i64 piece, int thread) {
    const Job *job = argument;
    transform_weights(job, job->shared_weights + piece * WEIGHT_BLOCK, piece / job->blocks,
                      block_at(job, piece % job->blocks));
}

/* The weights of a deep layer come from memory. `piece` counts as in `share_weights`. */
static Ahead weights_ahead(const Job *job, i64 piece, i64 turns) {
    if (piece == job->panels * job->blocks) return (Ahead){0};
    if (job->shared_weights) return spread_over(turns, job->shared_weights + piece * WEIGHT_BLOCK, 1, WEIGHT_BLOCK, 0);
    const Block block = block_at(job, piece % job->blocks);
    const i64 panel = piece / job->blocks, filters = panel_width(job, panel);
    const T *const first = job->weights + panel * PANEL * job->filter_stride + block.first * job->channel_stride;
    return job->is_flipped ? spread_over(turns, first, block.count, 9 * filters, job->channel_stride)
                           : spread_over(turns, first, filters, 9 * block.count, job->filter_stride);
}

/* ---- Pixels ---- */

/* Columns `left` to `left + count` of one row of LINE planes, as [column, plane]. Outside the image they are zero. */
static void stage_row(const Job *job, T *to, const T *planes, i64 row, i64 left, i64 count) {
    const i64 plane = job->height * job->width, is_inside = row >= 0 && row < job->height;
    const i64 begin = smaller(count, larger(0, -left));
    const i64 end = is_inside ? larger(begin, smaller(count, job->width - left)) : begin;
    for (i64 i = 0; i < begin * LINE; i += WIDTH) *(Vector *)(to + i) = (Vector){0};
    for (i64 i = end * LINE; i < count * LINE; i += WIDTH) *(Vector *)(to + i) = (Vector){0};
    if (end == begin) return;
    const T *const from = planes + row * job->width + left + begin;
    to += begin * LINE, count = end - begin;
    for (i64 next = 0; next < count && count >= 4; next += 4) {
        const i64 j = smaller(next, count - 4);
        UNROLLED for (int v = 0; v < LINE / WIDTH; v++) {
            Vector columns[4];
            load_columns(columns, from + v * WIDTH * plane + j, plane);
            UNROLLED for (int i = 0; i < 4; i++) ((Vector *)(to + (j + i) * LINE))[v] = columns[i];
        }
    }
    for (i64 i = 0; i < count * LINE && count < 4; i++) to[i] = from[i % LINE * plane + i / LINE];
}

INLINE void transform_pixel_line(Vector parts[4], Vector a, Vector b, Vector c, Vector d) {
    parts[0] = a - c, parts[1] = b + c, parts[2] = c - b, parts[3] = b - d;
}

/* LINE channels of a run, into [part, square, channel]. */
static void transform_run(const Job *job, T *to, const T *planes, Run run) {
    _Alignas(64) T staged[4][(2 * LONGEST_RUN + 3) * LINE];
    for (int i = 0; i < 4; i++)
        stage_row(job, staged[i], planes, run.row + i - job->padding_y, run.column - job->padding_x, 2 * run.count + 2);
    const i64 part = job->pixel_part;
    for (i64 square = 0; square < run.count; square++, to += DEPTH) {
        for (int lane = 0; lane < LINE; lane += WIDTH) {
            Vector across[4][4], parts[4];
            UNROLLED for (int i = 0; i < 4; i++) {
                const Vector *const row = (Vector *)(staged[i] + 2 * square * LINE + lane);
                const int step = LINE / WIDTH;
                transform_pixel_line(across[i], row[0], row[step], row[2 * step], row[3 * step]);
            }
            UNROLLED for (int j = 0; j < 4; j++) {
                transform_pixel_line(parts, across[0][j], across[1][j], across[2][j], across[3][j]);
                UNROLLED for (int i = 0; i < 4; i++) *(Vector *)(to + (4 * i + j) * part + lane) = parts[i];
            }
        }
    }
}

/* Into [block, part, square, channel], which the products then read from end to end. */
static void transform_pixels(const Job *job, T *to, i64 first, i64 end) {
    const i64 plane = job->height * job->width;
    for (i64 number = 0; number < job->blocks; number++, to += PARTS * job->pixel_part) {
        const Block block = block_at(job, number);
        for (i64 next = 0; next < block.count; next += LINE) {
            const i64 k = smaller(next, block.count - LINE);
            for (i64 square = first; square < end;) {
                const Run run = run_at(job, square, end);
                transform_run(job, to + (square - first) * DEPTH + k,
                              job->source + (run.image * job->channels + block.first + k) * plane, run);
                square += run.count;
            }
        }
    }
}

/* ---- Results ---- */

INLINE Vector rectified(Vector x) { return (Vector)((Mask)x & ~(x <= 0)); }

/* `count` columns of one row of WIDTH planes, from [column, plane] to the target's element `first`. */
static void write_row(const Job *job, i64 first, const Vector *results, i64 count) {
    const i64 plane = job->rows * job->columns;
    const T *const addend = job->finish.addend;
    const int rectifies = job->finish.rectifies;
    T *const target = job->target;
    for (i64 next = 0; next < count && count >= 4; next += 4) {
        const i64 j = smaller(next, count - 4);
        Vector quads[4] = {results[j], results[j + 1], results[j + 2], results[j + 3]};
        turn_quads(quads);
        UNROLLED for (int i = 0; i < 4; i++) {
            if (addend) quads[i] += load_quads(addend + first + i * plane + j, 4 * plane);
            store_quads(target + first + i * plane + j, 4 * plane, rectifies ? rectified(quads[i]) : quads[i]);
        }
    }
    for (i64 i = 0; i < count * WIDTH && count < 4; i++) {
        const i64 place = first + i % WIDTH * plane + i / WIDTH;
        const T result = addend ? ((const T *)results)[i] + addend[place] : ((const T *)results)[i];
        target[place] = rectifies && result <= 0 ? 0 : result;
    }
}

/* WIDTH filters of a run, from [part, square, filter]. Returns NaN in the lanes where a result is not finite. */
static Vector write_run(const Job *job, const T *sums, i64 filter, Run run) {
    _Alignas(64) Vector results[2][2 * LONGEST_RUN];
    const Vector bias = job->finish.bias ? *(const Vector *)(job->finish.bias + filter) : (Vector){0};
    const i64 part = job->sum_part;
    Vector check = {0};
    for (i64 square = 0; square < run.count; square++, sums += PANEL) {
        Vector down[2][4], total = {0};
        UNROLLED for (int j = 0; j < 4; j++) {
            Vector parts[4];
            UNROLLED for (int i = 0; i < 4; i++) parts[i] = *(const Vector *)(sums + (4 * i + j) * part);
            down[0][j] = parts[0] + parts[1] + parts[2], down[1][j] = parts[1] - parts[2] - parts[3];
        }
        UNROLLED for (int i = 0; i < 2; i++) {
            const Vector left = down[i][0] + down[i][1] + down[i][2], right = down[i][1] - down[i][2] - down[i][3];
            results[i][2 * square] = left + bias, results[i][2 * square + 1] = right + bias;
            total += left + right;
        }
        check += total * 0;
    }
    const i64 first = ((run.image * job->filters + filter) * job->rows + run.row) * job->columns + run.column;
    for (i64 i = 0; i < smaller(2, job->rows - run.row); i++)
        write_row(job, first + i * job->columns, results[i], smaller(2 * run.count, job->columns - run.column));
    return check;
}

static void write_panel(Job *job, const T *sums, i64 panel, i64 first, i64 end) {
    Vector check = {0};
    for (i64 square = first; square < end;) {
        const Run run = run_at(job, square, end);
        for (i64 v = 0; v * WIDTH < panel_width(job, panel); v++)
            check += write_run(job, sums + (square - first) * PANEL + v * WIDTH, first_filter(job, panel, v), run);
        square += run.count;
    }
    if (across_lanes(check) != 0) job->is_spoiled = 1;
}

/* ---- Products ---- */

static void multiply_panel(const Job *job, T *sums, const T *pixels, T *own_weights, i64 panel, i64 squares) {
    for (i64 number = 0; number < job->blocks; number++) {
        const Block block = block_at(job, number);
        const i64 piece = panel * job->blocks + number;
        const T *const weights = job->shared_weights ? job->shared_weights + piece * WEIGHT_BLOCK : own_weights;
        if (!job->shared_weights) transform_weights(job, own_weights, panel, block);
        const i64 depth = block.count - block.skipped;
        Ahead ahead = weights_ahead(job, piece + 1, PARTS * ceil_divide(squares, TILE_ROWS));
        Strip strip = {.x_row_stride = DEPTH, .x_depth_stride = 1, .y_stride = PANEL, .addend_stride = PANEL,
                       .result_stride = PANEL, .depth = depth, .tiles = 1, .between_tiles = &ahead};
        for (i64 part = 0; part < PARTS; part++, pixels += job->pixel_part) {
            strip.y = weights + part * WEIGHT_PART;
            for (i64 square = 0, height; square < squares; square += height) {
                height = next_tile_height(squares - square);
                strip.x = pixels + square * DEPTH + block.skipped;
                strip.result = sums + part * job->sum_part + square * PANEL;
                strip.addend = number ? strip.result : NULL;
                d2s_strips_f32[tile_number(height, panel_width(job, panel))](&strip);
            }
        }
    }
}

static void run_units(void *argument, i64 task, int thread) {
    Job *job = argument;
    T *const own_weights = job->scratch + thread * job->scratch_size, *const sums = own_weights + WEIGHT_BLOCK;
    T *const pixels = sums + PARTS * job->sum_part;
    const i64 units = job->batches * job->shares, tiles = ceil_divide(job->squares, TILE_ROWS);
    for (i64 unit = units * task / job->tasks; unit < units * (task + 1) / job->tasks && !job->is_spoiled; unit++) {
        const i64 batch = unit / job->shares, share = unit % job->shares;
        const i64 first = tiles * batch / job->batches * TILE_ROWS;
        const i64 end = smaller(job->squares, tiles * (batch + 1) / job->batches * TILE_ROWS);
        transform_pixels(job, pixels, first, end);
        for (i64 panel = job->panels * share / job->shares; panel < job->panels * (share + 1) / job->shares; panel++) {
            multiply_panel(job, sums, pixels, own_weights, panel, end - first);
            write_panel(job, sums, panel, first, end);
        }
    }
}

/* How the work is cut changes no sum. Sharing out filters repeats the transform of the pixels, and sharing out squares
 * that of the weights, so the larger of the two is cut. */
static void cut(Job *job, i64 threads) {
    const i64 tiles = ceil_divide(job->squares, TILE_ROWS);
    job->batches = ceil_divide(job->squares, MOST_SQUARES), job->shares = 1;
    if (job->filters > job->squares && job->batches < threads)
        job->shares = smaller(job->panels, threads / job->batches);
    else
        job->batches = smaller(tiles, ceil_divide(job->batches, threads) * threads);
    job->tasks = threads > 1 ? smaller(job->batches * job->shares, MOST_TASKS) : 1;
    const i64 most_squares = ceil_divide(tiles, job->batches) * TILE_ROWS;
    job->pixel_part = (most_squares * DEPTH / LINE | 1) * LINE;
    job->sum_part = (ceil_divide(most_squares * PANEL, LINE) | 1) * LINE;
    job->scratch_size = WEIGHT_BLOCK + PARTS * (job->sum_part + job->blocks * job->pixel_part);
}

static int convolve(Call *call, Job *job) {
    job->squares_across = ceil_divide(job->columns, 2), job->squares_down = ceil_divide(job->rows, 2);
    job->squares = job->images * job->squares_down * job->squares_across;
    job->blocks = ceil_divide(job->channels, DEPTH), job->panels = ceil_divide(job->filters, PANEL);
    const i64 work = job->squares * job->channels * job->filters * PARTS / 2, pieces = job->panels * job->blocks;
    const i64 threads = work >= 2 * WORK_PER_TASK ? d2s_threads() : 1;
    call->work_until_poll -= work;
    cut(job, threads);
    const int shares_weights = job->batches > 2 * threads && pieces * WEIGHT_BLOCK <= MOST_SHARED_WEIGHTS;
    const i64 working = threads * job->scratch_size;
    job->scratch = (T *)d2s_scratch(call, (working + shares_weights * pieces * WEIGHT_BLOCK) * sizeof(T));
    if (shares_weights) {
        job->shared_weights = job->scratch + working;
        d2s_parallel_if(pieces > 2, share_weights, job, pieces);
    }
    d2s_parallel(run_units, job, job->tasks);
    return !job->is_spoiled;
}

/* The size of the batch has no say, so that an image gives the same results alone as among other finite ones. */
static int pays(const Convolution *c) {
    const int fits = c->window_height == 3 && c->window_width == 3 && c->stride_y == 1 && c->stride_x == 1 &&
                     c->dilation_y == 1 && c->dilation_x == 1 && c->groups == 1;
    return fits && c->batch && smaller(c->channels, c->filters) >= LINE && smaller(c->rows, c->columns) >= 4 &&
           smaller(c->height, c->width) >= 4;
}

int d2s_winograd(Call *call, const Convolution *c, const Finish *finish) {
    return pays(c) && convolve(call, &(Job){c->images, c->weights, c->maps, *finish, c->batch, c->channels, c->height,
                                            c->width, c->filters, c->rows, c->columns, c->padding_y, c->padding_x,
                                            .filter_stride = 9 * c->channels, .channel_stride = 9});
}

int d2s_winograd_input_gradient(Call *call, const Convolution *c) {
    return pays(c) && convolve(call, &(Job){c->maps, c->weights, c->images, {0}, c->batch, c->filters, c->rows,
                                            c->columns, c->channels, c->height, c->width, 2 - c->padding_y,
                                            2 - c->padding_x, .filter_stride = 9, .channel_stride = 9 * c->channels,
                                            .is_flipped = 1});
}
