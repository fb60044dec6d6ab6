/* One op, given as COMPUTE(x, y). A step is 1, or 0 for an operand that is a single element. */
extern "C" __global__ void elementwise(R *result, i64 count, const T *x, i64 x_step, const T *y, i64 y_step) {
    FOR_EACH(i64, i, count) {
        const T a = x[i * x_step], b = y[i * y_step];
        result[i] = COMPUTE(a, b);
    }
}
