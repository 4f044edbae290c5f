/* A decoder for ordinary 8-bit PNG files. It needs no GIL, which Pillow holds for most of a
 * small file.
 *
 * It takes only files that are flawless and that Pillow is known to read the same way.
 * All others are declined, so Pillow alone decides what is an error. */
#include "image.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#ifndef ZLIB_FILE
#ifdef __APPLE__
#define ZLIB_FILE "libz.1.dylib"
#else
#define ZLIB_FILE "libz.so.1"
#endif
#endif

/* zlib is looked for at run time, so that neither a build nor a wheel depends on it. */
static unsigned long (*crc32)(unsigned long crc, const uint8_t *bytes, unsigned size);
static int (*uncompress)(uint8_t *to, unsigned long *room, const uint8_t *from, unsigned long size);

bool png_init(void) {
    void *zlib = dlopen(ZLIB_FILE, RTLD_NOW);
    if (zlib && (crc32 = dlsym(zlib, "crc32"))) uncompress = dlsym(zlib, "uncompress");
    return uncompress;
}

#define MAX_PIXELS (1 << 20)

enum { GREY = 0, RGB = 2, PALETTE = 3, GREY_ALPHA = 4, RGBA = 6 };

typedef struct {
    size_t width, height, depth; /* A stored pixel has `depth` bytes. */
    int colour;
    uint8_t palette[256][3];
    size_t colours;
    size_t packed; /* This many bytes of image data are gathered at the buffer's start. */
} Png;

static size_t big_endian(const uint8_t *p) {
    return (size_t)p[0] << 24 | p[1] << 16 | p[2] << 8 | p[3];
}

static bool starts(const uint8_t *data, size_t size, const char *text, size_t length) {
    return size >= length && memcmp(data, text, length) == 0;
}

/* These chunks change neither pixels nor orientation. Text under another key might. */
static bool is_harmless(const uint8_t *type, const uint8_t *data, size_t size) {
    static const struct {
        const char *type;
        size_t least, most;
    } known[] = {{"gAMA", 4, 4}, {"cHRM", 32, 32}, {"sRGB", 1, 1}, {"pHYs", 9, 9},
                 {"tIME", 7, 7}, {"bKGD", 1, 6},   {"sBIT", 1, 4}};
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (!memcmp(type, known[i].type, 4)) return size >= known[i].least && size <= known[i].most;
    return !memcmp(type, "tEXt", 4) &&
           (starts(data, size, "Software", 9) || starts(data, size, "Comment", 8) ||
            starts(data, size, "date:", 5));
}

static bool read_header(Png *png, const uint8_t *data, size_t max_pixels) {
    static const size_t depths[] = {[GREY] = 1, [RGB] = 3, [PALETTE] = 1, [GREY_ALPHA] = 2, [RGBA] = 4};
    png->width = big_endian(data);
    png->height = big_endian(data + 4);
    png->colour = data[9];
    png->depth = png->colour <= RGBA ? depths[png->colour] : 0;
    bool plain = data[8] == 8 && !data[10] && !data[11] && !data[12];
    return plain && png->depth && png->width && png->height &&
           png->width <= max_pixels / png->height;
}

static bool read_chunks(Png *png, uint8_t *file, size_t size, size_t max_pixels) {
    if (!starts(file, size, "\x89PNG\r\n\x1a\n\0\0\0\rIHDR", 16)) return false;
    enum { BEFORE, INSIDE, AFTER } image_data = BEFORE;
    for (size_t at = 8, length; size - at >= 12; at += length + 12) {
        const uint8_t *type = file + at + 4, *data = type + 4;
        length = big_endian(file + at);
        if (length > size - at - 12 || crc32(0, type, length + 4) != big_endian(data + length))
            return false;
        if (at == 8) {
            if (!read_header(png, data, max_pixels)) return false;
        } else if (!memcmp(type, "IDAT", 4)) {
            if (image_data == AFTER || !length) return false;
            image_data = INSIDE;
            memmove(file + png->packed, data, length);
            png->packed += length;
        } else if (!memcmp(type, "IEND", 4)) {
            return length == 0;
        } else if (!memcmp(type, "PLTE", 4)) {
            if (image_data != BEFORE || png->colours || !length || length % 3 || length > 768)
                return false;
            memcpy(png->palette, data, length);
            png->colours = length / 3;
        } else if (!is_harmless(type, data, length)) {
            return false;
        } else if (image_data == INSIDE) {
            image_data = AFTER;
        }
    }
    return false;
}

