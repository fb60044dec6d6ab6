#define T f32
#include "matmul.h"
