/* On Windows the package exports none of libdeflate's functions, so a stream goes through its Python
 * function. That takes the GIL for a moment, and gives it up while it inflates. A file has too many
 * chunks to do the same for their checksums. */
#ifdef _WIN32
#include "binding.h"
#include "cpu/loops.h"
#include "png/inflating.h"

#define ADLER 4 /* A stream ends in a checksum of this many bytes. */

static PyObject *_Atomic decompress;
static PyObject *adler32;
static uint32_t table[256];

bool png_init(const char *library) {
    if (decompress) return true;
    for (uint32_t i = 0; i < 256; i++) {
        uint32_t crc = i;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        table[i] = crc;
    }
    PyObject *package = PyImport_ImportModule("deflate");
    if (package && (adler32 = PyObject_GetAttrString(package, "adler32")))
        decompress = PyObject_GetAttrString(package, "zlib_decompress");
    Py_XDECREF(package);
    PyErr_Clear();
    return decompress;
}

bool can_inflate(void) { return decompress; }

static uint32_t add_bytes(uint32_t crc, const uint8_t *bytes, size_t size) {
    for (size_t at = 0; at < size; at++) crc = crc >> 8 ^ table[(crc ^ bytes[at]) & 0xff];
    return crc;
}

uint32_t chunk_checksum(const uint8_t *bytes, size_t size) {
    const size_t blocks = best_loops->checksums.fold ? size / FOLD_BLOCK : 0;
    uint32_t crc = UINT32_MAX;
    if (blocks) {
        uint8_t folded[FOLD_BLOCK];
        best_loops->checksums.fold(bytes, blocks, folded);
        crc = add_bytes(crc, folded, FOLD_BLOCK);
    }
    return ~add_bytes(crc, bytes + blocks * FOLD_BLOCK, size - blocks * FOLD_BLOCK);
}

/* The function ignores what follows the stream. But the stream ends in its checksum, so it fills the
 * input if that value stands nowhere else. */
static bool is_only_at_the_end(uint32_t sum, const uint8_t *in, size_t size) {
    const uint8_t wanted[ADLER] = {sum >> 24, sum >> 16, sum >> 8, sum};
    const uint8_t *last = in + size - ADLER;
    for (const uint8_t *at = in; at <= last && (at = memchr(at, wanted[0], last - at + 1)); at++)
        if (!memcmp(at, wanted, ADLER)) return at == last;
    return false;
}

size_t inflate_all(const uint8_t *in, size_t size, uint8_t *out, size_t room) {
    if (!out || size < ADLER || room > UINT_MAX) return 0;
    size_t made = 0;
    const PyGILState_STATE state = PyGILState_Ensure();
    PyObject *given = PyMemoryView_FromMemory((char *)in, size, PyBUF_READ);
    PyObject *rows = given ? PyObject_CallFunction(decompress, "OI", given, (unsigned)room) : NULL;
    PyObject *sum = rows && PyByteArray_Check(rows) ? PyObject_CallFunctionObjArgs(adler32, rows, NULL) : NULL;
    if (sum && is_only_at_the_end(PyLong_AsUnsignedLong(sum), in, size)) {
        made = PyByteArray_Size(rows);
        memcpy(out, PyByteArray_AsString(rows), made);
    }
    PyErr_Clear();
    Py_XDECREF(sum);
    Py_XDECREF(rows);
    Py_XDECREF(given);
    PyGILState_Release(state);
    return made;
}
#endif
