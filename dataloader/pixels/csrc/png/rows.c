/* From a PNG file's inflated rows to pixels. A filter looks only up and to the left, so nothing
 * below a box or to its right is touched. */
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"
#include "png/png.h"

#define MAX_STEP 8

/* Compilers turn choices into branches here, which the CPU would guess wrongly half of the time. */
INLINE int if_less(int a, int b, int then, int otherwise) {
    return otherwise ^ ((then ^ otherwise) & ((a - b) >> 31));
}

/* Each pixel waits for the one before it, so the chain of steps from `left` is kept short. Which of
 * the three is nearest to left + up - corner shows in where `mirror` lies. */
INLINE int paeth(int left, int up, int corner) {
    const int mirror = 3 * corner - up - left, low = least(left, up), high = most(left, up);
    return if_less(low, mirror, if_less(mirror, high, corner, low), high);
}

/* With a constant step, the bytes of the pixel to the left stay in registers. */
INLINE void undo_along(const int filter, const size_t step, const uint8_t *restrict in,
                       const uint8_t *restrict up, size_t size, uint8_t *restrict out) {
    int left[MAX_STEP] = {0}, corner[MAX_STEP] = {0};
    for (size_t at = 0; at < size; at += step)
#pragma GCC unroll 8
        for (size_t i = 0; i < step; i++) {
            const int above = filter == PNG_SUB ? 0 : up[at + i];
            const int guess = filter == PNG_SUB       ? left[i]
                              : filter == PNG_AVERAGE ? (left[i] + above) >> 1
                                                      : paeth(left[i], above, corner[i]);
            out[at + i] = left[i] = (uint8_t)(in[at + i] + guess);
            corner[i] = above;
        }
}

INLINE void undo_with_step(const size_t step, const uint8_t *stored, const uint8_t *up, size_t size,
                           uint8_t *out) {
    if (*stored == PNG_SUB)
        undo_along(PNG_SUB, step, stored + 1, up, size, out);
    else if (*stored == PNG_AVERAGE)
        undo_along(PNG_AVERAGE, step, stored + 1, up, size, out);
    else
        undo_along(PNG_PAETH, step, stored + 1, up, size, out);
}

/* This gives the first `size` bytes of row `y`. `up` has those of the row above. */
static void undo_filter(const Png *png, int y, const uint8_t *restrict up, size_t size, uint8_t *restrict out) {
    const uint8_t *stored = png->rows + y * png->pitch;
    if (*stored == PNG_NONE) {
        memcpy(out, stored + 1, size);
    } else if (*stored == PNG_UP) {
        for (size_t i = 0; i < size; i++) out[i] = stored[1 + i] + up[i];
    } else {
        switch (png->step) {
        case 1: undo_with_step(1, stored, up, size, out); break;
        case 2: undo_with_step(2, stored, up, size, out); break;
        case 3: undo_with_step(3, stored, up, size, out); break;
        case 4: undo_with_step(4, stored, up, size, out); break;
        case 6: undo_with_step(6, stored, up, size, out); break;
        default: undo_with_step(MAX_STEP, stored, up, size, out);
        }
    }
}

void png_unfilter(const Png *png, uint8_t *out) {
    const size_t size = png->pitch - 1;
    memset(out, 0, size);
    for (int y = 0; y < png->source.height; y++, out += size) undo_filter(png, y, out, size, out + size);
}

/* This rounds to the nearest level, as Pillow's `paste` does. */
INLINE uint8_t on_white(unsigned level, unsigned alpha) {
    return (uint8_t)((level * alpha + 255 * (255 - alpha) + 127) / 255);
}

/* This unpacks to grey or RGBX. It fails for an index that the palette lacks. */
static bool unpack(const Png *png, const uint8_t *restrict in, size_t count, uint8_t *restrict out) {
    int top = 0;
    switch (png->colour) {
    case PNG_RGB:
        best_loops->spread(in, (int)count, out);
        return true;
    case PNG_PALETTE:
        for (size_t x = 0; x < count; x++) top = most(top, in[x]);
        for (size_t x = 0; x < count; x++) memcpy(out + x * 4, png->palette[in[x]], 4);
        return top < png->colours;
    case PNG_GREY_ALPHA:
        for (size_t x = 0; x < count; x++) out[x] = on_white(in[2 * x], png->on_white ? in[2 * x + 1] : 255);
        return true;
    default:
        memcpy(out, in, count * png->step);
        for (size_t x = 0; png->colour == PNG_RGBA && png->on_white && x < count; x++)
            for (int b = 0; b < 3; b++) out[4 * x + b] = on_white(in[4 * x + b], in[4 * x + 3]);
        return true;
    }
}

bool png_read(const LazyImage *source, Box box, uint8_t *out, size_t stride) {
    const Png *png = (const Png *)source;
    const size_t size = (box.left + box.width) * png->step, room = size + 4; /* `spread` reads on. */
    uint8_t *lines = png->bits == 8 ? calloc(2, room) : NULL;
    bool ok = lines != NULL;
    int y = box.top;
    while (y && png->rows[y * png->pitch] > PNG_SUB) y--; /* The others need the row above. */
    for (; ok && y < box.top + box.height; y++) {
        uint8_t *line = lines + y % 2 * room;
        undo_filter(png, y, lines + (y + 1) % 2 * room, size, line);
        if (y >= box.top) ok = unpack(png, line + box.left * png->step, box.width, out + (y - box.top) * stride);
    }
    free(lines);
    return ok;
}
