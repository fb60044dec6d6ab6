/* The largest float32 of each window, in one pass over the planes and without a padded copy of them. */
#include "convolution.h"
#include "internal.h"

typedef struct {
    const Patches *p;
    i64 tasks, line_size;
    f32 *lines;
} Pooling;

/* As the op `maximum`, and called in the rule's order, so that NaN and the sign of a zero come out alike. */
INLINE f32 maximum(f32 a, f32 b) { return !(a <= b) & (b == b) ? a : b; }

INLINE void pool_across(f32 *to, const f32 *line, i64 count, i64 taps, const i64 stride) {
    SIMD for (i64 i = 0; i < count; i++) to[i] = line[i * stride];
    for (i64 tap = 1; tap < taps; tap++) {
        SIMD for (i64 i = 0; i < count; i++) to[i] = maximum(to[i], line[i * stride + tap]);
    }
}

static void pool_planes(void *argument, i64 task, int thread) {
    const Pooling *job = argument;
    const Patches p = *job->p;
    f32 *const line = job->lines + thread * job->line_size, *const inside = line + p.padding_x;
    for (i64 i = 0; i < job->line_size; i++) line[i] = -INFINITY;
    for (i64 plane = p.planes * task / job->tasks; plane < p.planes * (task + 1) / job->tasks; plane++) {
        const f32 *const image = (const f32 *)p.image + plane * p.height * p.width;
        for (i64 row = 0; row < p.rows; row++) {
            const i64 top = row * p.stride_y - p.padding_y, end = smaller(p.height, top + p.window_height);
            for (i64 y = larger(0, top); y < end; y++) {
                const f32 *const next = image + y * p.width, *const so_far = y > larger(0, top) ? inside : next;
                SIMD for (i64 x = 0; x < p.width; x++) inside[x] = maximum(so_far[x], next[x]);
            }
            f32 *const to = (f32 *)p.patches + (plane * p.rows + row) * p.columns;
            if (p.stride_x == 1) pool_across(to, line, p.columns, p.window_width, 1); /* Constant strides vectorise. */
            else if (p.stride_x == 2) pool_across(to, line, p.columns, p.window_width, 2);
            else pool_across(to, line, p.columns, p.window_width, p.stride_x);
        }
    }
}

void d2s_max_pool2d(Call *call, const Patches *p) {
    const i64 work = p->planes * p->rows * (p->width * p->window_height + p->columns * p->window_width);
    const i64 reach = larger(p->padding_x + p->width, (p->columns - 1) * p->stride_x + p->window_width);
    Pooling job = {p, larger(1, smaller(smaller(work / WORK_PER_TASK, p->planes), 64)), ceil_divide(reach, 16) * 16};
    call->work_until_poll -= work;
    job.lines = (f32 *)d2s_scratch(call, d2s_threads() * job.line_size * sizeof(f32));
    d2s_parallel(pool_planes, &job, job.tasks);
}
