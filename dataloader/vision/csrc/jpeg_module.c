/* The Python binding of the JPEG decoder. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "files.h"
#include "jpeg.h"

#define MAX_FILE (64 << 20)

static bool can_decode(void) {
#if JPEG_DECODER
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
    return false;
#endif
}

static void drop(Source *source) {
    Jpeg *jpeg = (Jpeg *)source;
    free(jpeg->bounds);
    free(jpeg->file);
    free(jpeg);
}

static void drop_capsule(PyObject *capsule) { drop(PyCapsule_GetPointer(capsule, SOURCE_CAPSULE)); }

/* Takes over `file`, which may be NULL. */
static Source *adopt(uint8_t *file, size_t size, size_t max_pixels, bool upright) {
    Jpeg *jpeg = file && can_decode() ? calloc(1, sizeof *jpeg) : NULL;
    if (!jpeg) {
        free(file);
        return NULL;
    }
    jpeg->file = file;
    if (!jpeg_parse(jpeg, size, max_pixels, upright)) {
        drop(&jpeg->source);
        return NULL;
    }
#if JPEG_DECODER
    jpeg->source.read = jpeg_read;
#endif
    return &jpeg->source;
}

static Source *load(const char *path, size_t max_pixels, bool upright, double *reading) {
    size_t size = 0;
    const double start = now();
    uint8_t *file = read_file(path, MAX_FILE, JPEG_SLACK, &size);
    *reading += now() - start;
    return adopt(file, size, max_pixels, upright);
}

static PyObject *py_parse(PyObject *module, PyObject *args) {
    const char *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &data, &size)) return NULL;
    uint8_t *file = size <= MAX_FILE ? calloc(size + JPEG_SLACK, 1) : NULL;
    if (file) memcpy(file, data, size);
    return wrap_source(adopt(file, size, SIZE_MAX, true), drop, drop_capsule);
}

static PyObject *py_read(PyObject *module, PyObject *args) {
    PyObject *paths;
    Py_ssize_t max_pixels, budget, done = 0;
    int upright;
    if (!PyArg_ParseTuple(args, "O!nnp", &PyTuple_Type, &paths, &max_pixels, &budget, &upright) ||
        !are_paths(paths))
        return NULL;
    const Py_ssize_t count = PyTuple_GET_SIZE(paths);
    Source **sources = PyMem_New(Source *, count);
    if (!sources) return PyErr_NoMemory();

    double reading = 0;
    Py_BEGIN_ALLOW_THREADS
    const double deadline = now() + MAX_SECONDS;
    while (done < count) {
        Source *source = load(bytes_at(paths, done), Py_MAX(max_pixels, 0), upright, &reading);
        sources[done++] = source;
        if (source) budget -= (Py_ssize_t)source->width * source->height;
        if (budget <= 0 || now() > deadline) break;
    }
    Py_END_ALLOW_THREADS

    PyObject *list = PyList_New(done);
    for (Py_ssize_t i = 0; i < done; i++) put(&list, i, wrap_source(sources[i], drop, drop_capsule));
    PyMem_Free(sources);
    return list ? Py_BuildValue("Nd", list, reading) : NULL;
}

static PyObject *py_can_decode(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(can_decode());
}

static PyMethodDef methods[] = {
    {"read", py_read, METH_VARARGS,
     "Read and check the first paths, at least one, until `budget` pixels are reached. "
     "Also gives the seconds spent on the disk."},
    {"parse", py_parse, METH_VARARGS, "The same for one file's bytes."},
    {"can_decode", py_can_decode, METH_NOARGS, "Whether this CPU can run the decoder."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_jpeg",
                                        .m_methods = methods};

PyMODINIT_FUNC PyInit__jpeg(void) {
    jpeg_init();
    return PyModuleDef_Init(&definition);
}
