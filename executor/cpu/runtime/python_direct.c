/* A program as a function of the user's own arrays and numbers, which it checks itself. See direct.py. */
#include "python_bridge.h"

enum { ARRAY, FLOAT, INT, NUMPY_SCALAR_VALUE, BOOL, COMPLEX }; /* As `Form` there. */
enum { ON_THE_STACK = 32, SMALL_BYTES = 512 };

typedef struct {
    PyObject *type;
    i64 form, is_written;
    /* A size; or -1 for any; or -2 - (operand * MAX_RANK + axis) for the same as an earlier one. */
    i64 sizes[MAX_RANK];
} Operand;

typedef struct {
    i64 position, form;
} Result;

typedef struct {
    const Entry *entry;
    i64 header_bytes, is_brief, writes, operand_count, result_count;
    Result *results;
    Operand operands[]; /* The constants come last. */
} Direct;

typedef struct {
    const char *begin, *end;
    int is_written;
} Extent;

static ArrayFields *fields_of(const Direct *direct, PyObject *array) {
    return (ArrayFields *)((char *)array + direct->header_bytes);
}

static PyObject *type_of(const Direct *direct, PyObject *object) { return ((PyObject **)fields_of(direct, object))[-1]; }

static i64 byte_count(const Slot *slot, Spec spec) {
    i64 bytes = spec.item_size;
    for (int axis = 0; axis < spec.rank; axis++) bytes *= slot->sizes[axis];
    return bytes;
}

static int take_array(const Direct *direct, PyObject *given, i64 position, Slot *in) {
    const ArrayFields *array = fields_of(direct, given);
    const Operand *operand = &direct->operands[position];
    const Spec spec = direct->entry->specs[position];
    const int flags = operand->is_written ? NUMPY_C_ARRAY : NUMPY_DENSE;
    if (array->rank != spec.rank || (array->flags & flags) != flags) return 0;
    if (array->dtype != spec.dtype && PyObject_RichCompareBool(array->dtype, spec.dtype, Py_EQ) != 1) return 0;
    Slot *slot = &in[position];
    for (int axis = 0; axis < spec.rank; axis++) {
        const i64 size = slot->sizes[axis] = array->sizes[axis], wanted = operand->sizes[axis], like = -2 - wanted;
        if (wanted != -1 && size != (wanted >= 0 ? wanted : in[like / MAX_RANK].sizes[like % MAX_RANK])) return 0;
    }
    slot->data.pointer = array->data;
    if (spec.rank == 0) memcpy(&slot->wide, array->data, spec.item_size);
    return !spec.is_bool || normalize_bools(slot, spec.rank);
}

static int take_operand(const Direct *direct, PyObject *given, i64 position, Slot *in) {
    const Operand *operand = &direct->operands[position];
    Word *word = &in[position].data;
    int overflow = 0;
    if (type_of(direct, given) != operand->type) return 0;
    switch (operand->form) {
    case ARRAY: return take_array(direct, given, position, in);
    case FLOAT: word->f64 = PyFloat_AsDouble(given); return 1;
    case COMPLEX: in[position].wide = complex_f64(PyComplex_RealAsDouble(given), PyComplex_ImagAsDouble(given)); return 1;
    case INT:
        word->i64 = PyLong_AsLongLongAndOverflow(given, &overflow);
        return !overflow && word->i64 < (i64)1 << 62 && word->i64 > -((i64)1 << 62);
    default: memcpy(&in[position].wide, fields_of(direct, given), direct->entry->specs[position].item_size); return 1;
    }
}

/* Memory that NumPy or we did not allocate may also lie at another address, as a file's does. */
static int is_foreign(const Direct *direct, PyObject *array) {
    while (array && type_of(direct, array) == direct->entry->numpy[NUMPY_ARRAY_TYPE])
        array = fields_of(direct, array)->base;
    return array && type_of(direct, array) != &PyCapsule_Type;
}

static int by_address(const void *a, const void *b) {
    const char *first = ((const Extent *)a)->begin, *second = ((const Extent *)b)->begin;
    return (first > second) - (first < second);
}

/* Whether each array that is written shares its memory with no other. */
static int are_apart(const Direct *direct, PyObject *const *given, i64 given_count, const Slot *in, Extent *extents) {
    i64 count = 0, foreign = 0, written_foreign = 0;
    for (i64 i = 0; i < given_count; i++) {
        if (direct->operands[i].form != ARRAY) continue;
        const char *begin = fields_of(direct, given[i])->data;
        const int is_written = direct->operands[i].is_written;
        extents[count++] = (Extent){begin, begin + byte_count(&in[i], direct->entry->specs[i]), is_written};
        if (is_foreign(direct, given[i])) foreign++, written_foreign += is_written;
    }
    if (written_foreign && foreign > 1) return 0;
    qsort(extents, count, sizeof *extents, by_address);
    const char *reach = NULL, *written_reach = NULL;
    for (const Extent *each = extents; each < extents + count; each++) {
        if (each->begin < (each->is_written ? reach : written_reach)) return 0;
        if (each->end > reach) reach = each->end;
        if (each->is_written) written_reach = each->end;
    }
    return 1;
}

