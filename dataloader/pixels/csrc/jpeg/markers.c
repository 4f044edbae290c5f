/* The structure of a JPEG file. All of it is checked here, also where no pixel is wanted. */
#include <stdlib.h>
#include <string.h>

#include "jpeg/jpeg.h"

enum {
    SOF0 = 0xc0, SOF1 = 0xc1, DHT = 0xc4, RST0 = 0xd0, SOI = 0xd8, EOI = 0xd9, SOS = 0xda,
    DQT = 0xdb, DRI = 0xdd, APP0 = 0xe0, APP15 = 0xef, COM = 0xfe,
};

#define MAX_SIDE 65500 /* This is libjpeg's limit. */

typedef struct {
    const uint8_t *frame; /* Each component has three bytes: id, sampling and quantizer. */
    const uint8_t *quantizers[4];
    Metadata metadata;
} Seen;

static int big_endian(const uint8_t *p) { return p[0] << 8 | p[1]; }

static bool read_frame(Jpeg *jpeg, Seen *seen, const uint8_t *data, size_t size) {
    if (seen->frame || size < 6 || data[0] != 8) return false;
    const int height = big_endian(data + 1), width = big_endian(data + 3), count = data[5];
    if ((count != 1 && count != 3) || size != 6 + 3 * (size_t)count) return false;
    if (!width || !height || width > MAX_SIDE || height > MAX_SIDE) return false;
    const uint8_t *c = seen->frame = data + 6;
    if (c[1] != 0x11 && c[1] != 0x21 && c[1] != 0x22) return false;
    for (int i = 0; i < count; i++) jpeg->components[i].across = jpeg->components[i].down = 1;
    Component *luma = jpeg->components;
    if (count == 3) { /* A lone component has one block in a unit, whatever it says. */
        bool distinct = c[0] != c[3] && c[0] != c[6] && c[3] != c[6];
        if (!distinct || c[0] == 'R' || c[4] != 0x11 || c[7] != 0x11) return false;
        luma->across = c[1] >> 4;
        luma->down = c[1] & 15;
    }
    jpeg->width = width;
    jpeg->height = height;
    jpeg->count = count;
    jpeg->columns = (width - 1) / (8 * luma->across) + 1;
    jpeg->rows = (height - 1) / (8 * luma->down) + 1;
    return true;
}

static bool read_quantizers(Seen *seen, const uint8_t *data, size_t size) {
    for (; size >= 65 && data[0] < 4; data += 65, size -= 65) seen->quantizers[data[0]] = data + 1;
    return size == 0;
}

static bool read_huffman(Jpeg *jpeg, const uint8_t *data, size_t size) {
    while (size >= 17 && !(data[0] & ~0x11)) {
        const bool is_ac = data[0] >> 4;
        size_t count = 0, space = 0;
        for (int length = 1; length <= 16; length++) {
            count += data[length];
            space += (size_t)data[length] << (16 - length);
        }
        /* No code may be all ones. */
        if (count > 256 || count > size - 17 || space >= 1 << 16) return false;
        for (const uint8_t *symbol = data + 17; symbol < data + 17 + count; symbol++)
            if (is_ac ? (*symbol & 15) > AC_VALUE_BITS : *symbol > DC_VALUE_BITS) return false;
        jpeg->huffman[is_ac][data[0] & 1] = data + 1;
        data += 17 + count;
        size -= 17 + count;
    }
    return size == 0;
}

static bool read_scan_header(Jpeg *jpeg, const Seen *seen, const uint8_t *data, size_t size) {
    if (!seen->frame || size != 4 + 2 * (size_t)jpeg->count || data[0] != jpeg->count) return false;
    for (int i = 0; i < jpeg->count; i++) {
        Component *c = &jpeg->components[i];
        const uint8_t *in_frame = seen->frame + 3 * i, *in_scan = data + 1 + 2 * i;
        if (in_scan[0] != in_frame[0] || in_scan[1] & ~0x11 || in_frame[2] >= 4) return false;
        c->dc = in_scan[1] >> 4;
        c->ac = in_scan[1] & 1;
        c->quantizer = seen->quantizers[in_frame[2]];
        if (!c->quantizer || !jpeg->huffman[0][c->dc] || !jpeg->huffman[1][c->ac]) return false;
    }
    return !memcmp(data + size - 3, "\0\x3f\0", 3);
}

