/* Each fills `result` and returns 1, or leaves the call to LAPACK. `parts` is 2 for complex numbers. */
#include "dy2static.h"

int d2s_solve(Call *, const Slot *given, Slot *result, int rank, int parts);
int d2s_triangular_solve(Call *, const Slot *given, Slot *result, int rank, int parts, int unit, int upper);
int d2s_cholesky(Call *, const Slot *given, Slot *result, int rank, int parts);
