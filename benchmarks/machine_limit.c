/* Loops that do nothing but multiply-adds, or nothing but move memory. */
#include "dy2static.h"

#if defined(__AVX512F__)
typedef f32 Vector __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef f32 Vector __attribute__((vector_size(32)));
#else
typedef f32 Vector __attribute__((vector_size(16)));
#endif

enum { CHAINS = 12 }; /* Enough to hide the latency of each. */

/* Returns the floating-point operations done. */
f64 multiply_add(i64 steps, f32 factor) {
    Vector sums[CHAINS];
    for (int i = 0; i < CHAINS; i++) sums[i] = (Vector){0} + factor * i;
    for (i64 step = 0; step < steps; step++) {
#pragma GCC unroll 12
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
    }
    for (int i = 0; i < CHAINS; i++) *(volatile Vector *)sums = sums[i];
    return 2.0 * steps * CHAINS * (sizeof(Vector) / sizeof(f32));
}

/* Returns the bytes read and written. */
f64 negate(f32 *to, const f32 *from, i64 count, i64 repeats) {
    for (i64 repeat = 0; repeat < repeats; repeat++) {
        SIMD for (i64 i = 0; i < count; i++) to[i] = -from[i];
        __asm__ volatile("" ::: "memory");
    }
    return 2.0 * sizeof(f32) * count * repeats;
}
