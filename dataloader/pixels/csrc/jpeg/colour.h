/* From the samples of each component to rows of pixels: chroma upsampling and colour. */

#define MARGIN 64 /* Vectors may reach this many bytes past either end of a plane's row. */

/* This holds one component's samples in the wanted columns, for the last two rows of units. */
typedef struct {
    uint8_t *samples;
    size_t pitch;
    int blocks;        /* A row has this many blocks. */
    int rows;          /* This many rows are held. */
    int left;          /* This is the first column that is held. */
    int width, height; /* This is the size of the whole component. */
    Quad quantizer;
} Plane;

INLINE uint8_t *row_of(const Plane *plane, int y) {
    return plane->samples + (y & (plane->rows - 1)) * plane->pitch + MARGIN;
}

/* These say how many pixels a chroma sample covers. It is 1 or 2. */
INLINE int chroma_across(const Jpeg *jpeg) {
    const Component *c = jpeg->components;
    return jpeg->count == 1 ? 1 : c->across * c->side / c[1].side;
}

INLINE int chroma_down(const Jpeg *jpeg) {
    const Component *c = jpeg->components;
    return jpeg->count == 1 ? 1 : c->down * c->side / c[1].side;
}

/* For upsampling, the image's first and last columns count as their own neighbours. */
static void repeat_edges(const Plane *plane, int top, int side) {
    const int end = plane->width - plane->left;
    for (int y = top; y < top + side; y++) {
        uint8_t *row = row_of(plane, y);
        row[-1] = row[0];
        if (end <= plane->blocks * side) row[end] = row[end - 1];
    }
}

/* Of four parts across, `next` come from the neighbour. Down, it is one of four. */
INLINE Words upsample(const uint8_t *near, const uint8_t *far, int next, Words rounding) {
    const Words sum =
        load_stretched(near, 3 * (4 - next), 3 * next) + load_stretched(far, 4 - next, next);
    return (sum + rounding) >> 4;
}

/* Whole multiples are split off the factors to fit 16 bits. */
INLINE void write_colour(Words y, Words cb, Words cr, uint8_t *out) {
    cb -= 128;
    cr -= 128;
    const Words green = y - cr + narrow(plus(dot(cb, -22554, cr, 18734), 1 << 15), 16);
    store_pixels(y + cr + times_fraction(cr, 13173), green, y + cb + cb + times_fraction(cb, -7471),
                 out);
}

static void write_pixels(const Jpeg *jpeg, const Plane *planes, Box box, int y, uint8_t *out) {
    const uint8_t *luma = row_of(planes, y) + box.left - planes->left;
    if (jpeg->count == 1) {
        memcpy(out, luma, box.width);
    } else if (chroma_across(jpeg) == 1) {
        const uint8_t *cb = row_of(planes + 1, y) + box.left - planes->left;
        const uint8_t *cr = row_of(planes + 2, y) + box.left - planes->left;
        for (int x = 0; x < box.width; x += LANES)
            write_colour(load_samples(luma + x), load_samples(cb + x), load_samples(cr + x),
                         out + x * 4);
    } else {
        const bool tall = chroma_down(jpeg) == 2;
        const int near = tall ? y / 2 : y, at = box.left / 2 - planes[1].left;
        const int far = !tall ? y : y % 2 ? least(near + 1, planes[1].height - 1) : most(near - 1, 0);
        /* At an eighth of the size, libjpeg only repeats each sample. */
        const int next = jpeg->components->side > 1;
        const Words even = (Words){0} + (int16_t)(tall ? 8 : 4);
        const Words rounding = zip_low(even, (Words){0} + (int16_t)(tall ? 7 : 8));
        const uint8_t *cb = row_of(planes + 1, near) + at, *far_cb = row_of(planes + 1, far) + at;
        const uint8_t *cr = row_of(planes + 2, near) + at, *far_cr = row_of(planes + 2, far) + at;
        for (int x = 0; x < box.width; x += LANES)
            write_colour(load_samples(luma + x), upsample(cb + x / 2, far_cb + x / 2, next, rounding),
                         upsample(cr + x / 2, far_cr + x / 2, next, rounding), out + x * 4);
    }
}
