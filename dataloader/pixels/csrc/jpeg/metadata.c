/* Metadata that turns an image, changes its colours, or makes Pillow refuse the file. */
#include <string.h>

#include "jpeg/jpeg.h"

#define STARTS(text) (size >= sizeof(text) - 1 && !memcmp(data, text, sizeof(text) - 1))

enum { SHORT = 3, LONG = 4, RATIONAL = 5, UNDEFINED = 7 };
enum { ORIENTATION = 0x112, X_RESOLUTION = 0x11a, RESOLUTION_UNIT = 0x128 };
enum { MP_COUNT = 0xb001, MP_ENTRIES = 0xb002 };

static size_t number(const uint8_t *p, int bytes, bool big_endian) {
    size_t value = 0;
    for (int i = 0; i < bytes; i++) value = value << 8 | p[big_endian ? i : bytes - 1 - i];
    return value;
}

/* EXIF and the index of a file's pictures both begin as a TIFF file does, with a list of entries. */
typedef struct {
    const uint8_t *data, *entries;
    size_t size, count;
    bool big_endian;
} Directory;

typedef struct {
    size_t tag, type, count;
    const uint8_t *value; /* It is NULL if it lies outside the segment, or has an unknown type. */
    size_t size;
} Entry;

static bool open_directory(Directory *d, const uint8_t *data, size_t size) {
    *d = (Directory){.data = data, .size = size, .big_endian = STARTS("MM\0*")};
    if (size < 8 || !(d->big_endian || STARTS("II*\0"))) return false;
    const size_t first = number(data + 4, 4, d->big_endian);
    if (first > size - 2) return false;
    d->count = number(data + first, 2, d->big_endian);
    d->entries = data + first + 2;
    return d->count * 12 <= size - 2 - first;
}

static Entry entry_at(const Directory *d, size_t i) {
    static const uint8_t widths[] = {0, 1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8};
    const uint8_t *at = d->entries + i * 12;
    const bool big = d->big_endian;
    Entry e = {number(at, 2, big), number(at + 2, 2, big), number(at + 4, 4, big)};
    if (!e.type || e.type >= sizeof widths || e.count > d->size) return e;
    const size_t offset = number(at + 8, 4, big);
    e.size = e.count * widths[e.type];
    if (e.size <= 4)
        e.value = at + 8;
    else if (offset <= d->size && e.size <= d->size - offset)
        e.value = d->data + offset;
    return e;
}

static bool read_exif(Metadata *found, const uint8_t *data, size_t size) {
    Directory d;
    if (!open_directory(&d, data, size)) return false;
    bool is_whole = true;
    for (size_t i = 0; i < d.count; i++) {
        const Entry e = entry_at(&d, i);
        is_whole &= e.value != NULL;
        if (e.tag != ORIENTATION && e.tag != X_RESOLUTION && e.tag != RESOLUTION_UNIT) continue;
        if (e.type != (e.tag == X_RESOLUTION ? RATIONAL : SHORT) || e.count != 1) return false;
        if (e.tag != ORIENTATION) continue;
        const int value = (int)number(e.value, 2, d.big_endian);
        /* Releases of Pillow differ on which of two counts, and they stop at a broken entry. */
        if (found->orientation) return false;
        found->is_doubtful = !is_whole;
        found->orientation = value >= 1 && value <= 8 ? value : 1;
    }
    return true;
}

/* Phones put a preview or a gain map behind the photo. Pillow warns if their index is flawed. */
static bool picture_index_is_sound(const uint8_t *data, size_t size) {
    Directory d;
    if (!open_directory(&d, data, size) || (size_t)(data + size - d.entries) < d.count * 12 + 4)
        return false;
    size_t pictures = 0, listed = 0, total = 0;
    for (size_t i = 0, last = 0; i < d.count; i++) {
        const Entry e = entry_at(&d, i);
        if (!e.value || e.tag <= last || e.tag >> 8 != MP_COUNT >> 8) return false;
        if (e.type != UNDEFINED && (e.type != LONG || e.count != 1)) return false;
        last = e.tag;
        total += e.size;
        if (e.tag == MP_COUNT && e.type == LONG) pictures = number(e.value, 4, d.big_endian);
        if (e.tag != MP_ENTRIES || e.type != UNDEFINED) continue;
        for (; listed < e.size / 16; listed++) /* These three bits are zero for a JPEG picture. */
            if (number(e.value + listed * 16, 4, d.big_endian) >> 24 & 7) return false;
    }
    return pictures && pictures == listed && total <= size;
}

static bool xmp_is_upright(const uint8_t *data, size_t size) {
    static const char name[] = "tiff:Orientation";
    const uint8_t *end = data + size;
    while ((data = memchr(data, name[0], end - data))) {
        if ((size_t)(end - data) < sizeof name - 1 || memcmp(data, name, sizeof name - 1)) {
            data++;
            continue;
        }
        data += sizeof name - 1;
        for (const uint8_t *p = data; p < end && p < data + 3; p++)
            if (*p >= '2' && *p <= '8') return false;
    }
    return true;
}

/* Each resource is a signature, an id, a name and a body, the last two of even length. */
static bool photoshop_is_whole(const uint8_t *data, size_t size) {
    for (size_t at = 14; at + 4 <= size && !memcmp(data + at, "8BIM", 4);) {
        if (at + 7 > size) return false;
        at += 6 + ((data[at + 6] + 2) & ~1);
        if (at + 4 > size) return false;
        at += 4 + ((number(data + at, 4, true) + 1) & ~(size_t)1);
    }
    return true;
}

bool jpeg_read_metadata(Metadata *found, int marker, const uint8_t *data, size_t size) {
    switch (marker & 15) {
    case 0:
        return !STARTS("JFIF") || size >= 14;
    case 1:
        if (STARTS("Exif") && found->exifs++) return false;
        if (STARTS("Exif\0\0")) return read_exif(found, data + 6, size - 6);
        found->xmp_turns |= !xmp_is_upright(data, size);
        return true;
    case 2:
        if (STARTS("MPF\0")) return !found->indexes++ && picture_index_is_sound(data + 4, size - 4);
        return !STARTS("ICC_PROFILE\0") || size >= 14;
    case 13:
        return !STARTS("Photoshop 3.0\0") || photoshop_is_whole(data, size);
    case 14: /* In Adobe's segment, 1 means YCbCr. */
        return !STARTS("Adobe") || (size >= 12 && data[11] == 1);
    }
    return true;
}

/* XMP counts only where EXIF has no orientation. That is rare, and is left to Pillow. */
int jpeg_orientation(const Metadata *found) {
    if (found->orientation && !found->is_doubtful) return found->orientation;
    return found->orientation <= 1 && !found->xmp_turns;
}
