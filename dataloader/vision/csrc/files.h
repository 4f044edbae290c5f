/* What the extensions that read files share. Include Python.h first. */
#ifndef DATALOADER_FILES_H
#define DATALOADER_FILES_H

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "source.h"

/* A call returns after this long, so that a cancelled batch stops even on a slow disk. */
#define MAX_SECONDS 0.02

/* A regular file's bytes with `slack` zeros after them, or NULL. */
static inline uint8_t *read_file(const char *path, off_t limit, size_t slack, size_t *size) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return NULL;
    struct stat about;
    bool fits = !fstat(fd, &about) && S_ISREG(about.st_mode) && about.st_size <= limit;
    uint8_t *file = fits ? malloc(about.st_size + slack) : NULL;
    bool whole = file && read(fd, file, about.st_size) == about.st_size;
    close(fd);
    if (!whole) {
        free(file);
        return NULL;
    }
    *size = about.st_size;
    memset(file + *size, 0, slack);
    return file;
}

/* Whether a tuple holds only bytes without a NUL inside. Raises if not. */
static inline bool are_paths(PyObject *paths) {
    char *path;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(paths); i++)
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(paths, i), &path, NULL) < 0) return false;
    return true;
}

static inline const char *bytes_at(PyObject *tuple, Py_ssize_t i) {
    return PyBytes_AS_STRING(PyTuple_GET_ITEM(tuple, i));
}

/* Takes over `item`. If that is NULL, drops the list and sets it to NULL. */
static inline void put(PyObject **list, Py_ssize_t i, PyObject *item) {
    if (item && *list) {
        PyList_SET_ITEM(*list, i, item);
    } else {
        Py_XDECREF(item);
        Py_CLEAR(*list);
    }
}

/* `(capsule, size, mode)`, or None for NULL. The source is dropped even if this fails. */
static inline PyObject *wrap_source(Source *source, void (*drop)(Source *),
                                    PyCapsule_Destructor destructor) {
    if (!source) return Py_NewRef(Py_None);
    PyObject *capsule = PyCapsule_New(source, SOURCE_CAPSULE, destructor);
    if (!capsule) {
        drop(source);
        return NULL;
    }
    return Py_BuildValue("N(ii)s", capsule, source->width, source->height,
                         source->bands == 1 ? "L" : "RGB");
}

#endif
