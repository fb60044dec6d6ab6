/* A compiled program as a Python function: arrays in and out without a copy, and no GIL in between. */
#include <dlfcn.h>

#include "python_bridge.h"

/* Work is only a guess at time, so it says when to read the clock. The clock says when to look for Ctrl-C,
 * which may mean waiting for the GIL. */
enum { NANOSECONDS_BETWEEN_LOOKS = 50000000, WORTH_COPYING_BYTES = 1 << 15 };

/* Values kept for a later program. They may point into `arrays`, the inputs that they came from. */
typedef struct {
    PyObject *arrays;
    i64 count;
    Slot slots[];
} Bundle;

typedef struct {
    const Entry *entry;
    void *thread_state;
    i64 next_look; /* Zero until the first poll. */
} Context;

static Spec spec_at(PyObject *signature, i64 index) {
    PyObject *spec = PyTuple_GetItem(signature, index);
    return (Spec){PyTuple_GetItem(spec, 0), PyLong_AsLongLong(PyTuple_GetItem(spec, 1)),
                  PyLong_AsLongLong(PyTuple_GetItem(spec, 2)), PyLong_AsLongLong(PyTuple_GetItem(spec, 3)),
                  PyLong_AsLongLong(PyTuple_GetItem(spec, 4))};
}

/* Returns the data, or NULL with an exception set. */
static void *own(Slot *slot, Spec spec) {
    void *data = own_slot(slot, spec.rank, spec.item_size);
    return data ? data : PyErr_NoMemory();
}

/* For outside.h. */
static PyObject *borrow_strided(PyObject *array, Slot *slot) {
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, PyBUF_STRIDES)) return Py_DecRef(array), NULL;
    slot->owner = NULL, slot->data.pointer = view.buf;
    for (int axis = 0; axis < view.ndim; axis++)
        slot->sizes[axis] = view.shape[axis], slot->sizes[view.ndim + axis] = view.strides[axis];
    PyBuffer_Release(&view);
    return array;
}

/* Point `slot` at the elements of `array`, whose reference this takes. Returns the object that holds them. */
static PyObject *borrow(const Entry *entry, PyObject *array, Spec spec, Slot *slot) {
    Py_buffer view;
    if (array && spec.is_strided) return borrow_strided(array, slot);
    if (array && PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)) {
        PyErr_Clear();
        PyObject *dense = PyObject_CallFunctionObjArgs(field(entry, MAKE_CONTIGUOUS), array, NULL);
        Py_DecRef(array);
        array = dense;
        if (array && PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)) Py_DecRef(array), array = NULL;
    }
    if (!array) return NULL;
    if (view.ndim == spec.rank && view.itemsize == spec.item_size) {
        slot->owner = NULL, slot->data.pointer = view.buf;
        if (spec.rank == 0) memcpy(&slot->wide, view.buf, spec.item_size);
        for (int axis = 0; axis < spec.rank; axis++) slot->sizes[axis] = view.shape[axis];
        if (spec.is_bool && !normalize_bools(slot, spec.rank)) Py_DecRef(array), array = PyErr_NoMemory();
    } else {
        PyErr_SetString(PyExc_TypeError, "an array does not have the rank and dtype that the program was compiled for");
        Py_DecRef(array), array = NULL;
    }
    PyBuffer_Release(&view);
    return array;
}

static void release_buffer(PyObject *capsule) { d2s_drop(&(Object *){PyCapsule_GetPointer(capsule, NULL)}); }

PyObject *d2s_to_array(const Entry *entry, Slot *slot, Spec spec) {
    void *data = own(slot, spec);
    PyObject *base = data ? PyCapsule_New(slot->owner, NULL, release_buffer) : NULL;
    if (!base) return NULL;
    slot->owner = NULL;
    Py_IncRef(spec.dtype);
    PyObject *array = ((NewFromDescr *)entry->numpy[NUMPY_NEW_FROM_DESCR])(
        entry->numpy[NUMPY_ARRAY_TYPE], spec.dtype, (int)spec.rank, slot->sizes, NULL, data, NUMPY_C_ARRAY, NULL);
    if (array)
        ((SetBaseObject *)entry->numpy[NUMPY_SET_BASE_OBJECT])(array, base);
    else
        Py_DecRef(base);
    return array;
}

