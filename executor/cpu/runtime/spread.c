/* Running the independent steps of a loop on several threads.
 *
 * The first steps are timed on this thread, and the rest go in waves if they are worth it. Each step computes what it
 * would have in order, so only the speed depends on timing. Steps write to the caller's arrays through copies of their
 * rows, which are put back in order after each wave: a failure or a signal handler finds no later step done. */
#include "internal.h"

enum {
    BRIEF_NANOSECONDS = 10000, /* A loop as short as this is not timed again for a while. */
    RUNS_UNTIMED = 31,
    LEAST_NANOSECONDS = 80000,
    WAVE_NANOSECONDS = 10000000,
    WAVE_BYTES = 1 << 20, /* For each thread. */
    MOST_BYTES_PER_STEP = 1 << 20,
    COPIED_BYTES_PER_NANOSECOND = 3, /* Low enough that the copies take a small part of what is gained. */
    PARTS_PER_THREAD = 8,
};

typedef struct {
    const Steps *steps;
    Call *owner;
    Object **refs;
    i64 first, count, parts, bytes_per_step;
    char *copies; /* For each part and each array, the rows to write to and then the rows as they were. */
    atomic_long next_part, parts_done;
    atomic_long first_failed; /* -1 after a signal handler has raised. */
    atomic_flag is_reporting;
    Failure failure;
} Wave;

typedef struct {
    Wave *wave;
    i64 number, first, end;
    int is_on_owner;
} Part;

static Part part_of(Wave *wave, i64 number, int thread) {
    const i64 first = wave->first + wave->count * number / wave->parts;
    return (Part){wave, number, first, wave->first + wave->count * (number + 1) / wave->parts, thread == 0};
}

static i64 bytes_per_step(const Lent *array) { return 2 * llabs(array->slope) * array->row_bytes; }

typedef struct {
    i64 offset, bytes; /* In the array. */
    char *written, *original;
} Copy;

static Copy copy_of(const Part *part, int number) {
    const Wave *wave = part->wave;
    const Lent *array = &wave->steps->lent[number];
    const i64 count = part->end - part->first, lowest = array->slope < 0 ? part->end - 1 : part->first;
    const i64 bytes = (llabs(array->slope) * (count - 1) + array->span) * array->row_bytes;
    char *place = wave->copies + (part->first - wave->first) * wave->bytes_per_step + part->number * 64 * wave->steps->lent_count;
    for (int i = 0; i < number; i++) place += count * bytes_per_step(&wave->steps->lent[i]) + 64;
    place += -(uintptr_t)place % 16;
    return (Copy){(array->first_row + array->slope * lowest) * array->row_bytes, bytes, place, place + bytes};
}

/* Another thread may be writing the elements that the steps left alone. */
INLINE void put_changes(char *to, Copy copy, const int width) {
    for (i64 i = 0; i < copy.bytes; i += width)
        if (memcmp(copy.written + i, copy.original + i, width)) memcpy(to + i, copy.written + i, width);
}

static void put_back(const Part *part) {
    for (int i = 0; i < part->wave->steps->lent_count; i++) {
        const Lent *array = &part->wave->steps->lent[i];
        const Copy copy = copy_of(part, i);
        char *const to = (char *)array->data + copy.offset;
        switch (array->item_bytes) {
            case 1: put_changes(to, copy, 1); break;
            case 2: put_changes(to, copy, 2); break;
            case 4: put_changes(to, copy, 4); break;
            default: put_changes(to, copy, 8);
        }
    }
}

static void report(Wave *wave, i64 number, const Failure *failure) {
    while (atomic_flag_test_and_set(&wave->is_reporting)) spin_pause();
    if (number < atomic_load(&wave->first_failed)) wave->failure = *failure, atomic_store(&wave->first_failed, number);
    atomic_flag_clear(&wave->is_reporting);
}

static void look_for_signals(Wave *wave) {
    if (atomic_load(&wave->first_failed) >= 0 && wave->owner->is_interrupted(wave->owner))
        report(wave, -1, &(Failure){.number = FAILED_IN_HOST});
}

static int is_cancelled(Call *call) {
    const Part *part = call->context;
    if (part->is_on_owner) look_for_signals(part->wave);
    return atomic_load(&part->wave->first_failed) < part->number;
}

