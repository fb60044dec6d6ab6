/* The functions that cannot be spelled accurately in the other elementwise ops. Compiled as C and as CUDA. */
#ifndef DY2STATIC_LIBM_MATH_H
#define DY2STATIC_LIBM_MATH_H

#ifdef __CUDACC__
#define LIBM(name) name
#else
#define LIBM(name) __builtin_##name
#endif

static inline float expm1_f32(float x) { return LIBM(expm1f)(x); }
static inline float log1p_f32(float x) { return LIBM(log1pf)(x); }
static inline float log2_f32(float x) { return LIBM(log2f)(x); }
static inline float log10_f32(float x) { return LIBM(log10f)(x); }
static inline float atan2_f32(float y, float x) { return LIBM(atan2f)(y, x); }

static inline double expm1_f64(double x) { return LIBM(expm1)(x); }
static inline double log1p_f64(double x) { return LIBM(log1p)(x); }
static inline double log2_f64(double x) { return LIBM(log2)(x); }
static inline double log10_f64(double x) { return LIBM(log10)(x); }
static inline double atan2_f64(double y, double x) { return LIBM(atan2)(y, x); }

#endif
