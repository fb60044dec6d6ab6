/* `unfold` and `fold` for one element type `T`, an image plane at a time. */

static void TYPED(unfold_plane)(void *job, i64 plane, int thread) {
    const Patches *p = job;
    const T *const image = (T *)p->image + plane * p->height * p->width;
    T *to = (T *)p->patches + plane * patch_elements(p);
    if (p->padding_y || p->padding_x) memset(to, 0, patch_elements(p) * sizeof(T));
    for (i64 tap = 0; tap < p->window_height * p->window_width; tap++, to += p->rows * p->columns) {
        const Sweep s = sweep_of(p, tap);
        for (i64 row = s.first_row; row < s.end_row; row++) {
            const T *const from = image + s.offset + row * p->stride_y * p->width;
            T *const line = to + row * p->columns;
            if (p->stride_x == 1) {
                SIMD for (i64 i = s.first_column; i < s.end_column; i++) line[i] = from[i];
            } else {
                for (i64 i = s.first_column; i < s.end_column; i++) line[i] = from[i * p->stride_x];
            }
        }
    }
}

static void TYPED(fold_plane)(void *job, i64 plane, int thread) {
    const Patches *p = job;
    T *const image = memset((T *)p->image + plane * p->height * p->width, 0, p->height * p->width * sizeof(T));
    const T *from = (T *)p->patches + plane * patch_elements(p);
    for (i64 tap = 0; tap < p->window_height * p->window_width; tap++, from += p->rows * p->columns) {
        const Sweep s = sweep_of(p, tap);
        for (i64 row = s.first_row; row < s.end_row; row++) {
            T *const to = image + s.offset + row * p->stride_y * p->width;
            const T *const line = from + row * p->columns;
            if (p->stride_x == 1) {
                SIMD for (i64 i = s.first_column; i < s.end_column; i++) to[i] += line[i];
            } else {
                for (i64 i = s.first_column; i < s.end_column; i++) to[i * p->stride_x] += line[i];
            }
        }
    }
}

void TYPED(d2s_unfold)(const Patches *p) { d2s_parallel(TYPED(unfold_plane), (void *)p, p->planes); }
void TYPED(d2s_fold)(const Patches *p) { d2s_parallel(TYPED(fold_plane), (void *)p, p->planes); }

#undef T
