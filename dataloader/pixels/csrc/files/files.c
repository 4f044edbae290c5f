/* Examining or reading many local files in one call, without the GIL. */
#include "binding.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

typedef struct {
    PyObject *path;    /* It is NULL if no file can have that name. */
    const char *name;  /* These are its bytes. */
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
        if (file->name && stat(file->name, &file->about)) file->about.st_mode = 0;
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (i < done) put(&list, i, as_python(&files[i].about));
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
    const int fd = open(range->name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return;
    range->is_whole = pread(fd, range->bytes, range->size, range->start) == range->size;
    close(fd);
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
