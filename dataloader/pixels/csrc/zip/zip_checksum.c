/* Speeding up the CRC-32 of zip files, which zlib needs a sixth of a photo's decoding time for. */
#include "binding.h"
#include "cpu/loops.h"

static PyObject *py_shorten(PyObject *module, PyObject *given) {
    if (!best_loops->checksums.fold) return Py_NewRef(given);
    const Borrowed data = borrow(given, false);
    if (!data.view) return NULL;
    const size_t blocks = data.size / FOLD_BLOCK;
    const size_t rest = data.size % FOLD_BLOCK;
    uint8_t out[2 * FOLD_BLOCK];
    if (blocks) {
        best_loops->checksums.fold(data.bytes, blocks, out);
        memcpy(out + FOLD_BLOCK, (const uint8_t *)data.bytes + blocks * FOLD_BLOCK, rest);
    }
    Py_DECREF(data.view);
    if (!blocks) return Py_NewRef(given);
    return PyBytes_FromStringAndSize((const char *)out, FOLD_BLOCK + rest);
}

static PyMethodDef methods[] = {
    {"with_same_crc", py_shorten, METH_O,
     "Return a few bytes with the same CRC-32 as the given ones, or else those."},
    {NULL, NULL, 0, NULL},
};

int add_zip_functions(PyObject *module) { return PyModule_AddFunctions(module, methods); }
