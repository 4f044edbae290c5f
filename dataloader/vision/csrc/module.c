/* The Python binding. Every size is checked here, so the loops need no checks. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "kernel.h"

#define WORKSPACE "dataloader.workspace"
/* Keeps every product of two sizes far from overflow. */
#define MAX_SIDE (1 << 24)

/* The Arrow C data interface, through which Pillow lends its pixels without a copy. */
struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};

static bool fail(const char *message) {
    PyErr_SetString(PyExc_ValueError, message);
    return false;
}

static bool fits(int start, int length, int total) {
    return start >= 0 && length > 0 && total > 0 && total <= MAX_SIDE && start <= total - length;
}

static bool read_pixels(PyObject *source, Picture *p) {
    int64_t size;
    if (PyBytes_Check(source)) {
        p->pixels = (const uint8_t *)PyBytes_AS_STRING(source);
        size = PyBytes_GET_SIZE(source);
    } else {
        const struct ArrowArray *array = PyCapsule_GetPointer(source, "arrow_array");
        if (!array) return false;
        if (array->release && array->n_children == 1) array = array->children[0];
        if (!array->release || array->n_buffers != 2 || array->offset || !array->buffers[1])
            return fail("unexpected Arrow layout");
        p->pixels = array->buffers[1];
        size = array->length;
    }
    return size == (int64_t)p->width * p->height * p->bands || fail("pixels of the wrong size");
}

static bool read_picture(PyObject *item, const Format *format, Picture *p) {
    PyObject *source;
    if (!PyTuple_Check(item)) return fail("a picture must be a tuple");
    if (!PyArg_ParseTuple(item, "O(ii)i(iiii)(ii)(ii)pp", &source, &p->width, &p->height,
                          &p->bands, &p->left, &p->top, &p->box_width, &p->box_height,
                          &p->scaled_width, &p->scaled_height, &p->x, &p->y, &p->flip,
                          &p->vertical_first))
        return false;
    if (p->bands != 1 && p->bands != 4) return fail("a pixel must have 1 or 4 bytes");
    if (!fits(p->left, p->box_width, p->width) || !fits(p->top, p->box_height, p->height) ||
        !fits(p->x, format->width, p->scaled_width) ||
        !fits(p->y, format->height, p->scaled_height))
        return fail("the crop lies outside the image, or a side is over 16,777,216 pixels");
    return read_pixels(source, p);
}

static bool read_format(PyObject *spec, Format *f) {
    const char *table;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(spec, "(ii)iippy#(fff)(fff)", &f->width, &f->height, &f->channels,
                          &f->filter, &f->reversed, &f->planar, &table, &size, &f->mean[0],
                          &f->mean[1], &f->mean[2], &f->std[0], &f->std[1], &f->std[2]))
        return false;
    if (!fits(0, f->width, MAX_SIDE) || !fits(0, f->height, MAX_SIDE))
        return fail("bad output size");
    if (f->channels != 1 && f->channels != 3) return fail("the output must have 1 or 3 channels");
    if (f->filter < NEAREST || f->filter > BICUBIC) return fail("unknown filter");
    f->table = (const uint8_t *)table;
    for (f->item_size = 1; f->item_size <= 4; f->item_size *= 2)
        if (size == f->channels * 256 * f->item_size) return true;
    return fail("a table of the wrong size");
}

static bool render_all(Workspace *space, const Loops *loops, const Format *format, PyObject *items,
                       Py_buffer *out) {
    const Py_ssize_t count = PyTuple_GET_SIZE(items);
    const int64_t size =
        (int64_t)format->width * format->height * format->channels * format->item_size;
    if (out->len % size != 0 || out->len / size != count) return fail("output of the wrong size");

    Picture *pictures = PyMem_New(Picture, count);
    if (!pictures) return PyErr_NoMemory() != NULL;
    bool ok = true;
    for (Py_ssize_t i = 0; ok && i < count; i++)
        ok = read_picture(PyTuple_GET_ITEM(items, i), format, &pictures[i]);
    if (ok) {
        /* The tuples keep the pixels alive, and no other thread can change a tuple. */
        Py_BEGIN_ALLOW_THREADS
        for (Py_ssize_t i = 0; ok && i < count; i++)
            ok = render(space, loops, format, &pictures[i], (uint8_t *)out->buf + i * size);
        loops->finish();
        Py_END_ALLOW_THREADS
        if (!ok) PyErr_NoMemory();
    }
    PyMem_Free(pictures);
    return ok;
}

static PyObject *py_render(PyObject *module, PyObject *args) {
    PyObject *capsule, *spec, *items;
    Py_buffer out;
    Format format;
    int avx2;
    if (!PyArg_ParseTuple(args, "OO!O!w*pp", &capsule, &PyTuple_Type, &spec, &PyTuple_Type, &items,
                          &out, &avx2, &format.stream))
        return NULL;
    const Loops *loops = avx2 ? avx2_loops() : &portable_loops;
    Workspace *space = PyCapsule_GetPointer(capsule, WORKSPACE);
    bool ok = space && (loops || fail("this CPU has no AVX2")) && read_format(spec, &format) &&
              render_all(space, loops, &format, items, &out);
    PyBuffer_Release(&out);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static void drop_workspace(PyObject *capsule) {
    Workspace *space = PyCapsule_GetPointer(capsule, WORKSPACE);
    workspace_clear(space);
    free(space);
}

static PyObject *py_workspace(PyObject *module, PyObject *unused) {
    Workspace *space = calloc(1, sizeof *space);
    if (!space) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(space, WORKSPACE, drop_workspace);
    if (!capsule) free(space);
    return capsule;
}

static PyObject *py_has_avx2(PyObject *module, PyObject *unused) {
    return PyBool_FromLong(avx2_loops() != NULL);
}

static PyMethodDef methods[] = {
    {"render", py_render, METH_VARARGS, "Write pictures into consecutive slots of a buffer."},
    {"workspace", py_workspace, METH_NOARGS, "New scratch memory, for one thread."},
    {"has_avx2", py_has_avx2, METH_NOARGS, "Whether the AVX2 loops can run here."},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_kernel",
                                        .m_methods = methods};

PyMODINIT_FUNC PyInit__kernel(void) { return PyModuleDef_Init(&definition); }
