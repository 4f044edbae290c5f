/* One image, from its source pixels to its place in the batch. */
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

static bool reserve(Workspace *space, size_t size) {
    if (size <= space->scratch_size) return true;
    free(space->scratch);
    space->scratch = malloc(size);
    space->scratch_size = space->scratch ? size : 0;
    return space->scratch != NULL;
}

static void mirror(const uint8_t *restrict in, size_t width, int bands, uint8_t *restrict out) {
    if (bands == 1)
        for (size_t x = 0; x < width; x++) out[x] = in[width - 1 - x];
    else
        for (size_t x = 0; x < width; x++) memcpy(out + x * 4, in + (width - 1 - x) * 4, 4);
}

bool render(Workspace *space, const Loops *loops, const Format *format, const Picture *p,
            uint8_t *out) {
    const int bands = p->bands, width = format->width, height = format->height;
    const bool resize_x = p->box_width != p->scaled_width;
    const bool resize_y = p->box_height != p->scaled_height;
    const bool vertical_first = resize_x && resize_y && p->vertical_first;
    Axis *ax = &space->x, *ay = &space->y;
    AxisKey kx = {format->filter, p->box_width, p->scaled_width, p->x, width, bands == 1 ? 8 : 2};
    AxisKey ky = {format->filter, p->box_height, p->scaled_height, p->y, height, 1};
    if ((resize_x && !axis_prepare(ax, kx)) || (resize_y && !axis_prepare(ay, ky))) return false;

    /* Only the source pixels that reach the window are read. */
    size_t stride = (size_t)p->width * bands;
    const uint8_t *in = p->pixels + (p->top + (resize_y ? ay->low : p->y)) * stride +
                        (size_t)(p->left + (resize_x ? ax->low : p->x)) * bands;
    const int rows = resize_y && !vertical_first ? ay->span : height;

    const size_t pitch = (size_t)width * bands;
    const size_t wide_size = resize_x ? rows * pitch : 0;
    const size_t tall_pitch = vertical_first ? (size_t)ax->span * bands : 0;
    if (!reserve(space, 2 * pitch + wide_size + height * tall_pitch)) return false;
    uint8_t *line = space->scratch, *mirrored = line + pitch;
    uint8_t *wide = mirrored + pitch, *tall = wide + wide_size;

    if (vertical_first) {
        for (int y = 0; y < height; y++)
            loops->vertical(ay, y, in, stride, tall_pitch, tall + y * tall_pitch);
        in = tall;
        stride = tall_pitch;
    }
    if (resize_x) {
        loops->horizontal(ax, bands, in, stride, rows, wide);
        in = wide;
        stride = pitch;
    }
    for (int y = 0; y < height; y++) {
        const uint8_t *row = line;
        if (resize_y && !vertical_first)
            loops->vertical(ay, y, in, stride, pitch, line);
        else
            row = in + y * stride;
        if (p->flip) {
            mirror(row, width, bands, mirrored);
            row = mirrored;
        }
        loops->write(format, bands, row, y, out);
    }
    return true;
}

void workspace_clear(Workspace *space) {
    axis_clear(&space->x);
    axis_clear(&space->y);
    free(space->scratch);
}
