/* The inner loops in plain C, shaped so that compilers can vectorize them. */

static inline uint8_t to_byte(int32_t sum) {
    sum >>= WEIGHT_BITS;
    return sum < 0 ? 0 : sum > 255 ? 255 : (uint8_t)sum;
}

static inline void resize_row(const Axis *axis, const int bands, const uint8_t *in, uint8_t *out) {
    const int taps = axis->taps, count = axis->key.count;
    const int32_t *weights = axis->weights, *start = axis->start;
    for (int x = 0; x < count; x++, weights += taps, out += bands) {
        const uint8_t *pixel = in + (size_t)start[x] * bands;
        int32_t sum[4] = {HALF, HALF, HALF, HALF};
        for (int t = 0; t < taps; t++, pixel += bands)
            for (int b = 0; b < bands; b++) sum[b] += pixel[b] * weights[t];
        for (int b = 0; b < bands; b++) out[b] = to_byte(sum[b]);
    }
}

static void horizontal(const Axis *axis, int bands, const uint8_t *in, size_t stride, int rows,
                       uint8_t *out) {
    for (int y = 0; y < rows; y++, in += stride, out += (size_t)axis->key.count * bands) {
        if (bands == 1)
            resize_row(axis, 1, in, out);
        else
            resize_row(axis, 4, in, out);
    }
}

static void vertical(const Axis *axis, int y, const uint8_t *in, size_t stride, size_t bytes,
                     uint8_t *out) {
    enum { AT_ONCE = 256 };
    const int32_t *weights = axis->weights + (size_t)y * axis->taps;
    in += axis->start[y] * stride;
    for (size_t at = 0; at < bytes; at += AT_ONCE) {
        size_t n = bytes - at < AT_ONCE ? bytes - at : AT_ONCE;
        int32_t sum[AT_ONCE];
        for (size_t i = 0; i < n; i++) sum[i] = HALF;
        for (int t = 0; t < axis->used[y]; t++) {
            const uint8_t *row = in + t * stride + at;
            /* Factors have 16 bits, as baseline x86 lacks a full 32-bit vector multiply. */
            int16_t low = weights[t] & ((1 << SPLIT_BITS) - 1), high = weights[t] >> SPLIT_BITS;
            for (size_t i = 0; i < n; i++)
                sum[i] += (int16_t)row[i] * low + (int16_t)row[i] * high * (1 << SPLIT_BITS);
        }
        for (size_t i = 0; i < n; i++) out[at + i] = to_byte(sum[i]);
    }
}

static inline void look_up(const Format *format, const size_t size, int bands, const uint8_t *row,
                           int y, uint8_t *out) {
    const size_t width = format->width, channels = format->channels;
    const size_t step = format->planar ? size : size * channels;
    for (size_t c = 0; c < channels; c++) {
        const uint8_t *table = format->table + c * 256 * size;
        const uint8_t *from = row + source_band(format, bands, (int)c);
        size_t first = format->planar ? (c * format->height + y) * width : y * width * channels + c;
        uint8_t *to = out + first * size;
        for (size_t x = 0; x < width; x++) memcpy(to + x * step, table + from[x * bands] * size, size);
    }
}

static void write_row(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out) {
    if (format->item_size == 4)
        look_up(format, 4, bands, row, y, out);
    else if (format->item_size == 2)
        look_up(format, 2, bands, row, y, out);
    else
        look_up(format, 1, bands, row, y, out);
}

static void prepare(Format *format) {}
static void finish(void) {}
