/* A thread per pixel gathers from the patches that cover it, so no two threads write to one place. */
extern "C" __global__ void fold(T *image, const T *patches, i64 planes, i32 height, i32 width, i32 window_height,
                                i32 window_width, i32 rows, i32 columns, i32 stride_y, i32 stride_x, i32 padding_y,
                                i32 padding_x, i32 dilation_y, i32 dilation_x) {
    FOR_EACH(i64, i, planes * height * width) {
        const i64 plane = i / width / height;
        const i32 y = (i32)(i / width % height) + padding_y, x = (i32)(i % width) + padding_x;
        T total = 0;
        for (i32 tap_y = 0; tap_y < window_height; tap_y++) {
            const i32 top = y - tap_y * dilation_y;
            if (top < 0 || top % stride_y || top / stride_y >= rows) continue;
            for (i32 tap_x = 0; tap_x < window_width; tap_x++) {
                const i32 left = x - tap_x * dilation_x;
                if (left < 0 || left % stride_x || left / stride_x >= columns) continue;
                const i64 tap = (plane * window_height + tap_y) * window_width + tap_x;
                total += patches[(tap * rows + top / stride_y) * columns + left / stride_x];
            }
        }
        image[i] = total;
    }
}
