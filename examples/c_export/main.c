/* Writes sentences with the exported language model. Run it in the folder that export.py made: ./main [SEED] */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static char words[10000][256];

int main(int argc, char **argv) {
    FILE *vocabulary = fopen("vocabulary.txt", "r");
    if (!vocabulary) return perror("vocabulary.txt"), 1;
    for (int i = 0; i < 10000 && fscanf(vocabulary, "%255s%*[^\n]", words[i]) == 1;) i++;
    fclose(vocabulary);

    d2s_model *model;
    d2s_status status = d2s_model_open("model.weights", &model);
    d2s_model_seed(model, argc > 1 ? atoll(argv[1]) : 0);
    const float temperature = 0.8f;
    for (int sentence = 0; sentence < 3 && status == D2S_OK; sentence++) {
        d2s_tensor input = {.data = &temperature, .dtype = D2S_FLOAT32, .rank = 0}, outputs[2];
        if ((status = d2s_model_run(model, &input, 1, outputs, 2)) != D2S_OK) break;
        const int64_t *numbers = outputs[0].data, length = *(const int64_t *)outputs[1].data;
        for (int i = 0; i < length; i++) printf("%s%s", words[numbers[i]], i + 1 < length ? " " : "\n");
        d2s_tensor_free(&outputs[0]);
        d2s_tensor_free(&outputs[1]);
    }
    if (status != D2S_OK) fprintf(stderr, "error: %s\n", d2s_error_message());
    d2s_model_close(model);
    return status != D2S_OK;
}