static void run_steps(Call *call, Object **refs, void *argument) {
    const Part *part = argument;
    const Steps *steps = part->wave->steps;
    Lent lent[steps->lent_count + 1];
    for (int i = 0; i < steps->lent_count; i++) {
        const Copy copy = copy_of(part, i);
        memcpy(copy.original, (char *)steps->lent[i].data + copy.offset, copy.bytes);
        memcpy(copy.written, copy.original, copy.bytes);
        lent[i].data = (void *)((uintptr_t)copy.written - copy.offset);
    }
    steps->run(call, refs, steps->captured, lent, part->first, part->end);
}

static void take_parts(void *argument, i64 index, int thread) {
    Wave *wave = argument;
    Object *refs[wave->steps->ref_count + 1];
    for (i64 number; (number = atomic_fetch_add(&wave->next_part, 1)) < wave->parts;) {
        Part part = part_of(wave, number, thread);
        Failure failure;
        Call call = {NULL, is_cancelled, WORK_BETWEEN_POLLS, NULL, &failure, &part};
        if (!is_cancelled(&call)) {
            memcpy(refs, wave->refs, wave->steps->ref_count * sizeof *refs);
            if (!d2s_attempt(run_steps, &call, refs, &part)) {
                for (int i = 0; i < wave->steps->ref_count; i++)
                    if (!wave->refs[i]) d2s_drop(&refs[i]);
                report(wave, number, &failure);
            }
        }
        atomic_fetch_add(&wave->parts_done, 1);
    }
}

/* A step on another thread may never end, so this one goes on looking for Ctrl-C. */
static void wait_for_parts(Wave *wave) {
    for (const i64 start = nanoseconds(); atomic_load(&wave->parts_done) < wave->parts; spin_pause()) {
        if (nanoseconds() - start < WAVE_NANOSECONDS / 10) continue;
        look_for_signals(wave);
        nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
    }
}

/* Returns 0, and does nothing, if there are no threads or no memory to do it with. */
static int run_wave(Call *call, Object **refs, const Steps *steps, i64 first, i64 count, i64 bytes_per_step) {
    const i64 parts = smaller(count, PARTS_PER_THREAD * d2s_threads());
    Object *copies = NULL;
    Wave wave = {steps, call, refs, first, count, parts, bytes_per_step, .first_failed = parts};
    if (steps->lent_count)
        wave.copies = d2s_try_allocate(&copies, count * bytes_per_step + parts * 64 * steps->lent_count);
    const int is_open = (copies || !steps->lent_count) && d2s_open_job(take_parts, &wave, d2s_threads());
    if (is_open) {
        take_parts(&wave, 0, 0);
        wait_for_parts(&wave);
        d2s_close_job();
        for (i64 number = 0; number < smaller(parts, wave.first_failed + 1); number++) {
            const Part part = part_of(&wave, number, 0);
            put_back(&part);
        }
    }
    d2s_drop(&copies);
    if (wave.first_failed < parts) d2s_fail(call, wave.failure.number, wave.failure.detail_count, wave.failure.details);
    return is_open;
}

int d2s_spread(Call *call, Object **refs, const Steps *steps, i64 count) {
    const i64 threads = d2s_threads(), began = nanoseconds();
    i64 bytes = 0, done = 0, time = began, batch = threads > 1 ? 1 : count;
    for (int i = 0; i < steps->lent_count; i++) bytes += bytes_per_step(&steps->lent[i]);
    for (int is_wave = 0; done < count;) {
        const i64 jobs = d2s_jobs_opened, start = time;
        batch = smaller(batch, count - done);
        is_wave = is_wave && run_wave(call, refs, steps, done, batch, bytes);
        if (!is_wave) steps->run(call, refs, steps->captured, steps->lent, done, done + batch);
        done += batch, time = nanoseconds();
        const double each = (time - start + 1.0) * (is_wave ? smaller(threads, batch) : 1) / batch;
        /* Large ops have threads of their own, and would need their memory many times over. */
        const int has_threads = !is_wave && d2s_jobs_opened > jobs && each > 4 * LEAST_NANOSECONDS;
        const int is_known = time - start > BRIEF_NANOSECONDS / 2;
        is_wave = is_known && !has_threads && count - done > 1 && each * (count - done) > LEAST_NANOSECONDS &&
                  bytes <= MOST_BYTES_PER_STEP && bytes < each * COPIED_BYTES_PER_NANOSECOND;
        if (is_wave) {
            batch = smaller(WAVE_NANOSECONDS / each, bytes ? WAVE_BYTES / bytes : count);
            batch = larger(batch, PARTS_PER_THREAD) * threads;
        } else {
            batch = larger(1, smaller(4 * batch, WAVE_NANOSECONDS / each));
        }
    }
    return time - began < BRIEF_NANOSECONDS ? RUNS_UNTIMED : 0;
}
