/* The extension module and the kernel's binding. Sizes are checked first, so no loop has to. */
#include "binding.h"
#include "cpu/loops.h"

#define WORKSPACE "dataloader.workspace"

PyObject *grey_mode, *colour_mode;

#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* `binding.h` has the reason. */

Borrowed borrow(PyObject *object, bool to_write) {
    Borrowed b = {to_write ? PyMemoryView_FromObject(object)
                           : PyMemoryView_GetContiguous(object, PyBUF_READ, 'C')};
    if (b.view && (to_write ? PyObject_AsWriteBuffer(b.view, &b.bytes, &b.size)
                            : PyObject_AsReadBuffer(b.view, (const void **)&b.bytes, &b.size)) < 0)
        Py_CLEAR(b.view);
    return b;
}

/* Pillow lends its pixels without a copy through the Arrow C data interface. */
struct ArrowArray {
    int64_t length, null_count, offset, n_buffers, n_children;
    const void **buffers;
    struct ArrowArray **children, *dictionary;
    void (*release)(struct ArrowArray *);
    void *private_data;
};

static bool read_pixels(PyObject *source, Picture *p) {
    int64_t size;
    if (PyBytes_Check(source)) {
        p->pixels = (const uint8_t *)PyBytes_AsString(source);
        size = PyBytes_Size(source);
    } else if (PyCapsule_IsValid(source, LAZY_CAPSULE)) {
        const LazyImage *s = p->source = PyCapsule_GetPointer(source, LAZY_CAPSULE);
        return (s->width == p->width && s->height == p->height && s->bands == p->bands) ||
               fail("a source of the wrong size");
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

/* `size` is the image's before the effect, and becomes that after it. */
static bool read_effect(PyObject *item, const Loops *loops, Box *size, Effect *e) {
    const char *name;
    PyObject *numbers, *data;
    *e = (Effect){.fill[3] = 255};
    if (!PyTuple_Check(item)) return fail("an effect must be a tuple");
    if (!PyArg_ParseTuple(item, "s(ii)O!S(bbb)", &name, &e->width, &e->height, &PyTuple_Type,
                          &numbers, &data, &e->fill[0], &e->fill[1], &e->fill[2]))
        return false;
    double *n = e->numbers;
    if (!PyArg_ParseTuple(numbers, "|dddddd", n, n + 1, n + 2, n + 3, n + 4, n + 5)) return false;
    e->data = (const uint8_t *)PyBytes_AsString(data);
    e->size = PyBytes_Size(data);
    for (e->kind = loops->effects->kinds; e->kind->name && strcmp(e->kind->name, name);) e->kind++;
    if (!e->kind->name) return fail("unknown effect");
    const bool keeps_size = e->width == size->width && e->height == size->height;
    if (!fits(0, e->width, MAX_SIDE) || !fits(0, e->height, MAX_SIDE) ||
        !(keeps_size || e->kind->resizes))
        return fail("an effect of the wrong size");
    *size = (Box){0, 0, e->width, e->height};
    return true;
}

/* Rounding between the two passes of a resize makes their order matter. The rules are those of
 * Pillow 13, of the late releases of 12, and of all before. torch never goes down first. */
static bool is_vertical_first(int rule, const View *v) {
    const int64_t width = v->box.width, height = v->box.height;
    if (v->coarse || height <= v->scaled_height) return false;
    if (rule == 0) return height - v->scaled_height > 2 * (width - v->scaled_width);
    return rule == 1 && height > 100 * width;
}

/* The picture starts zeroed. The caller frees its effects, also after a failure. */
static bool read_picture(PyObject *item, const Loops *loops, int order, const Format *format,
                         Picture *p) {
    Layout layout;
    if (!PyTuple_Check(item) || PyTuple_Size(item) != 2) return fail("a picture must be a pair");
    if (!read_layout(PyTuple_GetItem(item, 1), &layout)) return false;
    *p = (Picture){NULL, NULL, layout.width, layout.height, layout.bands, layout.view,
                   is_vertical_first(order, &layout.view)};
    PyObject *source = PyTuple_GetItem(item, 0), *effects = layout.effects;
    Box size = p->view.window;
    p->effect_count = (int)PyTuple_Size(effects);
    if (p->effect_count && !(p->effects = PyMem_New(Effect, p->effect_count))) {
        PyErr_NoMemory();
        return false;
    }
    for (int i = 0; i < p->effect_count; i++)
        if (!read_effect(PyTuple_GetItem(effects, i), loops, &size, &p->effects[i])) return false;
    if (size.width != format->width || size.height != format->height)
        return fail("a view of the wrong size");
    return read_pixels(source, p);
}

/* A declined picture is no error. */
static bool succeeded(Outcome outcome) {
    if (outcome == NO_MEMORY) PyErr_NoMemory();
    if (outcome == INVALID) fail("an effect with wrong arguments");
    return outcome == RENDERED || outcome == DECLINED;
}

static bool read_format(PyObject *spec, Format *f) {
    const char *table;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(spec, "ippy#(fff)(fff)", &f->channels, &f->reversed, &f->planar, &table,
                          &size, &f->mean[0], &f->mean[1], &f->mean[2], &f->std[0], &f->std[1],
                          &f->std[2]))
        return false;
    if (!fits(0, f->width, MAX_SIDE) || !fits(0, f->height, MAX_SIDE))
        return fail("bad output size");
    if (f->channels != 1 && f->channels != 3) return fail("the output must have 1 or 3 channels");
    f->table = (const uint8_t *)table;
    for (f->item_size = 1; f->item_size <= 4; f->item_size *= 2)
        if (size == f->channels * 256 * f->item_size) return true;
    return fail("a table of the wrong size");
}

static const Loops *wanted_loops(int vector) {
    const Loops *loops = loops_for(vector);
    if (!loops) fail("this CPU lacks those vector instructions");
    return loops;
}

/* This returns how many pictures were done in time and before any was declined, or -1 with an error. */
static Py_ssize_t render_all(Workspace *space, const Loops *loops, int order, Format *format,
                             PyObject *items, const Borrowed *out, bool *declined) {
    const Py_ssize_t count = PyTuple_Size(items);
    const int64_t size =
        (int64_t)format->width * format->height * format->channels * format->item_size;
    if (out->size % size != 0 || out->size / size != count) {
        fail("output of the wrong size");
        return -1;
    }
    Picture *pictures = PyMem_Calloc(count, sizeof *pictures);
    Outcome outcome = pictures ? RENDERED : NO_MEMORY;
    Py_ssize_t done = 0;
    for (Py_ssize_t i = 0; pictures && !done && i < count; i++)
        if (!read_picture(PyTuple_GetItem(items, i), loops, order, format, &pictures[i])) done = -1;
    if (pictures && !done) {
        /* The tuples keep the pixels alive, and no other thread can change a tuple. */
        Py_BEGIN_ALLOW_THREADS
        loops->prepare(format);
        const double deadline = now() + MAX_SECONDS;
        for (uint8_t *to = out->bytes; done < count && (!done || now() < deadline); done++, to += size)
            if ((outcome = render(space, loops, format, &pictures[done], to)) != RENDERED) break;
        loops->finish();
        Py_END_ALLOW_THREADS
    }
    for (Py_ssize_t i = 0; pictures && i < count; i++) PyMem_Free(pictures[i].effects);
    PyMem_Free(pictures);
    *declined = outcome == DECLINED;
    return succeeded(outcome) ? done : -1;
}

static PyObject *py_render(PyObject *module, PyObject *args) {
    PyObject *capsule, *spec, *items, *slots;
    Format format = {0};
    int vector, order;
    if (!PyArg_ParseTuple(args, "OiiO!(ii)O!Op", &capsule, &vector, &order, &PyTuple_Type, &spec,
                          &format.width, &format.height, &PyTuple_Type, &items, &slots, &format.stream))
        return NULL;
    const Borrowed out = borrow(slots, true);
    if (!out.view) return NULL;
    Workspace *space = PyCapsule_GetPointer(capsule, WORKSPACE);
    const Loops *loops = space ? wanted_loops(vector) : NULL;
    Py_ssize_t done = -1;
    bool declined = false;
    if (loops && read_format(spec, &format)) {
        space->reading = 0;
        done = render_all(space, loops, order, &format, items, &out, &declined);
    }
    Py_DECREF(out.view);
    return done < 0 ? NULL : Py_BuildValue("nid", done, declined, space->reading);
}

static PyObject *pixels_of(Workspace *space, const Loops *loops, const Format *format,
                           const Picture *picture) {
    const int64_t count = (int64_t)format->width * format->height;
    if (count > PY_SSIZE_T_MAX / 4) return PyErr_NoMemory();
    /* Effects may change the number of bands, so their result is copied afterwards. */
    PyObject *pixels = NULL;
    if (!picture->effect_count && !(pixels = PyBytes_FromStringAndSize(NULL, count * picture->bands)))
        return NULL;
    uint8_t *to = pixels ? (uint8_t *)PyBytes_AsString(pixels) : NULL;
    Outcome outcome;
    Py_BEGIN_ALLOW_THREADS
    outcome = to ? render(space, loops, format, picture, to) : paint(space, loops, picture);
    Py_END_ALLOW_THREADS
    if (outcome != RENDERED) {
        Py_XDECREF(pixels);
        return succeeded(outcome) ? Py_NewRef(Py_None) : NULL;
    }
    const Canvas *canvas = &space->canvas;
    return pixels ? pixels
                  : PyBytes_FromStringAndSize((char *)canvas->pixels.bytes, count * canvas->bands);
}

static PyObject *py_pixels(PyObject *module, PyObject *args) {
    PyObject *capsule, *item, *pixels = NULL;
    Format format = {0};
    Picture picture = {0};
    int vector, order;
    if (!PyArg_ParseTuple(args, "Oii(ii)O", &capsule, &vector, &order, &format.width, &format.height,
                          &item))
        return NULL;
    Workspace *space = PyCapsule_GetPointer(capsule, WORKSPACE);
    const Loops *loops = space ? wanted_loops(vector) : NULL;
    if (loops && read_picture(item, loops, order, &format, &picture))
        pixels = pixels_of(space, loops, &format, &picture);
    PyMem_Free(picture.effects);
    return pixels;
}

static bool take_seconds(PyObject *taken, const char *name, double *seconds) {
    if (!*seconds) return true;
    PyObject *value = PyFloat_FromDouble(*seconds);
    const bool ok = value && PyDict_SetItemString(taken, name, value) == 0;
    Py_XDECREF(value);
    *seconds = 0;
    return ok;
}

static PyObject *py_take_seconds(PyObject *module, PyObject *capsule) {
    Workspace *space = PyCapsule_GetPointer(capsule, WORKSPACE);
    PyObject *taken = space ? PyDict_New() : NULL;
    bool ok = taken && take_seconds(taken, "decode", &space->decoding);
    const EffectKind *kinds = portable_loops.effects->kinds;
    for (int i = 0; ok && kinds[i].name; i++)
        ok = take_seconds(taken, kinds[i].name, &space->effect_seconds[i]);
    if (!ok) Py_CLEAR(taken);
    return taken;
}

static PyObject *py_rgb(PyObject *module, PyObject *args) {
    const char *data;
    Py_ssize_t size;
    int bands;
    if (!PyArg_ParseTuple(args, "y#i", &data, &size, &bands)) return NULL;
    if ((bands != 1 && bands != 4) || size < bands || size % bands || size > PY_SSIZE_T_MAX / 3) {
        fail("pixels of the wrong size");
        return NULL;
    }
    enum { AT_ONCE = 256 };
    const Py_ssize_t count = size / bands;
    PyObject *packed = PyBytes_FromStringAndSize(NULL, count * 3);
    if (!packed) return NULL;
    const uint8_t *restrict from = (const uint8_t *)data;
    uint8_t *restrict to = (uint8_t *)PyBytes_AsString(packed);
    /* Each store has four bytes. The last one ends on the zero that closes every bytes object. */
    if (bands == 4) {
        Py_ssize_t i = 0;
        for (; i + AT_ONCE + 1 < count; i += AT_ONCE) best_loops->pack(from + i * 4, AT_ONCE, false, to + i * 3);
        for (; i < count; i++) memcpy(to + i * 3, from + i * 4, 4);
    } else {
        for (Py_ssize_t i = 0; i < count; i++) {
            const uint32_t grey = from[i] * 0x01010101u;
            memcpy(to + i * 3, &grey, 4);
        }
    }
    to[count * 3] = 0;
    return packed;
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

static PyMethodDef methods[] = {
    {"render", py_render, METH_VARARGS,
     "Write pictures into consecutive slots of a buffer, until one proves flawed or time is up. "
     "Gives their number, whether the next is flawed, and the seconds spent on decoding."},
    {"take_seconds", py_take_seconds, METH_O,
     "The seconds that a workspace has spent on decoding and on each effect since the last call."},
    {"pixels", py_pixels, METH_VARARGS, "One picture as grey or RGBX, or None if declined."},
    {"rgb", py_rgb, METH_VARARGS, "Grey or RGBX pixels with three bytes for each."},
    {"workspace", py_workspace, METH_NOARGS, "New scratch memory, for one thread."},
    {NULL, NULL, 0, NULL},
};

static int add_vectors(PyObject *module) {
    int count = 0;
    while (loops_for(count)) count++;
    PyObject *names = PyList_New(count);
    for (int level = 0; level < count; level++) put(&names, level, PyUnicode_FromString(loops_for(level)->vectors));
    const int outcome = PyModule_AddObjectRef(module, "VECTORS", names);
    Py_XDECREF(names);
    return outcome;
}

static int add_functions(PyObject *module) {
    choose_loops();
    if (!(grey_mode = PyUnicode_InternFromString("L")) ||
        !(colour_mode = PyUnicode_InternFromString("RGB")))
        return -1;
    if (add_file_functions(module) < 0 || add_decode_functions(module) < 0 ||
        add_record_functions(module) < 0)
        return -1;
    if (add_twister(module) < 0 || add_crop_functions(module) < 0 || add_zip_functions(module) < 0 ||
        add_identity_functions(module) < 0 || add_array_functions(module) < 0)
        return -1;
    return add_vectors(module);
}

static PyModuleDef_Slot slots[] = {
    {Py_mod_exec, add_functions},
#ifdef Py_GIL_DISABLED
    /* A workspace, a stock and a twister each belong to one thread. */
    {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
    {0, NULL},
};
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native",
                                        .m_methods = methods, .m_slots = slots};

PyMODINIT_FUNC PyInit__native(void) { return PyModuleDef_Init(&definition); }
