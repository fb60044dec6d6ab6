/* Cutting images into the patches that a convolution multiplies, and adding patches back. */
#include "internal.h"

/* The patches for which one position of the window lies inside the image rather than in its padding. */
typedef struct {
    i64 first_row, end_row, first_column, end_column;
    i64 offset; /* In the image, of that position in patch (0, 0). */
} Sweep;

static i64 patch_elements(const Patches *p) { return p->window_height * p->window_width * p->rows * p->columns; }

static Sweep sweep_of(const Patches *p, i64 tap) {
    const i64 y = tap / p->window_width * p->dilation_y - p->padding_y;
    const i64 x = tap % p->window_width * p->dilation_x - p->padding_x;
    return (Sweep){
        ceil_divide(larger(0, -y), p->stride_y), smaller(p->rows, ceil_divide(larger(0, p->height - y), p->stride_y)),
        ceil_divide(larger(0, -x), p->stride_x), smaller(p->columns, ceil_divide(larger(0, p->width - x), p->stride_x)),
        y * p->width + x,
    };
}

#define T f32
#include "patches.h"
#define T f64
#include "patches.h"
