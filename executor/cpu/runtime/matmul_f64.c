#define T f64
#include "matmul.h"
