/* The element types, for the CPU and the GPU, by their names in the table of ir/types.py.
 * Whoever includes this has defined i64 and u64. primitives.c is instantiated for each type too. */
typedef unsigned char b8, u8;
typedef signed char i8;
typedef unsigned short f16, bf16;
typedef int i32;
typedef unsigned u32;
typedef float f32;
typedef double f64;
#ifndef __cplusplus /* A GPU's are in prelude.cuh. */
typedef float _Complex c64;
typedef double _Complex c128;
#endif

#define FOR_EACH_INTEGER(X) X(u8) X(i8) X(i32) X(i64)
#define FOR_EACH_COMPLEX(X) X(c64) X(c128)
#define FOR_EACH_REAL(X) X(b8) FOR_EACH_INTEGER(X) X(f16) X(bf16) X(f32) X(f64)