static void release_bundle(PyObject *capsule) {
    Bundle *bundle = PyCapsule_GetPointer(capsule, "bundle");
    drop_slots(bundle->slots, bundle->count);
    Py_DecRef(bundle->arrays);
    free(bundle);
}

static PyObject *to_bundle(Slot *slots, i64 count, PyObject *arrays) {
    Bundle *bundle = malloc(sizeof *bundle + count * sizeof(Slot));
    PyObject *capsule = bundle ? PyCapsule_New(bundle, "bundle", release_bundle) : PyErr_NoMemory();
    if (!capsule) return free(bundle), NULL;
    *bundle = (Bundle){count ? arrays : NULL, count};
    Py_IncRef(bundle->arrays);
    for (i64 i = 0; i < count; i++) bundle->slots[i] = slots[i], slots[i].owner = NULL;
    return capsule;
}

/* A read-only array over the slot's elements, which must not outlive the call that it is for. */
static PyObject *lent_array(const Entry *entry, Slot *slot, Spec spec) {
    Py_IncRef(spec.dtype);
    return ((NewFromDescr *)entry->numpy[NUMPY_NEW_FROM_DESCR])(entry->numpy[NUMPY_ARRAY_TYPE], spec.dtype, (int)spec.rank,
                                                                slot->sizes, NULL, slot->data.pointer, NUMPY_DENSE, NULL);
}

/* A buffer that is really an array of NumPy's. */
typedef struct {
    Object object;
    PyObject *array;
} Adopted;

static void release_adopted(Object *self) {
    const int state = PyGILState_Ensure();
    Py_DecRef(((Adopted *)self)->array);
    PyGILState_Release(state);
    free(self);
}

/* Make the slot own the array that it borrows from, which nothing else can write to. */
static int adopt(Slot *slot, PyObject *array) {
    Adopted *adopted = malloc(sizeof *adopted);
    if (!adopted) return PyErr_NoMemory(), 0;
    *adopted = (Adopted){{.references = 1, .destroy = release_adopted}, array};
    Py_IncRef(array);
    slot->owner = &adopted->object;
    return 1;
}

static int is_large(const Slot *slot, Spec spec) {
    i64 bytes = spec.item_size;
    for (int axis = 0; axis < spec.rank; axis++) bytes *= slot->sizes[axis];
    return bytes > WORTH_COPYING_BYTES;
}

/* A library's routine is lent its large operands, and its large results are new, so neither is copied. */
static int run_host(const Entry *entry, PyObject *host, Slot *given, Slot *returned) {
    PyObject *takes = PyTuple_GetItem(host, 1), *gives = PyTuple_GetItem(host, 2);
    const int is_library = PyObject_IsTrue(PyTuple_GetItem(host, 3));
    PyObject *arguments = PyTuple_New(PyTuple_Size(takes));
    int ok = arguments != NULL;
    for (i64 i = 0; ok && i < PyTuple_Size(takes); i++) {
        const Spec spec = spec_at(takes, i);
        const int is_lent = is_library && is_large(&given[i], spec);
        if (is_lent) d2s_rest_workers();
        PyObject *array = (is_lent ? lent_array : d2s_to_array)(entry, &given[i], spec);
        ok = array && PyTuple_SetItem(arguments, i, array) == 0;
    }
    PyObject *results = ok ? PyObject_CallObject(PyTuple_GetItem(host, 0), arguments) : NULL;
    ok = results != NULL;
    for (i64 i = 0; ok && i < PyTuple_Size(gives); i++) {
        const Spec spec = spec_at(gives, i);
        Slot *slot = &returned[i];
        PyObject *array = borrow(entry, PySequence_GetItem(results, i), spec, slot);
        const int is_adopted = array && is_library && !slot->owner && is_large(slot, spec);
        ok = array && (is_adopted ? adopt(slot, array) : spec.rank == 0 || own(slot, spec));
        if (!ok) drop_slots(returned, i);
        Py_DecRef(array);
    }
    Py_DecRef(results), Py_DecRef(arguments);
    return ok;
}

