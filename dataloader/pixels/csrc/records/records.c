/* The records of a cache file, read without the GIL. docs/reference/formats.md has the format.
 *
 * Nothing in the file is trusted: every header and every row of pixels has a checksum. */
#include "binding.h"
#include "records/checksum.h"
#include "system/system.h"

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
    Handle file;
    uint64_t pixels; /* They start at this offset in the file. */
    uint32_t seed;   /* This ties each row to its key. */
    bool prepared;
    int columns; /* The record has this many. A wider image lies in it as strips, one below another. */
} Record;

/* This sums up to ABREAST rows. `from` starts the first one's checksum, and grows by one with each. */
static void sum_rows(uint32_t from, const uint8_t *rows, int count, size_t size, uint32_t *sums) {
    const uint8_t *row[ABREAST];
    for (int i = 0; i < ABREAST; i++) {
        sums[i] = from + least(i, count - 1);
        row[i] = rows + least(i, count - 1) * (size + 4);
    }
    checksums(sums, row, size);
}

static bool rows_are_sound(uint32_t from, const uint8_t *rows, int count, size_t size) {
    const size_t pitch = size + 4;
    for (int y = 0; y < count; y += ABREAST) {
        uint32_t sums[ABREAST];
        sum_rows(from + y, rows + y * pitch, count - y, size, sums);
        for (int i = 0; i < least(ABREAST, count - y); i++)
            if (sums[i] != little_endian(rows + (y + i) * pitch + size, 4)) return false;
    }
    return true;
}

