/* Drawing the random crops and flips of many images in one call.
 *
 * The steps in Python define the result. This stops before any image for which they would raise,
 * need a second pass, or do something rare, and leaves the generator as it was before that image. */
#include "binding.h"

typedef enum { FLIP, CROP_V1, CROP_V2, RESIZED_CROP } Kind;

typedef struct {
    int kind;
    int width, height;
    /* These are a flip's probability, a crop's four margins, or the ranges of a resized crop's
     * area and of the logarithm of its aspect. A Preprocess has its `_crop_numbers`. */
    double numbers[4];
    int filter, coarse;
} Step;

#define MAX_STEPS 8
#define MAX_CROP (1 << 14) /* With sides and margins up to this, no image grows beyond a limit. */

static bool keeps_all(const View *v) {
    return !v->window.left && !v->window.top && v->window.width == v->scaled_width &&
           v->window.height == v->scaled_height;
}

static bool is_unscaled(const View *v) {
    return v->box.width == v->scaled_width && v->box.height == v->scaled_height;
}

/* These two fold as `ops/geometry.py` does. */
static bool crop(View *v, Box box) {
    const bool inside = box.left >= 0 && box.left <= v->window.width - box.width && box.top >= 0 &&
                        box.top <= v->window.height - box.height;
    if (!inside && !keeps_all(v)) return false;
    if (v->flip) box.left = v->window.width - box.left - box.width;
    if (inside && is_unscaled(v) && keeps_all(v))
        *v = (View){{v->box.left + box.left, v->box.top + box.top, box.width, box.height},
                    box.width, box.height, {0, 0, box.width, box.height}, v->flip};
    else
        v->window = (Box){v->window.left + box.left, v->window.top + box.top, box.width, box.height};
    return true;
}

static bool resize(View *v, const Step *s) {
    if (s->width == v->window.width && s->height == v->window.height) return true;
    if (v->flip || !is_unscaled(v) || !keeps_all(v)) return false;
    *v = (View){v->box, s->width, s->height, {0, 0, s->width, s->height}, 0, s->filter, s->coarse};
    return true;
}

/* This rounds a crop's sides, and says whether they fit. */
static bool fit(const View *v, double area, double aspect, Box *box) {
    const double width = nearbyint(sqrt(area * aspect)), height = nearbyint(sqrt(area / aspect));
    const bool is_inside = width > 0 && width <= v->window.width && height > 0 && height <= v->window.height;
    *box = is_inside ? (Box){0, 0, (int)width, (int)height} : (Box){0};
    return is_inside;
}

static int below(Twister *t, int count) { return (int)(twister_word(t) % count); }

static bool torch_resized_crop(View *v, const Step *s, Twister *t) {
    const double whole = (double)v->window.width * v->window.height, *n = s->numbers;
    for (int attempt = 0; attempt < 10; attempt++) {
        const double area = whole * twister_uniform(t, (float)n[0], (float)n[1]);
        const double aspect = exp(twister_uniform(t, (float)n[2], (float)n[3]));
        /* torch's `exp` in float32 lies between these two. */
        Box box, other;
        const bool is_inside = fit(v, area, aspect * (1 - 0x1p-20), &box);
        fit(v, area, aspect * (1 + 0x1p-20), &other);
        if (box.width != other.width || box.height != other.height || !(area >= 0)) return false;
        if (!is_inside) continue;
        box.top = below(t, v->window.height - box.height + 1);
        box.left = below(t, v->window.width - box.width + 1);
        return crop(v, box) && resize(v, s);
    }
    return false;
}

static bool torch_crop(View *v, const Step *s, Twister *t) {
    const int left = (int)s->numbers[0], top = (int)s->numbers[1];
    const Box padded = {-left, -top, v->window.width + left + (int)s->numbers[2],
                        v->window.height + top + (int)s->numbers[3]};
    const int spare_x = padded.width - s->width, spare_y = padded.height - s->height;
    const bool pads = padded.width > v->window.width || padded.height > v->window.height;
    if (spare_x < 0 || spare_y < 0) return false;
    if (pads && (most(padded.width, padded.height) > MAX_CROP || !crop(v, padded))) return false;
    const bool draws_both = s->kind == CROP_V1 && (spare_x || spare_y);
    const int y = spare_y || draws_both ? below(t, spare_y + 1) : 0;
    const int x = spare_x || draws_both ? below(t, spare_x + 1) : 0;
    return crop(v, (Box){x, y, s->width, s->height});
}

