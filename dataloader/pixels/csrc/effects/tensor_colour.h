/* Colour steps as torchvision does them on uint8 tensors: in floats, with a rounding after each of
 * torch's calls. The second number chooses the version, which is 1 or 2. */

typedef struct {
    float red, green, blue;
} Bands;

INLINE Bands as_floats(uint32_t pixel) {
    return (Bands){(int)(pixel & 255), (int)(pixel >> 8 & 255), (int)(pixel >> 16 & 255)};
}

INLINE float larger(float a, float b) { return a > b ? a : b; }
INLINE float smaller(float a, float b) { return a < b ? a : b; }
INLINE uint32_t as_level(float value) { return (int)smaller(larger(value, 0), 255); }

/* v2 multiplies and adds in one call, which rounds once. */
INLINE float plus_share(const bool v2, float base, float value, float share) {
    return v2 ? fmaf(value, share, base) : base + value * share;
}

INLINE void saturate_floats(const bool v2, uint32_t *pixels, size_t count, double factor) {
    const float own = (float)factor, rest = (float)(1.0 - factor);
    for (size_t i = 0; i < count; i++) {
        const Bands p = as_floats(pixels[i]);
        const float grey = (int)plus_share(v2, plus_share(v2, p.red * 0.2989f, p.green, 0.587f), p.blue, 0.114f);
        pixels[i] = as_level(plus_share(v2, p.red * own, grey, rest)) |
                    as_level(plus_share(v2, p.green * own, grey, rest)) << 8 |
                    as_level(plus_share(v2, p.blue * own, grey, rest)) << 16 | OPAQUE;
    }
}

INLINE float as_unit(const bool v2, float level) { return v2 ? level * (float)(1.0 / 255) : level / 255; }
INLINE uint32_t from_unit(float value) { return (int)(smaller(larger(value, 0), 1) * (float)(256 - 1e-3)); }

/* This gives the share of a whole turn, from 0 to 1. */
INLINE float angle_of(const bool v2, Bands p, float top, float range) {
    const bool is_red = top == p.red, is_green = !is_red & (top == p.green);
    const float divisor = range > 0 ? range : 1;
    const float behind = (top - (is_red ? p.blue : is_green ? p.red : p.green)) / divisor;
    const float ahead = (top - (is_red ? p.green : is_green ? p.blue : p.red)) / divisor;
    const float sixths = behind + (is_red ? 0.0f : is_green ? 2.0f : 4.0f) - ahead;
    const float turns = (v2 ? sixths * (float)(1.0 / 6) : sixths / 6) + 1;
    return turns >= 1 ? turns - 1 : turns;
}

INLINE void turn_floats(const bool v2, uint32_t *pixels, size_t count, float shift) {
    for (size_t i = 0; i < count; i++) {
        const Bands levels = as_floats(pixels[i]);
        const Bands p = {as_unit(v2, levels.red), as_unit(v2, levels.green), as_unit(v2, levels.blue)};
        const float top = larger(p.red, larger(p.green, p.blue));
        const float range = top - smaller(p.red, smaller(p.green, p.blue));
        const float purity = range / (range > 0 ? top : 1), moved = angle_of(v2, p, top, range) + shift;
        const float sixths = (moved + (moved < 0 ? 1.0f : moved >= 1 ? -1.0f : 0.0f)) * 6;
        const int sector = (int)sixths;
        const float within = sixths - (float)sector;
        const float rising = v2 ? purity * within + (1 - purity) : 1 - purity * (1 - within);
        const uint32_t high = from_unit(top), low = from_unit((1 - purity) * top);
        const uint32_t mid = from_unit((sector & 1 ? 1 - purity * within : rising) * top);
        pixels[i] = in_sector(sector, low, mid, high);
    }
}

static Outcome tensor_saturation(Canvas *c, const Effect *e) {
    if (!is_factor(e->numbers[0])) return INVALID;
    if (!give_colour(c)) return NO_MEMORY;
    apply_table(c);
    if (e->numbers[1] == 2)
        saturate_floats(true, (uint32_t *)c->pixels.bytes, pixel_count(c), e->numbers[0]);
    else
        saturate_floats(false, (uint32_t *)c->pixels.bytes, pixel_count(c), e->numbers[0]);
    return RENDERED;
}

static Outcome tensor_hue(Canvas *c, const Effect *e) {
    if (!(fabs(e->numbers[0]) <= 0.5)) return INVALID;
    if (!give_colour(c)) return NO_MEMORY;
    apply_table(c);
    if (e->numbers[1] == 2)
        turn_floats(true, (uint32_t *)c->pixels.bytes, pixel_count(c), (float)e->numbers[0]);
    else
        turn_floats(false, (uint32_t *)c->pixels.bytes, pixel_count(c), (float)e->numbers[0]);
    return RENDERED;
}
