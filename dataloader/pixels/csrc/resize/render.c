/* One image, from its source pixels to its place in the batch. */
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"

static void mirror(const uint8_t *restrict in, size_t width, int bands, uint8_t *restrict out) {
    if (bands == 1)
        for (size_t x = 0; x < width; x++) out[x] = in[width - 1 - x];
    else
        for (size_t x = 0; x < width; x++) memcpy(out + x * 4, in + (width - 1 - x) * 4, 4);
}

static void emit(const Loops *loops, const Format *format, int bands, const uint8_t *row, int y,
                 uint8_t *out) {
    const size_t pitch = (size_t)format->width * bands;
    if (format->table)
        loops->write(format, bands, row, y, out);
    else
        memcpy(out + y * pitch, row, pitch);
}

/* This finds the part of the scaled image that the window shows. It may be empty. */
static Box visible(const Format *format, const View *v) {
    const int left = most(v->window.left, 0), top = most(v->window.top, 0);
    const int width = least(v->window.left + format->width, v->scaled_width) - left;
    const int height = least(v->window.top + format->height, v->scaled_height) - top;
    return width > 0 && height > 0 ? (Box){left, top, width, height} : (Box){0};
}

static Outcome render_window(Workspace *space, const Loops *loops, const Format *format,
                             const Picture *p, uint8_t *out) {
    const int bands = p->bands;
    const View *v = &p->view;
    const Box seen = visible(format, v);
    const bool resize_x = seen.width && (v->box.width != v->scaled_width || v->across.length);
    const bool resize_y = seen.width && (v->box.height != v->scaled_height || v->down.length);
    const bool vertical_first = resize_x && resize_y && p->vertical_first;
    Axis *ax = &space->x, *ay = &space->y;
    AxisKey kx = {v->filter, v->box.width, v->scaled_width, seen.left, seen.width, v->coarse,
                  bands == 1 ? 8 : 2, v->across, loops->wants_digits && bands > 1};
    AxisKey ky = {v->filter, v->box.height, v->scaled_height, seen.top, seen.height, v->coarse, 1,
                  v->down, loops->wants_digits};
    if ((resize_x && !axis_prepare(ax, kx)) || (resize_y && !axis_prepare(ay, ky))) return NO_MEMORY;

    /* Only the source pixels that reach the window are read. */
    const Box used = {v->box.left + (resize_x ? ax->low : seen.left),
                      v->box.top + (resize_y ? ay->low : seen.top),
                      resize_x ? ax->span : seen.width, resize_y ? ay->span : seen.height};
    const int rows = vertical_first ? seen.height : used.height;

    const size_t line_size = (size_t)format->width * bands, pitch = (size_t)seen.width * bands;
    const size_t wide_size = resize_x ? rows * pitch : 0;
    const size_t tall_pitch = vertical_first ? (size_t)used.width * bands : 0;
    size_t stride = (size_t)(p->pixels ? p->width : used.width + 1 + LAZY_SLACK) * bands;
    const size_t read_size = p->pixels ? 0 : used.height * stride;
    if (!reserve(&space->scratch, 3 * line_size + wide_size + rows * tall_pitch + read_size))
        return NO_MEMORY;
    uint8_t *black = space->scratch.bytes, *line = black + line_size, *mirrored = line + line_size;
    uint8_t *wide = mirrored + line_size, *tall = wide + wide_size, *read = tall + rows * tall_pitch;
    memset(black, 0, 2 * line_size);

    const uint8_t *in = read;
    if (p->pixels) {
        in = p->pixels + used.top * stride + (size_t)used.left * bands;
    } else if (seen.width) {
        const int odd = used.left % 2;
        const Box box = {used.left - odd, used.top, used.width + odd, used.height};
        const double start = now();
        const bool ok = p->source->read(p->source, box, read, stride);
        const double seconds = now() - start;
        space->reading += seconds;
        space->decoding += seconds;
        if (!ok) return DECLINED;
        in += odd * bands;
    }
    if (vertical_first) {
        for (int y = 0; y < rows; y++)
            loops->vertical(ay, y, in, stride, tall_pitch, tall + y * tall_pitch);
        in = tall;
        stride = tall_pitch;
    }
    if (resize_x) {
        loops->horizontal(ax, bands, in, stride, rows, wide);
        in = wide;
        stride = pitch;
    }
    for (int y = 0; y < format->height; y++) {
        const int at = v->window.top + y - seen.top;
        const uint8_t *row = line;
        if (at < 0 || at >= seen.height)
            row = black;
        else if (resize_y && !vertical_first)
            loops->vertical(ay, at, in, stride, pitch, line + (seen.left - v->window.left) * bands);
        else if (pitch < line_size)
            memcpy(line + (seen.left - v->window.left) * bands, in + at * stride, pitch);
        else
            row = in + at * stride;
        if (v->flip) {
            mirror(row, format->width, bands, mirrored);
            row = mirrored;
        }
        emit(loops, format, bands, row, y, out);
    }
    return RENDERED;
}

Outcome paint(Workspace *space, const Loops *loops, const Picture *p) {
    Canvas *canvas = &space->canvas;
    const Format raw = {.width = p->view.window.width, .height = p->view.window.height};
    if (!reserve(&canvas->pixels, (size_t)raw.width * raw.height * 4)) return NO_MEMORY;
    canvas->width = raw.width;
    canvas->height = raw.height;
    canvas->bands = p->bands;
    canvas->has_table = false;
    Outcome outcome = render_window(space, loops, &raw, p, canvas->pixels.bytes);
    for (int i = 0; outcome == RENDERED && i < p->effect_count; i++) {
        const EffectKind *kind = p->effects[i].kind;
        const double start = now();
        outcome = kind->run(canvas, &p->effects[i]);
        space->effect_seconds[kind - loops->effects->kinds] += now() - start;
    }
    if (outcome == RENDERED && canvas->has_table) loops->effects->apply_table(canvas);
    return outcome;
}

Outcome render(Workspace *space, const Loops *loops, const Format *format, const Picture *p,
               uint8_t *out) {
    if (!p->effect_count) return render_window(space, loops, format, p, out);
    const Outcome outcome = paint(space, loops, p);
    const Canvas *canvas = &space->canvas;
    const size_t pitch = (size_t)canvas->width * canvas->bands;
    for (int y = 0; outcome == RENDERED && y < canvas->height; y++)
        emit(loops, format, canvas->bands, canvas->pixels.bytes + y * pitch, y, out);
    return outcome;
}

void workspace_clear(Workspace *space) {
    free(space->x.memory.bytes);
    free(space->y.memory.bytes);
    free(space->scratch.bytes);
    free(space->canvas.pixels.bytes);
    free(space->canvas.spare.bytes);
    free(space->canvas.lines.bytes);
}
