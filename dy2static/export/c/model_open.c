/* Opening a model: finding its code, and reading its weights. weights.py describes the file. */
#define _GNU_SOURCE
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "model_internal.h"

#include "fingerprint.h"

enum { ALIGNMENT = 64, HUGE_PAGE = 2 << 20 };

typedef struct {
    char magic[8];
    uint64_t fingerprint, file_bytes, checksum;
} Header;

void d2s_set_threads(int count);

static Linked *all_linked;

void d2s_link(Linked *linked) { linked->next = all_linked, all_linked = linked; }

/* The least of the affinity mask, the cgroup's quota and OMP_NUM_THREADS, as in Python. */
static void choose_thread_count(void) {
    i64 count = sysconf(_SC_NPROCESSORS_ONLN);
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
    FILE *limit = fopen("/sys/fs/cgroup/cpu.max", "r");
    long long quota, period;
    if (limit && fscanf(limit, "%lld %lld", &quota, &period) == 2 && period > 0)
        count = smaller(count, ceil_divide(quota, period));
    if (limit) fclose(limit);
#endif
    const char *asked = getenv("OMP_NUM_THREADS");
    if (asked && atoi(asked) > 0) count = smaller(count, atoi(asked));
    d2s_set_threads((int)larger(count, 1));
}

static char *allocate_file(size_t bytes) {
    void *memory;
    if (posix_memalign(&memory, bytes < HUGE_PAGE ? ALIGNMENT : HUGE_PAGE, bytes)) return NULL;
#ifdef MADV_HUGEPAGE
    if (bytes >= HUGE_PAGE) madvise(memory, bytes, MADV_HUGEPAGE); /* As NumPy does for large arrays. */
#endif
    return memory;
}

static uint64_t checksum(const char *file, size_t bytes) {
    uint64_t sum = 0;
    for (size_t i = ALIGNMENT / 8; i < bytes / 8; i++) sum += ((const uint64_t *)file)[i];
    return sum;
}

static d2s_status find_texts(d2s_model *model, size_t file_bytes, const char *path) {
    const Linked *linked = model->linked;
    const int count = linked->input_count + linked->output_count + linked->failure_count;
    if (!(model->texts = calloc(count + 1, sizeof *model->texts))) return d2s_report(D2S_ERROR_MEMORY, "out of memory");
    const char *next = model->file + linked->text_offset, *end = model->file + file_bytes;
    for (int i = 0; i < count; i++, next++) {
        model->texts[i] = next;
        if (!(next = memchr(next, 0, end - next))) return d2s_report(D2S_ERROR_FILE, "%s is damaged", path);
    }
    return D2S_OK;
}

static d2s_status read_weights(d2s_model *model, FILE *stream, const char *path) {
    Header header;
    struct stat facts;
    if (fread(&header, sizeof header, 1, stream) != 1 || memcmp(header.magic, "D2S-C-01", 8))
        return d2s_report(D2S_ERROR_FILE, "%s is not the weights file of a C export", path);
    const Linked *linked = all_linked;
    while (linked && linked->fingerprint != header.fingerprint) linked = linked->next;
    if (!(model->linked = linked))
        return d2s_report(D2S_ERROR_FILE, "%s belongs to a model that is not linked into this program", path);
    if (linked->runtime_fingerprint != RUNTIME_FINGERPRINT)
        return d2s_report(D2S_ERROR_FILE, "%s and runtime.o come from different versions of dy2static", path);
    const size_t bytes = header.file_bytes;
    if (fstat(fileno(stream), &facts) || (size_t)facts.st_size != bytes || bytes < (size_t)linked->text_offset)
        return d2s_report(D2S_ERROR_FILE, "%s is damaged: it should have %zu bytes", path, bytes);
    if (!(model->file = allocate_file(bytes))) return d2s_report(D2S_ERROR_MEMORY, "out of memory for %s", path);
    rewind(stream);
    if (fread(model->file, 1, bytes, stream) != bytes || checksum(model->file, bytes) != header.checksum)
        return d2s_report(D2S_ERROR_FILE, "%s is damaged: its checksum does not match", path);
    return find_texts(model, bytes, path);
}

static d2s_status lend_weights(d2s_model *model) {
    const Linked *linked = model->linked;
    if (!(model->stored = calloc(linked->stored_count + 1, sizeof(Slot)))) return d2s_report(D2S_ERROR_MEMORY, "out of memory");
    for (int i = 0; i < linked->stored_count; i++) {
        const Spec *spec = &linked->stored[i];
        Slot *slot = &model->stored[i];
        slot->data.pointer = model->file + spec->offset;
        if (spec->rank == 0) memcpy(&slot->data, model->file + spec->offset, spec->item_size);
        memcpy(slot->sizes, spec->sizes, sizeof slot->sizes);
    }
    return D2S_OK;
}

d2s_status d2s_model_open(const char *weights_path, d2s_model **opened) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (opened) *opened = NULL;
    if (!weights_path || !opened) return d2s_report(D2S_ERROR_ARGUMENT, "the path and the model must not be NULL");
    pthread_once(&once, choose_thread_count);
    d2s_model *model = calloc(1, sizeof *model);
    if (!model) return d2s_report(D2S_ERROR_MEMORY, "out of memory");
    pthread_mutex_init(&model->turn, NULL);
    FILE *stream = fopen(weights_path, "rb");
    d2s_status status = stream ? read_weights(model, stream, weights_path)
                               : d2s_report(D2S_ERROR_FILE, "cannot read %s: %s", weights_path, strerror(errno));
    if (stream) fclose(stream);
    if (status == D2S_OK) status = lend_weights(model);
    if (status == D2S_OK) *opened = model;
    else d2s_model_close(model);
    return status;
}

void d2s_model_close(d2s_model *model) {
    if (!model) return;
    if (model->stored) drop_slots(model->stored, model->linked->stored_count);
    pthread_mutex_destroy(&model->turn);
    free(model->stored), free(model->texts), free(model->file), free(model);
}

int d2s_model_input_count(const d2s_model *model) { return model ? model->linked->input_count : 0; }
int d2s_model_output_count(const d2s_model *model) { return model ? model->linked->output_count : 0; }

const char *d2s_model_input_name(const d2s_model *model, int index) {
    return index >= 0 && index < d2s_model_input_count(model) ? model->texts[index] : NULL;
}

const char *d2s_model_output_name(const d2s_model *model, int index) {
    return index >= 0 && index < d2s_model_output_count(model) ? model->texts[model->linked->input_count + index] : NULL;
}
