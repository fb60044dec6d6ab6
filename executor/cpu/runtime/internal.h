/* What the runtime's own files share. */
#ifndef DY2STATIC_INTERNAL_H
#define DY2STATIC_INTERNAL_H

#include <setjmp.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "dy2static.h"

#define JOIN_(a, b) a##_##b
#define JOIN(a, b) JOIN_(a, b)
/* In a header that is included once per element type `T`: a name with that type's suffix. */
#define TYPED(name) JOIN(name, T)

/* NULL if there is no memory. */
void *d2s_try_allocate(Object **ref, i64 bytes);
/* The sizes that the pool has served may never be asked for again: give back most, or all, of what is idle. */
void d2s_shrink_pool(void), d2s_empty_pool(void);
/* Memory that lasts until the next request or the end of the run. */
char *d2s_scratch(Call *, i64 bytes);

typedef struct Failure {
    jmp_buf escape;
    int number, detail_count;
    i64 details[MAX_DETAILS];
} Failure;

/* Small buffers that a run has released. They count as live, and are had again without the pool's lock. */
typedef struct Spares {
    u64 classes; /* A bit for each list that is not empty. */
    i64 bytes;
    Object *free[64];
} Spares;
void d2s_return_spares(Spares *);

/* Calls `work`, and returns whether it came to its end. If not, `call->failure` says why. */
typedef void Work(Call *, Object **refs, void *argument);
int d2s_attempt(Work *work, Call *, Object **refs, void *argument);

/* Runs a program, which takes over the references of `in`. Sets `call->failure->number`. */
void d2s_run(Program *, Call *, i64 ref_count, Slot *in, Slot *out);

extern _Thread_local Call *d2s_running;

/* Calls `task(job, index, thread)` for each index below `count`, on as many threads as are free, or else on this one.
 * If much work has just been counted, Ctrl-C abandons the run between two tasks. */
typedef void Task(void *job, i64 index, int thread);
void d2s_parallel(Task *, void *job, i64 count), d2s_serial(Task *, void *job, i64 count);
int d2s_threads(void);
/* The other threads may start on the tasks, unless they are busy and it returns 0. Closing waits for those begun. */
int d2s_open_job(Task *, void *job, i64 count);
void d2s_close_job(void);
/* They sleep until the next job, which leaves the cores to a library's own threads. */
void d2s_rest_workers(void);
extern _Thread_local i64 d2s_jobs_opened;

static inline void d2s_parallel_if(int is_worth_it, Task *task, void *job, i64 count) {
    if (count == 1) return task(job, 0, 0);
    (is_worth_it ? d2s_parallel : d2s_serial)(task, job, count);
}

/* Work, in additions, that is worth waking another thread for. */
enum { WORK_PER_TASK = 1 << 17 };
enum { WORK_BETWEEN_POLLS = 1 << 20 };

static inline i64 ceil_divide(i64 a, i64 b) { return (a + b - 1) / b; }

static inline i64 nanoseconds(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static inline void spin_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
