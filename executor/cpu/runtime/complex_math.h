/* Complex numbers on the CPU. Their arithmetic is spelled in their parts; their functions are the C library's,
 * as NumPy's are. */

/* `F` is the suffix that the C library gives this precision. */
#define DEFINE_COMPLEX(C, T, F)                                                                          \
    INLINE T real_##C(C z) { return __real__ z; }                                                        \
    INLINE T imag_##C(C z) { return __imag__ z; }                                                        \
    INLINE C complex_##T(T re, T im) { return __builtin_complex(re, im); }                               \
    INLINE C times_##C(C z, C w) {                                                                       \
        const T a = __real__ z, b = __imag__ z, c = __real__ w, d = __imag__ w;                          \
        return complex_##T(a * c - b * d, a * d + b * c);                                                \
    }                                                                                                    \
    /* As in NumPy, a small whole exponent means repeated multiplication. */                             \
    static inline C power_##C(C z, C w) {                                                                \
        const T n = __real__ w;                                                                          \
        if (w == 0) return 1;                                                                            \
        if (z == 0) return n > 0 ? 0 : complex_##T(NAN, NAN);                                            \
        if (__imag__ w != 0 || !(n > -100 && n < 100) || n != (int)n) return LIBM(cpow##F)(z, w);        \
        if (n == 1 || n == 2 || n == 3) return n == 1 ? z : times_##C(z, n == 2 ? z : times_##C(z, z));  \
        C result = 1;                                                                                    \
        for (int rest = (int)(n < 0 ? -n : n); rest; rest >>= 1, z = times_##C(z, z))                    \
            if (rest & 1) result = times_##C(result, z);                                                 \
        return n < 0 ? 1 / result : result;                                                              \
    }

DEFINE_COMPLEX(c64, f32, f) DEFINE_COMPLEX(c128, f64, )

#define COMPLEX_c64(name) LIBM(c##name##f)
#define COMPLEX_c128(name) LIBM(c##name)
