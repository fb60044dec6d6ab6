/* Prints the median seconds of a call on a float32 matrix: ./c_export ROWS COLUMNS CALLS */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "model.h"

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    const int rows = atoi(argv[1]), columns = atoi(argv[2]), calls = atoi(argv[3]);
    float *x = malloc(sizeof *x * rows * columns);
    double *seconds = malloc(sizeof *seconds * calls);
    for (int i = 0; i < rows * columns; i++) x[i] = 0.5f;
    d2s_model *model;
    d2s_tensor input = {x, D2S_FLOAT32, 2, {rows, columns}}, output;
    d2s_status status = d2s_model_open("model.weights", &model);
    for (int i = 0; i < calls && status == D2S_OK; i++) {
        d2s_model_seed(model, 0);
        const double start = now();
        status = d2s_model_run(model, &input, 1, &output, 1);
        d2s_tensor_free(&output);
        seconds[i] = now() - start;
    }
    if (status != D2S_OK) return fprintf(stderr, "%s\n", d2s_error_message()), 1;
    qsort(seconds, calls, sizeof *seconds, ascending);
    printf("%.9f\n", seconds[calls / 2]);
    return 0;
}
