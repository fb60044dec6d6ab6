/* Lists of values, with slots that may be empty. A shared list is copied before it is changed. */
#include "internal.h"

static const i64 MAX_EXTENT = (i64)1 << 48; /* More than memory holds, and too few for their bytes to overflow. */

static Slot *slot(const List *list, i64 index) { return (Slot *)(list_entry(list, index) + 1); }

static void destroy(Object *object) {
    List *list = (List *)object;
    for (i64 i = 0; i < list->extent; i++)
        if (*list_entry(list, i)) d2s_drop(&slot(list, i)->owner);
    free(list->entries);
    free(list);
}

static List *new_list(i64 entry_bytes) {
    List *list = d2s_reallocate(NULL, sizeof *list);
    if (list) *list = (List){{1, 0, destroy}, entry_bytes};
    return list;
}

static int grow(List *list, i64 count) {
    if (count <= list->capacity) return 1;
    const i64 capacity = larger(count, larger(8, 2 * list->capacity));
    /* The spare bytes keep a whole Slot inside the allocation, whichever entry it is laid over. */
    char *entries = d2s_reallocate(list->entries, capacity * list->entry_bytes + sizeof(Slot));
    if (!entries) return 0;
    list->entries = entries;
    memset(list_entry(list, list->capacity), 0, (capacity - list->capacity) * list->entry_bytes);
    list->capacity = capacity;
    return 1;
}

static void require_memory(Call *call, int obtained) {
    if (!obtained) d2s_fail(call, FAILED_TO_ALLOCATE, 0, NULL);
}

void d2s_list_new(Call *call, Object **ref, int rank) {
    *ref = (Object *)new_list(sizeof(i64) + offsetof(Slot, sizes) + rank * sizeof(i64));
    require_memory(call, *ref != NULL);
}

void d2s_list_grow(Call *call, List *list) { require_memory(call, grow(list, list->extent + 1)); }

static List *unshared(Call *call, Object **ref) {
    List *list = (List *)*ref;
    if (atomic_load(&list->object.references) == 1) return list;
    List *copy = new_list(list->entry_bytes);
    if (copy && !grow(copy, list->extent + 1)) free(copy), copy = NULL;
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
