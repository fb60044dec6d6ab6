/* Patches are [images, channels * window, rows, columns], with strides of their own along the first two axes. */
struct Patches {
    i64 images, channels, height, width, window_height, window_width, rows, columns, image_stride, tap_stride;
    i64 stride_y, stride_x, padding_y, padding_x, dilation_y, dilation_x;
};

/* A thread for each element of the patches. */
template <class Position, class T> INLINE void unfold(T *patches, const T *image, const Patches p) {
    const Position positions = p.rows * p.columns, window = p.window_height * p.window_width;
    const Position taps = p.channels * window, columns = p.columns, window_width = p.window_width;
    FOR_EACH(Position, i, p.images * taps * positions) {
        const Position position = i % positions, tap = i / positions % taps, number = i / positions / taps;
        const i64 y = position / columns * p.stride_y + tap % window / window_width * p.dilation_y - p.padding_y;
        const i64 x = position % columns * p.stride_x + tap % window_width * p.dilation_x - p.padding_x;
        const bool is_inside = y >= 0 && y < p.height && x >= 0 && x < p.width;
        patches[number * p.image_stride + tap * p.tap_stride + position] =
            is_inside ? image[((number * p.channels + tap / window) * p.height + y) * p.width + x] : 0;
    }
}

/* A thread for each pixel gathers from the patches that cover it, so no two threads write to one place. */
template <class Position, class T, class Widen, class Narrow>
INLINE void fold(T *image, const T *patches, const Patches p, i64 first_row, i64 row_count, Widen widen, Narrow narrow) {
    const Position width = p.width, height = row_count, channels = p.channels;
    const i32 stride_y = p.stride_y, stride_x = p.stride_x;
    FOR_EACH(Position, i, p.images * channels * height * width) {
        const Position plane = i / width / height;
        const i64 y = first_row + i / width % height, x = i % width;
        const T *taps = patches + plane / channels * p.image_stride +
                        plane % channels * p.window_height * p.window_width * p.tap_stride;
        auto total = widen(0);
        for (i32 tap_y = 0; tap_y < p.window_height; tap_y++, taps += p.window_width * p.tap_stride) {
            const i32 top = y + p.padding_y - tap_y * p.dilation_y;
            if (top < 0 || top % stride_y || top / stride_y >= p.rows) continue;
            for (i32 tap_x = 0; tap_x < p.window_width; tap_x++) {
                const i32 left = x + p.padding_x - tap_x * p.dilation_x;
                if (left < 0 || left % stride_x || left / stride_x >= p.columns) continue;
                total += widen(taps[tap_x * p.tap_stride + top / stride_y * p.columns + left / stride_x]);
            }
        }
        image[(plane * p.height + y) * p.width + x] = narrow(total);
    }
}
