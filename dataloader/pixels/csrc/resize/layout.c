/* Layouts between Python and C. This runs for each image with the GIL held, where
 * `PyArg_ParseTuple` would take several times as long. */
#include "binding.h"
#include "resize/kernel.h"

/* These are the places in `kernel.Layout`, and in `geometry.View`. */
enum { SOURCE_SIZE, BANDS, VIEW, EFFECTS, FINAL_SIZE, LAYOUT_FIELDS };
enum { BOX, SCALED, CORNER, SIZE, FLIP, FILTER, COARSE, RANGES, VIEW_FIELDS };

static bool is_tuple(PyObject *item, int length) {
    return (PyTuple_Check(item) && PyTuple_Size(item) == length) || fail("a malformed layout");
}

static bool read_number(PyObject *tuple, int place, int *to) {
    const long value = PyLong_AsLong(PyTuple_GetItem(tuple, place));
    *to = (int)Py_MAX(Py_MIN(value, INT_MAX), INT_MIN);
    return value != -1 || !PyErr_Occurred();
}

static bool read_pair(PyObject *tuple, int place, int *first, int *second) {
    PyObject *pair = PyTuple_GetItem(tuple, place);
    return is_tuple(pair, 2) && read_number(pair, 0, first) && read_number(pair, 1, second);
}

static bool is_near(int at) { return at >= -MAX_SIDE && at <= MAX_SIDE; }

static bool read_ranges(PyObject *ranges, View *v) {
    v->across = v->down = (Stretch){0};
    return ranges == Py_None ||
           (is_tuple(ranges, 4) && PyArg_ParseTuple(ranges, "ffff", &v->across.start, &v->across.length,
                                                    &v->down.start, &v->down.length));
}

/* Rounding to a float may have moved a range's end a little. */
static bool is_sound(Stretch range, int side, int filter) {
    if (!range.length) return !range.start;
    const bool is_inside = range.start >= 0 && range.length >= 1 && range.start + range.length <= side + 0.25;
    return is_inside && filter != NEAREST;
}

static bool read_view(PyObject *item, View *v) {
    if (PyBytes_Check(item) && PyBytes_Size(item) == sizeof *v)
        return memcpy(v, PyBytes_AsString(item), sizeof *v);
    if (!is_tuple(item, VIEW_FIELDS)) return false;
    PyObject *box = PyTuple_GetItem(item, BOX);
    return is_tuple(box, 4) && read_number(box, 0, &v->box.left) && read_number(box, 1, &v->box.top) &&
           read_number(box, 2, &v->box.width) && read_number(box, 3, &v->box.height) &&
           read_pair(item, SCALED, &v->scaled_width, &v->scaled_height) &&
           read_pair(item, CORNER, &v->window.left, &v->window.top) &&
           read_pair(item, SIZE, &v->window.width, &v->window.height) &&
           read_number(item, FLIP, &v->flip) && read_number(item, FILTER, &v->filter) &&
           read_number(item, COARSE, &v->coarse) && read_ranges(PyTuple_GetItem(item, RANGES), v);
}

bool read_layout(PyObject *item, Layout *l) {
    const View *v = &l->view;
    if (!is_tuple(item, LAYOUT_FIELDS) || !read_pair(item, SOURCE_SIZE, &l->width, &l->height) ||
        !read_number(item, BANDS, &l->bands) || !read_view(PyTuple_GetItem(item, VIEW), &l->view))
        return false;
    if (!PyTuple_Check(l->effects = PyTuple_GetItem(item, EFFECTS))) return fail("a malformed layout");
    if (l->bands != 1 && l->bands != 4) return fail("a pixel must have 1 or 4 bytes");
    if (v->filter < NEAREST || v->filter > BICUBIC) return fail("unknown filter");
    if (!fits(v->box.left, v->box.width, l->width) || !fits(v->box.top, v->box.height, l->height) ||
        !fits(0, v->scaled_width, MAX_SIDE) || !fits(0, v->scaled_height, MAX_SIDE) ||
        !fits(0, v->window.width, MAX_SIDE) || !fits(0, v->window.height, MAX_SIDE) ||
        !is_near(v->window.left) || !is_near(v->window.top))
        return fail("the crop lies outside the image, or a side is over 16,777,216 pixels");
    if (!is_sound(v->across, v->box.width, v->filter) || !is_sound(v->down, v->box.height, v->filter))
        return fail("the range of a resize lies outside its box");
    return true;
}

PyObject *with_view(PyObject *item, const View *v) {
    PyObject *view = PyBytes_FromStringAndSize((const char *)v, sizeof *v);
    PyObject *size = size_of(v->window.width, v->window.height), *layout = NULL;
    if (view && size)
        layout = PyTuple_Pack(LAYOUT_FIELDS, PyTuple_GetItem(item, SOURCE_SIZE),
                              PyTuple_GetItem(item, BANDS), view, PyTuple_GetItem(item, EFFECTS), size);
    Py_XDECREF(view);
    Py_XDECREF(size);
    return as_named(Py_TYPE(item), layout);
}
