/* What every caller of a program does with the slots that come back. */
#ifndef DY2STATIC_SLOTS_H
#define DY2STATIC_SLOTS_H

#include "internal.h"

static inline void drop_slots(Slot *slots, i64 count) {
    for (i64 i = 0; i < count; i++) d2s_drop(&slots[i].owner);
}

/* Make the slot own a buffer: a copy of its scalar, or of the memory that it borrows. NULL if there is no memory. */
static inline void *own_slot(Slot *slot, i64 rank, i64 item_size) {
    if (slot->owner) return slot->data.pointer;
    i64 bytes = item_size;
    for (int axis = 0; axis < rank; axis++) bytes *= slot->sizes[axis];
    void *copy = d2s_try_allocate(&slot->owner, bytes);
    if (copy && bytes) memcpy(copy, rank ? slot->data.pointer : &slot->data, bytes);
    return copy ? slot->data.pointer = copy : NULL;
}

#endif
