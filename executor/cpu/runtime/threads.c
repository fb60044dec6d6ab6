/* One pool of threads, which spin briefly for the next job and then sleep. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>

#include "internal.h"

enum { SPIN_NANOSECONDS = 300000, LONG_WORK = 1 << 27, MOST_LOOKS = 1024 };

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
    atomic_long rest_after; /* The generation in which no worker is to spin. */
    Share shares[MAX_THREADS];
} pool = {1, 1, ATOMIC_FLAG_INIT, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};

static _Thread_local int owns_job;
_Thread_local i64 d2s_jobs_opened;

/* Looks for Ctrl-C between the calling thread's tasks, if the job is long enough to pay for that. */
typedef struct {
    Call *call;
    i64 tasks_per_look, tasks_done;
    int has_stopped;
} Watch;

static Watch begin_watch(i64 count) {
    Call *const call = d2s_running;
    if (!call || call->work_until_poll > -LONG_WORK) return (Watch){NULL};
    d2s_running = NULL; /* A job within a task must not jump out of this one. */
    return (Watch){call, ceil_divide(count, MOST_LOOKS)};
}

static int must_stop(Watch *watch) {
    if (watch->call && !watch->has_stopped && watch->tasks_done++ % watch->tasks_per_look == 0)
        watch->has_stopped = watch->call->is_interrupted(watch->call);
    return watch->has_stopped;
}

static void end_watch(const Watch *watch) {
    if (watch->call) d2s_running = watch->call;
    if (watch->has_stopped) d2s_fail(watch->call, FAILED_IN_HOST, 0, NULL);
}

static void work(int thread, Watch *watch) {
    for (int offset = 0; offset < pool.wanted; offset++) {
        Share *share = &pool.shares[(thread + offset) % pool.wanted];
        for (i64 index; !must_stop(watch) && (index = atomic_fetch_add(&share->next, 1)) < share->end;)
            pool.task(pool.job, index, thread);
        if (watch->has_stopped) atomic_store(&share->next, share->end);
    }
}

static void wait_for_change(long seen) {
    for (const i64 deadline = nanoseconds() + SPIN_NANOSECONDS; nanoseconds() < deadline;) {
        for (int spins = 0; spins < 200; spins++) {
            if (atomic_load_explicit(&pool.generation, memory_order_relaxed) != seen) return;
            spin_pause();
        }
        if (atomic_load_explicit(&pool.rest_after, memory_order_relaxed) == seen) break;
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
            /* A job has scratch only for the threads that are wanted now, which may be fewer than were started. */
            const int thread = (int)(intptr_t)number;
            if (atomic_load(&pool.generation) == seen && thread < pool.wanted) work(thread, &(Watch){NULL});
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

static void wait_for_helpers(void) {
    if (atomic_load(&pool.generation) & 1) atomic_fetch_add(&pool.generation, 1);
    for (int spins = 0; atomic_load(&pool.helping); spins++) spins < 2000 ? spin_pause() : (void)sched_yield();
}

/* A signal handler may fork in the middle of a job, and the child would lack the results of the workers' tasks. */
static void finish_own_job(void) {
    if (owns_job) work(0, &(Watch){NULL}), wait_for_helpers();
}

static void forget_workers(void) {
    pool.started = 1;
    pool.generation = 0, pool.helping = 0, pool.sleeping = 0;
    if (!owns_job) atomic_flag_clear(&pool.in_use);
    pthread_mutex_init(&pool.mutex, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void survive_fork(void) { pthread_atfork(finish_own_job, NULL, forget_workers); }

void d2s_set_threads(int count) { pool.wanted = (int)smaller(count, MAX_THREADS); }
int d2s_threads(void) { return pool.wanted; }

void d2s_rest_workers(void) { atomic_store(&pool.rest_after, atomic_load(&pool.generation)); }

void d2s_serial(Task *task, void *job, i64 count) {
    Watch watch = begin_watch(count);
    for (i64 index = 0; index < count && !must_stop(&watch); index++) task(job, index, 0);
    end_watch(&watch);
}

int d2s_open_job(Task *task, void *job, i64 count) {
    if (pool.wanted < 2 || atomic_flag_test_and_set(&pool.in_use)) return 0;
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
    d2s_jobs_opened++;
    return owns_job = 1;
}

void d2s_close_job(void) {
    wait_for_helpers();
    owns_job = 0;
    atomic_flag_clear(&pool.in_use);
}

void d2s_parallel(Task *task, void *job, i64 count) {
    if (count < 2 || !d2s_open_job(task, job, count)) return d2s_serial(task, job, count);
    Watch watch = begin_watch(count);
    work(0, &watch);
    d2s_close_job();
    end_watch(&watch);
}
