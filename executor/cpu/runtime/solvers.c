/* Dense solvers in double precision, on the register tile. Each takes the operands of a call to LAPACK, and declines
 * what is near singular or not finite: only LAPACK's own answer to that is NumPy's.
 *
 * All of them work on a *panel*, WIDE numbers of each row. A row that is solved is kept negated, so that the tile's
 * additions subtract. A complex row takes two: z, and i z. A product with those is then a real one of twice the depth. */
#define T f64
#include <math.h>
#include <sched.h>

#include "tile.h"

#include "solvers.h"
#include "strip.h"

enum { WIDE = 32, MOST_FOR_CHOLESKY = 2048, MOST_FOR_LU = 256 };
static const T LEAST_PIVOT = 1e-9; /* As a share of what it is compared with. */

/* A square matrix, of `parts` numbers to an element. */
typedef struct {
    T *data;
    i64 n, parts;
} Square;

static T *at(Square a, i64 row, i64 column) { return a.data + (row * a.n + column) * a.parts; }
static T *row_of(T *panel, i64 parts, i64 row) { return panel + row * parts * WIDE; }
static T size_of(const T *z, i64 parts) { return fabs(z[0]) + (parts == 2 ? fabs(z[1]) : 0); }

/* Adds to some rows of the panel their multiples of the solved rows from `begin` to `end`. */
static void eliminate(Square a, T *panel, i64 width, i64 first, i64 rows, i64 begin, i64 end) {
    if (begin >= end) return;
    T *const target = row_of(panel, a.parts, first);
    const Strip strip = {.x = at(a, first, begin), .x_row_stride = a.n * a.parts, .x_depth_stride = 1,
                         .y = row_of(panel, a.parts, begin), .y_stride = WIDE, .panel_stride = PANEL,
                         .addend = target, .addend_stride = a.parts * WIDE,
                         .result = target, .result_stride = a.parts * WIDE,
                         .depth = (end - begin) * a.parts, .tiles = ceil_divide(width, PANEL)};
    d2s_strips_f64[tile_number(rows, smaller(width, PANEL))](&strip);
}

/* The same for rows that are not solved here. */
static void eliminate_below(Square a, T *panel, i64 width, i64 solved, i64 end) {
    for (i64 row = solved, height; row < end; row += height)
        eliminate(a, panel, width, row, height = next_tile_height(end - row), 0, solved);
}

static c128 reciprocal(const T *z, i64 parts) {
    if (parts == 1) return 1 / z[0];
    const T square = z[0] * z[0] + z[1] * z[1];
    return complex_f64(z[0] / square, -z[1] / square);
}

/* Without a pivot, it is 1. */
static void divide_and_negate(T *row, const T *pivot, i64 parts) {
    const c128 scale = pivot ? reciprocal(pivot, parts) : 1;
    const T re = -real_c128(scale), im = -imag_c128(scale);
    if (parts == 1) {
        SIMD for (int j = 0; j < WIDE; j++) row[j] *= re;
        return;
    }
    SIMD for (int j = 0; j < WIDE; j += 2) {
        const T x = re * row[j] - im * row[j + 1], y = re * row[j + 1] + im * row[j];
        row[j] = row[WIDE + j + 1] = x, row[j + 1] = y, row[WIDE + j] = -y;
    }
}

/* Solves the rows from `begin` to `end`, in a lower triangle whose earlier rows are solved. */
static void substitute_down(Square a, T *panel, i64 width, i64 begin, i64 end, int is_unit) {
    for (i64 first = begin, height; first < end; first += height) {
        eliminate(a, panel, width, first, height = next_tile_height(end - first), 0, first);
        for (i64 row = first; row < first + height; row++) {
            eliminate(a, panel, width, row, 1, first, row);
            divide_and_negate(row_of(panel, a.parts, row), is_unit ? NULL : at(a, row, row), a.parts);
        }
    }
}

static void substitute_up(Square a, T *panel, i64 width, int is_unit) {
    for (i64 end = a.n, height; end > 0; end -= height) {
        height = next_tile_height(end);
        eliminate(a, panel, width, end - height, height, end, a.n);
        for (i64 row = end - 1; row >= end - height; row--) {
            eliminate(a, panel, width, row, 1, row + 1, end);
            divide_and_negate(row_of(panel, a.parts, row), is_unit ? NULL : at(a, row, row), a.parts);
        }
    }
}

static void load_row(T *row, const T *from, i64 width) {
    if (width < WIDE) memset(row, 0, WIDE * sizeof(T));
    copy_row(row, from, width);
}

/* Whether the pivots can be inverted, and none is below that share of the largest. */
static int has_sound_diagonal(Square a, T share) {
    T least = INFINITY, most = 0;
    for (i64 i = 0; i < a.n; i++) {
        const T size = size_of(at(a, i, i), a.parts);
        if (!(size > 1e-150 && size < 1e150)) return 0;
        least = fmin(least, size), most = fmax(most, size);
    }
    return least >= share * most;
}

/* ---- Systems ---- */

