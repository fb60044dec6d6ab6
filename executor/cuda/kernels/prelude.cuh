/* What every kernel starts with, after dtypes.h. NVRTC has no standard headers. */
#define INLINE static inline __device__
#define LIBM(name) name
#define IS_KNOWN_POWER_OF_TWO(y) 0
#define INT64_MIN (-9223372036854775807LL - 1)
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fc00000)

INLINE i32 bits_of(f32 x) { return __float_as_int(x); }
INLINE f32 from_bits(i32 x) { return __int_as_float(x); }

/* Arithmetic is spelled in the parts. Only a write that accumulates adds whole numbers. */
template <class T> struct Complex {
    T re, im;
    __device__ Complex operator+(Complex z) const { return {re + z.re, im + z.im}; }
};
typedef Complex<f32> c64;
typedef Complex<f64> c128;
#define DEFINE_COMPLEX(C, T)                \
    INLINE T real_##C(C z) { return z.re; } \
    INLINE T imag_##C(C z) { return z.im; } \
    INLINE C complex_##T(T re, T im) { return {re, im}; }
DEFINE_COMPLEX(c64, f32) DEFINE_COMPLEX(c128, f64)

#define exp_f32 expf
#define log_f32 logf
#define tanh_f32 tanhf
#define erf_f32 erff
#define exp_f64 exp
#define log_f64 log
#define tanh_f64 tanh

/* Every launch has blocks of THREADS threads, which stride over the work. `Position` is its integer type. */
enum { WARP = 32, THREADS = 256 };
#define FOR_EACH_TEAM(Position, unit, count, team)                                      \
    for (Position unit = (Position)blockIdx.x * (THREADS / team) + threadIdx.x / team; \
         unit < (Position)(count); unit += (Position)gridDim.x * (THREADS / team))
#define FOR_EACH(Position, i, count) FOR_EACH_TEAM(Position, i, count, 1)

/* Combines one value from each thread of a team, which is a thread, a warp or a block. All of them get the result. */
template <int TEAM, class T, class Combine> INLINE T across_team(T x, Combine combine) {
    for (int distance = TEAM > 1 ? WARP / 2 : 0; distance; distance /= 2)
        x = combine(x, (T)__shfl_xor_sync(~0u, +x, distance));
    if (TEAM <= WARP) return x;
    __shared__ T of_warp[THREADS / WARP];
    __syncthreads(); /* The last use of `of_warp` is over. */
    if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = x;
    __syncthreads();
    x = of_warp[0];
    for (int warp = 1; warp < THREADS / WARP; warp++) x = combine(x, of_warp[warp]);
    return x;
}

/* From [before, along, after, inner] to [before, chunks, after]: each chunk takes its share of `along` and `inner`.
 * `height` by `width` threads work on `width` neighbouring results. Both are powers of two. */
template <class T, class Combine>
INLINE void reduce(T *result, const T *x, i64 before, i64 along, i64 after, i64 inner, i64 chunks, int width, int height,
                   T start, Combine combine) {
    __shared__ T totals[THREADS];
    const int team = width * height, level = threadIdx.x % team / width;
    const i64 strips = (after + width - 1) / width, units = before * chunks * strips;
    for (i64 first = (i64)blockIdx.x * (THREADS / team); first < units; first += (i64)gridDim.x * (THREADS / team)) {
        const i64 unit = first + threadIdx.x / team, line = unit / strips;
        const i64 column = unit % strips * width + threadIdx.x % width;
        const bool has_result = unit < units && column < after;
        T total = start;
        for (i64 i = line % chunks * height + level; has_result && i < along * inner; i += chunks * height) {
            const i64 step = inner == 1 ? i : i / inner;
            total = combine(total, x[((line / chunks * along + step) * after + column) * inner + (i - step * inner)]);
        }
        for (int half = height / 2; half; half /= 2) {
            if (level >= half && level < 2 * half) totals[threadIdx.x] = total;
            __syncthreads();
            if (level < half) total = combine(total, totals[threadIdx.x + half * width]);
        }
        if (has_result && !level) result[line * after + column] = total;
        if (height > 1) __syncthreads();
    }
}

/* The first thread to meet a bad index leaves (site, index, size) at `fault`, for the host. */
INLINE void check_indices(i64 *result, const i64 *index, i64 count, i64 size, i64 least, i64 fault, i64 site) {
    FOR_EACH(i64, i, count) {
        const bool is_inside = index[i] < size && index[i] >= least;
        result[i] = !is_inside ? 0 : index[i] < 0 ? index[i] + size : index[i];
        u64 *const words = (u64 *)fault;
        if (!is_inside && atomicCAS(words, 0ULL, (u64)site) == 0) words[1] = index[i], words[2] = size;
    }
}
