/* The scalar functions that elementwise ops are spelled in.
 * The float32 transcendentals have no branches or calls, so loops over them vectorise.
 * Their coefficients are minimax fits, and each is within 4 units in the last place. */
#ifndef DY2STATIC_SCALAR_MATH_H
#define DY2STATIC_SCALAR_MATH_H

#include <stdint.h>

typedef int64_t i64;
typedef uint64_t u64;
#include "dtypes.h"

/* Built-ins stand in for <math.h>, which takes longer to parse than a kernel takes to compile. */
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define LIBM(name) __builtin_##name
#define IS_KNOWN_POWER_OF_TWO(y) (__builtin_constant_p(y) && (y) > 0 && !((y) & ((y) - 1)))
#define INLINE static inline __attribute__((always_inline))

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define MADD __builtin_fmaf
#else
#define MADD(a, b, c) ((a) * (b) + (c))
#endif

INLINE i32 bits_of(f32 x) { return (union { f32 real; i32 bits; }){.real = x}.bits; }
INLINE f32 from_bits(i32 x) { return (union { f32 real; i32 bits; }){.bits = x}.real; }

#include "half.h"

INLINE f32 exp_f32(f32 x) {
    const f32 rounder = 0x1.8p23f + 254; /* Adding it leaves the nearest integer and two biases in the low bits. */
    /* A mask, since a compiler turns two choices in a row into nine instructions. */
    const i32 is_positive = -(i32)!(x < -104.0f);
    const f32 bounded = from_bits(bits_of(89.0f < x ? 89.0f : x) & is_positive);
    const f32 shifted = MADD(bounded, 1.44269504f, rounder), n = shifted - rounder;
    const f32 r = MADD(n, -1.42860677e-6f, MADD(n, -0.693145752f, bounded));
    f32 p = MADD(0.00139013014f, r, 0.00836316215f);
    p = MADD(MADD(MADD(p, r, 0.0416668536f), r, 0.166665772f), r, 0.5f);
    p = MADD(MADD(p, r, 1.0f), r, 1.0f);
    /* Scaling in two steps reaches the subnormals and infinity. */
    const u32 exponents = bits_of(shifted), half = exponents >> 1;
    return p * from_bits(half << 23) * from_bits((exponents - half) << 23 & is_positive);
}

INLINE f32 log_f32(f32 x) {
    const f32 normal = x < 0x1p-126f ? x * 0x1p23f : x;
    /* x is 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2. */
    const i32 exponent = (bits_of(normal) - 0x3f3504f3) >> 23;
    const f32 f = from_bits(bits_of(normal) - (i32)((uint32_t)exponent << 23)) - 1.0f;
    const f32 n = (f32)exponent - (x < 0x1p-126f ? 23.0f : 0.0f);
    const f32 s = f / (2.0f + f), z = s * s;
    const f32 series = z * MADD(MADD(MADD(2.0f / 9, z, 2.0f / 7), z, 2.0f / 5), z, 2.0f / 3);
    const f32 result = MADD(n, 0.693145752f, MADD(n, 1.42860677e-6f, MADD(-s, f - series, f)));
    const f32 special = x == 0 ? -INFINITY : x < 0 ? NAN : x;
    return (x > 0) & (x < INFINITY) ? result : special;
}

INLINE f32 tanh_f32(f32 x) {
    const f32 magnitude = __builtin_fabsf(x), z = x * x;
    f32 p = MADD(MADD(-0.00609634689f, z, 0.0209968334f), z, -0.0538507992f);
    p = MADD(MADD(p, z, 0.133327684f), z, -0.333333289f);
    const f32 near_zero = MADD(p * z, magnitude, magnitude), far = 1.0f - 2.0f / (exp_f32(2.0f * magnitude) + 1.0f);
    return __builtin_copysignf(magnitude < 0.625f ? near_zero : far, x);
}

INLINE f32 erf_f32(f32 x) {
    const f32 magnitude = __builtin_fabsf(x), z = x * x;
    f32 p = MADD(MADD(-0.000563138514f, z, 0.00491754292f), z, -0.0267113056f);
    p = MADD(MADD(MADD(p, z, 0.112801798f), z, -0.37612325f), z, 0.128379121f);
    /* Further out, the eighth root of 1 - erf is smooth enough for a short polynomial. From 4 on, erf rounds to 1. */
    const f32 t = (magnitude > 4.0f ? 4.0f : magnitude) - 1.0f;
    f32 root = MADD(MADD(MADD(0.00014987879f, t, -0.00157073874f), t, 0.00282507436f), t, 0.0186295006f);
    root = MADD(MADD(MADD(root, t, -0.0404414013f), t, -0.261780083f), t, 0.793580174f);
    const f32 square = root * root, fourth = square * square;
    return __builtin_copysignf(magnitude < 1.0f ? MADD(p, magnitude, magnitude) : MADD(-fourth, fourth, 1.0f), x);
}

#include "complex_math.h"
#include "double_math.h"
#include "scalar_ops.h"

/* gcc vectorises a loop that calls these, through the variants in sines.c. */
#if defined(__x86_64__) && defined(__AVX2__) && defined(__FMA__) && !defined(__clang__)
#define HAS_VECTOR_SINES
#ifndef DEFINES_SINES
__attribute__((simd("notinbranch"), const, nothrow)) f32 d2s_sin_f32(f32), d2s_cos_f32(f32);
__attribute__((simd("notinbranch"), const, nothrow)) f64 d2s_sin_f64(f64), d2s_cos_f64(f64);
#endif
#define sin_f32 d2s_sin_f32
#define cos_f32 d2s_cos_f32
#define sin_f64 d2s_sin_f64
#define cos_f64 d2s_cos_f64
#endif

#endif