/* No result shares memory with another, nor with an operand. */
static PyObject *to_result(const Direct *direct, Slot *out, Result result) {
    const Entry *entry = direct->entry;
    const Spec spec = entry->specs[entry->input_count + result.position];
    Slot *slot = &out[result.position];
    switch (result.form) {
    case FLOAT: return PyFloat_FromDouble(slot->data.f64);
    case INT: return PyLong_FromLongLong(slot->data.i64);
    case COMPLEX: return PyComplex_FromDoubles(real_c128(slot->wide), imag_c128(slot->wide));
    case BOOL: return PyBool_FromLong(slot->data.b8);
    case NUMPY_SCALAR_VALUE: return ((NewScalar *)entry->numpy[NUMPY_SCALAR])(&slot->wide, spec.dtype, NULL);
    }
    const i64 bytes = byte_count(slot, spec);
    if (bytes > SMALL_BYTES && slot->owner && atomic_load(&slot->owner->references) == 1)
        return d2s_to_array(entry, slot, spec);
    Py_IncRef(spec.dtype);
    PyObject *array = ((NewFromDescr *)entry->numpy[NUMPY_NEW_FROM_DESCR])(
        entry->numpy[NUMPY_ARRAY_TYPE], spec.dtype, (int)spec.rank, slot->sizes, NULL, NULL, 0, NULL);
    if (array && bytes) memcpy(fields_of(direct, array)->data, spec.rank ? slot->data.pointer : &slot->wide, bytes);
    return array;
}

static PyObject *call_with(const Direct *direct, PyObject *const *given, i64 count, Slot *in, Extent *extents) {
    const Entry *entry = direct->entry;
    PyObject *constants = count < entry->input_count ? field(entry, CONSTANTS) : NULL;
    int fits = 1;
    for (i64 i = 0; fits && i < entry->input_count; i++)
        fits = take_operand(direct, i < count ? given[i] : PyTuple_GetItem(constants, i - count), i, in);
    if (!fits || (direct->writes && !are_apart(direct, given, count, in, extents)))
        return PyErr_Clear(), Py_IncRef(&_Py_NoneStruct), &_Py_NoneStruct;
    Slot *out = in + entry->input_count;
    if (!d2s_run_entry(entry, in, out, direct->is_brief)) return NULL;
    PyObject *results = PyTuple_New(direct->result_count);
    for (i64 i = 0; results && i < direct->result_count; i++) {
        PyObject *item = to_result(direct, out, direct->results[i]);
        if (!item || PyTuple_SetItem(results, i, item)) Py_DecRef(results), results = NULL;
    }
    return results;
}

/* Gives a tuple of the results; or None, with nothing done, if an operand is not what the program was made for. */
static PyObject *call_directly(PyObject *self, PyObject *const *given, ssize_t count) {
    const Direct *direct = PyCapsule_GetPointer(PyTuple_GetItem(self, 0), NULL);
    if (count != direct->operand_count) return PyErr_SetString(PyExc_TypeError, "wrong number of operands"), NULL;
    const i64 slot_count = direct->entry->input_count + direct->entry->output_count;
    Slot few_slots[ON_THE_STACK];
    Extent few_extents[ON_THE_STACK];
    Slot *slots = slot_count > ON_THE_STACK ? malloc(slot_count * (sizeof(Slot) + sizeof(Extent))) : few_slots;
    if (!slots) return PyErr_NoMemory();
    for (i64 i = 0; i < slot_count; i++) slots[i].owner = NULL;
    Extent *extents = slots == few_slots ? few_extents : (Extent *)(slots + slot_count);
    PyObject *results = call_with(direct, given, count, slots, extents);
    drop_slots(slots, slot_count);
    if (slots != few_slots) free(slots);
    return results;
}

static i64 number_at(PyObject *numbers, i64 index) { return PyLong_AsLongLong(PyTuple_GetItem(numbers, index)); }

static void release_direct(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, NULL)); }

/* `program` is the `__self__` of what `d2s_load_program` gave. `options` are the header's bytes and `is_brief`. */
PyObject *d2s_direct_call(PyObject *program, PyObject *operands, PyObject *results, PyObject *options) {
    static PyMethodDef method = {"compiled_program", call_directly, METH_FASTCALL, NULL};
    const Entry *entry = PyCapsule_GetPointer(PyTuple_GetItem(program, 0), "entry");
    const i64 count = entry->input_count, result_count = PyTuple_Size(results);
    Direct *direct = malloc(sizeof *direct + count * sizeof(Operand) + result_count * sizeof(Result));
    PyObject *capsule = direct ? PyCapsule_New(direct, NULL, release_direct) : PyErr_NoMemory();
    if (!capsule) return free(direct), NULL;
    *direct = (Direct){entry, number_at(options, 0), number_at(options, 1), 0,
                       count - PyTuple_Size(field(entry, CONSTANTS)), result_count, (Result *)(direct->operands + count)};
    for (i64 i = 0; i < count; i++) {
        PyObject *given = PyTuple_GetItem(operands, i);
        Operand *operand = &direct->operands[i];
        *operand = (Operand){PyTuple_GetItem(given, 0), number_at(given, 1), number_at(given, 2)};
        for (int axis = 0; axis < entry->specs[i].rank; axis++) operand->sizes[axis] = number_at(given, 3 + axis);
        direct->writes |= operand->is_written;
    }
    for (i64 i = 0; i < result_count; i++)
        direct->results[i] = (Result){number_at(PyTuple_GetItem(results, i), 0), number_at(PyTuple_GetItem(results, i), 1)};
    PyObject *self = PyTuple_Pack(3, capsule, program, operands);
    PyObject *function = self ? PyCFunction_NewEx(&method, self, NULL) : NULL;
    Py_DecRef(self), Py_DecRef(capsule);
    return function;
}
