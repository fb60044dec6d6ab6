/* The register tile under matrix products and convolutions, for one floating-point type `T`.
 *
 * TILE_ROWS by PANEL sums stay in registers while they run along the depth. Each step takes one number
 * per row from `x`, and one row of a *panel*: PANEL columns of `y`, laid out row after row. */
#include "internal.h"

/* Defining VECTOR_BYTES tries another machine's tiles on this one. */
#ifndef VECTOR_BYTES
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#elif defined(__AVX__)
#define VECTOR_BYTES 32
#else
#define VECTOR_BYTES 16
#endif
#endif

#if VECTOR_BYTES == 64 || defined(__aarch64__) /* 32 registers, rather than 16. */
#define TILE_VECTORS 4
#define EACH_TILE_WIDTH(make, rows) make(rows, 1) make(rows, 2) make(rows, 3) make(rows, 4)
#else
#define TILE_VECTORS 2
#define EACH_TILE_WIDTH(make, rows) make(rows, 1) make(rows, 2)
#endif
#define EACH_TILE(make)                                                            \
    EACH_TILE_WIDTH(make, 1) EACH_TILE_WIDTH(make, 2) EACH_TILE_WIDTH(make, 3)     \
    EACH_TILE_WIDTH(make, 4) EACH_TILE_WIDTH(make, 5) EACH_TILE_WIDTH(make, 6)

enum { WIDTH = VECTOR_BYTES / sizeof(T), PANEL = TILE_VECTORS * WIDTH, TILE_ROWS = 6 };

/* The position of a tile in a table made by EACH_TILE. */
static inline i64 tile_number(i64 rows, i64 columns) { return (rows - 1) * TILE_VECTORS + (columns - 1) / WIDTH; }

/* Rows are spread evenly over the last tiles, since a tile of one or two keeps too few sums in flight. */
static inline i64 next_tile_height(i64 rows_left) {
    return rows_left > 4 * TILE_ROWS ? TILE_ROWS : ceil_divide(rows_left, ceil_divide(rows_left, TILE_ROWS));
}

typedef T Vector __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(T)), may_alias));
typedef T Quad __attribute__((vector_size(4 * sizeof(T)), aligned(sizeof(T)), may_alias));
typedef Vector Sums[TILE_ROWS][TILE_VECTORS];

#define UNROLLED _Pragma("GCC unroll 8")

/* A tile takes all of AVX's registers but one, and gcc spills it if it may reorder the steps of an unrolled loop. */
#if VECTOR_BYTES == 32 && defined(__AVX__)
#define KEEP_IN_REGISTER(vector) __asm__ volatile("" : "+x"(vector))
enum { UNROLLS_DEPTH = 1 };
#else
#define KEEP_IN_REGISTER(vector)
enum { UNROLLS_DEPTH = 0 };
#endif

INLINE void add_products(Sums sums, const T *x, const i64 *row_offsets, const T *y, const int rows, const int vectors) {
    Vector right[TILE_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++) right[v] = ((const Vector *)y)[v];
    UNROLLED for (int row = 0; row < rows; row++) {
        const T left = x[row_offsets[row]];
        UNROLLED for (int v = 0; v < vectors; v++) {
            sums[row][v] += left * right[v];
            KEEP_IN_REGISTER(sums[row][v]);
        }
    }
}

INLINE void store_sums(Sums sums, T *to, i64 stride, const T *addend, i64 addend_stride, const int rows,
                       const int vectors) {
    if (addend) {
        UNROLLED for (int row = 0; row < rows; row++, addend += addend_stride)
            UNROLLED for (int v = 0; v < vectors; v++) sums[row][v] += ((const Vector *)addend)[v];
    }
    UNROLLED for (int row = 0; row < rows; row++)
        UNROLLED for (int v = 0; v < vectors; v++) ((Vector *)(to + row * stride))[v] = sums[row][v];
}

INLINE T across_lanes(Vector sums) {
    T lanes[WIDTH];
    memcpy(lanes, &sums, sizeof sums);
    UNROLLED for (int half = WIDTH / 2; half; half /= 2)
        UNROLLED for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}

/* Rows are short, so the last vector overlaps the one before it rather than leaving a loop of single elements. */
INLINE void copy_row(T *to, const T *from, i64 count) {
    if (count >= WIDTH) {
        for (i64 i = 0; i < count - WIDTH; i += WIDTH) *(Vector *)(to + i) = *(const Vector *)(from + i);
        *(Vector *)(to + count - WIDTH) = *(const Vector *)(from + count - WIDTH);
    } else if (count >= 4) {
        for (i64 i = 0; i < count - 4; i += 4) *(Quad *)(to + i) = *(const Quad *)(from + i);
        *(Quad *)(to + count - 4) = *(const Quad *)(from + count - 4);
    } else {
        UNROLLED for (i64 i = 0; i < 3; i++)
            if (i < count) to[i] = from[i];
    }
}

/* Copy `columns` (at most PANEL) columns into a panel, padded with zeros to whole vectors. */
void TYPED(d2s_pack_panel)(T *panel, const T *y, i64 depth, i64 columns, i64 row_stride, i64 column_stride);