static bool draw_as_torchvision(View *v, const Step *steps, int count, Twister *t) {
    for (const Step *s = steps; s < steps + count; s++) {
        if (s->kind == FLIP)
            v->flip ^= twister_uniform(t, 0, 1) < s->numbers[0];
        else if (!(s->kind == RESIZED_CROP ? torch_resized_crop(v, s, t) : torch_crop(v, s, t)))
            return false;
    }
    return true;
}

#ifdef HAS_PCG
/* The steps are a flip, which is drawn first and done last, and perhaps a crop. */
static bool draw_as_preprocess(View *v, const Step *steps, int count, Pcg p) {
    const bool flips = pcg_random(&p) < steps[0].numbers[0];
    if (count > 1) {
        const Step *s = steps + 1;
        const double *n = s->numbers;
        Box box = {0, 0, s->width, s->height};
        for (int attempt = 0; s->kind == RESIZED_CROP; attempt++) {
            if (attempt == 10) return false;
            const double area = (double)v->window.width * v->window.height * (n[0] + n[1] * pcg_random(&p));
            if (fit(v, area, n[2] * pow(n[3], 2 * pcg_random(&p) - 1), &box)) break;
        }
        if (box.width > v->window.width || box.height > v->window.height) return false;
        box.left = pcg_below(&p, v->window.width - box.width + 1);
        box.top = pcg_below(&p, v->window.height - box.height + 1);
        if (!crop(v, box) || !resize(v, s)) return false;
    }
    v->flip ^= flips;
    return true;
}
#endif

/* This returns the number of steps, zero if they are beyond this code, or -1 with an error. */
static int read_steps(PyObject *items, Step *steps) {
    if (PyTuple_Size(items) > MAX_STEPS) return 0;
    for (int i = 0; i < PyTuple_Size(items); i++) {
        Step *s = steps + i;
        double *n = s->numbers;
        if (!PyArg_Parse(PyTuple_GetItem(items, i), "(i(ii)(dddd)ip)", &s->kind, &s->width,
                         &s->height, n, n + 1, n + 2, n + 3, &s->filter, &s->coarse))
            return -1;
        if (least(s->width, s->height) < 1 || most(s->width, s->height) > MAX_CROP) return 0;
        for (int k = 0; k < 4; k++)
            if (!(fabs(n[k]) <= MAX_CROP)) return 0;
    }
    return (int)PyTuple_Size(items);
}

static PyObject *py_draw(PyObject *module, PyObject *args) {
    PyObject *layouts, *items, *generator, *seeds;
    if (!PyArg_ParseTuple(args, "O!O!OO!", &PyTuple_Type, &layouts, &PyTuple_Type, &items, &generator,
                          &PyTuple_Type, &seeds))
        return NULL;
    Twister *twister = Py_IS_TYPE(generator, twister_type) ? &((PyTwister *)generator)->twister : NULL;
    unsigned long long seed, age, position;
    if (!twister && !PyArg_ParseTuple(seeds, "KKK", &seed, &age, &position)) return NULL;
    Step steps[MAX_STEPS];
    const int count = read_steps(items, steps);
    PyObject *drawn = count < 0 ? NULL : PyList_New(0);

    for (Py_ssize_t i = 0; drawn && count && i < PyTuple_Size(layouts); i++) {
        Layout l;
        if (!read_layout(PyTuple_GetItem(layouts, i), &l)) {
            Py_CLEAR(drawn);
            break;
        }
        View *v = &l.view;
        bool ok = !PyTuple_Size(l.effects);
        if (ok && twister) {
            if (i < PyTuple_Size(seeds))
                twister_seed(twister, PyLong_AsUnsignedLongLongMask(PyTuple_GetItem(seeds, i)));
            const Twister before = *twister;
            if (!(ok = draw_as_torchvision(v, steps, count, twister))) *twister = before;
        } else if (ok) {
#ifdef HAS_PCG
            ok = draw_as_preprocess(v, steps, count, pcg_seeded(seed, (uint64_t[]){age, position + i}));
#else
            ok = false;
#endif
        }
        if (!ok) break;
        PyObject *layout = PyErr_Occurred() ? NULL : with_view(PyTuple_GetItem(layouts, i), v);
        if (!layout || PyList_Append(drawn, layout) < 0) Py_CLEAR(drawn);
        Py_XDECREF(layout);
    }
    return drawn;
}

static PyMethodDef methods[] = {
    {"draw_crops", py_draw, METH_VARARGS,
     "Apply random steps to the first layouts. The generator is a Twister, with a seed for each "
     "layout or none. Or it is None, for the streams at a seed, an epoch and a first position."},
    {NULL, NULL, 0, NULL},
};

int add_crop_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
