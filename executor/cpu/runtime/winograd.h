/* Convolutions of three by three with fewer multiplications. Each returns 0 if the direct way has to be taken. */
#include "convolution.h"

int d2s_winograd(Call *, const Convolution *, const Finish *);
int d2s_winograd_input_gradient(Call *, const Convolution *);
