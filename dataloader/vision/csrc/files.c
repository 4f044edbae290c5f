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

typedef struct {
    PyObject *path, *content; /* Either is NULL if the range cannot be read. */
    long long start;
    bool is_whole;
} Range;

static void read_range(Range *range) {
    if (!range->path || !range->content) return;
    const int fd = open(PyBytes_AS_STRING(range->path), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return;
    const Py_ssize_t size = PyBytes_GET_SIZE(range->content);
    range->is_whole = pread(fd, PyBytes_AS_STRING(range->content), size, range->start) == size;
    close(fd);
}

/* This reads the first ranges, at least one, until the call has used up its time. */
static PyObject *py_read(PyObject *module, PyObject *args) {
    PyObject *given, *path;
    if (!PyArg_ParseTuple(args, "O!", &PyTuple_Type, &given)) return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(given);
    Range *ranges = PyMem_Calloc(count, sizeof *ranges);
    if (!ranges) return PyErr_NoMemory();
    for (Py_ssize_t i = 0, size; i < count; i++) {
        if (PyArg_Parse(PyTuple_GET_ITEM(given, i), "(OLn)", &path, &ranges[i].start, &size)) {
            ranges[i].path = system_name(path);
            ranges[i].content = PyBytes_FromStringAndSize(NULL, size);
        }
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
