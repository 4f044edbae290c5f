/* The effects that change colours. Grey pixels stay grey until an effect gives them colour. */

INLINE uint32_t luma(uint32_t pixel) {
    const uint32_t red = pixel & 255, green = pixel >> 8 & 255, blue = pixel >> 16 & 255;
    return (red * 19595 + green * 38470 + blue * 7471 + 0x8000) >> 16;
}

static void apply_table(Canvas *c) {
    if (!c->has_table) return;
    c->has_table = false;
    const size_t count = pixel_count(c);
    uint32_t wide[3][256];
    for (int level = 0; level < 256; level++) {
        wide[0][level] = c->table[0][level] | OPAQUE;
        wide[1][level] = c->table[1][level] << 8;
        wide[2][level] = c->table[2][level] << 16;
    }
    uint8_t *at = c->pixels.bytes;
    if (c->bands == 1) {
        for (size_t i = 0; i < count; i++) at[i] = (uint8_t)wide[0][at[i]];
        return;
    }
    for (size_t i = 0; i < count; i++, at += 4)
        *(uint32_t *)at = wide[0][at[0]] | wide[1][at[1]] | wide[2][at[2]];
}

/* A table that is still waiting is alike for all bands, so it holds for the new ones too. */
static bool give_colour(Canvas *c) {
    if (c->bands == 4) return true;
    const Effect same = {.width = c->width, .height = c->height};
    uint32_t *restrict out = (uint32_t *)spare_for(c, &same);
    if (!out) return false;
    const uint8_t *restrict in = c->pixels.bytes;
    const size_t count = pixel_count(c);
    for (size_t i = 0; i < count; i++) out[i] = in[i] * 0x010101u | OPAQUE;
    c->bands = 4;
    take_spare(c, &same);
    return true;
}

/* Band b is mapped by the 256 levels from `levels + b * step` on. */
static Outcome fold_table(Canvas *c, const uint8_t *levels, size_t step) {
    for (int b = 0; b < 3; b++, levels += step)
        for (int i = 0; i < 256; i++) c->table[b][i] = levels[c->has_table ? c->table[b][i] : i];
    c->has_table = true;
    return RENDERED;
}

static Outcome map_levels(Canvas *c, const Effect *e) {
    if (e->size == 256) return fold_table(c, e->data, 0);
    if (e->size != 3 * 256) return INVALID;
    return give_colour(c) ? fold_table(c, e->data, 256) : NO_MEMORY;
}

static Outcome fold_blend(Canvas *c, int base, double factor) {
    if (!is_factor(factor)) return INVALID;
    uint8_t levels[256];
    for (int i = 0; i < 256; i++) levels[i] = (uint8_t)blend(base, i, (float)factor);
    return fold_table(c, levels, 0);
}

static Outcome brightness(Canvas *c, const Effect *e) { return fold_blend(c, 0, e->numbers[0]); }

static Outcome contrast(Canvas *c, const Effect *e) {
    apply_table(c);
    uint64_t total = 0;
    const size_t width = c->width;
    for (int y = 0; y < c->height; y++) {
        const uint8_t *row = c->pixels.bytes + y * width * c->bands;
        uint32_t sum = 0; /* A row has at most 2^24 pixels. */
        if (c->bands == 1)
            for (size_t x = 0; x < width; x++) sum += row[x];
        else
            for (size_t x = 0; x < width; x++) sum += luma(((const uint32_t *)row)[x]);
        total += sum;
    }
    return fold_blend(c, (int)((double)total / pixel_count(c) + 0.5), e->numbers[0]);
}

/* `find` makes a band's table from its histogram and its lowest and highest level. */
static Outcome fold_by_histogram(Canvas *c, void (*find)(const size_t *, int, int, uint8_t *)) {
    size_t stored[3][256] = {{0}};
    const size_t count = pixel_count(c);
    const uint8_t *at = c->pixels.bytes;
    if (c->bands == 1)
        for (size_t i = 0; i < count; i++) stored[0][at[i]]++;
    else
        for (size_t i = 0; i < count; i++, at += 4)
            for (int b = 0; b < 3; b++) stored[b][at[b]]++;
    uint8_t levels[3][256];
    for (int b = 0; b < least(c->bands, 3); b++) {
        size_t counts[256] = {0};
        for (int i = 0; i < 256; i++) {
            counts[c->has_table ? c->table[b][i] : i] += stored[b][i];
            levels[b][i] = (uint8_t)i;
        }
        int low = 0, high = 255;
        while (!counts[low]) low++;
        while (!counts[high]) high--;
        if (low < high) find(counts, low, high, levels[b]);
    }
    return fold_table(c, (const uint8_t *)levels, c->bands == 1 ? 0 : 256);
}

static void stretch(const size_t *counts, int low, int high, uint8_t *levels) {
    const double gain = 255.0 / (high - low);
    for (int i = 0; i < 256; i++) levels[i] = (uint8_t)clamp((int)(i * gain - low * gain), 0, 255);
}

static void flatten(const size_t *counts, int low, int high, uint8_t *levels) {
    size_t share = 0;
    for (int i = low; i < high; i++) share += counts[i];
    share /= 255;
    for (size_t i = 0, darker = share / 2; share && i < 256; darker += counts[i++])
        levels[i] = darker / share < 255 ? (uint8_t)(darker / share) : 255;
}

