/* Metadata that turns an image, changes its colours, or makes Pillow refuse the file. */
#define _GNU_SOURCE
#include <string.h>

#include "jpeg.h"

#define STARTS(text) (size >= sizeof(text) - 1 && !memcmp(data, text, sizeof(text) - 1))

enum { SHORT = 3, RATIONAL = 5 };
enum { ORIENTATION = 0x112, X_RESOLUTION = 0x11a, RESOLUTION_UNIT = 0x128 };

static size_t number(const uint8_t *p, int bytes, bool big_endian) {
    size_t value = 0;
    for (int i = 0; i < bytes; i++) value = value << 8 | p[big_endian ? i : bytes - 1 - i];
    return value;
}

static bool exif_is_plain(const uint8_t *data, size_t size, bool upright) {
    const bool big = STARTS("MM\0*");
    if (size < 8 || !(big || STARTS("II*\0"))) return false;
    const size_t first = number(data + 4, 4, big);
    if (first > size - 2) return false;
    const size_t entries = number(data + first, 2, big);
    if (entries * 12 > size - 2 - first) return false;
    for (size_t i = 0; i < entries; i++) {
        const uint8_t *entry = data + first + 2 + i * 12;
        const size_t tag = number(entry, 2, big), type = number(entry + 2, 2, big);
        if (tag != ORIENTATION && tag != X_RESOLUTION && tag != RESOLUTION_UNIT) continue;
        if (type != (tag == X_RESOLUTION ? RATIONAL : SHORT) || number(entry + 4, 4, big) != 1)
            return false;
        if (upright && tag == ORIENTATION && number(entry + 8, 2, big) > 1) return false;
    }
    return true;
}

static bool xmp_is_upright(const uint8_t *data, size_t size) {
    static const char name[] = "tiff:Orientation";
    const uint8_t *end = data + size;
    while ((data = memmem(data, end - data, name, sizeof name - 1))) {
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

bool jpeg_is_harmless(int marker, const uint8_t *data, size_t size, bool upright) {
    switch (marker & 15) {
    case 0:
        return !STARTS("JFIF") || size >= 14;
    case 1:
        if (STARTS("Exif\0\0")) return exif_is_plain(data + 6, size - 6, upright);
        return !upright || xmp_is_upright(data, size);
    case 2:
        return STARTS("ICC_PROFILE\0") ? size >= 14 : !STARTS("MPF\0");
    case 13:
        return !STARTS("Photoshop 3.0\0") || photoshop_is_whole(data, size);
    case 14: /* In Adobe's segment, 1 means YCbCr. */
        return !STARTS("Adobe") || (size >= 12 && data[11] == 1);
    }
    return true;
}
