/* From a JPEG file's data to the pixels of a box, one row of units at a time. This is compiled once
 * for each `words_*.h`. */
#include "jpeg/huffman.h"

#include "jpeg/blocks.h"
#include "jpeg/colour.h"
#include "jpeg/turns.h"

/* This finds the units that a box needs. Upsampling looks one chroma sample further. */
static Box units_under(const Jpeg *jpeg, Box box) {
    const Component *luma = jpeg->components;
    const int width = luma->across * luma->side, height = luma->down * luma->side;
    const int more_x = chroma_across(jpeg) - 1, more_y = chroma_down(jpeg) - 1;
    const int left = most(box.left - more_x, 0) / width, top = most(box.top - more_y, 0) / height;
    const int right = least((box.left + box.width - 1 + more_x) / width + 1, jpeg->columns);
    const int bottom = least((box.top + box.height - 1 + more_y) / height + 1, jpeg->rows);
    return (Box){left, top, right - left, bottom - top};
}

INLINE size_t quads_in(const Plane *plane) { return (plane->blocks + 3) / 4; }

/* This lays out the planes and the strip in one allocation, which it returns. */
static void *make_room(const Jpeg *jpeg, Box units, Plane *planes, Strip strip) {
    size_t size = 64;
    for (int i = 0; i < jpeg->count; i++) {
        const Component *c = &jpeg->components[i];
        Plane *p = &planes[i];
        p->blocks = units.width * c->across;
        p->pitch = (quads_in(p) * 4 * c->side + 31) / 32 * 32 + 2 * MARGIN;
        p->rows = 2 * c->down * c->side;
        p->left = units.left * c->across * c->side;
        p->width = (jpeg->width - 1) / (i ? chroma_across(jpeg) : 1) + 1;
        p->height = (jpeg->height - 1) / (i ? chroma_down(jpeg) : 1) + 1;
        int16_t *steps = (int16_t *)p->quantizer;
        for (int k = 0; k < 64; k++)
            for (int at = 0; at < QUAD_WIDTH; at += 8) steps[jpeg_places[k] + at] = c->quantizer[k];
        size += p->pitch * p->rows + c->down * quads_in(p) * sizeof(Quad);
    }
    uint8_t *room = calloc(size, 1);
    if (!room) return NULL;
    uint8_t *next = room + -(uintptr_t)room % 64;
    for (int i = 0; i < jpeg->count; i++) {
        for (int y = 0; y < jpeg->components[i].down; y++, next += quads_in(&planes[i]) * sizeof(Quad))
            strip[i][y] = (Quad *)next;
        planes[i].samples = next;
        next += planes[i].pitch * planes[i].rows;
    }
    return room;
}

/* This turns the strip into samples, which belong to this row of units. */
static bool fill_planes(const Jpeg *jpeg, Strip strip, const Plane *planes, int row) {
    for (int i = 0; i < jpeg->count; i++) {
        const Component *c = &jpeg->components[i];
        const Plane *p = &planes[i];
        for (int n = 0; n < c->down; n++) {
            uint8_t *out = row_of(p, (row * c->down + n) * c->side);
            if (!inverse_dct(c->side, strip[i][n], p->blocks, &p->quantizer, out, p->pitch))
                return false;
        }
        if (i && chroma_across(jpeg) == 2) repeat_edges(p, row * c->side, c->side);
    }
    return true;
}

static bool read_jpeg(const LazyImage *source, Box wanted, uint8_t *out, size_t stride) {
    const Jpeg *jpeg = (const Jpeg *)source;
    const Component *luma = jpeg->components;
    Turn turn;
    bool ok = turn_start(&turn, jpeg, wanted, out, stride);
    const Box box = turn.box, units = units_under(jpeg, box);
    Plane planes[3];
    Strip strip;
    void *room = make_room(jpeg, units, planes, strip);
    Scan *scan = malloc(sizeof *scan);
    ok = ok && room && scan;
    if (ok) scan_start(scan, jpeg, units.top || units.width < jpeg->columns || luma->side == 1);

    const int last = units.top + units.height - 1, bottom = box.top + box.height;
    int skip = units.top * jpeg->columns + units.left;
    for (int row = units.top, y = box.top; ok && row <= last; row++) {
        ok = scan_skip(scan, skip) && scan_decode(scan, units.width, strip) &&
             fill_planes(jpeg, strip, planes, row);
        skip = jpeg->columns - units.width;
        /* A unit's last row of pixels may need the chroma below it. */
        const int ready = row == last ? bottom : least((row + 1) * luma->down * luma->side - 1, bottom);
        for (; ok && y < ready; y++) {
            write_pixels(jpeg, planes, box, y, turn_row(&turn));
            turn_advance(&turn);
        }
    }
    free(scan);
    free(room);
    free(turn.band);
    return ok;
}
