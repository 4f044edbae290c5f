/* The records of a cache file, read without the GIL. docs/reference/formats.md has the format.
 *
 * Nothing in the file is trusted: every header and every row of pixels has a checksum. */
#include "binding.h"

#include <unistd.h>

#include "records/checksum.h"

#define KEY 16
#define HEADER 40
#define TABLE_START 32
#define READ_AT_ONCE (64 << 10) /* This much stays in the CPU cache until it is checked. */

static uint64_t little_endian(const uint8_t *p, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | p[bytes];
    return value;
}

typedef struct {
    LazyImage source;
    int fd;
    uint64_t pixels; /* They start at this offset in the file. */
    uint32_t seed;   /* This ties each row to its key. */
    bool prepared;
} Record;

static bool read_at(int fd, void *to, size_t size, uint64_t at) {
    return at <= INT64_MAX && pread(fd, to, size, (off_t)at) == (ssize_t)size;
}

/* `from` starts the first row's checksum, and grows by one with each row. */
static bool rows_are_sound(uint32_t from, const uint8_t *rows, int count, size_t size) {
    const size_t pitch = size + 4;
    for (int y = 0; y < count; y += ABREAST) {
        uint32_t sums[ABREAST];
        const uint8_t *row[ABREAST];
        for (int i = 0; i < ABREAST; i++) {
            sums[i] = from + least(y + i, count - 1);
            row[i] = rows + least(y + i, count - 1) * pitch;
        }
        checksums(sums, row, size);
        for (int i = 0; i < ABREAST; i++)
            if (sums[i] != little_endian(row[i] + size, 4)) return false;
    }
    return true;
}

static bool read_rows(const LazyImage *source, Box box, uint8_t *out, size_t stride) {
    const Record *record = (const Record *)source;
    const size_t depth = source->bands == 1 ? 1 : 3, size = source->width * depth, pitch = size + 4;
    const int at_once = least((int)(READ_AT_ONCE / pitch / ABREAST + 1) * ABREAST, box.height);
    uint8_t *rows = malloc(at_once * pitch);
    bool ok = rows != NULL;
    for (int y = box.top, end = y + box.height; ok && y < end;) {
        const int count = least(at_once, end - y);
        ok = read_at(record->fd, rows, count * pitch, record->pixels + y * pitch);
        ok = ok && rows_are_sound(record->seed + y, rows, count, size);
        for (const uint8_t *row = rows; ok && row < rows + count * pitch; row += pitch, y++) {
            if (depth == 1)
                memcpy(out, row + box.left, box.width);
            else /* This may read past the pixels, where a row has its checksum. */
                best_loops->spread(row + box.left * 3, box.width, out);
            out += stride;
        }
    }
    free(rows);
    return ok;
}

/* This walks the key's chain, newest first. It ends, because each link must point backwards. */
static LazyImage *find(int fd, uint32_t chains, const uint8_t *key) {
    uint8_t head[HEADER];
    if (!read_at(fd, head, 8, TABLE_START + little_endian(key, 8) % chains * 8)) return NULL;
    for (uint64_t at = little_endian(head, 8), last = UINT64_MAX; at && at < last;
         last = at, at = little_endian(head + KEY, 8)) {
        if (!read_at(fd, head, HEADER, at) ||
            checksum(0, head, HEADER - 4) != little_endian(head + HEADER - 4, 4))
            return NULL;
        if (memcmp(head, key, KEY)) continue;
        const uint64_t width = little_endian(head + 24, 4), height = little_endian(head + 28, 4);
        if (!width || !height || width > MAX_SIDE || height > MAX_SIDE) return NULL;
        Record *record = malloc(sizeof *record);
        if (!record) return NULL;
        const LazyImage source = {(int)width, (int)height, head[32] == 1 ? 1 : 4, read_rows};
        *record = (Record){source, fd, at + HEADER, checksum(0, key, KEY), head[33]};
        return &record->source;
    }
    return NULL;
}

