/* The few functions of Python's stable ABI and NumPy's C API that the bridge calls.
 * They are declared here so that compiling needs neither project's headers. */
#include <sys/types.h>

typedef struct PyObject PyObject;

typedef struct {
    void *buf;
    PyObject *obj;
    ssize_t len, itemsize;
    int readonly, ndim;
    char *format;
    ssize_t *shape, *strides, *suboffsets;
    void *internal;
} Py_buffer;

typedef struct {
    const char *name;
    PyObject *(*function)(PyObject *self, PyObject *const *args, ssize_t count);
    int flags;
    const char *doc;
} PyMethodDef;

enum { Py_EQ = 2, METH_FASTCALL = 0x80, PyBUF_STRIDES = 0x18, PyBUF_C_CONTIGUOUS = 0x38 };

extern PyObject *PyExc_TypeError, *PyExc_OSError, *PyExc_MemoryError;
void Py_IncRef(PyObject *), Py_DecRef(PyObject *);
int PyObject_IsTrue(PyObject *);
int PyObject_GetBuffer(PyObject *, Py_buffer *, int flags);
void PyBuffer_Release(Py_buffer *);
PyObject *PyObject_CallFunctionObjArgs(PyObject *callable, ...), *PyObject_CallObject(PyObject *, PyObject *args);
PyObject *PyObject_CallFunction(PyObject *callable, const char *format, ...);
PyObject *PyTuple_New(ssize_t), *PyTuple_GetItem(PyObject *, ssize_t), *PySequence_GetItem(PyObject *, ssize_t);
PyObject *PyTuple_Pack(ssize_t count, ...);
int PyTuple_SetItem(PyObject *, ssize_t, PyObject *stolen);
ssize_t PyTuple_Size(PyObject *), PySequence_Size(PyObject *);
long long PyLong_AsLongLong(PyObject *);
long long PyLong_AsLongLongAndOverflow(PyObject *, int *overflow);
double PyFloat_AsDouble(PyObject *), PyComplex_RealAsDouble(PyObject *), PyComplex_ImagAsDouble(PyObject *);
PyObject *PyComplex_FromDoubles(double, double);
PyObject *PyLong_FromLongLong(long long), *PyFloat_FromDouble(double), *PyBool_FromLong(long);
int PyObject_RichCompareBool(PyObject *, PyObject *, int comparison);
extern PyObject _Py_NoneStruct, PyCapsule_Type;
PyObject *PyCapsule_New(void *, const char *name, void (*destructor)(PyObject *));
void *PyCapsule_GetPointer(PyObject *, const char *name);
PyObject *PyCFunction_NewEx(PyMethodDef *, PyObject *self, PyObject *module);
void PyErr_Clear(void), PyErr_SetString(PyObject *, const char *);
PyObject *PyErr_NoMemory(void), *PyErr_Format(PyObject *, const char *format, ...);
int PyErr_CheckSignals(void);
void *PyEval_SaveThread(void);
void PyEval_RestoreThread(void *);
int PyGILState_Ensure(void);
void PyGILState_Release(int);

/* Positions in NumPy's table of functions, which are fixed across its versions. */
enum { NUMPY_ARRAY_TYPE = 2, NUMPY_SCALAR = 60, NUMPY_NEW_FROM_DESCR = 94, NUMPY_SET_BASE_OBJECT = 282 };
typedef PyObject *NewScalar(void *data, PyObject *dtype, PyObject *unused);
typedef PyObject *NewFromDescr(PyObject *type, PyObject *stolen_dtype, int rank, const i64 *sizes, const i64 *strides,
                               void *data, int flags, PyObject *unused);
typedef int SetBaseObject(PyObject *array, PyObject *stolen_base);

/* What follows an array's object header, which ends with its type. This too is part of NumPy's ABI. */
typedef struct {
    char *data;
    int rank;
    i64 *sizes, *strides;
    PyObject *base, *dtype;
    int flags;
} ArrayFields;

enum { NUMPY_DENSE = 0x101, NUMPY_WRITEABLE = 0x400, NUMPY_C_ARRAY = NUMPY_DENSE | NUMPY_WRITEABLE };
