/* Lists of values, with slots that may be empty. A shared list is copied before it is changed. */
#include "internal.h"

static const i64 MAX_EXTENT = (i64)1 << 48; /* More than memory holds, and too few for their bytes to overflow. */

enum { FIRST_CAPACITY = 8, MOST_EXPECTED = 4096 }; /* A loop may fail long before its end. */

static Slot *slot(const List *list, i64 index) { return (Slot *)(list_entry(list, index) + 1); }

/* A list and its entries come from the pool: a gradient makes several for each run of an inner loop. */
static void destroy(Object *object) {
    List *list = (List *)object;
    for (i64 i = 0; i < list->extent; i++)
        if (*list_entry(list, i) && slot(list, i)->owner) d2s_drop(&slot(list, i)->owner);
    Object *home = list->home;
    d2s_drop(&list->storage), d2s_drop(&home);
}

/* The spare bytes keep a whole Slot inside the allocation, whichever entry it is laid over. */
static List *new_list(i64 entry_bytes, i64 capacity) {
    Object *home;
    List *const list = d2s_try_allocate(&home, sizeof(List) + capacity * entry_bytes + sizeof(Slot));
    if (!list) return NULL;
    *list = (List){{1, 0, destroy}, entry_bytes, 0, capacity, memset(list + 1, 0, capacity * entry_bytes), home};
    return list;
}

static int grow(List *list, i64 count) {
    if (count <= list->capacity) return 1;
    const i64 capacity = larger(count, 2 * list->capacity), used = list->capacity * list->entry_bytes;
    Object *storage;
    char *const entries = d2s_try_allocate(&storage, capacity * list->entry_bytes + sizeof(Slot));
    if (!entries) return 0;
    memcpy(entries, list->entries, used);
    memset(entries + used, 0, capacity * list->entry_bytes - used);
    d2s_drop(&list->storage);
    list->storage = storage, list->entries = entries, list->capacity = capacity;
    return 1;
}

static void require_memory(Call *call, int obtained) {
    if (!obtained) d2s_fail(call, FAILED_TO_ALLOCATE, 0, NULL);
}

void d2s_list_new(Call *call, Object **ref, int rank, i64 expected) {
    const i64 capacity = expected > 0 ? smaller(expected, MOST_EXPECTED) : FIRST_CAPACITY;
    *ref = (Object *)new_list(sizeof(i64) + offsetof(Slot, sizes) + rank * sizeof(i64), capacity);
    require_memory(call, *ref != NULL);
}

void d2s_list_grow(Call *call, List *list) { require_memory(call, grow(list, list->extent + 1)); }

static List *unshared(Call *call, Object **ref) {
    List *list = (List *)*ref;
    if (atomic_load(&list->object.references) == 1) return list;
    List *copy = new_list(list->entry_bytes, list->extent + 1);
    require_memory(call, copy != NULL);
    for (copy->extent = 0; copy->extent < list->extent; copy->extent++) {
        memcpy(list_entry(copy, copy->extent), list_entry(list, copy->extent), list->entry_bytes);
        if (*list_entry(copy, copy->extent)) d2s_retain(slot(copy, copy->extent)->owner);
    }
    d2s_drop(ref);
    *ref = &copy->object;
    return copy;
}

Slot *d2s_list_open(Call *call, Object **ref, i64 index, int fill) {
    List *list = unshared(call, ref);
    require_memory(call, index >= 0 && index < MAX_EXTENT && grow(list, index + 1));
    if (*list_entry(list, index)) d2s_drop(&slot(list, index)->owner);
    *list_entry(list, index) = fill;
    if (fill) list->extent = larger(list->extent, index + 1);
    while (list->extent && !*list_entry(list, list->extent - 1)) list->extent--;
    return slot(list, index);
}
