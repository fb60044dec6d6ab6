/* Finding the matrices of one product in a batch. */

static inline i64 batch_count(const Product *p) {
    i64 count = 1;
    for (int axis = 0; axis < p->batch_rank; axis++) count *= p->batch_sizes[axis];
    return count;
}

static inline i64 batch_offset(const Product *p, const Matrix *matrix, i64 batch) {
    i64 offset = 0;
    for (int axis = p->batch_rank - 1; axis > 0; batch /= p->batch_sizes[axis--])
        offset += batch % p->batch_sizes[axis] * matrix->batch_strides[axis];
    return p->batch_rank ? offset + batch * matrix->batch_strides[0] : 0;
}
