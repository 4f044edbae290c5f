/* Reading and examining many local files in one call, without the GIL. */
#include "binding.h"
#include "jpeg.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#ifdef __APPLE__
#define st_mtim st_mtimespec
#define st_ctim st_ctimespec
#endif

#define BYTES_PER_CALL (2 << 20)

typedef struct {
    struct stat about; /* Its mode is zero if the file cannot be used. */
    char *content;
    Py_ssize_t max_size;
} File;

static void read_file(const char *path, File *file) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0) return;
    struct stat about;
    if (!fstat(fd, &about) && S_ISREG(about.st_mode) && about.st_size <= file->max_size &&
        (file->content = malloc(about.st_size + JPEG_SLACK)) &&
        read(fd, file->content, about.st_size) == about.st_size)
        file->about = about;
    close(fd);
}

static void stat_file(const char *path, File *file) {
    if (stat(path, &file->about)) file->about.st_mode = 0;
}

static void drop_capsule(PyObject *capsule) {
    if (PyCapsule_GetName(capsule)) free(PyCapsule_GetPointer(capsule, FILE_CAPSULE));
}

static PyObject *as_python(File *file) {
    const struct stat *s = &file->about;
    if (!S_ISREG(s->st_mode)) return Py_NewRef(Py_None);
    if (file->content) {
        PyObject *capsule = PyCapsule_New(file->content, FILE_CAPSULE, drop_capsule);
        if (!capsule) return NULL;
        PyCapsule_SetContext(capsule, (void *)(size_t)s->st_size);
        file->content = NULL;
        return capsule;
    }
    return Py_BuildValue("KLLlLl", (unsigned long long)s->st_ino, (long long)s->st_size,
                         (long long)s->st_mtim.tv_sec, s->st_mtim.tv_nsec,
                         (long long)s->st_ctim.tv_sec, s->st_ctim.tv_nsec);
}

/* This visits the first paths, at least one, until the call has used up its time or its memory. */
static PyObject *visit_files(PyObject *args, void (*visit)(const char *, File *)) {
    PyObject *paths;
    char *path;
    Py_ssize_t max_size = 0;
    if (!PyArg_ParseTuple(args, "O!|n", &PyTuple_Type, &paths, &max_size)) return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(paths);
    for (Py_ssize_t i = 0; i < count; i++)
        if (PyBytes_AsStringAndSize(PyTuple_GET_ITEM(paths, i), &path, NULL) < 0) return NULL;
    File *files = PyMem_Calloc(count, sizeof *files);
    if (!files) return PyErr_NoMemory();

    Py_ssize_t done = 0, bytes = 0;
    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    for (; done < count && (!done || (bytes < BYTES_PER_CALL && now() < deadline)); done++) {
        files[done].max_size = max_size;
        visit(PyBytes_AS_STRING(PyTuple_GET_ITEM(paths, done)), &files[done]);
        if (files[done].content) bytes += files[done].about.st_size;
    }
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < done; i++) {
        put(&list, i, as_python(&files[i]));
        free(files[i].content);
    }
    PyMem_Free(files);
    return list;
}

static PyObject *py_read(PyObject *module, PyObject *args) { return visit_files(args, read_file); }
static PyObject *py_stat(PyObject *module, PyObject *args) { return visit_files(args, stat_file); }

static PyMethodDef methods[] = {
    {"read_files", py_read, METH_VARARGS, "Read the first paths. Each gives a capsule or None."},
    {"stat_files", py_stat, METH_VARARGS,
     "Return the inode, size, and times of modification and change of the first paths."},
    {NULL, NULL, 0, NULL},
};

int add_file_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
