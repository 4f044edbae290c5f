/* What the files with Python bindings share. Each adds its functions to the one module. */
#ifndef DATALOADER_BINDING_H
#define DATALOADER_BINDING_H

#define PY_SSIZE_T_CLEAN
#ifdef Py_LIMITED_API
/* Up to 3.12, only this name takes the format `#`. Later headers no longer choose it themselves. */
#define PyArg_ParseTuple _PyArg_ParseTuple_SizeT
#endif
#include <Python.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/cpu.h"
#include "image.h"
#include "random/random.h"

/* This keeps every product of two sizes far from overflow. */
#define MAX_SIDE (1 << 24)
/* A call returns after this long, so that a cancelled batch stops even on a slow disk. */
#define MAX_SECONDS 0.1

/* Each returns -1 on failure. */
int add_twister(PyObject *module);
int add_crop_functions(PyObject *module);
int add_zip_functions(PyObject *module);
int add_identity_functions(PyObject *module);
int add_array_functions(PyObject *module);
int add_file_functions(PyObject *module);
int add_decode_functions(PyObject *module);
int add_record_functions(PyObject *module);

typedef struct {
    PyObject_HEAD
    Twister twister;
} PyTwister;

extern PyTypeObject *twister_type;

/* These are the names of the two modes of a `Pixels`. */
extern PyObject *grey_mode, *colour_mode;

/* This is `kernel.Layout`: one pass over an image, without its pixels. */
typedef struct {
    int width, height, bands;
    View view;
    PyObject *effects; /* This tuple is borrowed. */
} Layout;

/* This checks the sizes, so that no loop has to. */
bool read_layout(PyObject *item, Layout *layout);
/* This copies a layout that has been read, and has no effects. */
PyObject *with_view(PyObject *item, const View *view);

/* This makes a named tuple of some fields, which may be NULL, and takes their reference. */
static inline PyObject *as_named(PyTypeObject *type, PyObject *fields) {
    PyObject *arguments = fields ? PyTuple_Pack(1, fields) : NULL;
    /* A named tuple's own constructor is Python code, so this calls that of `tuple`. */
    const newfunc new_tuple = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    PyObject *named = arguments ? new_tuple(type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(fields);
    return named;
}

static inline bool fail(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return false;
}

static inline bool fits(int start, int length, int total) {
    return start >= 0 && length > 0 && total > 0 && total <= MAX_SIDE && start <= total - length;
}

/* This gives a path's bytes as the system takes them, or NULL for anything that names no file. */
static inline PyObject *system_name(PyObject *path) {
    PyObject *name = NULL;
    if (!PyUnicode_Check(path)) return NULL;
#ifdef _WIN32
    wchar_t *wide = PyUnicode_AsWideCharString(path, NULL);
    if (wide) name = PyBytes_FromStringAndSize((const char *)wide, (wcslen(wide) + 1) * sizeof *wide);
    PyMem_Free(wide);
#else
    if (!PyUnicode_FSConverter(path, &name)) name = NULL;
#endif
    if (!name) PyErr_Clear();
    return name;
}

/* The stable ABI of Python 3.10 has no `Py_buffer`. It has these for good, though newer headers
 * leave them out. */
#if PY_VERSION_HEX >= 0x030d0000
PyAPI_FUNC(int) PyObject_AsReadBuffer(PyObject *, const void **, Py_ssize_t *);
PyAPI_FUNC(int) PyObject_AsWriteBuffer(PyObject *, void **, Py_ssize_t *);
#endif

#ifndef PyBUF_READ
#define PyBUF_READ 0x100
#endif

/* This is the memory of an object, which stays in place until `view` is dropped. */
typedef struct {
    PyObject *view; /* It is NULL after an error. */
    void *bytes;
    Py_ssize_t size;
} Borrowed;

Borrowed borrow(PyObject *object, bool to_write);

/* This moves `item` into the list. If it is NULL, the list is dropped and set to NULL. */
static inline void put(PyObject **list, Py_ssize_t i, PyObject *item) {
    if (item && *list) {
        PyList_SetItem(*list, i, item);
    } else {
        Py_XDECREF(item);
        Py_CLEAR(*list);
    }
}

static inline PyObject *size_of(int width, int height) {
    PyObject *sides[2] = {PyLong_FromLong(width), PyLong_FromLong(height)};
    PyObject *size = sides[0] && sides[1] ? PyTuple_Pack(2, sides[0], sides[1]) : NULL;
    Py_XDECREF(sides[0]);
    Py_XDECREF(sides[1]);
    return size;
}

/* This returns a `Pixels`, which is the given type, and takes `data` over. That may be NULL. */
static inline PyObject *as_pixels(PyTypeObject *type, PyObject *data, int width, int height, int bands) {
    PyObject *size = size_of(width, height), *mode = bands == 1 ? grey_mode : colour_mode;
    PyObject *fields = data && size ? PyTuple_Pack(3, data, size, mode) : NULL;
    PyObject *pixels = as_named(type, fields);
    Py_XDECREF(data);
    Py_XDECREF(size);
    return pixels;
}

/* This reads that type for `PyArg_ParseTuple`. */
static inline int pixels_type(PyObject *given, void *to) {
    *(PyObject **)to = given;
    return (PyType_Check(given) && PyType_IsSubtype((PyTypeObject *)given, &PyTuple_Type)) ||
           fail("expected a type of tuple");
}

/* This returns None for NULL. If it fails, it drops the source. */
static inline PyObject *wrap_lazy(PyTypeObject *type, LazyImage *source, void (*drop)(LazyImage *),
                                  PyCapsule_Destructor destructor) {
    if (!source) return Py_NewRef(Py_None);
    PyObject *capsule = PyCapsule_New(source, LAZY_CAPSULE, destructor);
    if (capsule) return as_pixels(type, capsule, source->width, source->height, source->bands);
    drop(source);
    return NULL;
}

#endif
