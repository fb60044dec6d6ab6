/* Turning float32 data between rows in memory and the lanes of vectors, four columns at a time. See tile.h. */

enum { QUADS = WIDTH / 4 };
typedef i32 Mask __attribute__((vector_size(VECTOR_BYTES)));

#define QUAD_AT(n, a, b, c, d) n + a, n + b, n + c, n + d
#if VECTOR_BYTES == 16
#define EACH_QUAD(...) QUAD_AT(0, __VA_ARGS__)
#elif VECTOR_BYTES == 32
#define EACH_QUAD(...) QUAD_AT(0, __VA_ARGS__), QUAD_AT(4, __VA_ARGS__)
#else
#define EACH_QUAD(...) \
    QUAD_AT(0, __VA_ARGS__), QUAD_AT(4, __VA_ARGS__), QUAD_AT(8, __VA_ARGS__), QUAD_AT(12, __VA_ARGS__)
#endif

#if defined(__clang__) || __GNUC__ >= 12
#define SHUFFLE __builtin_shufflevector
#define JOINS_VECTORS
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (Mask){__VA_ARGS__})
#endif

INLINE Vector load_quads(const T *from, i64 stride) {
#define QUAD(n) (*(const Quad *)(from + (n) * stride))
#define TWO_QUADS(n) SHUFFLE(QUAD(n), QUAD(n + 1), 0, 1, 2, 3, 4, 5, 6, 7)
#if VECTOR_BYTES == 32 && defined(JOINS_VECTORS)
    return TWO_QUADS(0);
#elif VECTOR_BYTES == 64 && defined(JOINS_VECTORS)
    return SHUFFLE(TWO_QUADS(0), TWO_QUADS(2), EACH_QUAD(0, 1, 2, 3));
#else
    Vector quads;
    UNROLLED for (int q = 0; q < QUADS; q++) memcpy((T *)&quads + 4 * q, from + q * stride, sizeof(Quad));
    return quads;
#endif
}

INLINE void store_quads(T *to, i64 stride, Vector quads) {
    UNROLLED for (int q = 0; q < QUADS; q++) memcpy(to + q * stride, (T *)&quads + 4 * q, sizeof(Quad));
}

/* Transpose each square that the quads at one place of four vectors make. */
INLINE void turn_quads(Vector v[4]) {
    const Vector low = SHUFFLE(v[0], v[1], EACH_QUAD(0, WIDTH, 1, WIDTH + 1));
    const Vector high = SHUFFLE(v[0], v[1], EACH_QUAD(2, WIDTH + 2, 3, WIDTH + 3));
    const Vector next_low = SHUFFLE(v[2], v[3], EACH_QUAD(0, WIDTH, 1, WIDTH + 1));
    const Vector next_high = SHUFFLE(v[2], v[3], EACH_QUAD(2, WIDTH + 2, 3, WIDTH + 3));
    v[0] = SHUFFLE(low, next_low, EACH_QUAD(0, 1, WIDTH, WIDTH + 1));
    v[1] = SHUFFLE(low, next_low, EACH_QUAD(2, 3, WIDTH + 2, WIDTH + 3));
    v[2] = SHUFFLE(high, next_high, EACH_QUAD(0, 1, WIDTH, WIDTH + 1));
    v[3] = SHUFFLE(high, next_high, EACH_QUAD(2, 3, WIDTH + 2, WIDTH + 3));
}

/* Lane `i` of `columns[j]` becomes `rows[i * stride + j]`. */
INLINE void load_columns(Vector columns[4], const T *rows, i64 stride) {
    UNROLLED for (int i = 0; i < 4; i++) columns[i] = load_quads(rows + i * stride, 4 * stride);
    turn_quads(columns);
}
