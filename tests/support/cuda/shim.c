/* Runs a grid on the CPU: one block at a time, each thread a fiber that runs until it has to wait for others. */
#undef _FORTIFY_SOURCE /* It forbids jumping between stacks. */
#include <setjmp.h>
#include <stdlib.h>
#include <ucontext.h>

enum { WARP = 32, MOST_THREADS = 1024, STACK_BYTES = 1 << 16 };
enum { RUNNABLE, AT_BARRIER, AT_SHUFFLE, FINISHED };

typedef void Kernel(const unsigned long long *words);

struct {
    unsigned x;
} threadIdx, blockIdx, blockDim, gridDim;

static struct {
    jmp_buf resume;
    int is_started, state;
    unsigned long long posted, published;
} fibers[MOST_THREADS];

static jmp_buf scheduler;
static Kernel *kernel;
static const unsigned long long *words;

static void wait_in(int state) {
    fibers[threadIdx.x].state = state;
    if (!_setjmp(fibers[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

void __syncthreads(void) { wait_in(AT_BARRIER); }

unsigned long long shim_shuffle(unsigned long long bits, int distance) {
    fibers[threadIdx.x].posted = bits;
    wait_in(AT_SHUFFLE);
    return fibers[threadIdx.x ^ distance].published;
}

static void serve(void) {
    for (;;) kernel(words), wait_in(FINISHED);
}

static void resume(unsigned thread) {
    threadIdx.x = thread;
    if (_setjmp(scheduler)) return;
    if (fibers[threadIdx.x].is_started) _longjmp(fibers[threadIdx.x].resume, 1);
    fibers[threadIdx.x].is_started = 1;
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    makecontext(&context, serve, 0);
    setcontext(&context);
}

/* If all of these threads are in `state`, lets them go on. */
static int release(unsigned first, unsigned count, int state) {
    for (unsigned i = first; i < first + count; i++)
        if (fibers[i].state != state) return 0;
    for (unsigned i = first; i < first + count; i++) fibers[i].state = RUNNABLE, fibers[i].published = fibers[i].posted;
    return 1;
}

/* Returns 0 if some threads wait for others that will never come. */
int shim_launch(Kernel *function, const unsigned long long *arguments, unsigned blocks, unsigned threads, int reversed) {
    kernel = function, words = arguments, gridDim.x = blocks, blockDim.x = threads;
    for (unsigned block = 0; block < blocks; block++) {
        blockIdx.x = reversed ? blocks - 1 - block : block;
        do {
            /* A warp runs as far ahead of the others as it can, which shows a missing barrier soonest. */
            for (unsigned done = 0; done < threads; done += WARP) {
                const unsigned first = reversed ? threads - WARP - done : done;
                do {
                    for (unsigned i = 0; i < WARP; i++) resume(first + (reversed ? WARP - 1 - i : i));
                } while (release(first, WARP, AT_SHUFFLE));
            }
        } while (release(0, threads, AT_BARRIER));
        if (release(0, threads, FINISHED)) continue;
        for (unsigned i = 0; i < threads; i++) fibers[i].is_started = 0, fibers[i].state = RUNNABLE;
        return 0;
    }
    return 1;
}
