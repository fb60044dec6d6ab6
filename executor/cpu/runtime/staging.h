/* Laying out image planes so that a convolution can read them as a matrix, without copying out its patches.
 *
 * A plane is padded with zeros and, for a stride above one, dealt into *phases*: every stride-th row and column.
 * Result (row, column) then reads tap `k` at `row * pitch + column + offsets[k]`, so one vector load serves
 * neighbouring results, whatever row they are in. The few columns between rows give sums that nobody reads. */

/* Along one axis, result `i` reads the source at `i * stride + first + tap * step`. */
typedef struct {
    i64 source, results, taps, first, step, stride;
} Axis;

static i64 common_divisor(i64 a, i64 b) { return b ? common_divisor(b, a % b) : a; }

/* Taps this far apart lie in the same phase, `shift` elements apart. */
static i64 period(Axis a) { return a.stride / common_divisor(a.stride, a.step); }
static i64 shift(Axis a) { return a.step / common_divisor(a.stride, a.step); }
static i64 phases(Axis a) { return smaller(period(a), a.taps); }
static i64 reach(Axis a) { return (a.taps - 1) / period(a) * shift(a); }

typedef struct {
    i64 begin, end;
} Range;

/* The `i` below `count` for which `start + i * stride` is inside the source. */
static Range inside(Axis a, i64 start, i64 count) {
    const i64 begin = smaller(count, ceil_divide(larger(0, -start), a.stride));
    return (Range){begin, larger(begin, smaller(count, ceil_divide(larger(0, a.source - start), a.stride)))};
}

/* For a band of at most `rows` rows of results. */
typedef struct {
    Axis y, x;
    i64 rows, pitch, phase_size, channel_size;
} Staging;

static Staging plan_staging(Call *call, Axis y, Axis x, i64 rows) {
    /* The zeros that end one row also start the next. */
    const i64 width = x.results + reach(x);
    i64 shared = reach(x);
    for (i64 phase = 0; phase < phases(x); phase++) {
        const Range filled = inside(x, x.first + phase * x.step, width);
        shared = smaller(shared, smaller(filled.begin, width - filled.end));
    }
    const i64 phase_size = d2s_count(call, 2, (i64[]){rows + reach(y), width - shared}) + shared;
    return (Staging){
        y, x, rows, width - shared, phase_size, d2s_count(call, 3, (i64[]){phases(y), phases(x), phase_size})};
}

/* Bands of equal height, each with about `most_results` results and `most_staged` staged elements at most. */
static Staging plan_bands(Call *call, Axis y, Axis x, i64 channels, i64 most_results, i64 most_staged) {
    const i64 pitch = plan_staging(call, y, x, 1).pitch;
    const i64 staged_rows = most_staged / channels / phases(y) / phases(x) / pitch - reach(y);
    const i64 rows = larger(1, smaller(most_results / pitch, larger(staged_rows, reach(y))));
    return plan_staging(call, y, x, ceil_divide(y.results, ceil_divide(y.results, rows)));
}

/* With room for the last vectors to read past the end. */
static i64 staged_size(Call *call, const Staging *s, i64 channels) {
    return ceil_divide(d2s_count(call, 2, (i64[]){channels, s->channel_size}), PANEL) * PANEL + PANEL;
}

static void fill_offsets(i64 *offsets, const Staging *s, i64 channels) {
    const i64 taps = s->y.taps * s->x.taps;
    for (i64 tap = 0; tap < taps; tap++) {
        const i64 i = tap / s->x.taps, j = tap % s->x.taps;
        offsets[tap] = (i % period(s->y) * phases(s->x) + j % period(s->x)) * s->phase_size +
                       i / period(s->y) * shift(s->y) * s->pitch + j / period(s->x) * shift(s->x);
    }
    for (i64 k = taps; k < channels * taps; k++) offsets[k] = offsets[k - taps] + s->channel_size;
}

INLINE void gather_row(T *to, const T *from, i64 count, i64 stride) {
    if (stride == 1) {
        copy_row(to, from, count);
    } else if (stride == 2 && count >= 4) {
        for (i64 next = 0; next < count; next += 4) {
            const i64 i = smaller(next, count - 4);
            const Quad low = *(const Quad *)(from + 2 * i), high = *(const Quad *)(from + 2 * i + 3);
            *(Quad *)(to + i) = (Quad){low[0], low[2], high[1], high[3]};
        }
    } else {
        for (i64 i = 0; i < count; i++) to[i] = from[i * stride];
    }
}

/* Stage the band that starts at result row `first_row`. */
static void stage(T *staged, const Staging *s, const T *planes, i64 channels, i64 first_row) {
    const Axis y = s->y, x = s->x;
    const i64 row_phases = phases(y), column_phases = phases(x), height = s->rows + reach(y),
              width = x.results + reach(x);
    memset(staged, 0, (channels * s->channel_size + PANEL) * sizeof(T));
    for (i64 phase = 0; phase < row_phases * column_phases; phase++) {
        const i64 top = first_row * y.stride + y.first + phase / column_phases * y.step;
        const i64 left = x.first + phase % column_phases * x.step;
        const Range rows = inside(y, top, height), columns = inside(x, left, width);
        for (i64 channel = 0; channel < channels && columns.begin < columns.end; channel++) {
            T *const to = staged + channel * s->channel_size + phase * s->phase_size + columns.begin;
            const T *const from = planes + channel * y.source * x.source + left + columns.begin * x.stride;
            for (i64 row = rows.begin; row < rows.end; row++)
                gather_row(to + row * s->pitch, from + (top + row * y.stride) * x.source, columns.end - columns.begin,
                           x.stride);
        }
    }
}

static Axis vertical(const Convolution *c) {
    return (Axis){c->height, c->rows, c->window_height, -c->padding_y, c->dilation_y, c->stride_y};
}

static Axis horizontal(const Convolution *c) {
    return (Axis){c->width, c->columns, c->window_width, -c->padding_x, c->dilation_x, c->stride_x};
}
