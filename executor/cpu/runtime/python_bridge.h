/* What python.c shares with python_direct.c. */
#include "internal.h"

#include "python_api.h"
#include "slots.h"

/* The fields of the description that bridge.py builds. */
enum { INPUTS, OUTPUTS, KEPT, REF_COUNT, CONSTANTS, HOSTS, RAISE_FAILURE, MAKE_CONTIGUOUS, NUMPY_API };

typedef struct {
    PyObject *dtype;
    i64 item_size, rank, is_bool, is_strided;
} Spec;

typedef struct {
    void *library;
    Program *program;
    PyObject *description; /* Borrowed: the function holds it where the collector can see a cycle through it. */
    void **numpy;
    i64 input_count, output_count, kept, ref_count;
    Spec specs[]; /* Of the inputs, then the outputs. */
} Entry;

static inline PyObject *field(const Entry *entry, int number) { return PyTuple_GetItem(entry->description, number); }

/* An array that takes over the slot's buffer. */
PyObject *d2s_to_array(const Entry *, Slot *, Spec);
/* Returns 0 with an exception set. A program that `is_brief` keeps the GIL. */
int d2s_run_entry(const Entry *, Slot *in, Slot *out, int is_brief);
