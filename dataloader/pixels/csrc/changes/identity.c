/* Comparing containers with their snapshots by the identity of what they hold.
 *
 * Python can do this only by counting a reference to each entry, which takes several times as long.
 * `workers/changes/identity.py` has the same functions in Python.
 */
#include "binding.h"

#ifdef Py_GIL_DISABLED
/* Another thread could change a container while it is read. */
int add_identity_functions(PyObject *module) { return 0; }
#else

typedef struct {
    PyObject *expected;
    Py_ssize_t at, size;
} Cursor;

static int differs(PyObject *referent, void *state) {
    Cursor *cursor = state;
    return cursor->at == cursor->size || PyList_GetItem(cursor->expected, cursor->at++) != referent;
}

static PyObject *py_same_referents(PyObject *self, PyObject *args) {
    PyObject *objects, *expected;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &objects, &PyList_Type, &expected))
        return NULL;
    Cursor cursor = {expected, 0, PyList_Size(expected)};
    PyTypeObject *type = NULL;
    traverseproc traverse = NULL;
    for (Py_ssize_t i = 0, count = PyList_Size(objects); i < count; i++) {
        PyObject *object = PyList_GetItem(objects, i);
        if (Py_TYPE(object) != type) {
            type = Py_TYPE(object);
            /* Not every class may be traversed, and the caller passes none. */
            const bool is_collected = PyType_IS_GC(type) && !PyType_Check(object);
            traverse = is_collected ? (traverseproc)PyType_GetSlot(type, Py_tp_traverse) : NULL;
        }
        if (traverse && traverse(object, differs, &cursor)) return PyBool_FromLong(0);
    }
    return PyBool_FromLong(cursor.at == cursor.size);
}

static PyObject *py_same_entries(PyObject *self, PyObject *args) {
    PyObject *first, *second;
    if (!PyArg_ParseTuple(args, "O!O!", &PyList_Type, &first, &PyList_Type, &second)) return NULL;
    const Py_ssize_t size = PyList_Size(first);
    bool same = size == PyList_Size(second);
    for (Py_ssize_t i = 0; same && i < size; i++)
        same = PyList_GetItem(first, i) == PyList_GetItem(second, i);
    return PyBool_FromLong(same);
}

static PyObject *py_same_items(PyObject *self, PyObject *args) {
    PyObject *first, *second, *keys[2], *values[2];
    if (!PyArg_ParseTuple(args, "O!O!", &PyDict_Type, &first, &PyDict_Type, &second)) return NULL;
    Py_ssize_t places[2] = {0, 0};
    bool same = PyDict_Size(first) == PyDict_Size(second);
    while (same && PyDict_Next(first, &places[0], &keys[0], &values[0]) &&
           PyDict_Next(second, &places[1], &keys[1], &values[1]))
        same = keys[0] == keys[1] && values[0] == values[1];
    return PyBool_FromLong(same);
}

/* Tuples that lie deeper than this are left for the next call. */
#define DEEPEST 8

static int add_changeable(PyObject *found, PyObject *value, int depth) {
    const PyTypeObject *type = Py_TYPE(value);
    if (type == &PyUnicode_Type || type == &PyLong_Type || type == &PyFloat_Type ||
        type == &PyBool_Type || type == &PyBytes_Type || type == &PyType_Type || value == Py_None)
        return 0;
    if (type != &PyTuple_Type || depth == DEEPEST) return PyList_Append(found, value);
    for (Py_ssize_t i = 0, size = PyTuple_Size(value); i < size; i++)
        if (add_changeable(found, PyTuple_GetItem(value, i), depth + 1) < 0) return -1;
    return 0;
}

static PyObject *py_changeable_in(PyObject *self, PyObject *args) {
    PyObject *values;
    Py_ssize_t start, stop;
    if (!PyArg_ParseTuple(args, "O!nn", &PyList_Type, &values, &start, &stop)) return NULL;
    PyObject *found = PyList_New(0);
    if (found && (start < 0 || stop > PyList_Size(values)) && !fail("the range is not in the list"))
        Py_CLEAR(found);
    for (Py_ssize_t i = start; found && i < stop; i++)
        if (add_changeable(found, PyList_GetItem(values, i), 0) < 0) Py_CLEAR(found);
    return found;
}

static PyMethodDef methods[] = {
    {"same_referents", py_same_referents, METH_VARARGS,
     "Whether `gc.get_referents` of a list's objects would give just the objects of another list."},
    {"same_entries", py_same_entries, METH_VARARGS, "Whether two lists hold the very same objects."},
    {"same_items", py_same_items, METH_VARARGS,
     "Whether two dicts hold the very same keys and values, in one order."},
    {"changeable_in", py_changeable_in, METH_VARARGS,
     "What a range of a list holds besides plain values and classes, also inside tuples."},
    {NULL, NULL, 0, NULL},
};

int add_identity_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
#endif
