/* Running a model that dy2static exported. Link model.o, runtime.o, -lm and -pthread.
 *
 * To use several models in one program, link each one's model.o and any one runtime.o.
 * No function aborts or prints. Each that can fail returns a status, and d2s_error_message() says more.
 * The environment variable OMP_NUM_THREADS limits the threads that a call may use.
 */
#ifndef D2S_MODEL_H
#define D2S_MODEL_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
    D2S_OK = 0,
    D2S_ERROR_FILE,     /* The weights cannot be read, are damaged, or belong to no model that was linked. */
    D2S_ERROR_ARGUMENT, /* A pointer is NULL, or the count, dtype or shape of the tensors is wrong. */
    D2S_ERROR_MEMORY,
    D2S_ERROR_MODEL /* The model raised: a `raise`, an `assert`, an index out of range, sizes that disagree. */
} d2s_status;

/* A bool is one byte, 0 or 1. A float16 is two bytes, in IEEE 754's binary16 format,
 * and a bfloat16 is the upper two bytes of a float32. */
typedef enum {
    D2S_BOOL = 1, D2S_UINT8, D2S_INT8, D2S_INT32, D2S_INT64, D2S_FLOAT16, D2S_FLOAT32, D2S_FLOAT64,
    D2S_LIST, /* An output that is a list: `data` points at `shape[0]` d2s_tensors, which are freed with it. */
    D2S_BFLOAT16
} d2s_dtype;

enum { D2S_MAX_RANK = 12 };

/* A dense tensor in row-major order. A scalar has rank 0, and `data` points at its one element. */
typedef struct {
    const void *data;
    d2s_dtype dtype;
    int rank;
    int64_t shape[D2S_MAX_RANK];
    void *owner; /* The library's own. Leave it NULL in an input. */
} d2s_tensor;

typedef struct d2s_model d2s_model;

/* Read a model.weights file, which also chooses among the models that were linked. On failure `*model` is NULL. */
d2s_status d2s_model_open(const char *weights_path, d2s_model **model);

/* Free a model that no thread is using. Outputs that it gave stay valid. NULL is ignored. */
void d2s_model_close(d2s_model *model);

/* Run the model once. It only reads `inputs`. Free each of `outputs` with d2s_tensor_free.
 *
 * A call that fails leaves the outputs empty and the model as it was.
 * Any number of threads may call this on one model. If the model draws random numbers or changes its
 * buffers, their calls take turns; open it once per thread to run them side by side.
 */
d2s_status d2s_model_run(d2s_model *model, const d2s_tensor *inputs, int input_count, d2s_tensor *outputs,
                         int output_count);

/* Free an output, and leave it empty. An empty one, an input and NULL are ignored. */
void d2s_tensor_free(d2s_tensor *tensor);

/* Restart the model's random numbers, as `ds.seed` does. Until then they go on from where the export found them. */
void d2s_model_seed(d2s_model *model, int64_t seed);

int d2s_model_input_count(const d2s_model *model);
int d2s_model_output_count(const d2s_model *model);

/* In UTF-8, valid until the model is closed. NULL if there is no such input or output. */
const char *d2s_model_input_name(const d2s_model *model, int index);
const char *d2s_model_output_name(const d2s_model *model, int index);

/* Why the calling thread's latest failure happened. Valid until its next one. */
const char *d2s_error_message(void);

#ifdef __cplusplus
}
#endif

#endif
