/* float16 and bfloat16, held as their bits. They are only converted, on the CPU and the GPU alike. */

INLINE f32 f32_from_f16(f16 x) {
    const i32 magnitude = x & 0x7fff, rebiased = (magnitude << 13) + ((127 - 15) << 23);
    const f32 normal = from_bits(magnitude >= 0x7c00 ? rebiased | 0x7f800000 : rebiased);
    return from_bits(bits_of(magnitude < 0x400 ? (f32)magnitude * 0x1p-24f : normal) | (i32)((u32)(x & 0x8000) << 16));
}

/* To the nearest, and ties to even. */
INLINE f16 f16_from_f32(f32 x) {
    const i32 magnitude = bits_of(x) & 0x7fffffff;
    /* Next to a half, floats are spaced as float16's subnormals are, so the addition does the rounding. */
    const i32 subnormal = bits_of(from_bits(magnitude) + 0.5f) - bits_of(0.5f);
    const i32 normal = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const i32 finite = magnitude < bits_of(0x1p-14f) ? subnormal : normal < 0x7c00 ? normal : 0x7c00;
    return (f16)((magnitude > 0x7f800000 ? 0x7e00 : finite) | (bits_of(x) >> 16 & 0x8000));
}

/* bfloat16 is the upper half of a float32. */
INLINE f32 f32_from_bf16(bf16 x) { return from_bits((i32)((u32)x << 16)); }

/* To the nearest, and ties to even. The carry would make some NaNs infinite, or zero. */
INLINE bf16 bf16_from_f32(f32 x) {
    const u32 bits = (u32)bits_of(x), rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (bf16)((bits & 0x7fffffff) > 0x7f800000 ? (bits >> 16 & 0x8000) | 0x7fc0 : rounded);
}

/* Rounding twice could turn a near tie into a tie, so an inexact float32 is made odd, which no tie is. */
INLINE f32 rounded_to_odd(f64 x) {
    const f32 rounded = (f32)x;
    const i32 toward_zero = bits_of(rounded) - (x < 0 ? rounded < x : rounded > x);
    return rounded == x || x != x ? rounded : from_bits(toward_zero | 1);
}

INLINE f16 f16_from_f64(f64 x) { return f16_from_f32(rounded_to_odd(x)); }
INLINE bf16 bf16_from_f64(f64 x) { return bf16_from_f32(rounded_to_odd(x)); }

/* The same for an integer that float64 cannot hold. float16 has overflowed long before. */
INLINE f16 f16_from_i64(i64 x) { return f16_from_f64((f64)x); }
INLINE bf16 bf16_from_i64(i64 x) {
    const i64 odd = x & 0x7ff ? (x & ~(i64)0x7ff) | 0x800 : x;
    return bf16_from_f64((f64)(x > -((i64)1 << 53) && x < (i64)1 << 53 ? x : odd));
}