typedef struct {
    Square a;
    const i64 *order; /* Of the rows, if `a` holds both factors of an LU. */
    const T *b;
    T *x, *panels;
    i64 width;
    int is_upper, is_unit;
    atomic_int has_failed;
} System;

static void solve_panel(void *job, i64 number, int thread) {
    System *const s = job;
    const i64 n = s->a.n, parts = s->a.parts, first = number * WIDE, width = smaller(WIDE, s->width - first);
    T *const panel = row_of(s->panels, parts, thread * n);
    for (i64 i = 0; i < n; i++)
        load_row(row_of(panel, parts, i), s->b + (s->order ? s->order[i] : i) * s->width + first, width);
    if (s->order || !s->is_upper) substitute_down(s->a, panel, width, 0, n, s->order || s->is_unit);
    if (s->order || s->is_upper) substitute_up(s->a, panel, width, s->is_unit);
    const T sign = s->order ? 1 : -1;
    T spoilt = 0;
    for (i64 i = 0; i < n; i++) {
        const T *const row = row_of(panel, parts, i);
        T *const to = s->x + i * s->width + first;
        _Pragma("omp simd reduction(+ : spoilt)") for (i64 j = 0; j < width; j++) {
            to[j] = sign * row[j] + 0; /* No zero is negative. */
            spoilt += row[j] * 0;
        }
    }
    if (spoilt != 0) s->has_failed = 1;
}

static void swap_rows(Square a, i64 *order, i64 i, i64 j) {
    T *const first = at(a, i, 0), *const second = at(a, j, 0);
    SIMD for (i64 k = 0; k < a.n * a.parts; k++) {
        const T held = first[k];
        first[k] = second[k], second[k] = held;
    }
    const i64 held = order[i];
    order[i] = order[j], order[j] = held;
}

/* Gaussian elimination with partial pivoting, on the columns from `first` to `end` alone. */
static void factor_columns(Square a, i64 *order, i64 first, i64 end) {
    for (i64 k = first; k < end; k++) {
        i64 best = k;
        for (i64 i = k + 1; i < a.n; i++)
            if (size_of(at(a, i, k), a.parts) > size_of(at(a, best, k), a.parts)) best = i;
        if (best != k) swap_rows(a, order, k, best);
        const T *const top = at(a, k, k);
        const c128 scale = reciprocal(top, a.parts);
        const T re = real_c128(scale), im = imag_c128(scale);
        for (i64 i = k + 1; i < a.n; i++) {
            T *const row = at(a, i, k);
            if (a.parts == 1) {
                const T factor = row[0] *= re;
                SIMD for (i64 j = 1; j < end - k; j++) row[j] -= factor * top[j];
                continue;
            }
            const T x = re * row[0] - im * row[1], y = re * row[1] + im * row[0];
            row[0] = x, row[1] = y;
            SIMD for (i64 j = 2; j < 2 * (end - k); j += 2)
                row[j] -= x * top[j] - y * top[j + 1], row[j + 1] -= x * top[j + 1] + y * top[j];
        }
    }
}

static void factor_lu(Square a, i64 *order, T *panel) {
    for (i64 i = 0; i < a.n; i++) order[i] = i;
    for (i64 first = 0, count = WIDE / a.parts; first < a.n; first += count) {
        const i64 end = smaller(first + count, a.n), width = (end - first) * a.parts;
        for (i64 i = 0; first && i < a.n; i++) load_row(row_of(panel, a.parts, i), at(a, i, first), width);
        substitute_down(a, panel, width, 0, first, 1);
        eliminate_below(a, panel, width, first, a.n);
        for (i64 i = 0; first && i < a.n; i++) {
            const T *const row = row_of(panel, a.parts, i), sign = i < first ? -1 : 1;
            T *const to = at(a, i, first);
            SIMD for (i64 j = 0; j < width; j++) to[j] = sign * row[j];
        }
        factor_columns(a, order, first, end);
    }
}

static i64 matrix_count(const Slot *x, int rank) {
    i64 count = 1;
    for (int axis = 0; axis < rank - 2; axis++) count *= x->sizes[axis];
    return count;
}

/* From here on nothing may abandon the run, or the result would not be released. */
static T *begin(Call *call, Slot *result, const Slot *like, i64 numbers) {
    *result = *like;
    call->work_until_poll = -1;
    return result->data.pointer = d2s_allocate(call, &result->owner, numbers * sizeof(T));
}

static int decline(Slot *result) { return d2s_drop(&result->owner), 0; }

