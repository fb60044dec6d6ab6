/* What the library's own files share with the table that is generated for each model. */
#ifndef D2S_MODEL_INTERNAL_H
#define D2S_MODEL_INTERNAL_H

#include <pthread.h>

#include "../model.h"
#include "slots.h"

_Static_assert((int)D2S_MAX_RANK == (int)MAX_RANK, "a tensor and a slot hold the same sizes");

typedef struct {
    d2s_dtype dtype;
    const char *dtype_name;
    int item_size, rank;
    i64 sizes[MAX_RANK]; /* Unknown ones are negative, and equal where they must turn out equal. */
    i64 offset;          /* Of a stored tensor, in the file. */
    int is_list;         /* Of an output. The rest then describes its items. */
} Spec;

/* The program takes the inputs and then the stored tensors. It gives the outputs, one value per update, and then the
 * length of each output that is a list. Every size and offset is compiled in, so no file can send a read out of
 * bounds. */
typedef struct Linked {
    uint64_t fingerprint, runtime_fingerprint;
    Program *program;
    i64 ref_count, text_offset;
    int input_count, stored_count, output_count, update_count, list_count, failure_count;
    int random_key, random_counter; /* Positions among the stored tensors, or -1. */
    const Spec *inputs, *stored, *outputs;
    const int *updated; /* The stored tensor that each update replaces. */
    struct Linked *next;
} Linked;

/* Each model's table calls this before main(). */
void d2s_link(Linked *);

struct d2s_model {
    const Linked *linked;
    char *file;
    const char **texts; /* The names of the inputs and of the outputs, then the message of each failure. */
    Slot *stored;
    pthread_mutex_t turn; /* Held by whoever uses `stored`, if the model updates it. */
};

/* Set the calling thread's message, and return `status`. */
__attribute__((format(printf, 2, 3))) d2s_status d2s_report(d2s_status status, const char *format, ...);

#endif
