/* The effects that move pixels. Where a result has no source pixel, it gets the fill colour. */

/* This returns where to write the result, or NULL when memory runs out. */
static uint8_t *begin_warp(Canvas *c, const Effect *e) {
    apply_table(c);
    const bool is_grey = e->fill[0] == e->fill[1] && e->fill[1] == e->fill[2];
    return is_grey || give_colour(c) ? spare_for(c, e) : NULL;
}

/* With a constant number of bands, each copy of a pixel is one instruction. */
#define FOR_BANDS(c, loop, ...) ((c)->bands == 1 ? loop(1, __VA_ARGS__) : loop(4, __VA_ARGS__))

INLINE void pick_rows(const int bands, Canvas c, Effect e, const int64_t *places, uint8_t *out) {
    /* Mostly the middle of a row is a run of neighbours, which one call copies. */
    int start = e.width / 2, end = start;
    while (end < e.width && places[start] >= 0 && places[end] == places[start] + end - start) end++;
    while (end > start && start && places[start] > 0 && places[start - 1] == places[start] - 1) start--;
    for (int y = 0; y < e.height; y++, out += (size_t)e.width * bands) {
        const int64_t row = places[e.width + y];
        const int run = row < 0 ? 0 : end - start;
        if (run) memcpy(out + start * bands, c.pixels.bytes + (row + places[start]) * bands, run * bands);
        for (int side = 0; side < 2; side++)
            for (int x = side ? start + run : 0; x < (side ? e.width : start); x++) {
                const bool is_outside = (row | places[x]) < 0;
                const uint8_t *from = is_outside ? e.fill : c.pixels.bytes + (row + places[x]) * bands;
                memcpy(out + x * bands, from, bands);
            }
    }
}

/* The data has the source column of each column, and then the source row of each row. If the first
 * number is set, columns come from rows and rows from columns. */
static Outcome pick(Canvas *c, const Effect *e) {
    const size_t count = (size_t)e->width + e->height;
    if (e->size != count * sizeof(int64_t)) return INVALID;
    uint8_t *out = begin_warp(c, e);
    if (!out || !reserve(&c->lines, e->size)) return NO_MEMORY;
    int64_t *places = memcpy(c->lines.bytes, e->data, e->size);
    for (size_t i = 0; i < count; i++) {
        const bool is_column = (i < (size_t)e->width) == !e->numbers[0];
        const bool is_inside = places[i] >= 0 && places[i] < (is_column ? c->width : c->height);
        places[i] = is_inside ? places[i] * (is_column ? 1 : c->width) : -1;
    }
    FOR_BANDS(c, pick_rows, *c, *e, places, out);
    return take_spare(c, e);
}

INLINE void nearest_rows(const int bands, Canvas c, Effect e, const int64_t *m, uint8_t *out) {
    const int64_t right_x = m[0], right_y = m[3];
    for (int y = 0; y < e.height; y++) {
        int64_t at_x = m[2] + y * m[1], at_y = m[5] + y * m[4];
        for (int x = 0; x < e.width; x++, out += bands, at_x += right_x, at_y += right_y) {
            const uint64_t column = (uint64_t)at_x >> 16, row = (uint64_t)at_y >> 16;
            const bool is_inside = column < (uint64_t)c.width && row < (uint64_t)c.height;
            memcpy(out, is_inside ? c.pixels.bytes + (row * c.width + column) * bands : e.fill, bands);
        }
    }
}

/* The numbers are an affine matrix in units of 2^-16 pixels. */
static Outcome warp_nearest(Canvas *c, const Effect *e) {
    int64_t matrix[6];
    for (int i = 0; i < 6; i++) {
        if (!(fabs(e->numbers[i]) <= 0x1p31)) return INVALID;
        matrix[i] = (int64_t)e->numbers[i];
    }
    uint8_t *out = begin_warp(c, e);
    if (!out) return NO_MEMORY;
    FOR_BANDS(c, nearest_rows, *c, *e, matrix, out);
    return take_spare(c, e);
}

/* Pillow interpolates in doubles and cuts the fraction off, so nothing coarser gives its levels. */
typedef double Colour __attribute__((vector_size(32)));

#ifdef EFFECTS_USE_AVX2
INLINE Colour load_colour(const int bands, const uint8_t *in) {
    int pixel = 0;
    memcpy(&pixel, in, bands);
    return _mm256_cvtepi32_pd(_mm_cvtepu8_epi32(_mm_cvtsi32_si128(pixel)));
}

INLINE void store_colour(const int bands, Colour colour, uint8_t *out) {
    const __m128i whole = _mm256_cvttpd_epi32(colour), words = _mm_packs_epi32(whole, whole);
    const int pixel = _mm_cvtsi128_si32(_mm_packus_epi16(words, words));
    memcpy(out, &pixel, bands);
}
#else
INLINE Colour load_colour(const int bands, const uint8_t *in) {
    return bands == 1 ? (Colour){in[0]} : (Colour){in[0], in[1], in[2], 255};
}

INLINE void store_colour(const int bands, Colour colour, uint8_t *out) {
    for (int b = 0; b < bands; b++) out[b] = (uint8_t)clamp((int)colour[b], 0, 255);
}
#endif