static int solve_systems(Call *call, const Slot *given, Slot *result, int rank, System s, int needs_factors) {
    const i64 n = s.a.n = given[0].sizes[rank - 1], parts = s.a.parts, count = matrix_count(given, rank);
    s.width = given[1].sizes[rank - 1] * parts;
    if (!n || !s.width || !count || (needs_factors && n > MOST_FOR_LU)) return 0;
    const i64 panel_numbers = d2s_threads() * n * parts * WIDE, square = n * n * parts;
    s.panels = (T *)d2s_scratch(call, (panel_numbers + (needs_factors ? square + n : 0)) * sizeof(T));
    s.x = begin(call, result, &given[1], count * n * s.width), s.b = given[1].data.pointer;
    for (i64 i = 0; i < count; i++, s.x += n * s.width, s.b += n * s.width) {
        s.a.data = (T *)given[0].data.pointer + i * square;
        if (needs_factors) {
            i64 *const order = (i64 *)(s.panels + panel_numbers + square);
            s.a.data = memcpy(s.panels + panel_numbers, s.a.data, square * sizeof(T)), s.order = order;
            factor_lu(s.a, order, s.panels);
        }
        if (!s.is_unit && !has_sound_diagonal(s.a, needs_factors ? LEAST_PIVOT : 0)) return decline(result);
        d2s_parallel_if(square * s.width > 2 * WORK_PER_TASK, solve_panel, &s, ceil_divide(s.width, WIDE));
        if (s.has_failed) return decline(result);
    }
    return 1;
}

int d2s_solve(Call *call, const Slot *given, Slot *result, int rank, int parts) {
    return solve_systems(call, given, result, rank, (System){.a.parts = parts}, 1);
}

int d2s_triangular_solve(Call *call, const Slot *given, Slot *result, int rank, int parts, int unit, int upper) {
    return solve_systems(call, given, result, rank, (System){.a.parts = parts, .is_upper = upper, .is_unit = unit}, 0);
}

/* ---- Cholesky ---- */

/* A panel holds WIDE rows of the factor, transposed. Threads take them in order, and each follows the one before it. */
typedef struct {
    Square a, factor;
    T *panels;
    atomic_long taken, finished;
    atomic_int has_failed;
} Cholesky;

/* Factors the block on the diagonal, from its upper triangle. */
static int factor_block(Square a, T *block, i64 first, i64 width) {
    for (i64 k = 0; k < width; k++) {
        T *const top = block + k * WIDE;
        if (!(top[k] > LEAST_PIVOT * fabs(*at(a, first + k, first + k)) && top[k] > 1e-300 && top[k] < 1e300)) return 0;
        const T root = sqrt(top[k]), scale = 1 / root;
        SIMD for (int j = 0; j < WIDE; j++) top[j] = j < k ? 0 : j == k ? root : top[j] * scale;
        for (i64 i = k + 1; i < width; i++) {
            const T factor = top[i];
            SIMD for (int j = 0; j < WIDE; j++) block[i * WIDE + j] -= factor * top[j];
        }
    }
    return 1;
}

static void store_turned(Square factor, const T *panel, i64 first, i64 width, i64 begin, i64 end, T sign) {
    for (i64 j = 0; j < width; j++)
        for (i64 k = begin; k < end; k++) *at(factor, first + j, k) = sign * panel[k * WIDE + j] + 0;
}

static void factor_panel(void *job, i64 unused, int thread) {
    Cholesky *const c = job;
    const i64 n = c->a.n, first = atomic_fetch_add(&c->taken, 1) * WIDE, width = smaller(WIDE, n - first);
    T *const panel = row_of(c->panels, 1, thread * n);
    for (i64 top = 0; top <= first; top += WIDE) {
        const i64 end = smaller(top + WIDE, n);
        for (i64 j = 0; j < WIDE; j++)
            for (i64 k = top; k < end; k++) panel[k * WIDE + j] = j < width && k <= first + j ? *at(c->a, first + j, k) : 0;
        if (top == first) break;
        for (int spins = 0; c->finished * WIDE <= top; spins++) spins < 2000 ? spin_pause() : (void)sched_yield();
        if (c->has_failed) break;
        substitute_down(c->factor, panel, width, top, end, 0);
        store_turned(c->factor, panel, first, width, top, end, -1);
    }
    if (!c->has_failed) {
        eliminate_below(c->factor, panel, width, first, first + width);
        if (!factor_block(c->a, panel + first * WIDE, first, width)) c->has_failed = 1;
        store_turned(c->factor, panel, first, width, first, first + width, 1);
    }
    atomic_fetch_add(&c->finished, 1);
    for (i64 j = 0; j < width; j++) memset(at(c->factor, first + j, first + width), 0, (n - first - width) * sizeof(T));
}

int d2s_cholesky(Call *call, const Slot *given, Slot *result, int rank, int parts) {
    const i64 n = given->sizes[rank - 1], count = matrix_count(given, rank);
    if (!n || !count || parts != 1 || n > MOST_FOR_CHOLESKY) return 0;
    T *const panels = (T *)d2s_scratch(call, d2s_threads() * n * WIDE * sizeof(T));
    T *const factors = begin(call, result, given, count * n * n);
    for (i64 i = 0; i < count; i++) {
        Cholesky c = {{(T *)given->data.pointer + i * n * n, n, 1}, {factors + i * n * n, n, 1}, panels};
        d2s_parallel_if(n * n * n > 32 * WORK_PER_TASK, factor_panel, &c, ceil_divide(n, WIDE));
        if (c.has_failed) return decline(result);
    }
    return 1;
}
