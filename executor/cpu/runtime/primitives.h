/* The primitives that are not fused, for one element type `T` with bounds `LOWEST` and `HIGHEST`.
 * `PLUS` adds two elements. */

void TYPED(d2s_iota)(T *result, i64 count) {
    SIMD for (i64 i = 0; i < count; i++) result[i] = (T)i;
}

#define DEFINE_FOLD(name, start)                                                       \
    void TYPED(d2s_##name)(void *total, const void *more, i64 count) {                 \
        T *const to = total;                                                           \
        const T *const from = more;                                                    \
        if (from) {                                                                    \
            SIMD for (i64 i = 0; i < count; i++) to[i] = TYPED(name)(to[i], from[i]);  \
        } else {                                                                       \
            SIMD for (i64 i = 0; i < count; i++) to[i] = start;                        \
        }                                                                              \
    }
#ifndef ONLY_MOVES
DEFINE_FOLD(reduce_sum, 0) DEFINE_FOLD(reduce_max, LOWEST) DEFINE_FOLD(reduce_min, HIGHEST)
#endif
#undef DEFINE_FOLD

/* The last vector overlaps the one before it, since a short row would spend most of its time on single elements. */
INLINE void TYPED(transfer_vectors)(T *to, const T *from, i64 count, const int accumulate) {
    enum { width = 64 / sizeof(T) };
    T last[width];
    T *const tail = to + count - width;
    const T *const source = from + count - width;
    SIMD for (int j = 0; j < width; j++) last[j] = accumulate ? PLUS(tail[j], source[j]) : source[j];
    for (; to < tail; to += width, from += width) {
        SIMD for (int j = 0; j < width; j++) to[j] = accumulate ? PLUS(to[j], from[j]) : from[j];
        __asm__ volatile(""); /* Or the loop would become a call. */
    }
    SIMD for (int j = 0; j < width; j++) tail[j] = last[j];
}

INLINE void TYPED(transfer_run)(T *to, const T *from, i64 count, int accumulate) {
    const i64 bytes = count * sizeof(T);
    if (bytes >= 64 && accumulate) {
        TYPED(transfer_vectors)(to, from, count, 1);
    } else if (bytes >= 64 && bytes <= 512) {
        TYPED(transfer_vectors)(to, from, count, 0);
    } else if (count == 1) {
        *to = accumulate ? PLUS(*to, *from) : *from;
    } else if (accumulate) {
        for (i64 i = 0; i < count; i++) to[i] = PLUS(to[i], from[i]);
    } else {
        memcpy(to, from, bytes);
    }
}

static inline void TYPED(transfer_line)(T *to, i64 to_stride, const T *from, i64 from_stride, i64 count, int accumulate) {
    if (to_stride == 1 && from_stride == 1) return TYPED(transfer_run)(to, from, count, accumulate);
    for (i64 i = 0; i < count && accumulate; i++) to[i * to_stride] = PLUS(to[i * to_stride], from[i * from_stride]);
    for (i64 i = 0; i < count && !accumulate; i++) to[i * to_stride] = from[i * from_stride];
}

static void TYPED(transfer_runs)(const Transfer *t, int axis, i64 begin, i64 end, T *to, const T *from) {
    const i64 to_stride = t->to_strides[axis], from_stride = t->from_strides[axis];
    if (axis + 1 == t->rank && t->run == 1) {
        to += begin * to_stride, from += begin * from_stride;
        return TYPED(transfer_line)(to, to_stride, from, from_stride, end - begin, t->accumulate);
    }
    const i64 run = t->run;
    const int accumulate = t->accumulate, is_last = axis + 1 == t->rank;
    for (i64 i = begin; i < end && is_last; i++) TYPED(transfer_run)(to + i * to_stride, from + i * from_stride, run, accumulate);
    for (i64 i = begin; i < end && !is_last; i++)
        TYPED(transfer_runs)(t, axis + 1, 0, t->sizes[axis + 1], to + i * to_stride, from + i * from_stride);
}

static void TYPED(transfer_share)(void *job, i64 share, int thread) {
    const Transfer *t = job;
    const i64 count = t->rank ? t->sizes[0] : t->run, begin = count * share / t->shares,
              end = count * (share + 1) / t->shares;
    if (t->rank) return TYPED(transfer_runs)(t, 0, begin, end, t->to, t->from);
    TYPED(transfer_run)((T *)t->to + begin, (const T *)t->from + begin, end - begin, t->accumulate);
}

void TYPED(d2s_copy)(int rank, const i64 *sizes, T *to, const i64 *to_strides, const T *from, const i64 *from_strides) {
    if (is_short_line(rank, sizes)) return TYPED(transfer_line)(to, *to_strides, from, *from_strides, *sizes, 0);
    transfer(TYPED(transfer_share), (Transfer){rank, 0, sizes, to_strides, from_strides, to, from});
}