INLINE Colour multiply_add(Colour a, double b, Colour c) {
#ifdef __aarch64__
    return (Colour){fma(a[0], b, c[0]), fma(a[1], b, c[1]), fma(a[2], b, c[2]), fma(a[3], b, c[3])};
#else
    return MULTIPLY_ADD(a, b, c);
#endif
}

/* The result lies `share` of the way between the middle two of two or four values. */
INLINE Colour interpolate(const int taps, const Colour *v, double share) {
    if (taps == 2) return multiply_add(v[1] - v[0], share, v[0]);
    const Colour cubic = v[1] - v[0] - v[2] + v[3], square = 2.0 * (v[0] - v[1]) + v[2] - v[3];
    const Colour slope = multiply_add(multiply_add(cubic, share, square), share, v[2] - v[0]);
    return multiply_add(slope, share, v[1]);
}

/* For a stretch of results, these are the source pixel whose centre comes just before each, and the
 * way on from there. Finding them apart from the colours lets both loops use vectors. */
#define STRETCH 64
#define OUTSIDE (-2)
typedef struct {
    int left[STRETCH], top[STRETCH];
    double right[STRETCH], down[STRETCH];
} Places;

static void find_places(const double *m, int first, int y, double width, double height,
                        Places *restrict p) {
    for (int i = 0; i < STRETCH; i++) {
        const double at_x = MULTIPLY_ADD(m[0], first + i + 0.5, m[1] * (y + 0.5)) + m[2];
        const double at_y = MULTIPLY_ADD(m[3], first + i + 0.5, m[4] * (y + 0.5)) + m[5];
        const double left = floor(at_x - 0.5), top = floor(at_y - 0.5);
        const bool is_inside = (at_x >= 0) & (at_x < width) & (at_y >= 0) & (at_y < height);
        p->left[i] = (int)(is_inside ? left : OUTSIDE);
        p->top[i] = (int)(is_inside ? top : OUTSIDE);
        p->right[i] = at_x - 0.5 - left;
        p->down[i] = at_y - 0.5 - top;
    }
}

/* `in` is the first of `taps` pixels in the first of `taps` rows. */
INLINE Colour sample(const int bands, const int taps, const uint8_t *in, size_t pitch, double right,
                     double down) {
    Colour across[4], along[4];
    /* A shear or a shift hits whole pixels along one axis, where no neighbour has any weight. */
    if (down == 0 || right == 0) {
        const size_t step = down == 0 ? (size_t)bands : pitch;
        in += (taps / 2 - 1) * (pitch + bands - step);
        for (int t = 0; t < taps; t++) along[t] = load_colour(bands, in + t * step);
        return interpolate(taps, along, right + down);
    }
#pragma GCC unroll 4
    for (int row = 0; row < taps; row++, in += pitch) {
        for (int t = 0; t < taps; t++) across[t] = load_colour(bands, in + t * bands);
        along[row] = interpolate(taps, across, right);
    }
    return interpolate(taps, along, down);
}

INLINE void smooth_rows(const int bands, const int taps, Canvas c, Effect e, uint8_t *out) {
    const size_t pitch = (size_t)c.width * bands;
    Places p;
    for (int y = 0; y < e.height; y++)
        for (int x = 0; x < e.width; x++, out += bands) {
            const int i = x % STRETCH;
            if (!i) find_places(e.numbers, x, y, c.width, c.height, &p);
            const int left = p.left[i] + 1 - taps / 2, top = p.top[i] + 1 - taps / 2;
            if ((left | top | (c.width - taps - left) | (c.height - taps - top)) >= 0) {
                const uint8_t *in = c.pixels.bytes + top * pitch + left * bands;
                store_colour(bands, sample(bands, taps, in, pitch, p.right[i], p.down[i]), out);
            } else if (p.left[i] == OUTSIDE) {
                memcpy(out, e.fill, bands);
            } else { /* Beyond the border, its pixels are repeated. */
                uint8_t in[4 * 4 * 4];
                for (int t = 0; t < taps * taps; t++) {
                    const size_t row = clamp(top + t / taps, 0, c.height - 1);
                    const size_t column = clamp(left + t % taps, 0, c.width - 1);
                    memcpy(in + t * bands, c.pixels.bytes + row * pitch + column * bands, bands);
                }
                store_colour(bands, sample(bands, taps, in, taps * bands, p.right[i], p.down[i]), out);
            }
        }
}

/* For these two, the numbers are the matrix that leads from the result to the source. */
static Outcome warp_bilinear(Canvas *c, const Effect *e) {
    uint8_t *out = begin_warp(c, e);
    if (!out) return NO_MEMORY;
    FOR_BANDS(c, smooth_rows, 2, *c, *e, out);
    return take_spare(c, e);
}

static Outcome warp_bicubic(Canvas *c, const Effect *e) {
    uint8_t *out = begin_warp(c, e);
    if (!out) return NO_MEMORY;
    FOR_BANDS(c, smooth_rows, 4, *c, *e, out);
    return take_spare(c, e);
}
