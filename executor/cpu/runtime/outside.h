/* Reading and writing an array of the caller's where it lies: with any strides, and perhaps narrower or misaligned.
 * Its slot has its strides, in bytes, after its sizes. */
#ifndef DY2STATIC_OUTSIDE_H
#define DY2STATIC_OUTSIDE_H

#include "dy2static.h"

/* `kind` is NumPy's letter for the array's dtype. The program's own elements take `bytes`. */
typedef struct {
    const Slot *array;
    int rank, kind, stored_bytes, bytes;
} Outside;

INLINE void outside_read(Outside o, char *to, const char *from) {
    u64 bits = 0;
    if (o.kind == 'c') return (void)__builtin_memcpy(to, from, o.bytes);
    __builtin_memcpy(&bits, from, o.stored_bytes);
    if (o.kind == 'b') bits = bits != 0;
    if (o.kind == 'i' && o.stored_bytes == 2) bits = (u64)(i64)(int16_t)bits;
    __builtin_memcpy(to, &bits, o.bytes);
}

INLINE char *outside_element(Outside o, const i64 *position) {
    char *element = o.array->data.pointer;
    for (int axis = 0; axis < o.rank; axis++) element += position[axis] * o.array->sizes[o.rank + axis];
    return element;
}

/* Copies between a window on the array and `dense`. */
INLINE void outside_window(Outside o, int is_store, void *dense, const i64 *starts, const i64 *sizes, const i64 *steps) {
    const int last = o.rank - 1;
    const i64 length = o.rank ? sizes[last] : 1, stride = o.rank ? steps[last] * o.array->sizes[o.rank + last] : 0;
    i64 rows = length > 0;
    for (int axis = 0; axis < last; axis++) rows *= sizes[axis];
    char *own = dense;
    for (i64 row = 0; row < rows; row++) {
        char *element = outside_element(o, starts);
        i64 rest = row;
        for (int axis = last - 1; axis >= 0; rest /= sizes[axis--])
            element += rest % sizes[axis] * steps[axis] * o.array->sizes[o.rank + axis];
        for (i64 i = 0; i < length; i++, own += o.bytes, element += stride)
            is_store ? (void)__builtin_memcpy(element, own, o.stored_bytes) : outside_read(o, own, element);
    }
}

INLINE void outside_store_at(Outside o, const void *update, const i64 *positions, i64 count) {
    for (i64 i = 0; i < count; i++) {
        i64 position[MAX_RANK] = {positions[i]};
        for (int axis = o.rank - 1; axis > 0; position[0] /= o.array->sizes[axis--])
            position[axis] = position[0] % o.array->sizes[axis];
        __builtin_memcpy(outside_element(o, position), (const char *)update + i * o.bytes, o.stored_bytes);
    }
}

#endif
