/* The structure of a PNG file, and its compressed data. All of both is checked here. */
#include <stdlib.h>
#include <string.h>

#include "png/png.h"

#define MAX_SIDE (1 << 24)
#define MOST_GROWTH 1032      /* No compressed byte stands for more than this many. */
#define MAX_PROFILE (1 << 19) /* Pillow refuses a colour profile of twice this size. */

static size_t big_endian(const uint8_t *p) {
    return (size_t)p[0] << 24 | p[1] << 16 | p[2] << 8 | p[3];
}

static bool starts(const uint8_t *data, size_t size, const char *text, size_t length) {
    return size >= length && memcmp(data, text, length) == 0;
}

static bool is_type(const uint8_t *type, const char *name) { return !memcmp(type, name, 4); }

static bool is_sound_profile(const uint8_t *data, size_t size) {
    const uint8_t *end = memchr(data, 0, size);
    const size_t head = end ? end - data + 2 : 0;
    if (head < 3 || head >= size || end[1]) return false;
    uint8_t *profile = malloc(MAX_PROFILE);
    const bool ok = inflate_all(data + head, size - head, profile, MAX_PROFILE);
    free(profile);
    return ok;
}

/* Text under another key might change the pixels or the orientation. */
static bool is_harmless_text(const uint8_t *data, size_t size) {
    static const char *const keys[] = {"Author",  "Comment",  "Copyright", "Creation Time", "Description",
                                       "Software", "Source",  "Title",     "parameters"};
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++)
        if (starts(data, size, keys[i], strlen(keys[i]) + 1)) return true;
    return starts(data, size, "date:", 5);
}

/* These chunks change neither pixels nor orientation, and no reader raises for them. */
static bool is_harmless(const Png *png, const uint8_t *type, const uint8_t *data, size_t size) {
    static const struct {
        const char *type;
        size_t least, most;
    } known[] = {{"gAMA", 4, 4}, {"cHRM", 32, 32}, {"sRGB", 1, 1},
                 {"pHYs", 9, 9}, {"tIME", 7, 7},   {"sBIT", 1, 4}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (is_type(type, known[i].type)) return size >= known[i].least && size <= known[i].most;
    if (is_type(type, "bKGD")) return size == (png->colour == PNG_PALETTE ? 1 : png->colour & PNG_RGB ? 6 : 2);
    if (is_type(type, "iCCP")) return is_sound_profile(data, size);
    return is_type(type, "tEXt") && size < MAX_PROFILE && is_harmless_text(data, size);
}

static bool is_left_to_pillow(const uint8_t *type) {
    const bool is_optional = type[0] >= 'a' && type[0] <= 'z';
    return is_optional && !is_type(type, "acTL") && !is_type(type, "fcTL") && !is_type(type, "fdAT");
}

static bool read_header(Png *png, const uint8_t *data, const PngOptions *options) {
    static const int samples[] = {[PNG_GREY] = 1, [PNG_RGB] = 3, [PNG_PALETTE] = 1, [PNG_GREY_ALPHA] = 2, [PNG_RGBA] = 4};
    const size_t width = big_endian(data), height = big_endian(data + 4);
    const int bits = png->bits = data[8], colour = png->colour = data[9];
    const bool has_bits = bits == 8 || (options->is_parsed && bits && bits <= 16 && !(bits & (bits - 1)));
    if (!has_bits || colour > PNG_RGBA || !samples[colour] || data[10] || data[11] || data[12]) return false;
    if (!width || !height || width > MAX_SIDE || height > MAX_SIDE || width > options->max_pixels / height)
        return false;
    png->step = (samples[colour] * bits + 7) / 8;
    png->pitch = (width * samples[colour] * bits + 7) / 8 + 1;
    png->on_white = options->on_white;
    png->source = (LazyImage){(int)width, (int)height, colour & PNG_RGB ? 4 : 1, png_read};
    return true;
}

static bool read_palette(Png *png, const uint8_t *data, size_t size) {
    if (png->packed_size || png->colours || !size || size % 3 || size > 768 || !(png->colour & PNG_RGB))
        return false;
    for (; png->colours < (int)size / 3; png->colours++) memcpy(png->palette[png->colours], data + 3 * png->colours, 3);
    return true;
}

static bool read_chunks(Png *png, const uint8_t *file, size_t size, const PngOptions *options) {
    bool is_past_data = false;
    for (size_t at = 8, length; size - at >= 12; at += length + 12) {
        const uint8_t *type = file + at + 4, *data = type + 4;
        length = big_endian(file + at);
        if (length > size - at - 12 || chunk_checksum(type, length + 4) != big_endian(data + length))
            return false;
        if (at == 8) {
            if (!read_header(png, data, options)) return false;
        } else if (is_type(type, "IDAT")) {
            if (is_past_data || !length) return false;
            memcpy(png->packed + png->packed_size, data, length);
            png->packed_size += length;
        } else if (is_type(type, "IEND")) {
            return length == 0;
        } else if (is_type(type, "PLTE")) {
            if (!read_palette(png, data, length)) return false;
        } else if (options->is_parsed ? is_left_to_pillow(type) : is_harmless(png, type, data, length)) {
            is_past_data = png->packed_size;
        } else {
            return false;
        }
    }
    return false;
}

/* A stream may declare a window too short for itself, which only some readers mind. */
static bool has_usual_window(const Png *png) {
    const int bits = 8 + (png->packed[0] >> 4);
    return bits == 15 || png_rows_size(png) <= (size_t)1 << bits;
}

bool png_parse(Png *png, const uint8_t *file, size_t size, const PngOptions *options) {
    if (!can_inflate() || !starts(file, size, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16) || !(png->packed = malloc(size)))
        return false;
    const bool ok = read_chunks(png, file, size, options) && (png->colours || png->colour != PNG_PALETTE);
    if (ok && png_rows_size(png) / MOST_GROWTH < png->packed_size && has_usual_window(png)) return true;
    free(png->packed);
    return false;
}

bool png_inflate(Png *png, uint8_t *rows) {
    const size_t size = png_rows_size(png);
    bool ok = inflate_all(png->packed, png->packed_size, rows, size) == size;
    free(png->packed);
    png->packed = NULL;
    png->rows = rows;
    for (size_t at = 0; ok && at < size; at += png->pitch) ok = rows[at] <= PNG_PAETH;
    return ok;
}