/* Close up the segments in place. They must all be there, and be followed by the end marker. */
static bool gather_segments(Jpeg *jpeg, uint8_t *from, const uint8_t *end) {
    const int units = jpeg->columns * jpeg->rows;
    if (!jpeg->interval) jpeg->interval = units;
    const int segments = (units - 1) / jpeg->interval + 1;
    if (units / 4 > end - from) return false; /* A unit takes at least two bits. */
    if (!(jpeg->bounds = calloc(segments + 1, sizeof *jpeg->bounds))) return false;
    jpeg->data = from;
    uint8_t *to = from, *mark;
    for (int done = 0; (mark = memchr(from, 0xff, end - from)) && mark + 1 < end; from = mark + 2) {
        const int marker = mark[1];
        const size_t length = mark - from + !marker;
        memmove(to, from, length);
        to += length;
        if (!marker) continue;
        jpeg->bounds[++done] = (uint32_t)(to - jpeg->data);
        if (done == segments) return marker == EOI;
        if (marker != RST0 + (done - 1) % 8) return false;
    }
    return false;
}

/* This settles the size of the result, as Pillow's `draft` and an upright turn give it. */
static bool choose_size(Jpeg *jpeg, const Seen *seen, const JpegOptions *options) {
    if ((size_t)jpeg->width * jpeg->height > options->max_pixels) return false;
    jpeg->orientation = options->upright ? jpeg_orientation(&seen->metadata) : 1;
    const bool swaps = jpeg->orientation > 4;
    const int width = swaps ? jpeg->height : jpeg->width, height = swaps ? jpeg->width : jpeg->height;
    const int room = least(width / options->least_width, height / options->least_height);
    int shrink = 8;
    while (shrink > 1 && shrink > least(room, options->most_shrink)) shrink /= 2;
    jpeg->width = (jpeg->width - 1) / shrink + 1;
    jpeg->height = (jpeg->height - 1) / shrink + 1;
    jpeg->source.width = swaps ? jpeg->height : jpeg->width;
    jpeg->source.height = swaps ? jpeg->width : jpeg->height;
    jpeg->source.bands = jpeg->count == 1 ? 1 : 4;

    Component *c = jpeg->components;
    c[0].side = 8 / shrink;
    /* Where it can, libjpeg shrinks chroma less, and then need not upsample it. */
    c[1].side = c[2].side = least(c->side * c->down, 8);
    const bool is_upsampled = c->across * c->side > c[1].side;
    /* libjpeg upsamples a very narrow image in another way. */
    return jpeg->orientation && !(is_upsampled && jpeg->width <= 4);
}

bool jpeg_parse(Jpeg *jpeg, size_t size, const JpegOptions *options) {
    uint8_t *at = jpeg->file, *end = at + size;
    if (size < 2 || at[0] != 0xff || at[1] != SOI) return false;
    Seen seen = {0};
    for (at += 2; end - at >= 4 && at[0] == 0xff;) {
        const int marker = at[1], length = big_endian(at + 2) - 2;
        const uint8_t *data = at + 4;
        if (length < 0 || length > end - data) return false;
        at += 4 + length;
        bool ok = marker == COM;
        if (marker == SOS) {
            return read_scan_header(jpeg, &seen, data, length) &&
                   choose_size(jpeg, &seen, options) && gather_segments(jpeg, at, end);
        } else if (marker == SOF0 || marker == SOF1) {
            ok = read_frame(jpeg, &seen, data, length);
        } else if (marker == DQT) {
            ok = read_quantizers(&seen, data, length);
        } else if (marker == DHT) {
            ok = read_huffman(jpeg, data, length);
        } else if (marker == DRI && length == 2) {
            jpeg->interval = big_endian(data);
            ok = true;
        } else if (marker >= APP0 && marker <= APP15) {
            ok = jpeg_read_metadata(&seen.metadata, marker, data, length);
        }
        if (!ok) return false;
    }
    return false;
}
