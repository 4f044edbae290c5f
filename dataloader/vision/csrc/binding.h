/* What the files with Python bindings share. Each adds its functions to the one module. */
#ifndef DATALOADER_BINDING_H
#define DATALOADER_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "image.h"

/* This keeps every product of two sizes far from overflow. */
#define MAX_SIDE (1 << 24)
/* A call returns after this long, so that a cancelled batch stops even on a slow disk. */
#define MAX_SECONDS 0.02
/* It holds a file and JPEG_SLACK more bytes, and its context is the file's size. A decoder takes
 * the memory over by removing the name. Going through `bytes` would cost two copies. */
#define FILE_CAPSULE "dataloader.file"

/* These exist only on POSIX systems. Each returns -1 on failure. */
int add_file_functions(PyObject *module);
int add_decode_functions(PyObject *module);
int add_record_functions(PyObject *module);

/* This moves `item` into the list. If it is NULL, the list is dropped and set to NULL. */
static inline void put(PyObject **list, Py_ssize_t i, PyObject *item) {
    if (item && *list) {
        PyList_SET_ITEM(*list, i, item);
    } else {
        Py_XDECREF(item);
        Py_CLEAR(*list);
    }
}

/* This returns `(capsule, size, mode)`, or None for NULL. If it fails, it drops the source. */
static inline PyObject *wrap_lazy(LazyImage *source, void (*drop)(LazyImage *),
                                    PyCapsule_Destructor destructor) {
    if (!source) return Py_NewRef(Py_None);
    PyObject *capsule = PyCapsule_New(source, LAZY_CAPSULE, destructor);
    if (!capsule) {
        drop(source);
        return NULL;
    }
    return Py_BuildValue("N(ii)s", capsule, source->width, source->height,
                         source->bands == 1 ? "L" : "RGB");
}

#endif
