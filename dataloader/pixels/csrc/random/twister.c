/* A Python object that draws single numbers as a torch generator does. */
#include "binding.h"

static PyObject *py_seed(PyTwister *self, PyObject *seed) {
    twister_seed(&self->twister, PyLong_AsUnsignedLongLongMask(seed));
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static PyObject *py_uniform(PyTwister *self, PyObject *const *args, Py_ssize_t count) {
    if (count != 2) return PyErr_Format(PyExc_TypeError, "expected the two ends of a range");
    const float low = (float)PyFloat_AsDouble(args[0]), high = (float)PyFloat_AsDouble(args[1]);
    return PyErr_Occurred() ? NULL : PyFloat_FromDouble(twister_uniform(&self->twister, low, high));
}

static PyObject *py_below(PyTwister *self, PyObject *limit) {
    const long long count = PyLong_AsLongLong(limit);
    if (count > 0) return PyLong_FromLongLong(twister_word(&self->twister) % count);
    return PyErr_Occurred() ? NULL : PyErr_Format(PyExc_ValueError, "an empty range");
}

/* This is how the state of one of torch's generators begins. */
typedef struct {
    uint64_t seed;
    int32_t left, is_seeded;
    uint64_t next, words[TWISTER_WORDS];
} TorchState;

static PyObject *py_follow(PyTwister *self, PyObject *bytes) {
    TorchState state = {0};
    if (PyBytes_Check(bytes) && PyBytes_Size(bytes) >= (Py_ssize_t)sizeof state)
        memcpy(&state, PyBytes_AsString(bytes), sizeof state);
    if (state.left < 1 || state.left > TWISTER_WORDS) return PyErr_Format(PyExc_ValueError, "an unknown state");
    Twister *t = &self->twister;
    for (int i = 0; i < TWISTER_WORDS; i++) t->state[i] = (uint32_t)state.words[i];
    t->ready = state.left - 1;
    t->at = (TWISTER_WORDS - t->ready) % TWISTER_WORDS;
    t->drawn = 0;
    return Py_NewRef(Py_None);
}

static PyObject *py_drawn(PyTwister *self, PyObject *unused) {
    return PyLong_FromUnsignedLongLong(self->twister.drawn);
}

static int init(PyTwister *self, PyObject *args, PyObject *keywords) {
    return PyArg_ParseTuple(args, "pp", &self->twister.fused, &self->twister.wraps) ? 0 : -1;
}

static PyMethodDef methods[] = {
    {"seed", (PyCFunction)py_seed, METH_O, "Start again, as `manual_seed` does."},
    {"uniform", (PyCFunction)py_uniform, METH_FASTCALL, "A float32 between two numbers."},
    {"below", (PyCFunction)py_below, METH_O, "An integer from zero on."},
    {"follow", (PyCFunction)py_follow, METH_O, "Go on from the state of a torch generator."},
    {"drawn", (PyCFunction)py_drawn, METH_NOARGS, "How many words have been drawn since `follow`."},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {{Py_tp_init, init}, {Py_tp_methods, methods}, {0, NULL}};
static PyType_Spec spec = {.name = "dataloader._native.Twister",
                           .basicsize = sizeof(PyTwister),
                           .flags = Py_TPFLAGS_DEFAULT,
                           .slots = slots};

PyTypeObject *twister_type;

int add_twister(PyObject *module) {
    if (!twister_type && !(twister_type = (PyTypeObject *)PyType_FromSpec(&spec))) return -1;
    return PyModule_AddType(module, twister_type);
}