static void call_host(Call *call, int number, Slot *given, Slot *returned) {
    Context *context = call->context;
    if (context->thread_state) PyEval_RestoreThread(context->thread_state);
    const int ok = run_host(context->entry, PyTuple_GetItem(field(context->entry, HOSTS), number), given, returned);
    if (context->thread_state) context->thread_state = PyEval_SaveThread();
    if (!ok) d2s_fail(call, FAILED_IN_HOST, 0, NULL);
}

static int is_interrupted(Call *call) {
    Context *context = call->context;
    if (!context->thread_state) return 0;
    const i64 time = nanoseconds();
    if (!context->next_look) context->next_look = time + NANOSECONDS_BETWEEN_LOOKS;
    if (time < context->next_look) return 0;
    PyEval_RestoreThread(context->thread_state);
    const int interrupted = PyErr_CheckSignals();
    context->thread_state = PyEval_SaveThread();
    context->next_look = nanoseconds() + NANOSECONDS_BETWEEN_LOOKS;
    call->is_due = 1;
    return interrupted;
}

static void raise_memory_error(const Failure *failure) {
    if (failure->detail_count)
        PyErr_Format(PyExc_MemoryError,
                     "a compiled program could not allocate %lld bytes, beside the %lld that are in use. "
                     "If a loop ran for long, it may have been saving each iteration's values for backward.",
                     (long long)failure->details[0], (long long)failure->details[1]);
    else
        PyErr_SetString(PyExc_MemoryError, "a compiled program needed a larger tensor or list than memory can hold");
}

int d2s_run_entry(const Entry *entry, Slot *in, Slot *out, int is_brief) {
    Failure failure;
    failure.detail_count = 0;
    Context context = {entry, is_brief ? NULL : PyEval_SaveThread()};
    Call call = {call_host, is_interrupted, WORK_BETWEEN_POLLS, NULL, &failure, &context};
    d2s_run(entry->program, &call, entry->ref_count, in, out);
    if (!is_brief) PyEval_RestoreThread(context.thread_state);
    if (failure.number == FAILED_TO_ALLOCATE) raise_memory_error(&failure);
    PyObject *details = failure.number >= 0 ? PyTuple_New(failure.detail_count) : NULL;
    if (details) {
        for (int i = 0; i < failure.detail_count; i++)
            PyTuple_SetItem(details, i, PyLong_FromLongLong(failure.details[i]));
        Py_DecRef(PyObject_CallFunction(field(entry, RAISE_FAILURE), "iN", failure.number, details));
    }
    return failure.number == SUCCEEDED;
}

/* Fill the input slots that follow the bundle's. Returns the objects whose memory they borrow. */
static PyObject *borrow_inputs(const Entry *entry, PyObject *given, i64 first, Slot *in) {
    PyObject *constants = field(entry, CONSTANTS);
    const i64 count = entry->input_count - first, given_count = PySequence_Size(given);
    if (given_count + PyTuple_Size(constants) != count) {
        PyErr_SetString(PyExc_TypeError, "the program was given the wrong number of inputs");
        return NULL;
    }
    PyObject *arrays = PyTuple_New(count);
    for (i64 i = 0; arrays && i < count; i++) {
        PyObject *array =
            i < given_count ? PySequence_GetItem(given, i) : PySequence_GetItem(constants, i - given_count);
        array = borrow(entry, array, entry->specs[first + i], &in[first + i]);
        if (!array || PyTuple_SetItem(arrays, i, array)) Py_DecRef(arrays), arrays = NULL;
    }
    return arrays;
}

