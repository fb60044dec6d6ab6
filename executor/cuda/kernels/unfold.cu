/* A thread per element of the patches, which are [planes, window height, window width, rows, columns]. */
extern "C" __global__ void unfold(T *patches, const T *image, i64 planes, i32 height, i32 width, i32 window_height,
                                  i32 window_width, i32 rows, i32 columns, i32 stride_y, i32 stride_x, i32 padding_y,
                                  i32 padding_x, i32 dilation_y, i32 dilation_x) {
    const i64 positions = (i64)rows * columns, taps = window_height * window_width;
    FOR_EACH(i64, i, planes * taps * positions) {
        const i64 plane = i / positions / taps, position = i % positions;
        const i32 tap = (i32)(i / positions % taps);
        const i64 y = position / columns * stride_y + tap / window_width * dilation_y - padding_y;
        const i64 x = position % columns * stride_x + tap % window_width * dilation_x - padding_x;
        patches[i] = y >= 0 && y < height && x >= 0 && x < width ? image[(plane * height + y) * width + x] : 0;
    }
}
