/* Counted buffers from a pool. A step that repeats gets back the buffers that it freed, so in
 * steady state it touches no new page. */
#include <pthread.h>
#include <sched.h>

#include "internal.h"

#ifdef __GLIBC__
#include <malloc.h>
#endif
#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

enum { HEADER_BYTES = 64, CLASSES_PER_DOUBLING = 8, CLASS_COUNT = 64 * CLASSES_PER_DOUBLING };
enum { LARGE_BYTES = 1 << 16, ALWAYS_KEPT_BYTES = 64 << 20, MOST_SPARE_BYTES = 1 << 18 };

static struct {
    atomic_flag busy;
    Object *free[CLASS_COUNT];
    i64 live_bytes, idle_bytes, peak_live_bytes;
} pool = {ATOMIC_FLAG_INIT};

static i64 bytes_of(int size_class) {
    return (i64)(CLASSES_PER_DOUBLING + size_class % CLASSES_PER_DOUBLING) << (size_class / CLASSES_PER_DOUBLING + 3);
}

/* AddressSanitizer is told which bytes of a pooled buffer are in use, or it would see no fault in them. */
static void *expose(Object *buffer, i64 bytes) {
    char *const data = (char *)buffer + HEADER_BYTES;
#ifdef __SANITIZE_ADDRESS__
    __asan_poison_memory_region(data, bytes_of(buffer->size_class));
    __asan_unpoison_memory_region(data, bytes);
#endif
    return data;
}

static void lock(void) {
    for (int spins = 0; atomic_flag_test_and_set_explicit(&pool.busy, memory_order_acquire); spins++)
        spins < 100 ? spin_pause() : (void)sched_yield();
}

static void unlock(void) { atomic_flag_clear_explicit(&pool.busy, memory_order_release); }

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(lock, unlock, unlock); }

/* The first class that holds `bytes`. */
static int class_of(i64 bytes) {
    if (bytes <= 64) return 0;
    const int shift = 60 - __builtin_clzll(bytes - 1);
    return (shift - 4) * CLASSES_PER_DOUBLING + (int)((bytes - 1) >> shift) + 1;
}

/* Give idle buffers back to the system, largest first, until at most `limit` bytes are left. */
static void trim(i64 limit) {
    for (int size_class = CLASS_COUNT - 1; size_class >= 0 && pool.idle_bytes > limit; size_class--) {
        while (pool.free[size_class] && pool.idle_bytes > limit) {
            Object *idle = pool.free[size_class];
            pool.free[size_class] = idle->next_free;
            pool.idle_bytes -= bytes_of(size_class);
            free(idle);
        }
    }
}

static void give_back(i64 kept_bytes) {
    lock();
    const i64 idle_bytes = pool.idle_bytes;
    trim(kept_bytes);
    pool.peak_live_bytes = pool.live_bytes + pool.idle_bytes;
    unlock();
#ifdef __GLIBC__
    if (idle_bytes > ALWAYS_KEPT_BYTES) malloc_trim(0); /* It would hold on to the small ones. */
#endif
}

void d2s_shrink_pool(void) { give_back(ALWAYS_KEPT_BYTES); }
void d2s_empty_pool(void) { give_back(0); }

static Object *new_buffer(int size_class) {
    void *memory;
    trim(larger(ALWAYS_KEPT_BYTES, 2 * pool.peak_live_bytes));
    if (posix_memalign(&memory, HEADER_BYTES, HEADER_BYTES + bytes_of(size_class))) {
        trim(0);
        if (posix_memalign(&memory, HEADER_BYTES, HEADER_BYTES + bytes_of(size_class))) return NULL;
    }
    *(Object *)memory = (Object){.size_class = size_class};
    return memory;
}

void *d2s_try_allocate(Object **ref, i64 bytes) {
    if (bytes < 0 || bytes > (i64)1 << 60) return NULL;
    const int wanted = class_of(bytes), last = wanted + (bytes >= LARGE_BYTES ? CLASSES_PER_DOUBLING / 2 : 0);
    lock();
    int found = wanted;
    while (found < last && !pool.free[found]) found++;
    Object *buffer = pool.free[found];
    if (buffer) {
        pool.free[found] = buffer->next_free;
        pool.idle_bytes -= bytes_of(found);
    } else {
        buffer = new_buffer(wanted);
    }
    if (buffer) pool.live_bytes += bytes_of(buffer->size_class);
    pool.peak_live_bytes = larger(pool.peak_live_bytes, pool.live_bytes);
    unlock();
    if (!buffer) return NULL;
    atomic_init(&buffer->references, 1);
    *ref = buffer;
    return expose(buffer, bytes);
}

