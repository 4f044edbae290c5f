/* The records of a cache file, read without the GIL. docs/cache.md describes the format.
 *
 * Nothing in the file is trusted: every header and every row of pixels has a checksum. */
#include "binding.h"

#include <unistd.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define X86 1
#endif

#define KEY 16
#define HEADER 40
#define TABLE_START 32
#define READ_AT_ONCE (64 << 10) /* This much stays in the CPU cache until it is checked. */

static uint64_t little_endian(const uint8_t *p, int bytes) {
    uint64_t value = 0;
    while (bytes--) value = value << 8 | p[bytes];
    return value;
}

static uint32_t crc_table[256];

/* These two continue a CRC-32C, without its inversions. */
static uint32_t crc_portable(uint32_t crc, const uint8_t *data, size_t size) {
    while (size--) crc = crc >> 8 ^ crc_table[(crc ^ *data++) & 0xff];
    return crc;
}

#ifdef X86
__attribute__((target("sse4.2"))) static uint32_t crc_x86(uint32_t crc, const uint8_t *data,
                                                          size_t size) {
    uint64_t wide = crc, word;
    for (; size >= 8; size -= 8, data += 8) {
        memcpy(&word, data, 8);
        wide = _mm_crc32_u64(wide, word);
    }
    return crc_portable((uint32_t)wide, data, size);
}

/* This turns four RGB pixels at a time into RGBX, and returns how many it did. */
__attribute__((target("sse4.2"))) static int spread_x86(const uint8_t *in, int count, uint8_t *out) {
    const __m128i order = _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1);
    int x = 0;
    for (; x + 4 <= count; x += 4) {
        __m128i pixels = _mm_loadu_si128((const __m128i *)(in + x * 3));
        _mm_storeu_si128((__m128i *)(out + x * 4), _mm_shuffle_epi8(pixels, order));
    }
    return x;
}
#endif

static uint32_t checksum(uint32_t from, const uint8_t *data, size_t size) {
#ifdef X86
    if (__builtin_cpu_supports("sse4.2")) return ~crc_x86(~from, data, size);
#endif
    return ~crc_portable(~from, data, size);
}

/* This may read four bytes past the pixels, where a row has its checksum. */
static void spread(const uint8_t *in, int count, uint8_t *out) {
    int x = 0;
#ifdef X86
    if (__builtin_cpu_supports("sse4.2")) x = spread_x86(in, count, out);
#endif
    for (; x < count; x++) memcpy(out + x * 4, in + x * 3, 4);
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

static bool read_rows(const LazyImage *source, Box box, uint8_t *out, size_t stride) {
    const Record *record = (const Record *)source;
    const size_t depth = source->bands == 1 ? 1 : 3, size = source->width * depth, pitch = size + 4;
    const int at_once = least((int)(READ_AT_ONCE / pitch) + 1, box.height);
    uint8_t *rows = malloc(at_once * pitch);
    bool ok = rows != NULL;
    for (int y = box.top, end = y + box.height; ok && y < end;) {
        const int count = least(at_once, end - y);
        ok = read_at(record->fd, rows, count * pitch, record->pixels + y * pitch);
        for (const uint8_t *row = rows; ok && row < rows + count * pitch; row += pitch, y++) {
            ok = checksum(record->seed + y, row, size) == little_endian(row + size, 4);
            if (depth == 1)
                memcpy(out, row + box.left, box.width);
            else
                spread(row + box.left * 3, box.width, out);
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
    int fd;
    unsigned chains;
    const uint8_t *keys;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "iIy#", &fd, &chains, &keys, &size)) return NULL;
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
        put(&list, i, Py_BuildValue("NO", wrap_lazy(found[i], drop, drop_capsule), prepared));
    }
    PyMem_Free(found);
    return list;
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
    uint8_t *out = (uint8_t *)PyBytes_AS_STRING(rows);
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
    {"record_rows", py_rows, METH_VARARGS, "The rows of a record, from grey or RGBX pixels."},
    {"checksum", py_checksum, METH_VARARGS, "The CRC-32C of some bytes."},
    {NULL, NULL, 0, NULL},
};

int add_record_functions(PyObject *module) {
    for (uint32_t i = 0; i < 256; i++) {
        uint32_t crc = i;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
        crc_table[i] = crc;
    }
    return PyModule_AddFunctions(module, methods);
}
