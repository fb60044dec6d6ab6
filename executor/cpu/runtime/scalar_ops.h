/* The scalar functions that the CPU and the GPU spell alike. `LIBM` names a function of the C library. */

INLINE i64 smaller(i64 a, i64 b) { return a < b ? a : b; }
INLINE i64 larger(i64 a, i64 b) { return a > b ? a : b; }

#define erf_f64 LIBM(erf)

/* `F` is the suffix that the C library gives this precision. */
#define DEFINE_FLOAT(T, F)                                                                    \
    INLINE T abs_##T(T x) { return LIBM(fabs##F)(x); }                                        \
    INLINE T copysign_##T(T x, T y) { return LIBM(copysign##F)(x, y); }                       \
    INLINE T sqrt_##T(T x) { return LIBM(sqrt##F)(x); }                                       \
    INLINE T floor_##T(T x) { return LIBM(floor##F)(x); }                                     \
    INLINE T rint_##T(T x) { return LIBM(rint##F)(x); }                                       \
    INLINE T sin_##T(T x) { return LIBM(sin##F)(x); }                                         \
    INLINE T cos_##T(T x) { return LIBM(cos##F)(x); }                                         \
    INLINE T expm1_##T(T x) { return LIBM(expm1##F)(x); }                                     \
    INLINE T log1p_##T(T x) { return LIBM(log1p##F)(x); }                                     \
    INLINE T log2_##T(T x) { return LIBM(log2##F)(x); }                                       \
    INLINE T log10_##T(T x) { return LIBM(log10##F)(x); }                                     \
    INLINE T careful_log_##T(T x) { return LIBM(log##F)(x); }                                 \
    INLINE T atan2_##T(T y, T x) { return LIBM(atan2##F)(y, x); }                             \
    INLINE T pow_##T(T x, T y) { return LIBM(pow##F)(x, y); }                                 \
    INLINE i64 truncate_##T(T x) { return abs_##T(x) < (T)0x1p63 ? (i64)x : INT64_MIN; }      \
    INLINE i32 truncate_short_##T(T x) { return (i32)(abs_##T(x) < (T)0x1p31 ? x : -(T)0x1p31); } \
    static inline T remainder_##T(T x, T y) {                                                 \
        const T rest = LIBM(fmod##F)(x, y);                                                   \
        if (rest == 0) return LIBM(copysign##F)((T)0, y);                                     \
        return (rest < 0) != (y < 0) ? rest + y : rest;                                       \
    }                                                                                         \
    static inline T floor_divide_##T(T x, T y) {                                              \
        if (y == 0) return x / y;                                                             \
        const T rest = LIBM(fmod##F)(x, y);                                                   \
        const T whole = (x - rest) / y - (rest != 0 && (rest < 0) != (y < 0));                \
        return whole == 0 ? LIBM(copysign##F)((T)0, x / y) : rint_##T(whole);                 \
    }

/* Division by zero gives zero, as in NumPy; a check before the op raises where that is an error. */
#define DEFINE_INTEGER(T)                                                                     \
    INLINE T abs_##T(T x) { return x < 0 ? -x : x; }                                          \
    INLINE T not_##T(T x) { return ~x; }                                                      \
    INLINE T remainder_##T(T x, T y) {                                                        \
        if (IS_KNOWN_POWER_OF_TWO(y)) return x & (y - 1);                                     \
        const T rest = y == 0 || y == -1 ? 0 : x % y;                                         \
        return rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest;                          \
    }                                                                                         \
    INLINE T floor_divide_##T(T x, T y) {                                                     \
        if (IS_KNOWN_POWER_OF_TWO(y)) return (x & -y) / y; /* Exact, so one shift. */         \
        return y == 0 ? 0 : y == -1 ? -x : x / y - (x % y != 0 && (x < 0) != (y < 0));        \
    }                                                                                         \
    static inline T pow_##T(T x, T y) {                                                       \
        if (y < 0) return x == 1 || x == -1 ? (y & 1 ? x : 1) : 0;                            \
        T result = 1;                                                                         \
        for (; y; y >>= 1, x *= x) result *= y & 1 ? x : 1;                                   \
        return result;                                                                        \
    }

DEFINE_FLOAT(f32, f) DEFINE_FLOAT(f64, )
FOR_EACH_INTEGER(DEFINE_INTEGER)

INLINE i32 not_b8(i32 x) { return x ^ 1; }
