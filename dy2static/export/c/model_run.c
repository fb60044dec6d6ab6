/* Calling a model: checking the inputs, running its program, and turning a failure into a message. */
#include <stdarg.h>
#include <stdio.h>

#include "model_internal.h"

/* In the message of a failure, these stand for its next detail. See messages.py. */
enum { SHOWN_DETAIL = 1, SKIPPED_DETAIL = 2 };

static _Thread_local char message[1024];

const char *d2s_error_message(void) { return message; }

d2s_status d2s_report(d2s_status status, const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    return status;
}

static d2s_status report_failure(const d2s_model *model, const Failure *failure) {
    if (failure->number < 0) return d2s_report(D2S_ERROR_MEMORY, "out of memory");
    const char *text = model->texts[model->linked->input_count + model->linked->output_count + failure->number];
    const size_t room = sizeof message - sizeof "-9223372036854775808";
    size_t length = 0;
    for (int detail = 0; *text && length < room; text++) {
        if (*text != SHOWN_DETAIL && *text != SKIPPED_DETAIL) message[length++] = *text;
        else if (detail++ < failure->detail_count && *text == SHOWN_DETAIL)
            length += snprintf(message + length, sizeof message - length, "%lld", (long long)failure->details[detail - 1]);
    }
    message[length] = 0;
    return D2S_ERROR_MODEL;
}

/* The size that `wanted` stands for. An unknown one is set by the first input that has it. */
static i64 required_size(const Linked *linked, const d2s_tensor *inputs, i64 wanted) {
    for (int i = 0; wanted < 0; i++)
        for (int axis = 0; axis < linked->inputs[i].rank; axis++)
            if (linked->inputs[i].sizes[axis] == wanted) return inputs[i].shape[axis];
    return wanted;
}

static d2s_status lend_input(const d2s_model *model, const d2s_tensor *inputs, int index, Slot *slot) {
    const Spec *spec = &model->linked->inputs[index];
    const d2s_tensor *input = &inputs[index];
    const char *name = model->texts[index];
    if (input->dtype != spec->dtype)
        return d2s_report(D2S_ERROR_ARGUMENT, "input `%s` must have the dtype %s", name, spec->dtype_name);
    if (input->rank != spec->rank)
        return d2s_report(D2S_ERROR_ARGUMENT, "input `%s` must have rank %d, not %d", name, spec->rank, input->rank);
    i64 bytes = spec->item_size;
    for (int axis = 0; axis < spec->rank; axis++) {
        const long long size = input->shape[axis], required = required_size(model->linked, inputs, spec->sizes[axis]);
        if (size != required)
            return d2s_report(D2S_ERROR_ARGUMENT, "input `%s` must have size %lld along axis %d, not %lld", name, required, axis, size);
        if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
            return d2s_report(D2S_ERROR_ARGUMENT, "input `%s` cannot have size %lld along axis %d", name, size, axis);
        slot->sizes[axis] = size;
    }
    if (bytes && (!input->data || (uintptr_t)input->data % spec->item_size))
        return d2s_report(D2S_ERROR_ARGUMENT, "the data of input `%s` is NULL or misaligned", name);
    static const Word nothing;
    slot->data.pointer = (void *)(bytes ? input->data : &nothing);
    if (spec->rank == 0) memcpy(&slot->data, input->data, spec->item_size);
    if (spec->dtype == D2S_BOOL && !normalize_bools(slot, spec->rank)) return d2s_report(D2S_ERROR_MEMORY, "out of memory");
    return D2S_OK;
}

static int never(Call *call) { return 0; }

static d2s_tensor tensor_from(Slot *slot, const Spec *spec) {
    d2s_tensor tensor = {slot->data.pointer, spec->dtype, spec->rank, .owner = take(&slot->owner)};
    memcpy(tensor.shape, slot->sizes, spec->rank * sizeof(i64));
    return tensor;
}

typedef struct {
    Object object;
    i64 count;
    d2s_tensor tensors[];
} Items;

static void destroy_items(Object *object) {
    Items *items = (Items *)object;
    for (i64 i = 0; i < items->count; i++) d2s_tensor_free(&items->tensors[i]);
    free(items);
}

/* Replace the program's list in `slot` with an array of its first `count` items. */
static d2s_status own_items(Slot *slot, const Spec *spec, i64 count) {
    for (i64 i = 0; i < count; i++)
        if (!d2s_list_has(slot->owner, i)) return d2s_report(D2S_ERROR_MODEL, "IndexError: a list lacks an item");
    Items *items = malloc(sizeof *items + larger(count, 0) * sizeof(d2s_tensor));
    if (!items) return d2s_report(D2S_ERROR_MEMORY, "out of memory");
    *items = (Items){{1, 0, destroy_items}};
    while (items->count < count) {
        Slot item;
        memcpy(&item, d2s_list_get(NULL, 0, slot->owner, items->count), offsetof(Slot, sizes) + spec->rank * sizeof(i64));
        d2s_retain(item.owner);
        if (!own_slot(&item, spec->rank, spec->item_size)) break;
        items->tensors[items->count++] = tensor_from(&item, spec);
    }
    d2s_drop(&slot->owner);
    *slot = (Slot){.owner = &items->object, .data.pointer = items->tensors, .sizes = {items->count}};
    return items->count < count ? d2s_report(D2S_ERROR_MEMORY, "out of memory") : D2S_OK;
}

