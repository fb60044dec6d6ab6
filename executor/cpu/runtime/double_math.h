/* The float64 transcendentals that loops spend most time in, without branches or calls so that they vectorise.
 * The series are Taylor's, and each function is within 4 units in the last place. */

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define MADD64 __builtin_fma
#else
#define MADD64(a, b, c) ((a) * (b) + (c))
#endif

#define LN2_HIGH 0x1.62e42fee00000p-1 /* Short enough that an integer times it is exact. */
#define LN2_LOW 0x1.a39ef35793c76p-33
#define ROUNDER 0x1.8p52 /* Adding it leaves the nearest integer in the low bits. */

INLINE u64 bits_of_f64(f64 x) { return (union { f64 real; u64 bits; }){.real = x}.bits; }
INLINE f64 f64_from_bits(u64 x) { return (union { f64 real; u64 bits; }){.bits = x}.real; }
INLINE f64 nearest_whole(f64 x) { return x + ROUNDER - ROUNDER; }
INLINE f64 two_to_the(f64 whole) { return f64_from_bits((bits_of_f64(whole + ROUNDER) + 1023) << 52); }

/* exp(x) / 2^n - 1, where n is the integer nearest x / ln 2. Two chains of terms halve the wait for the result. */
INLINE f64 exp_excess(f64 x, f64 n) {
    const f64 r = MADD64(n, -LN2_LOW, MADD64(n, -LN2_HIGH, x)), z = r * r;
    f64 even = MADD64(MADD64(1.0 / 479001600, z, 1.0 / 3628800), z, 1.0 / 40320);
    f64 odd = MADD64(MADD64(1.0 / 6227020800, z, 1.0 / 39916800), z, 1.0 / 362880);
    even = MADD64(MADD64(MADD64(even, z, 1.0 / 720), z, 1.0 / 24), z, 0.5);
    odd = MADD64(MADD64(MADD64(odd, z, 1.0 / 5040), z, 1.0 / 120), z, 1.0 / 6);
    return MADD64(MADD64(odd, r, even), z, r);
}

INLINE f64 exp_f64(f64 x) {
    const f64 bounded = x < -746.0 ? 0.0 : x > 710.0 ? 710.0 : x;
    const f64 n = nearest_whole(bounded * 0x1.71547652b82fep0), half = nearest_whole(n * 0.5);
    /* Scaling in two steps reaches the subnormals and infinity. */
    const f64 result = (1.0 + exp_excess(bounded, n)) * two_to_the(half) * two_to_the(n - half);
    return x < -746.0 ? 0.0 : result;
}

INLINE f64 tanh_f64(f64 x) {
    const f64 magnitude = __builtin_fabs(x), twice = magnitude > 20.0 ? 40.0 : 2.0 * magnitude;
    const f64 n = nearest_whole(twice * 0x1.71547652b82fep0), scale = two_to_the(n);
    const f64 excess = MADD64(scale, exp_excess(twice, n), scale - 1.0);
    return __builtin_copysign(excess / (excess + 2.0), x);
}

INLINE f64 log_f64(f64 x) {
    const f64 normal = x < 0x1p-1022 ? x * 0x1p52 : x;
    /* x is 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2. `biased` is n + 1024. */
    const u64 biased = (bits_of_f64(normal) - 0x3fe6a09e667f3bcd + ((u64)1024 << 52)) >> 52;
    const f64 f = f64_from_bits(bits_of_f64(normal) - ((biased - 1024) << 52)) - 1.0;
    const f64 n = f64_from_bits(bits_of_f64(0x1p52) | biased) - (x < 0x1p-1022 ? 0x1p52 + 1076 : 0x1p52 + 1024);
    const f64 s = f / (2.0 + f), z = s * s, w = z * z;
    const f64 odd = MADD64(MADD64(MADD64(MADD64(2.0 / 19, w, 2.0 / 15), w, 2.0 / 11), w, 2.0 / 7), w, 2.0 / 3);
    const f64 even = MADD64(MADD64(MADD64(MADD64(2.0 / 21, w, 2.0 / 17), w, 2.0 / 13), w, 2.0 / 9), w, 2.0 / 5);
    const f64 series = MADD64(even, w, odd * z);
    const f64 result = MADD64(n, LN2_HIGH, MADD64(n, LN2_LOW, MADD64(-s, f - series, f)));
    const f64 special = x == 0 ? -INFINITY : x < 0 ? NAN : x;
    return (x > 0) & (x < INFINITY) ? result : special;
}