static inline int paeth(int left, int up, int corner) {
    int a = abs(up - corner), b = abs(left - corner), c = abs(left + up - 2 * corner);
    return a <= b && a <= c ? left : b <= c ? up : corner;
}

static bool unfilter(int filter, uint8_t *row, const uint8_t *up, size_t size, size_t depth) {
    switch (filter) {
    case 0:
        return true;
    case 1:
        for (size_t i = depth; i < size; i++) row[i] += row[i - depth];
        return true;
    case 2:
        for (size_t i = 0; i < size; i++) row[i] += up[i];
        return true;
    case 3:
        for (size_t i = 0; i < depth; i++) row[i] += up[i] / 2;
        for (size_t i = depth; i < size; i++) row[i] += (row[i - depth] + up[i]) / 2;
        return true;
    case 4:
        for (size_t i = 0; i < depth; i++) row[i] += up[i];
        for (size_t i = depth; i < size; i++) row[i] += paeth(row[i - depth], up[i], up[i - depth]);
        return true;
    }
    return false;
}

/* This rounds to the nearest level, as Pillow's `paste` does. Alpha is each pixel's last byte. */
static void lay_on_white(uint8_t *row, size_t width, size_t depth) {
    for (size_t x = 0; x < width; x++, row += depth) {
        const unsigned alpha = row[depth - 1], ground = 255 * (255 - alpha) + 127;
        for (size_t band = 0; band < depth - 1; band++) row[band] = (row[band] * alpha + ground) / 255;
    }
}

/* This unpacks to grey or RGBX, without alpha. */
static bool unpack(const Png *png, const uint8_t *row, int bands, uint8_t *out) {
    const size_t width = png->width, depth = png->depth;
    if (bands == 1) {
        for (size_t x = 0; x < width; x++) out[x] = row[x * depth];
        return true;
    }
    const bool indexed = png->colour == PALETTE;
    for (size_t x = 0; x < width; x++, row += depth, out += 4) {
        if (indexed && *row >= png->colours) return false;
        memcpy(out, indexed ? png->palette[*row] : row, 3);
        out[3] = 255;
    }
    return true;
}

Decoded png_decode(uint8_t *file, size_t size, size_t max_pixels, bool on_white) {
    Png png = {0};
    if (max_pixels > MAX_PIXELS) max_pixels = MAX_PIXELS;
    if (!uncompress || !read_chunks(&png, file, size, max_pixels)) return (Decoded){0};
    const int bands = png.colour == GREY || png.colour == GREY_ALPHA ? 1 : 4;
    const size_t pitch = png.width * png.depth + 1;
    /* A row of zeros stands above the first. */
    uint8_t *rows = malloc(pitch * (png.height + 1));
    uint8_t *pixels = malloc(png.width * png.height * bands);
    unsigned long inflated = pitch * png.height;
    bool ok = rows && pixels && uncompress(rows + pitch, &inflated, file, png.packed) == 0 &&
              inflated == pitch * png.height;
    if (ok) memset(rows, 0, pitch);
    /* A row's filter needs the one above it as it was stored, so all are unfiltered first. */
    for (size_t y = 0; ok && y < png.height; y++) {
        uint8_t *row = rows + (y + 1) * pitch + 1;
        ok = unfilter(row[-1], row, row - pitch, pitch - 1, png.depth);
    }
    const bool needs_ground = on_white && (png.colour == GREY_ALPHA || png.colour == RGBA);
    for (size_t y = 0; ok && y < png.height; y++) {
        uint8_t *row = rows + (y + 1) * pitch + 1;
        if (needs_ground) lay_on_white(row, png.width, png.depth);
        ok = unpack(&png, row, bands, pixels + y * png.width * bands);
    }
    free(rows);
    if (ok) return (Decoded){pixels, (int)png.width, (int)png.height, bands};
    free(pixels);
    return (Decoded){0};
}
