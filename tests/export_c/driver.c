/* Calls exported models as its standard input says, and answers each call with one line.
 *
 *   open PATH | seed N | run THREADS OUTPUTS INPUTS (DTYPE RANK SIZE... BYTES BYTE...)...
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

enum { MOST = 32 };

int64_t d2s_live_bytes(void);

static d2s_model *model;
static d2s_tensor inputs[MOST];
static int input_count, output_count;

static long long number(void) {
    long long value;
    if (scanf("%lld", &value) != 1) abort();
    return value;
}

static void read_tensor(d2s_tensor *tensor) {
    *tensor = (d2s_tensor){.dtype = number()};
    tensor->rank = number();
    for (int axis = 0; axis < tensor->rank; axis++) tensor->shape[axis] = number();
    const long long count = number();
    unsigned char *bytes = count ? malloc(count) : NULL; /* No slack, so that reading past the end is caught. */
    for (long long i = 0; i < count; i++) bytes[i] = number();
    tensor->data = bytes;
}

static void write_tensor(const d2s_tensor *tensor, const char *name) {
    for (int i = 0; tensor->dtype == D2S_LIST && i < tensor->shape[0]; i++) {
        char item[256];
        snprintf(item, sizeof item, "%s[%d]", name, i);
        write_tensor((const d2s_tensor *)tensor->data + i, item);
    }
    if (tensor->dtype == D2S_LIST) return;
    long long bytes = (int[]){0, 1, 1, 1, 4, 8, 2, 4, 8, 0, 2}[tensor->dtype];
    printf("|%s %d", name, tensor->dtype);
    for (int axis = 0; axis < tensor->rank; axis++) printf(" %lld", (long long)tensor->shape[axis]), bytes *= tensor->shape[axis];
    printf(" x");
    for (long long i = 0; i < bytes; i++) printf("%02x", ((const unsigned char *)tensor->data)[i]);
}

typedef struct {
    pthread_t thread;
    d2s_status status;
    char message[1024];
    d2s_tensor outputs[MOST];
} Caller;

static void *call(void *argument) {
    Caller *caller = argument;
    memset(caller->outputs, 0xff, sizeof caller->outputs);
    caller->status = d2s_model_run(model, inputs, input_count, caller->outputs, output_count);
    snprintf(caller->message, sizeof caller->message, "%s", d2s_error_message());
    return NULL;
}

static void run(void) {
    Caller callers[MOST];
    const int count = number();
    output_count = number(), input_count = number();
    for (int i = 0; i < input_count; i++) read_tensor(&inputs[i]);
    for (int i = 0; i < count; i++) pthread_create(&callers[i].thread, NULL, call, &callers[i]);
    for (int i = 0; i < count; i++) pthread_join(callers[i].thread, NULL);
    for (int i = 0; i < input_count; i++) free((void *)inputs[i].data);
    for (Caller *caller = callers; caller < callers + count; caller++) {
        printf("%d %s", caller->status, caller->message);
        for (int i = 0; i < output_count; i++) {
            if (caller->status == D2S_OK) write_tensor(&caller->outputs[i], d2s_model_output_name(model, i));
            d2s_tensor_free(&caller->outputs[i]);
        }
        printf("\n");
    }
}

int main(void) {
    for (char word[8], path[4096]; scanf("%7s", word) == 1; fflush(stdout)) {
        if (strcmp(word, "run") == 0) run();
        if (strcmp(word, "seed") == 0) d2s_model_seed(model, number());
        if (strcmp(word, "open") == 0 && scanf(" %4095[^\n]", path) == 1) {
            d2s_model_close(model);
            const d2s_status status = d2s_model_open(path, &model);
            printf("%d %s\n", status, status ? d2s_error_message() : "");
        }
    }
    d2s_model_close(model);
    return d2s_live_bytes() != 0;
}
