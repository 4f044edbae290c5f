/* Computing an output's values, which vectors do faster than they look them up. */

/* This is (level * scale - mean) / std. A division would be the slowest step by far. */
typedef struct {
    float high, low, mean, std, inverse;
} Formula;

INLINE Formula formula(const Format *f, int channel) {
    return (Formula){f->scale[0], f->scale[1], f->mean[channel], f->std[channel],
                     1 / f->std[channel]};
}

INLINE bool normalizes(Formula f) { return f.mean != 0.0f || f.std != 1.0f; }

INLINE float value_of(Formula f, float level) {
    const float centred = fmaf(level, f.high, level * f.low) - f.mean, guess = centred * f.inverse;
    return fmaf(fmaf(-guess, f.std, centred), f.inverse, guess);
}

static bool gives_the_table(const Format *format) {
    for (int c = 0; c < format->channels; c++) {
        float values[256];
        uint8_t levels[256];
        for (int x = 0; x < 256; x++) values[x] = value_of(formula(format, c), levels[x] = x);
        const size_t size = 256 * format->item_size;
        const void *found = format->item_size == 1 ? (void *)levels : values;
        if (memcmp(found, format->table + c * size, size)) return false;
    }
    return true;
}

/* The table is the truth. A formula is used only if it gives every value of it, bit for bit. */
static void prepare(Format *format) {
    const float inverse = 1.0f / 255, rest = (float)(1.0 / 255 - inverse);
    const float scales[][2] = {{inverse, rest}, {inverse, 0}, {1, 0}, {0, 0}};
    if (format->item_size == 2 || (format->item_size == 4 && !format->planar) || format->width < 8) return;
    for (int i = 0; i < 4; i++) {
        memcpy(format->scale, scales[i], sizeof format->scale);
        if (gives_the_table(format)) return;
    }
}