/* Run the program, and make each result independent of the inputs, which last only as long as the call. */
static d2s_status compute(const d2s_model *model, Slot *in, Slot *out) {
    const Linked *linked = model->linked;
    for (int i = 0; i < linked->stored_count; i++) {
        in[linked->input_count + i] = model->stored[i];
        d2s_retain(model->stored[i].owner);
    }
    Failure failure;
    Call call = {.is_interrupted = never, .work_until_poll = INT64_MAX, .failure = &failure};
    d2s_run(linked->program, &call, linked->ref_count, in, out);
    if (failure.number != SUCCEEDED) return report_failure(model, &failure);
    const Slot *length = out + linked->output_count + linked->update_count;
    for (int i = 0; i < linked->output_count + linked->update_count; i++) {
        const int is_output = i < linked->output_count;
        const Spec *spec = is_output ? &linked->outputs[i] : &linked->stored[linked->updated[i - linked->output_count]];
        if (spec->is_list) {
            const d2s_status status = own_items(&out[i], spec, length++->data.i64);
            if (status != D2S_OK) return status;
        } else if ((is_output || spec->rank) && !own_slot(&out[i], spec->rank, spec->item_size)) {
            return d2s_report(D2S_ERROR_MEMORY, "out of memory");
        }
    }
    return D2S_OK;
}

static void hand_over(d2s_model *model, Slot *out, d2s_tensor *outputs) {
    const Linked *linked = model->linked;
    static const Spec list = {D2S_LIST, .rank = 1};
    for (int i = 0; i < linked->output_count; i++, out++)
        outputs[i] = tensor_from(out, linked->outputs[i].is_list ? &list : &linked->outputs[i]);
    for (int i = 0; i < linked->update_count; i++, out++) {
        Slot *stored = &model->stored[linked->updated[i]];
        d2s_drop(&stored->owner);
        *stored = *out, out->owner = NULL;
    }
}

static d2s_status check_and_run(d2s_model *model, const d2s_tensor *inputs, d2s_tensor *outputs) {
    const Linked *linked = model->linked;
    const int in_count = linked->input_count + linked->stored_count;
    const int slot_count = in_count + linked->output_count + linked->update_count + linked->list_count;
    Slot *slots = calloc(slot_count + 1, sizeof *slots);
    d2s_status status = slots ? D2S_OK : d2s_report(D2S_ERROR_MEMORY, "out of memory");
    for (int i = 0; status == D2S_OK && i < linked->input_count; i++) status = lend_input(model, inputs, i, &slots[i]);
    if (status == D2S_OK) {
        if (linked->update_count) pthread_mutex_lock(&model->turn);
        if ((status = compute(model, slots, slots + in_count)) == D2S_OK) hand_over(model, slots + in_count, outputs);
        if (linked->update_count) pthread_mutex_unlock(&model->turn);
    }
    if (slots) drop_slots(slots, slot_count);
    free(slots);
    return status;
}

d2s_status d2s_model_run(d2s_model *model, const d2s_tensor *inputs, int input_count, d2s_tensor *outputs,
                         int output_count) {
    d2s_status status;
    if (!model || (input_count && !inputs) || (output_count && !outputs))
        status = d2s_report(D2S_ERROR_ARGUMENT, "the model, the inputs and the outputs must not be NULL");
    else if (input_count != model->linked->input_count || output_count != model->linked->output_count)
        status = d2s_report(D2S_ERROR_ARGUMENT, "the model has %d inputs and %d outputs, not %d and %d",
                            model->linked->input_count, model->linked->output_count, input_count, output_count);
    else
        status = check_and_run(model, inputs, outputs);
    for (int i = 0; status != D2S_OK && outputs && i < output_count; i++) outputs[i] = (d2s_tensor){0};
    return status;
}

void d2s_tensor_free(d2s_tensor *tensor) {
    if (!tensor || !tensor->owner) return;
    d2s_drop(&(Object *){tensor->owner});
    *tensor = (d2s_tensor){0};
}

void d2s_model_seed(d2s_model *model, int64_t seed) {
    if (!model) return;
    pthread_mutex_lock(&model->turn);
    if (model->linked->random_key >= 0) model->stored[model->linked->random_key].data.i64 = seed;
    if (model->linked->random_counter >= 0) model->stored[model->linked->random_counter].data.i64 = 0;
    pthread_mutex_unlock(&model->turn);
}
