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
