/* Sine and cosine, with the variants that gcc calls from a vectorised loop. All give the same bits.
 * Only huge arguments are left to the C library, which inline code could not do without a branch in every loop. */
#define DEFINES_SINES
#include "internal.h"

#ifdef HAS_VECTOR_SINES
#pragma GCC optimize("fp-contract=off")

#define LARGEST_f32 0x1p16f
#define LARGEST_f64 0x1p26

/* The sine of x plus so many quarter turns. The series are Taylor's, and it is within one unit in the last place. */
INLINE f64 turned_sine_f64(f64 x, u64 quarters) {
    const f64 shifted = MADD64(x, 0x1.45f306dc9c883p-1, ROUNDER), n = shifted - ROUNDER;
    /* x - n pi / 2 is r + tail. `first` is exact, and the three constants are pi / 2 to 160 bits. */
    const f64 first = MADD64(n, -0x1.921fb54442d18p0, x), second = n * -0x1.1a62633145c07p-54;
    const f64 r = first + second, kept = r - first, lost = (first - (r - kept)) + (second - kept);
    const f64 tail = MADD64(n, 0x1.f1976b7ed8fbcp-110, MADD64(n, -0x1.1a62633145c07p-54, -second) + lost), z = r * r;

    f64 odd = MADD64(MADD64(1.0 / 355687428096000, z, -1.0 / 1307674368000), z, 1.0 / 6227020800);
    odd = MADD64(MADD64(MADD64(MADD64(odd, z, -1.0 / 39916800), z, 1.0 / 362880), z, -1.0 / 5040), z, 1.0 / 120);
    const f64 half = 0.5 * z, near_one = 1.0 - half, cube = r * z, small = MADD64(cube * z, odd, tail * near_one);
    const f64 sine = r + MADD64(cube, -1.0 / 6, small);

    f64 even = MADD64(MADD64(1.0 / 20922789888000, z, -1.0 / 87178291200), z, 1.0 / 479001600);
    even = MADD64(MADD64(MADD64(MADD64(even, z, -1.0 / 3628800), z, 1.0 / 40320), z, -1.0 / 720), z, 1.0 / 24);
    const f64 rounding = (1.0 - near_one) - half - 0.5 * MADD64(r, r, -z);
    const f64 cosine = near_one + (rounding + MADD64(z * z, even, -r * tail));

    const u64 quadrant = bits_of_f64(shifted) + quarters;
    const f64 result = f64_from_bits(bits_of_f64(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 62);
    return x == 0 && !quarters ? x : result;
}

/* The same, within two units. */
INLINE f32 turned_sine_f32(f32 x, u32 quarters) {
    const f32 shifted = MADD(x, 0x1.45f306p-1f, 0x1.8p23f), n = shifted - 0x1.8p23f;
    const f32 r = MADD(n, 0x1.ee59dap-50f, MADD(n, 0x1.777a5cp-25f, MADD(n, -0x1.921fb6p0f, x))), z = r * r;
    const f32 odd = MADD(MADD(MADD(1.0f / 362880, z, -1.0f / 5040), z, 1.0f / 120), z, -1.0f / 6);
    const f32 even = MADD(MADD(MADD(-1.0f / 3628800, z, 1.0f / 40320), z, -1.0f / 720), z, 1.0f / 24);
    const f32 sine = MADD(r * z, odd, r), cosine = MADD(MADD(even, z, -0.5f), z, 1.0f);
    const u32 quadrant = bits_of(shifted) + quarters;
    const f32 result = from_bits(bits_of(quadrant & 1 ? cosine : sine) ^ (quadrant & 2) << 30);
    return x == 0 && !quarters ? x : result;
}

#define DEFINE_VARIANT(name, T, quarters, letter, count)                                                       \
    typedef T name##T##letter __attribute__((vector_size(sizeof(T) * count)));                                 \
    name##T##letter _ZGV##letter##N##count##v_d2s_##name##_##T(name##T##letter x) {                            \
        union {                                                                                                \
            name##T##letter whole;                                                                             \
            T lanes[count];                                                                                    \
        } given = {x}, found;                                                                                  \
        SIMD for (int i = 0; i < count; i++) found.lanes[i] = turned_sine_##T(given.lanes[i], quarters);       \
        typedef i64 Words __attribute__((vector_size(sizeof x)));                                              \
        const Words are_huge = (Words)((x > LARGEST_##T) | (x < -LARGEST_##T));                                \
        i64 is_huge = 0;                                                                                       \
        _Pragma("GCC unroll 8") for (int i = 0; i < sizeof x / 8; i++) is_huge |= are_huge[i];                 \
        if (__builtin_expect(is_huge != 0, 0))                                                                 \
            for (int i = 0; i < count; i++) found.lanes[i] = d2s_##name##_##T(x[i]);                           \
        return found.whole;                                                                                    \
    }

#ifdef __AVX512F__
#define DEFINE_WIDEST DEFINE_VARIANT
#else
#define DEFINE_WIDEST(...)
#endif

/* The letters are those of x86-64's vector function ABI, for vectors of 16, 32, 32 and 64 bytes. */
#define DEFINE_SINE(name, T, quarters, few, some, many)                                                        \
    T d2s_##name##_##T(T x) { return abs_##T(x) > LARGEST_##T ? LIBM(name)(x) : turned_sine_##T(x, quarters); } \
    DEFINE_VARIANT(name, T, quarters, b, few) DEFINE_VARIANT(name, T, quarters, c, some)                       \
    DEFINE_VARIANT(name, T, quarters, d, some) DEFINE_WIDEST(name, T, quarters, e, many)

DEFINE_SINE(sin, f32, 0, 4, 8, 16)
DEFINE_SINE(cos, f32, 1, 4, 8, 16)
DEFINE_SINE(sin, f64, 0, 2, 4, 8)
DEFINE_SINE(cos, f64, 1, 2, 4, 8)
#endif
