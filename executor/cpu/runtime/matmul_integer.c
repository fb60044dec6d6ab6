/* Integer matrix products are rare, and get plain loops. */
#include "internal.h"

#include "batches.h"

#define DEFINE_MATMUL(T)                                                                           \
    void d2s_matmul_##T(Call *call, const Product *p) {                                            \
        T *result = p->result;                                                                     \
        for (i64 batch = 0; batch < batch_count(p); batch++) {                                     \
            const T *const x = (const T *)p->x.data + batch_offset(p, &p->x, batch);               \
            const T *const y = (const T *)p->y.data + batch_offset(p, &p->y, batch);               \
            for (i64 i = 0; i < p->rows; i++) {                                                    \
                for (i64 j = 0; j < p->columns; j++) {                                             \
                    d2s_count_work(call, p->depth);                                                \
                    T total = 0;                                                                   \
                    for (i64 k = 0; k < p->depth; k++)                                             \
                        total += x[i * p->x.row_stride + k * p->x.column_stride] *                 \
                                 y[k * p->y.row_stride + j * p->y.column_stride];                  \
                    *result++ = total;                                                             \
                }                                                                                  \
            }                                                                                      \
        }                                                                                          \
    }

FOR_EACH_INTEGER(DEFINE_MATMUL)
