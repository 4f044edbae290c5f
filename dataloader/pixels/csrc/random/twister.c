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

static int init(PyTwister *self, PyObject *args, PyObject *keywords) {
    return PyArg_ParseTuple(args, "pp", &self->twister.fused, &self->twister.wraps) ? 0 : -1;
}

static PyMethodDef methods[] = {
    {"seed", (PyCFunction)py_seed, METH_O, "Start again, as `manual_seed` does."},
    {"uniform", (PyCFunction)py_uniform, METH_FASTCALL, "A float32 between two numbers."},
    {"below", (PyCFunction)py_below, METH_O, "An integer from zero on."},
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