static PyObject *collect_outputs(const Entry *entry, Slot *out, PyObject *arrays) {
    const i64 visible = entry->output_count - entry->kept;
    PyObject *results = PyTuple_New(visible + 1);
    for (i64 i = 0; results && i <= visible; i++) {
        PyObject *item = i < visible ? d2s_to_array(entry, &out[i], entry->specs[entry->input_count + i])
                                     : to_bundle(out + visible, entry->kept, arrays);
        if (!item || PyTuple_SetItem(results, i, item)) Py_DecRef(results), results = NULL;
    }
    return results;
}

/* (arrays, bundle or None, keep_bundle): see `Executable` in executor/base.py. */
static PyObject *call_program(PyObject *self, PyObject *const *args, ssize_t count) {
    const Entry *entry = PyCapsule_GetPointer(PyTuple_GetItem(self, 0), "entry");
    Bundle *bundle = NULL;
    if (count != 3) return PyErr_SetString(PyExc_TypeError, "a program takes three arguments"), NULL;
    if (PyObject_IsTrue(args[1]) && !(bundle = PyCapsule_GetPointer(args[1], "bundle"))) return NULL;
    const i64 slot_count = entry->input_count + entry->output_count, bundled = bundle ? bundle->count : 0;
    Slot *in = calloc(slot_count + 1, sizeof *in);
    if (!in) return PyErr_NoMemory();
    PyObject *arrays = borrow_inputs(entry, args[0], bundled, in), *results = NULL;
    if (arrays) {
        const int keep = PyObject_IsTrue(args[2]);
        for (i64 i = 0; i < bundled; i++) {
            in[i] = bundle->slots[i];
            if (keep) d2s_retain(in[i].owner);
        }
        if (bundle && !keep) bundle->count = 0;
        if (d2s_run_entry(entry, in, in + entry->input_count, 0))
            results = collect_outputs(entry, in + entry->input_count, arrays);
    }
    drop_slots(in, slot_count);
    free(in);
    Py_DecRef(arrays);
    return results;
}

/* No call is running, since each holds the function, and no value points into the library. */
static void release_entry(PyObject *capsule) {
    Entry *entry = PyCapsule_GetPointer(capsule, "entry");
    dlclose(entry->library);
    free(entry);
    d2s_shrink_pool();
}

static Entry *new_entry(PyObject *description) {
    PyObject *inputs = PyTuple_GetItem(description, INPUTS), *outputs = PyTuple_GetItem(description, OUTPUTS);
    const i64 input_count = PyTuple_Size(inputs), output_count = PyTuple_Size(outputs);
    Entry *entry = malloc(sizeof *entry + (input_count + output_count) * sizeof(Spec));
    if (!entry) return NULL;
    *entry = (Entry){.description = description, .input_count = input_count, .output_count = output_count};
    entry->numpy = PyCapsule_GetPointer(field(entry, NUMPY_API), NULL);
    entry->kept = PyLong_AsLongLong(field(entry, KEPT));
    entry->ref_count = PyLong_AsLongLong(field(entry, REF_COUNT));
    for (i64 i = 0; i < input_count + output_count; i++)
        entry->specs[i] = i < input_count ? spec_at(inputs, i) : spec_at(outputs, i - input_count);
    return entry;
}

/* The function that runs the library at `path`. The library stays loaded for as long as the function lives. */
PyObject *d2s_load_program(const char *path, PyObject *description) {
    static PyMethodDef method = {"compiled_program", call_program, METH_FASTCALL, NULL};
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    Program *program = library ? (Program *)dlsym(library, "d2s_program") : NULL;
    if (!program) PyErr_Format(PyExc_OSError, "%s", dlerror());
    Entry *entry = program ? new_entry(description) : NULL;
    PyObject *capsule = entry ? PyCapsule_New(entry, "entry", release_entry) : NULL;
    if (!capsule) {
        if (library) dlclose(library);
        free(entry);
        return program ? PyErr_NoMemory() : NULL;
    }
    entry->library = library, entry->program = program;
    PyObject *self = PyTuple_Pack(2, capsule, description);
    PyObject *function = self ? PyCFunction_NewEx(&method, self, NULL) : NULL;
    Py_DecRef(self), Py_DecRef(capsule);
    return function;
}
