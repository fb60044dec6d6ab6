/* float16, held as its bits. Nothing computes on it: it is only converted, on the CPU and the GPU alike. */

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

/* Rounding twice could turn a near tie into a tie, so an inexact float32 is made odd, which no tie is. */
INLINE f16 f16_from_f64(f64 x) {
    const f32 rounded = (f32)x;
    const i32 toward_zero = bits_of(rounded) - (x < 0 ? rounded < x : rounded > x);
    return f16_from_f32(rounded == x || x != x ? rounded : from_bits(toward_zero | 1));
}
