/* One pool of threads, which spin briefly for the next job and then sleep. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "internal.h"

enum { SPIN_NANOSECONDS = 300000 };

/* Each thread starts on its own share of the tasks, whose data its cache may still hold, then helps the others. */
typedef struct {
    _Alignas(64) atomic_long next;
    i64 end;
} Share;

static struct {
    int wanted, started;
    atomic_flag in_use;
    pthread_mutex_t mutex;
    pthread_cond_t wake;
    Task *task;
    void *job;
    _Alignas(64) atomic_long generation; /* Odd while a job is open. */
    _Alignas(64) atomic_int helping;
    atomic_int sleeping;
    Share shares[MAX_THREADS];
} pool = {1, 1, ATOMIC_FLAG_INIT, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static void work(int thread) {
    for (int offset = 0; offset < pool.wanted; offset++) {
        Share *share = &pool.shares[(thread + offset) % pool.wanted];
        for (i64 index; (index = atomic_fetch_add(&share->next, 1)) < share->end;) pool.task(pool.job, index, thread);
    }
}

static void wait_for_change(long seen) {
    for (const i64 deadline = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < deadline;) {
        for (int spins = 0; spins < 200; spins++) {
            if (atomic_load_explicit(&pool.generation, memory_order_relaxed) != seen) return;
            spin_pause();
        }
        sched_yield();
    }
    pthread_mutex_lock(&pool.mutex);
    atomic_fetch_add(&pool.sleeping, 1);
    while (atomic_load(&pool.generation) == seen) pthread_cond_wait(&pool.wake, &pool.mutex);
    atomic_fetch_sub(&pool.sleeping, 1);
    pthread_mutex_unlock(&pool.mutex);
}

static void *worker(void *number) {
    for (;;) {
        const long seen = atomic_load(&pool.generation);
        if (seen & 1) {
            /* Announce first, then look again: the job's owner waits for everyone who found it open. */
            atomic_fetch_add(&pool.helping, 1);
            if (atomic_load(&pool.generation) == seen) work((int)(intptr_t)number);
            atomic_fetch_sub(&pool.helping, 1);
        }
        wait_for_change(seen);
    }
    return NULL;
}

static void start_workers(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; pool.started < pool.wanted; pool.started++)
        if (pthread_create(&thread, NULL, worker, (void *)(intptr_t)pool.started) == 0) pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void forget_workers(void) {
    pool.started = 1;
    pool.generation = 0, pool.helping = 0, pool.sleeping = 0;
    atomic_flag_clear(&pool.in_use);
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(NULL, NULL, forget_workers); }

void d2s_set_threads(int count) { pool.wanted = (int)smaller(count, MAX_THREADS); }
int d2s_threads(void) { return pool.wanted; }

void d2s_parallel(Task *task, void *job, i64 count) {
    if (count < 2 || pool.wanted < 2 || atomic_flag_test_and_set(&pool.in_use)) {
        for (i64 index = 0; index < count; index++) task(job, index, 0);
        return;
    }
    if (pool.started < pool.wanted) start_workers();
    pool.task = task, pool.job = job;
    for (int thread = 0; thread < pool.wanted; thread++) {
        atomic_store_explicit(&pool.shares[thread].next, ceil_divide(count * thread, pool.wanted),
                              memory_order_relaxed);
        pool.shares[thread].end = ceil_divide(count * (thread + 1), pool.wanted);
    }
    atomic_fetch_add(&pool.generation, 1);
    if (atomic_load(&pool.sleeping)) {
        pthread_mutex_lock(&pool.mutex);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.mutex);
    }
    work(0);
    atomic_fetch_add(&pool.generation, 1);
    for (int spins = 0; atomic_load(&pool.helping); spins++) spins < 2000 ? spin_pause() : (void)sched_yield();
    atomic_flag_clear(&pool.in_use);
}
