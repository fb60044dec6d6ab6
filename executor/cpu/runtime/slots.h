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
    if (copy && bytes) memcpy(copy, rank ? slot->data.pointer : &slot->wide, bytes);
    return copy ? slot->data.pointer = copy : NULL;
}

/* To NumPy any byte but 0 is true, where a program counts on 1. A slot that borrows such bytes gets a copy with 1 for
 * each. Returns 0 if there is no memory. */
static inline int normalize_bools(Slot *slot, i64 rank) {
    i64 count = 1, i = 0;
    for (int axis = 0; axis < rank; axis++) count *= slot->sizes[axis];
    unsigned char *bytes = rank ? slot->data.pointer : (void *)&slot->data;
    uint64_t seen = 0, words[4];
    for (; i + 32 <= count; i += 32) memcpy(words, bytes + i, 32), seen |= words[0] | words[1] | words[2] | words[3];
    for (; i < count; i++) seen |= bytes[i];
    if (!(seen & ~0x0101010101010101ull)) return 1;
    if (rank && !(bytes = own_slot(slot, rank, 1))) return 0;
    for (i = 0; i < count; i++) bytes[i] = bytes[i] != 0;
    return 1;
}

#endif