static bool read_rows(const Record *record, Box box, uint8_t *out, size_t stride) {
    const size_t depth = record->source.bands == 1 ? 1 : 3, size = record->columns * depth, pitch = size + 4;
    const int at_once = least((int)(READ_AT_ONCE / pitch / ABREAST + 1) * ABREAST, box.height);
    uint8_t *rows = malloc(at_once * pitch);
    bool ok = rows != NULL;
    for (int y = box.top, end = y + box.height; ok && y < end;) {
        const int count = least(at_once, end - y);
        ok = read_at(record->file, rows, count * pitch, record->pixels + y * pitch);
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

/* This goes from left to right, so that each strip overwrites the slack of the one before. */
static bool read_strips(const LazyImage *source, Box box, uint8_t *out, size_t stride) {
    const Record *record = (const Record *)source;
    for (int x = box.left, end = x + box.width; x < end;) {
        const int strip = x / record->columns, left = x % record->columns;
        const Box part = {left, strip * source->height + box.top, least(record->columns - left, end - x),
                          box.height};
        if (!read_rows(record, part, out + (size_t)(x - box.left) * source->bands, stride)) return false;
        x += part.width;
    }
    return true;
}

/* This walks the key's chain, newest first. It ends, because each link must point backwards. */
static LazyImage *find(Handle file, uint32_t chains, const uint8_t *key) {
    uint8_t head[HEADER];
    if (!read_at(file, head, 8, TABLE_START + little_endian(key, 8) % chains * 8)) return NULL;
    for (uint64_t at = little_endian(head, 8), last = UINT64_MAX; at && at < last;
         last = at, at = little_endian(head + KEY, 8)) {
        if (!read_at(file, head, HEADER, at) ||
            checksum(0, head, HEADER - 4) != little_endian(head + HEADER - 4, 4))
            return NULL;
        if (memcmp(head, key, KEY)) continue;
        const uint64_t width = little_endian(head + 24, 4), height = little_endian(head + 28, 4);
        if (!width || !height || width > MAX_SIDE || height > MAX_SIDE) return NULL;
        Record *record = malloc(sizeof *record);
        if (!record) return NULL;
        const LazyImage source = {(int)width, (int)height, head[32] == 1 ? 1 : 4, read_strips};
        *record = (Record){source, file, at + HEADER, checksum(0, key, KEY), head[33], (int)width};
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
    const Handle file = handle_of(fd);
    const Py_ssize_t count = size / KEY;
    LazyImage **found = PyMem_New(LazyImage *, count);
    if (!found) return PyErr_NoMemory();
    Py_BEGIN_ALLOW_THREADS
    for (Py_ssize_t i = 0; i < count; i++) found[i] = find(file, chains, keys + i * KEY);
    Py_END_ALLOW_THREADS
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *prepared = found[i] && ((Record *)found[i])->prepared ? Py_True : Py_False;
        put(&list, i, Py_BuildValue("NO", wrap_lazy(type, found[i], drop, drop_capsule), prepared));
    }
    PyMem_Free(found);
    return list;
}

static const Record *record_in(PyObject *capsule) {
    const LazyImage *source = PyCapsule_GetPointer(capsule, LAZY_CAPSULE);
    if (source && source->read != read_strips) return (void *)PyErr_Format(PyExc_TypeError, "expected a record");
    return (const Record *)source;
}

static PyObject *py_join(PyObject *module, PyObject *args) {
    PyTypeObject *type;
    PyObject *capsule;
    int width, height;
    if (!PyArg_ParseTuple(args, "O&O(ii)", pixels_type, &type, &capsule, &width, &height)) return NULL;
    const Record *record = record_in(capsule);
    if (!record) return NULL;
    if (!fits(0, width, MAX_SIDE) || !fits(0, height, MAX_SIDE)) Py_RETURN_NONE;
    const int64_t strips = (width + record->columns - 1) / record->columns;
    if (strips * height != record->source.height) Py_RETURN_NONE;
    Record *joined = malloc(sizeof *joined);
    if (!joined) return PyErr_NoMemory();
    *joined = *record;
    joined->source.width = width;
    joined->source.height = height;
    return wrap_lazy(type, &joined->source, drop, drop_capsule);
}

static PyObject *py_read(PyObject *module, PyObject *capsule) {
    const Record *record = record_in(capsule);
    if (!record) return NULL;
    const LazyImage *source = &record->source;
    const size_t stride = (size_t)source->width * source->bands;
    PyObject *cells = PyBytes_FromStringAndSize(NULL, stride * source->height);
    if (!cells) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(cells);
    bool is_sound;
    Py_BEGIN_ALLOW_THREADS
    is_sound = read_strips(source, (Box){0, 0, source->width, source->height}, out, stride);
    Py_END_ALLOW_THREADS
    if (is_sound) return cells;
    Py_DECREF(cells);
    Py_RETURN_NONE;
}

/* Bytes of any number lie in rows of one length, of which the last ends in zeros. */
static bool fills_rows(int64_t size, int width, int height) {
    return size > (int64_t)width * (height - 1) && size <= (int64_t)width * height;
}

static PyObject *py_read_into(PyObject *module, PyObject *args) {
    PyObject *capsule, *memory;
    if (!PyArg_ParseTuple(args, "OO", &capsule, &memory)) return NULL;
    const Record *record = record_in(capsule);
    if (!record) return NULL;
    const Borrowed out = borrow(memory, true);
    if (!out.view) return NULL;
    const int width = record->source.width, last = record->source.height - 1;
    const size_t before_last = (size_t)width * last;
    bool is_sound = record->source.bands == 1 && width == record->columns && fills_rows(out.size, width, last + 1);
    Py_BEGIN_ALLOW_THREADS
    is_sound = is_sound && (!last || read_rows(record, (Box){0, 0, width, last}, out.bytes, width));
    const Box rest = {0, last, (int)(out.size - before_last), 1};
    is_sound = is_sound && read_rows(record, rest, (uint8_t *)out.bytes + before_last, width);
    Py_END_ALLOW_THREADS
    Py_DECREF(out.view);
    return PyBool_FromLong(is_sound);
}

/* These are the cells that a record is made of. */
typedef struct {
    const uint8_t *bytes;
    size_t size;
    int width, height, bands;
    int columns, rows; /* These are the record's. */
} Cells;

static void copy_row(const Cells *cells, int row, uint8_t *restrict out) {
    const size_t depth = cells->bands == 1 ? 1 : 3;
    const int left = row / cells->height * cells->columns;
    const size_t first = (size_t)(row % cells->height) * cells->width + left;
    const size_t in_row = least(cells->columns, cells->width - left);
    const size_t count = Py_MIN(in_row, cells->size / cells->bands - first);
    const uint8_t *restrict in = cells->bytes + first * cells->bands;
    if (depth == 1)
        memcpy(out, in, count);
    else /* The last store reaches into the place of the checksum. */
        best_loops->pack(in, (int)count, false, out);
    memset(out + count * depth, 0, (cells->columns - count) * depth);
}

static void write_rows(const Cells *cells, uint32_t seed, size_t length, uint8_t *out) {
    const size_t pitch = length + 4;
    for (int y = 0; y < cells->rows; y += ABREAST, out += ABREAST * pitch) {
        const int count = least(ABREAST, cells->rows - y);
        uint32_t sums[ABREAST];
        for (int i = 0; i < count; i++) copy_row(cells, y + i, out + i * pitch);
        sum_rows(seed + y, out, count, length, sums);
        for (int i = 0; i < count; i++)
            for (int byte = 0; byte < 4; byte++) out[i * pitch + length + byte] = (uint8_t)(sums[i] >> 8 * byte);
    }
}

static PyObject *rows_of(Cells *cells, uint32_t seed) {
    const int width = cells->width, height = cells->height, columns = cells->columns;
    if (!fits(0, width, MAX_SIDE) || !fits(0, height, MAX_SIDE) || !fits(0, columns, width))
        return PyErr_Format(PyExc_ValueError, "pixels of the wrong size");
    const int64_t rows = (int64_t)((width + columns - 1) / columns) * height;
    const bool is_whole = cells->size == (uint64_t)width * height * cells->bands;
    const bool is_flat = cells->bands == 1 && columns == width && fills_rows(cells->size, width, height);
    if ((cells->bands != 1 && cells->bands != 4) || !(is_whole || is_flat) || rows > MAX_SIDE)
        return PyErr_Format(PyExc_ValueError, "pixels of the wrong size");
    cells->rows = (int)rows;
    const size_t length = (size_t)columns * (cells->bands == 1 ? 1 : 3);
    PyObject *written = PyBytes_FromStringAndSize(NULL, (length + 4) * rows);
    if (!written) return NULL;
    uint8_t *out = (uint8_t *)PyBytes_AsString(written);
    Py_BEGIN_ALLOW_THREADS
    write_rows(cells, seed, length, out);
    Py_END_ALLOW_THREADS
    return written;
}

static PyObject *py_rows(PyObject *module, PyObject *args) {
    const uint8_t *key;
    Py_ssize_t key_size;
    PyObject *memory;
    Cells cells;
    if (!PyArg_ParseTuple(args, "y#O(ii)ii", &key, &key_size, &memory, &cells.width, &cells.height,
                          &cells.bands, &cells.columns))
        return NULL;
    const Borrowed in = borrow(memory, false);
    if (!in.view) return NULL;
    cells.bytes = in.bytes;
    cells.size = in.size;
    PyObject *rows = rows_of(&cells, checksum(0, key, key_size));
    Py_DECREF(in.view);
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
    {"read_record_into", py_read_into, METH_VARARGS,
     "Fill some memory with a record's bytes. Says whether they fit it and are sound."},
    {"join_strips", py_join, METH_VARARGS, "A record as an image of this size, or None if it is not."},
    {"record_rows", py_rows, METH_VARARGS,
     "The rows of a record of so many columns, from grey or RGBX pixels."},
    {"checksum", py_checksum, METH_VARARGS, "The CRC-32C of some bytes."},
    {NULL, NULL, 0, NULL},
};

int add_record_functions(PyObject *module) {
    checksum_init();
    return PyModule_AddFunctions(module, methods);
}
