/* Images that are held in arrays: copying them into pixels for the kernel, and normalizing them. */
#include "binding.h"
#include "cpu/loops.h"

typedef struct {
    int height, width, channels;
    Py_ssize_t down, across, plane; /* These are the strides. */
} Shape;

static void copy_row(const Shape *s, const uint8_t *in, uint8_t *out) {
    int x = 0;
    if (s->channels == 1 && s->across == 1) {
        memcpy(out, in, x = s->width);
    } else if (s->channels == 3 && s->across == 1) {
        best_loops->merge(in, s->plane, x = s->width, out);
    } else if (s->channels == 3 && s->across == 3 && s->plane == 1) {
        best_loops->spread(in, x = most(s->width - 2, 0), out); /* It may read past its pixels. */
    }
    const size_t bands = s->channels == 1 ? 1 : 4;
    for (; x < s->width; x++)
        for (size_t b = 0; b < bands; b++) out[x * bands + b] = b < 3 ? in[x * s->across + b * s->plane] : 255;
}

static PyObject *pixels_at(PyTypeObject *type, const Shape *s, const uint8_t *in) {
    const int bands = s->channels == 1 ? 1 : 4;
    const Py_ssize_t pitch = (Py_ssize_t)s->width * bands;
    PyObject *data = PyBytes_FromStringAndSize(NULL, pitch * s->height);
    uint8_t *out = data ? (uint8_t *)PyBytes_AsString(data) : NULL;
    for (int y = 0; out && y < s->height; y++) copy_row(s, in + y * s->down, out + y * pitch);
    return as_pixels(type, data, s->width, s->height, bands);
}

/* This gives the offset of an image's last byte, or -1 for a shape that cannot be. */
static double reach_of(const Shape *s) {
    const bool has_size = fits(0, s->width, MAX_SIDE) && fits(0, s->height, MAX_SIDE);
    if (!has_size || (s->channels != 1 && s->channels != 3) || (s->down | s->across | s->plane) < 0) return -1;
    return (s->height - 1.0) * s->down + (s->width - 1.0) * s->across + (s->channels - 1.0) * s->plane;
}

static PyObject *py_array_pixels(PyObject *module, PyObject *args) {
    PyTypeObject *type;
    PyObject *memory, *offsets;
    Shape s;
    if (!PyArg_ParseTuple(args, "O&OO!(iii)(nnn)", pixels_type, &type, &memory, &PyTuple_Type, &offsets,
                          &s.height, &s.width, &s.channels, &s.down, &s.across, &s.plane))
        return NULL;
    const Borrowed in = borrow(memory, false);
    if (!in.view) return NULL;
    const double reach = reach_of(&s);
    PyObject *images = PyList_New(PyTuple_Size(offsets));
    for (Py_ssize_t i = 0; images && i < PyTuple_Size(offsets); i++) {
        const Py_ssize_t offset = PyLong_AsSsize_t(PyTuple_GetItem(offsets, i));
        const bool is_inside = offset >= 0 && reach >= 0 && offset + reach < in.size;
        if (!is_inside && !PyErr_Occurred()) fail("an image outside its array");
        put(&images, i, is_inside ? pixels_at(type, &s, (uint8_t *)in.bytes + offset) : NULL);
    }
    Py_DECREF(in.view);
    return images;
}

/* Each run of `plane` values belongs to the next of three channels. */
static void normalize_all(const float *in, size_t count, size_t plane, const float *mean, const float *std,
                          float *out) {
    enum { PERIOD = 3 * 128 };
    float means[PERIOD], stds[PERIOD];
    const size_t run = plane == 1 ? count : plane;
    for (size_t at = 0; at < count; at += run) {
        for (int i = 0; i < PERIOD; i++) {
            const int channel = plane == 1 ? i % 3 : (int)(at / run % 3);
            means[i] = mean[channel];
            stds[i] = std[channel];
        }
        best_loops->normalize(in + at, run, means, stds, PERIOD, out + at);
    }
}

static PyObject *py_normalize(PyObject *module, PyObject *args) {
    PyObject *source, *target;
    Py_ssize_t plane;
    float mean[3], std[3];
    if (!PyArg_ParseTuple(args, "On(fff)(fff)O", &source, &plane, mean, mean + 1, mean + 2, std, std + 1,
                          std + 2, &target))
        return NULL;
    const Borrowed in = borrow(source, false), out = in.view ? borrow(target, true) : in;
    const size_t count = in.size / sizeof(float);
    const bool is_aligned = ((uintptr_t)in.bytes | (uintptr_t)out.bytes | in.size) % sizeof(float) == 0;
    const bool ok = out.view && ((is_aligned && in.size == out.size && plane > 0 && count % plane == 0) ||
                                 fail("arrays of the wrong size"));
    if (ok) {
        Py_BEGIN_ALLOW_THREADS
        normalize_all(in.bytes, count, plane, mean, std, out.bytes);
        Py_END_ALLOW_THREADS
    }
    Py_XDECREF(in.view);
    Py_XDECREF(out.view);
    return ok ? Py_NewRef(Py_None) : NULL;
}

static PyMethodDef methods[] = {
    {"array_pixels", py_array_pixels, METH_VARARGS,
     "Copy the images at some offsets of a buffer, which all have one shape and the same strides."},
    {"normalize", py_normalize, METH_VARARGS, "Subtract each channel's mean from floats, and divide them."},
    {NULL, NULL, 0, NULL},
};

int add_array_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
