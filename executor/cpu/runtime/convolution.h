/* What generated programs see of float32 convolution and pooling, beyond dy2static.h. */
#ifndef DY2STATIC_CONVOLUTION_H
#define DY2STATIC_CONVOLUTION_H

#include "dy2static.h"

/* What is done to each result as it is stored, in this order. Either pointer may be NULL. */
typedef struct {
    const f32 *bias;   /* One number per filter. */
    const f32 *addend; /* As many numbers as results, in memory of their own. */
    int rectifies;
} Finish;

void d2s_conv2d_finished(Call *, const Convolution *, const Finish *);

/* `patches` gets the largest number of each window. The padding is that before the image. */
void d2s_max_pool2d(Call *, const Patches *);

#endif
