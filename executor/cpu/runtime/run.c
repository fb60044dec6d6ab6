/* Running a program, and launching its kernels. */
#include "internal.h"

_Thread_local Call *d2s_running;

void d2s_fail(Call *call, int number, int detail_count, const i64 *details) {
    Failure *failure = call->failure;
    failure->number = number;
    failure->detail_count = (int)smaller(detail_count, MAX_DETAILS);
    for (int i = 0; i < failure->detail_count; i++) failure->details[i] = details[i];
    _longjmp(failure->escape, 1);
}

void d2s_check_interrupt(Call *call) {
    call->work_until_poll = WORK_BETWEEN_POLLS;
    if (call->is_interrupted(call)) d2s_fail(call, FAILED_IN_HOST, 0, NULL);
}

int d2s_attempt(Work *work, Call *call, Object **refs, void *argument) {
    Spares spares;
    spares.classes = spares.bytes = 0;
    Call *const outer = d2s_running; /* Python that a program calls may run another. */
    d2s_running = call, call->spares = &spares, call->failure->number = SUCCEEDED;
    if (_setjmp(call->failure->escape) == 0) work(call, refs, argument);
    d2s_running = outer;
    d2s_return_spares(call->spares);
    d2s_drop(&call->scratch);
    return call->failure->number == SUCCEEDED;
}

typedef struct {
    Program *program;
    Slot *in, *out;
} Run;

static void run_program(Call *call, Object **refs, void *argument) {
    const Run *run = argument;
    run->program(call, refs, run->in, run->out);
}

void d2s_run(Program *program, Call *call, i64 ref_count, Slot *in, Slot *out) {
    /* The references live out here so that a failure, wherever it happens, can release them all. */
    Object **const refs = calloc(ref_count + 1, sizeof *refs);
    if (!refs) return (void)(call->failure->number = FAILED_TO_ALLOCATE);
    if (!d2s_attempt(run_program, call, refs, &(Run){program, in, out}))
        for (i64 i = 0; i < ref_count; i++) d2s_drop(&refs[i]);
    free(refs);
    /* A run that was cut short may have been growing without end, and the rest of the process needs that memory. */
    if (call->failure->number == FAILED_TO_ALLOCATE) d2s_empty_pool();
    if (call->failure->number == FAILED_IN_HOST) d2s_shrink_pool();
}

enum { MAX_CHUNKS = 64, ROWS_PER_PARTIAL = 16 };

typedef struct {
    const Kernel *kernel;
    const Word *args;
    i64 rows, chunks, scratch_bytes, partial_bytes;
    char *scratch, *partials;
} Launch;

static i64 total_bytes(const Kernel *kernel, const Word *args, int total) {
    return ceil_divide(args[2 * total + 1].i64 * kernel->item_sizes[total], 64) * 64;
}

/* The first chunk adds into the totals themselves, and each of the others into a copy of its own. */
static void *partial(const Launch *launch, i64 chunk, int total) {
    if (!chunk) return launch->args[2 * total].pointer;
    char *copy = launch->partials + (chunk - 1) * launch->partial_bytes;
    while (total--) copy += total_bytes(launch->kernel, launch->args, total);
    return copy;
}

static void run_chunk(void *job, i64 chunk, int thread) {
    const Launch *launch = job;
    const Kernel *kernel = launch->kernel;
    Word args[kernel->argument_count + 1];
    memcpy(args, launch->args, kernel->argument_count * sizeof(Word));
    for (int total = 0; total < kernel->total_count; total++)
        kernel->folds[total](args[2 * total].pointer = partial(launch, chunk, total), NULL, args[2 * total + 1].i64);
    kernel->rows(args, launch->rows * chunk / launch->chunks, launch->rows * (chunk + 1) / launch->chunks,
                 launch->scratch + thread * launch->scratch_bytes);
}

static void launch_kernel(Call *call, const Kernel *kernel, const Word *args, i64 rows, i64 length, i64 least_tasks) {
    const i64 work = rows * (length + LANES) * kernel->cost;
    d2s_count_work(call, work);
    const i64 scratch_bytes = kernel->scratch_rows * scratch_row_bytes(length);
    if (work < least_tasks * WORK_PER_TASK) {
        for (int total = 0; total < kernel->total_count; total++)
            kernel->folds[total](args[2 * total].pointer, NULL, args[2 * total + 1].i64);
        return kernel->rows(args, 0, rows, scratch_bytes ? d2s_scratch(call, scratch_bytes) : NULL);
    }
    /* The chunks depend on the sizes alone, so sums come out the same on any number of threads. */
    Launch launch = {kernel, args, rows, smaller(smaller(work / WORK_PER_TASK, rows), MAX_CHUNKS), scratch_bytes};
    for (int total = 0; total < kernel->total_count; total++) {
        launch.partial_bytes += total_bytes(kernel, args, total);
        launch.chunks =
            larger(1, smaller(launch.chunks, rows * length / larger(1, args[2 * total + 1].i64 * ROWS_PER_PARTIAL)));
    }
    launch.chunks -= launch.chunks > 2 && launch.chunks % 2;
    launch.partials = d2s_scratch(call, launch.chunks * launch.partial_bytes + d2s_threads() * scratch_bytes);
    launch.scratch = launch.partials + launch.chunks * launch.partial_bytes;
    d2s_parallel(run_chunk, &launch, launch.chunks);
    /* In pairs, which keeps the rounding error of a sum small. */
    for (int total = 0; total < kernel->total_count; total++)
        for (i64 distance = 1; distance < launch.chunks; distance *= 2)
            for (i64 chunk = 0; chunk + distance < launch.chunks; chunk += 2 * distance)
                kernel->folds[total](partial(&launch, chunk, total), partial(&launch, chunk + distance, total),
                                     args[2 * total + 1].i64);
}

void d2s_launch(Call *call, const Kernel *kernel, const Word *args, i64 rows, i64 length) {
    launch_kernel(call, kernel, args, rows, length, 2);
}

/* For a kernel among writes to windows, which this thread makes alone if they are small. They stay in its cache. */
void d2s_launch_near(Call *call, const Kernel *kernel, const Word *args, i64 rows, i64 length) {
    launch_kernel(call, kernel, args, rows, length, rows * length < WORK_PER_TASK / 4 ? 8 : 2);
}

/* For a kernel that writes to an array of the caller's. No signal stops it halfway. A small array stays in this
 * core's cache, where its next reader will look. */
void d2s_launch_whole(Call *call, const Kernel *kernel, const Word *args, i64 rows, i64 length) {
    Call *const watched = d2s_running;
    d2s_running = NULL;
    launch_kernel(call, kernel, args, rows, length, 8);
    d2s_running = watched;
}
