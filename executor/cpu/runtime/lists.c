/* Lists of values, with slots that may be empty. A shared list is copied before it is changed. */
#include "internal.h"

static const i64 MAX_EXTENT = (i64)1 << 48; /* More than memory holds, and too few for their bytes to overflow. */

/* Each entry is a word that says whether it is filled, then a Slot cut short after the sizes in use. */
typedef struct {
    Object object;
    i64 entry_bytes, extent, capacity;
    char *entries;
} List;

static i64 *filled(const List *list, i64 index) { return (i64 *)(list->entries + index * list->entry_bytes); }
static Slot *slot(const List *list, i64 index) { return (Slot *)(filled(list, index) + 1); }

static void destroy(Object *object) {
    List *list = (List *)object;
    for (i64 i = 0; i < list->extent; i++)
        if (*filled(list, i)) d2s_drop(&slot(list, i)->owner);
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
    memset(filled(list, list->capacity), 0, (capacity - list->capacity) * list->entry_bytes);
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

void d2s_list_reserve(Call *call, Object *list) {
    require_memory(call, grow((List *)list, ((List *)list)->extent + 1));
}

void d2s_list_append(Object *object, const Slot *item) {
    List *list = (List *)object;
    *filled(list, list->extent) = 1;
    memcpy(slot(list, list->extent++), item, list->entry_bytes - sizeof(i64));
}

b8 d2s_list_has(Object *object, i64 index) {
    const List *list = (List *)object;
    return index >= 0 && index < list->extent && *filled(list, index);
}

i64 d2s_list_extent(Object *list) { return ((List *)list)->extent; }

const Slot *d2s_list_get(Call *call, int failure, Object *list, i64 index) {
    if (!d2s_list_has(list, index)) d2s_fail(call, failure, 2, (i64[]){index, d2s_list_extent(list)});
    return slot((List *)list, index);
}

static List *unshared(Call *call, Object **ref) {
    List *list = (List *)*ref;
    if (atomic_load(&list->object.references) == 1) return list;
    List *copy = new_list(list->entry_bytes);
    if (copy && !grow(copy, list->extent + 1)) free(copy), copy = NULL;
    require_memory(call, copy != NULL);
    for (copy->extent = 0; copy->extent < list->extent; copy->extent++) {
        memcpy(filled(copy, copy->extent), filled(list, copy->extent), list->entry_bytes);
        if (*filled(copy, copy->extent)) d2s_retain(slot(copy, copy->extent)->owner);
    }
    d2s_drop(ref);
    *ref = &copy->object;
    return copy;
}

Slot *d2s_list_open(Call *call, Object **ref, i64 index, int fill) {
    List *list = unshared(call, ref);
    require_memory(call, index >= 0 && index < MAX_EXTENT && grow(list, index + 1));
    if (*filled(list, index)) d2s_drop(&slot(list, index)->owner);
    *filled(list, index) = fill;
    if (fill) list->extent = larger(list->extent, index + 1);
    while (list->extent && !*filled(list, list->extent - 1)) list->extent--;
    return slot(list, index);
}
