/* Examining or reading many local files in one call, without the GIL. */
#include "binding.h"
#include "system/system.h"

typedef struct {
    PyObject *path;   /* It is NULL if no file can have that name. */
    const char *name; /* These are its bytes. */
    bool has_stamp;
    Stamp stamp;
} File;

static PyObject *as_python(const File *file) {
    if (!file->has_stamp) return Py_NewRef(Py_None);
    const Stamp *s = &file->stamp;
    return Py_BuildValue("KLLlLl", (unsigned long long)s->inode, (long long)s->size,
                         (long long)s->modified.seconds, s->modified.nanoseconds,
                         (long long)s->changed.seconds, s->changed.nanoseconds);
}

/* This visits the first paths, at least one, until the call has used up its time. */
static PyObject *py_stat(PyObject *module, PyObject *args) {
    PyObject *paths;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &paths)) return NULL;
    const Py_ssize_t count = PyTuple_Size(paths);
    File *files = PyMem_Calloc(count, sizeof *files);
    if (!files) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++)
        if ((files[i].path = system_name(PyTuple_GetItem(paths, i))))
            files[i].name = PyBytes_AsString(files[i].path);

    Py_ssize_t done = 0;
    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    for (File *file = files; done < count && (!done || now() < deadline); done++, file++)
        file->has_stamp = file->name && stamp_file(file->name, &file->stamp);
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < done) put(&list, i, as_python(&files[i]));
        Py_XDECREF(files[i].path);
    }
    PyMem_Free(files);
    return list;
}

typedef struct {
    PyObject *path, *content; /* Either is NULL if the range cannot be read. */
    char *name, *bytes;       /* These are their bytes, or both NULL. */
    long long start;
    Py_ssize_t size;
    bool is_whole;
} Range;

static void read_range(Range *range) {
    if (!range->name) return;
    int64_t length;
    const Handle file = open_file(range->name, &length);
    if (file == NO_HANDLE) return;
    range->is_whole = read_at(file, range->bytes, range->size, range->start);
    close_handle(file);
}

/* This reads the first ranges, at least one, until the call has used up its time. */
static PyObject *py_read(PyObject *module, PyObject *args) {
    PyObject *given, *path;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &given)) return NULL;
    const Py_ssize_t count = PyTuple_Size(given);
    Range *ranges = PyMem_Calloc(count, sizeof *ranges);
    if (!ranges) return PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < count; i++) {
        Range *r = &ranges[i];
        if (PyArg_Parse(PyTuple_GetItem(given, i), "(OLn)", &path, &r->start, &r->size) &&
            (r->path = system_name(path)) && (r->content = PyBytes_FromStringAndSize(NULL, r->size)))
            r->name = PyBytes_AsString(r->path), r->bytes = PyBytes_AsString(r->content);
        PyErr_Clear(); /* Python will try that range itself, and say what is wrong. */
    }

    Py_ssize_t done = 0;
    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    while (done < count && (!done || now() < deadline)) read_range(&ranges[done++]);
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < done) put(&list, i, Py_NewRef(ranges[i].is_whole ? ranges[i].content : Py_None));
        Py_XDECREF(ranges[i].path);
        Py_XDECREF(ranges[i].content);
    }
    PyMem_Free(ranges);
    return list;
}

static PyMethodDef methods[] = {
    {"read_ranges", py_read, METH_VARARGS,
     "Return the bytes of the first ranges, or None. Each is a path, a start and a size."},
    {"stat_files", py_stat, METH_VARARGS,
     "Return the inode, size, and times of modification and change of the first paths."},
    {NULL, NULL, 0, NULL},
};

int add_file_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