void *d2s_allocate(Call *call, Object **ref, i64 bytes) {
    Spares *const spares = call->spares;
    const int wanted = class_of(bytes);
    if (wanted < 64 && bytes >= 0 && spares->classes >> wanted & 1) {
        Object *const spare = *ref = spares->free[wanted];
        if (!(spares->free[wanted] = spare->next_free)) spares->classes &= ~((u64)1 << wanted);
        spares->bytes -= bytes_of(wanted);
        return expose(spare, bytes);
    }
    void *data = d2s_try_allocate(ref, bytes);
    if (!data) d2s_fail(call, FAILED_TO_ALLOCATE, 2, (i64[]){bytes, pool.live_bytes});
    return data;
}

i64 d2s_count(Call *call, int rank, const i64 *sizes) {
    i64 count = 1;
    for (int axis = 0; axis < rank; axis++)
        if (sizes[axis] < 0 || __builtin_mul_overflow(count, sizes[axis], &count) || count > (i64)1 << 56)
            d2s_fail(call, FAILED_TO_ALLOCATE, 0, NULL);
    return count;
}

Object *d2s_retain(Object *object) {
    if (object) atomic_fetch_add_explicit(&object->references, 1, memory_order_relaxed);
    return object;
}

void d2s_drop(Object **ref) {
    Object *object = take(ref);
    if (!object) return;
    /* The only holder needs no atomic decrement. */
    if (atomic_load(&object->references) > 1 && atomic_fetch_sub(&object->references, 1) > 1) return;
    if (object->destroy) return object->destroy(object);
    expose(object, 0);
    lock();
    object->next_free = pool.free[object->size_class];
    pool.free[object->size_class] = object;
    pool.live_bytes -= bytes_of(object->size_class);
    pool.idle_bytes += bytes_of(object->size_class);
    unlock();
}

void d2s_release(Call *call, Object **ref) {
    Spares *const spares = call->spares;
    Object *const object = *ref;
    if (!object) return;
    if (object->destroy || object->size_class >= 64 || spares->bytes > MOST_SPARE_BYTES ||
        atomic_load(&object->references) > 1)
        return d2s_drop(ref);
    const u64 bit = (u64)1 << object->size_class;
    expose(take(ref), 0);
    object->next_free = spares->classes & bit ? spares->free[object->size_class] : NULL;
    spares->free[object->size_class] = object;
    spares->classes |= bit, spares->bytes += bytes_of(object->size_class);
}

void d2s_return_spares(Spares *spares) {
    for (; spares->classes; spares->classes &= spares->classes - 1) {
        for (Object *next = spares->free[__builtin_ctzll(spares->classes)], *spare; (spare = next); d2s_drop(&spare))
            next = spare->next_free;
    }
}

void *d2s_writable(Call *call, Object **ref, void *data, i64 bytes) {
    if (*ref && atomic_load(&(*ref)->references) == 1) return data;
    Object *copy;
    void *copied = memcpy(d2s_allocate(call, &copy, bytes), data, bytes);
    d2s_drop(ref);
    *ref = copy;
    return copied;
}

void *d2s_reuse(Call *call, Object **ref, i64 bytes, Object **dying, void *data) {
    /* A small part of a buffer must not keep the rest alive. */
    if (!*dying || (*dying)->destroy || atomic_load(&(*dying)->references) > 1 || bytes_of((*dying)->size_class) > 2 * bytes + 64)
        return d2s_allocate(call, ref, bytes);
    *ref = take(dying);
    return data;
}

char *d2s_scratch(Call *call, i64 bytes) {
    if (call->scratch && bytes_of(call->scratch->size_class) >= bytes) return expose(call->scratch, bytes);
    d2s_drop(&call->scratch);
    return d2s_allocate(call, &call->scratch, bytes);
}

i64 d2s_live_bytes(void) { return pool.live_bytes; }