static Outcome autocontrast(Canvas *c, const Effect *e) { return fold_by_histogram(c, stretch); }
static Outcome equalize(Canvas *c, const Effect *e) { return fold_by_histogram(c, flatten); }

static Outcome grey(Canvas *c, const Effect *e) {
    if (c->bands == 1) return RENDERED;
    apply_table(c);
    uint8_t *restrict out = spare_for(c, e);
    if (!out) return NO_MEMORY;
    const uint32_t *restrict in = (const uint32_t *)c->pixels.bytes;
    const size_t count = pixel_count(c);
    for (size_t i = 0; i < count; i++) out[i] = (uint8_t)luma(in[i]);
    c->bands = 1;
    return take_spare(c, e);
}

static Outcome saturation(Canvas *c, const Effect *e) {
    if (!is_factor(e->numbers[0])) return INVALID;
    if (c->bands == 1) return RENDERED;
    apply_table(c);
    const float factor = (float)e->numbers[0];
    uint32_t *pixels = (uint32_t *)c->pixels.bytes;
    const size_t count = pixel_count(c);
    for (size_t i = 0; i < count; i++) {
        const uint32_t pixel = pixels[i], base = luma(pixel);
        pixels[i] = blend(base, pixel & 255, factor) | blend(base, pixel >> 8 & 255, factor) << 8 |
                    blend(base, pixel >> 16 & 255, factor) << 16 | OPAQUE;
    }
    return RENDERED;
}

/* The numbers say which band of the source each band of the result takes. */
static Outcome reorder_bands(Canvas *c, const Effect *e) {
    int shifts[3];
    for (int b = 0; b < 3; b++) {
        if (!(e->numbers[b] >= 0 && e->numbers[b] < 3)) return INVALID;
        shifts[b] = 8 * (int)e->numbers[b];
    }
    if (c->bands == 1) return RENDERED;
    apply_table(c);
    uint32_t *pixels = (uint32_t *)c->pixels.bytes;
    const size_t count = pixel_count(c);
    for (size_t i = 0; i < count; i++)
        pixels[i] = (pixels[i] >> shifts[0] & 255) | (pixels[i] >> shifts[1] & 255) << 8 |
                    (pixels[i] >> shifts[2] & 255) << 16 | OPAQUE;
    return RENDERED;
}

/* This gives the hue, the saturation and the value, in a byte each. */
INLINE uint32_t to_hsv(uint32_t pixel) {
    const int red = pixel & 255, green = pixel >> 8 & 255, blue = pixel >> 16 & 255;
    const int top = most(red, most(green, blue)), bottom = least(red, least(green, blue));
    const int middle = red + green + blue - top - bottom, range = top - bottom;
    /* The strongest band picks a third of the circle, and the other two the place in it. */
    const int centre = red == top ? 0 : green == top ? 2 : 4;
    const int lead = red == top ? green - blue : green == top ? blue - red : red - green;
    const int side = lead < 0 ? -1 : 1;
    const float back = (float)(side * (top - middle)) / (float)most(range, 1);
    const float sixths = (float)(centre + side) - back;
    const float turn = (float)((double)sixths * (1.0 / 6) + (double)(centre + side < 0));
    const int purity = (int)((float)(range * 255) / (float)most(top, 1));
    return (int)((double)turn * 255.0) | purity << 8 | top << 16;
}

/* This is value * (1 - share / 255^2), rounded. Its products are exact in floats. */
INLINE uint32_t dim(int value, int share) {
    return value - (int)(((float)(value * share) + 32512.0f) / 65025.0f);
}

/* The sixth of the circle says which band gets which level. Sector 6 is sector 0 again. */
INLINE uint32_t in_sector(int sector, uint32_t low, uint32_t mid, uint32_t value) {
    const uint32_t red = sector == 1 || sector == 4 ? mid : sector == 2 || sector == 3 ? low : value;
    const uint32_t green = sector == 1 || sector == 2 ? value : sector == 4 || sector == 5 ? low : mid;
    return red | green << 8 | (low + mid + value - red - green) << 16 | OPAQUE;
}

INLINE uint32_t from_hsv(int angle, int purity, uint32_t value) {
    const int sector = (angle * 6 * 257 + 257) >> 16, within = angle * 6 - sector * 255;
    const uint32_t mid = dim(value, purity * (sector & 1 ? within : 255 - within));
    return in_sector(sector, dim(value, purity * 255), mid, value);
}

static Outcome hue(Canvas *c, const Effect *e) {
    if (!is_factor(e->numbers[0])) return INVALID;
    if (c->bands == 1) return RENDERED;
    apply_table(c);
    const int shift = (int)e->numbers[0];
    uint32_t *pixels = (uint32_t *)c->pixels.bytes;
    const size_t count = pixel_count(c);
    /* Two short loops keep their values in registers, where one would not. */
    for (size_t i = 0; i < count; i++) pixels[i] = to_hsv(pixels[i]);
    for (size_t i = 0; i < count; i++)
        pixels[i] = from_hsv((pixels[i] + shift) & 255, pixels[i] >> 8 & 255, pixels[i] >> 16);
    return RENDERED;
}
