/* Examining many local files in one call, without the GIL. */
#include "binding.h"

#include <sys/stat.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

typedef struct {
    PyObject *path;    /* It is NULL if no file can have that name. */
    struct stat about; /* Its mode is zero if the file cannot be used. */
} File;

static PyObject *as_python(const struct stat *s) {
    if (!S_ISREG(s->st_mode)) return Py_NewRef(Py_None);
    return Py_BuildValue("KLLlLl", (unsigned long long)s->st_ino, (long long)s->st_size,
                         (long long)s->st_mtim.tv_sec, s->st_mtim.tv_nsec,
                         (long long)s->st_ctim.tv_sec, s->st_ctim.tv_nsec);
}

/* This visits the first paths, at least one, until the call has used up its time. */
static PyObject *py_stat(PyObject *module, PyObject *args) {
    PyObject *paths;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &paths)) return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(paths);
    File *files = PyMem_Calloc(count, sizeof *files);
    if (!files) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) files[i].path = system_name(PyTuple_GET_ITEM(paths, i));

    Py_ssize_t done = 0;
    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    for (File *file = files; done < count && (!done || now() < deadline); done++, file++)
        if (file->path && stat(PyBytes_AS_STRING(file->path), &file->about)) file->about.st_mode = 0;
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < done) put(&list, i, as_python(&files[i].about));
        Py_XDECREF(files[i].path);
    }
    PyMem_Free(files);
    return list;
}

static PyMethodDef methods[] = {
    {"stat_files", py_stat, METH_VARARGS,
     "Return the inode, size, and times of modification and change of the first paths."},
    {NULL, NULL, 0, NULL},
};

int add_file_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