void TYPED(d2s_add)(int rank, const i64 *sizes, T *to, const i64 *to_strides, const T *from, const i64 *from_strides) {
    if (is_short_line(rank, sizes)) return TYPED(transfer_line)(to, *to_strides, from, *from_strides, *sizes, 1);
    transfer(TYPED(transfer_share), (Transfer){rank, 1, sizes, to_strides, from_strides, to, from});
}

void TYPED(d2s_take)(Call *call, int failure, T *result, const T *x, const i64 *index, i64 count, i64 before,
                     i64 along, i64 after) {
    if (before == 1 && after == 1) {
        for (i64 i = 0; i < count; i++) result[i] = x[d2s_position(call, failure, index[i], along, 0)];
        return;
    }
    d2s_check_index(call, failure, NULL, index, count, along, 0);
    for (i64 outer = 0; outer < before; outer++)
        for (i64 i = 0; i < count; i++, result += after)
            TYPED(transfer_run)(result, x + (outer * along + index[i]) * after, after, 0);
}

void TYPED(d2s_put)(Call *call, int failure, T *x, const T *update, const i64 *index, i64 count, i64 before, i64 along,
                    i64 after, int accumulate) {
    if (before == 1 && after == 1) {
        for (i64 i = 0; i < count; i++) {
            T *const element = x + d2s_position(call, failure, index[i], along, 0);
            *element = accumulate ? PLUS(*element, update[i]) : update[i];
        }
        return;
    }
    d2s_check_index(call, failure, NULL, index, count, along, 0);
    for (i64 outer = 0; outer < before; outer++)
        for (i64 i = 0; i < count; i++, update += after)
            TYPED(transfer_run)(x + (outer * along + index[i]) * after, update, after, accumulate);
}

void TYPED(d2s_store_where)(T *x, const T *update, int stride, const b8 *mask, i64 count) {
    const T first = count ? *update : 0;
    if (stride) {
        SIMD for (i64 i = 0; i < count; i++) if (mask[i]) x[i] = update[i];
    } else {
        SIMD for (i64 i = 0; i < count; i++) if (mask[i]) x[i] = first;
    }
}

#ifndef ONLY_MOVES
/* The first extreme wins, and NaN beats every number. */
static i64 TYPED(position_of_extreme)(const T *values, i64 count, i64 stride, int largest) {
    enum { RUN = 32 };
    i64 best = 0;
    T record = values[0];
    for (i64 first = 1; first < count && record == record; first += RUN) {
        /* Most runs hold no new record, which vectors can tell. For bytes, that takes too long to compile. */
        if (sizeof(T) > 1 && stride == 1 && first + RUN <= count) {
            i64 has_record = 0;
            _Pragma("omp simd reduction(| : has_record)") for (i64 i = first; i < first + RUN; i++)
                has_record |= largest ? !(values[i] <= record) : !(values[i] >= record);
            if (!has_record) continue;
        }
        for (i64 i = first; i < smaller(first + RUN, count) && record == record; i++)
            if (largest ? !(values[i * stride] <= record) : !(values[i * stride] >= record))
                best = i, record = values[i * stride];
    }
    return best;
}

void TYPED(d2s_argmax)(Call *call, i64 *result, const T *x, i64 before, i64 along, i64 after, int largest) {
    for (i64 line = 0; line < before * after; line++) {
        const T *const values = x + line / after * along * after + line % after;
        result[line] = along ? TYPED(position_of_extreme)(values, along, after, largest) : 0;
    }
}

static inline int TYPED(sorts_before)(T a, T b) { return a < b || (b != b && a == a); }

/* A merge sort, which keeps equal elements in order. */
void TYPED(d2s_argsort)(Call *call, i64 *result, const T *x, i64 before, i64 along, i64 after, int descending) {
    i64 *order = (i64 *)d2s_scratch(call, 2 * along * sizeof(i64)), *merged = order + along;
    for (i64 line = 0; line < before * after; line++) {
        const i64 first = line / after * along * after + line % after;
        for (i64 i = 0; i < along; i++) order[i] = i;
        for (i64 width = 1; width < along; width *= 2) {
            for (i64 start = 0; start < along; start += 2 * width) {
                const i64 middle = smaller(start + width, along), end = smaller(middle + width, along);
                d2s_count_work(call, end - start);
                for (i64 to = start, left = start, right = middle; to < end; to++) {
                    int from_right = left == middle;
                    if (!from_right && right < end) {
                        const T a = x[first + order[left] * after], b = x[first + order[right] * after];
                        from_right = descending ? TYPED(sorts_before)(a, b) : TYPED(sorts_before)(b, a);
                    }
                    merged[to] = order[from_right ? right++ : left++];
                }
            }
            i64 *const spare = order;
            order = merged, merged = spare;
        }
        for (i64 i = 0; i < along; i++) result[first + i * after] = order[i];
    }
}

void TYPED(d2s_cumsum)(Call *call, T *result, const T *x, i64 before, i64 along, i64 after) {
    for (i64 outer = 0; outer < before; outer++, result += along * after, x += along * after)
        for (i64 i = 0; i < along * after; i++) result[i] = i < after ? x[i] : PLUS(result[i - after], x[i]);
}

#endif

#undef T