static void drop(LazyImage *source) { free(source); }
static void drop_capsule(PyObject *capsule) { free(PyCapsule_GetPointer(capsule, LAZY_CAPSULE)); }

static PyObject *py_find(PyObject *module, PyObject *args) {
    PyTypeObject *type;
    int fd;
    unsigned chains;
    const uint8_t *keys;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&iIy#", pixels_type, &type, &fd, &chains, &keys, &size)) return NULL;
    if (!chains || size % KEY) return PyErr_Format(PyExc_ValueError, "bad keys or table size");
    const Py_ssize_t count = size / KEY;
    LazyImage **found = PyMem_New(LazyImage *, count);
    if (!found) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) found[i] = find(fd, chains, keys + i * KEY);
    Py_END_ALLOW_THREADS
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *prepared = found[i] && ((Record *)found[i])->prepared ? Py_True : Py_False;
        put(&list, i, Py_BuildValue("NO", wrap_lazy(type, found[i], drop, drop_capsule), prepared));
    }
    PyMem_Free(found);
    return list;
}

static PyObject *py_read(PyObject *module, PyObject *capsule) {
    const LazyImage *source = PyCapsule_GetPointer(capsule, LAZY_CAPSULE);
    if (!source) return NULL;
    if (source->read != read_rows) return PyErr_Format(PyExc_TypeError, "expected a record");
    const size_t stride = (size_t)source->width * source->bands;
    PyObject *cells = PyBytes_FromStringAndSize(NULL, stride * source->height);
    if (!cells) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(cells);
    bool is_sound;
    Py_BEGIN_ALLOW_THREADS
    is_sound = read_rows(source, (Box){0, 0, source->width, source->height}, out, stride);
    Py_END_ALLOW_THREADS
    if (is_sound) return cells;
    Py_DECREF(cells);
    Py_RETURN_NONE;
}

static PyObject *py_rows(PyObject *module, PyObject *args) {
    const uint8_t *key, *in;
    Py_ssize_t key_size, size;
    int width, height, bands;
    if (!PyArg_ParseTuple(args, "y#y#(ii)i", &key, &key_size, &in, &size, &width, &height, &bands))
        return NULL;
    if (width < 1 || height < 1 || (bands != 1 && bands != 4) ||
        (uint64_t)size != (uint64_t)width * height * bands)
        return PyErr_Format(PyExc_ValueError, "pixels of the wrong size");
    const size_t length = (size_t)width * (bands == 1 ? 1 : 3);
    PyObject *rows = PyBytes_FromStringAndSize(NULL, (length + 4) * height);
    if (!rows) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(rows);
    Py_BEGIN_ALLOW_THREADS
    const uint32_t seed = checksum(0, key, key_size);
    for (int y = 0; y < height; y++, in += (size_t)width * bands, out += length + 4) {
        if (bands == 1)
            memcpy(out, in, length);
        else
            for (size_t x = 0; x < (size_t)width; x++) memcpy(out + x * 3, in + x * 4, 4);
        const uint32_t sum = checksum(seed + y, out, length);
        for (int i = 0; i < 4; i++) out[length + i] = (uint8_t)(sum >> 8 * i);
    }
    Py_END_ALLOW_THREADS
    return rows;
}

static PyObject *py_checksum(PyObject *module, PyObject *args) {
    const uint8_t *data;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "y#", &data, &size)) return NULL;
    return PyLong_FromUnsignedLong(checksum(0, data, size));
}

static PyMethodDef methods[] = {
    {"find_records", py_find, METH_VARARGS,
     "For each key, its record or None, and whether it is prepared. Keep the file open."},
    {"read_record", py_read, METH_O, "All the cells of a record, or None if it is damaged."},
    {"record_rows", py_rows, METH_VARARGS, "The rows of a record, from grey or RGBX pixels."},
    {"checksum", py_checksum, METH_VARARGS, "The CRC-32C of some bytes."},
    {NULL, NULL, 0, NULL},
};

int add_record_functions(PyObject *module) {
    checksum_init();
    return PyModule_AddFunctions(module, methods);
}
