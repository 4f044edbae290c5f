/* The inner loops in NEON. Shapes too small for a vector go to the portable loops. They are not
 * AVX2's, which must split each weight in two, where NEON multiplies by all 32 bits. */

INLINE int32x4_t low_four(uint16x8_t x) { return (int32x4_t)vmovl_u16(vget_low_u16(x)); }
INLINE int32x4_t high_four(uint16x8_t x) { return (int32x4_t)vmovl_high_u16(x); }

/* The sums are still to be rounded. */
INLINE uint8x8_t as_bytes(int32x4_t low, int32x4_t high) {
    return vqrshrun_n_s16(vshrn_high_n_s32(vshrn_n_s32(low, 16), high, 16), WEIGHT_BITS - 16);
}

/* This makes eight outputs at a time. The last group overlaps the one before it. */
static void grey_row(const Axis *axis, const uint8_t *in, uint8_t *out) {
    const int taps = axis->taps, count = axis->key.count;
    for (int next = 0; next < count; next += 8) {
        const int x = least(next, count - 8);
        const int32_t *start = axis->start + x, *weights = axis->weights + (size_t)x * taps;
        int32x4_t s[8] = {0};
        for (int t = 0; t < taps; t += 8)
            for (size_t i = 0; i < 8; i++) {
                const uint16x8_t pixels = vmovl_u8(vld1_u8(in + start[i] + t));
                s[i] = vmlaq_s32(s[i], low_four(pixels), vld1q_s32(weights + i * taps + t));
                s[i] = vmlaq_s32(s[i], high_four(pixels), vld1q_s32(weights + i * taps + t + 4));
            }
        vst1_u8(out + x, as_bytes(vpaddq_s32(vpaddq_s32(s[0], s[1]), vpaddq_s32(s[2], s[3])),
                                  vpaddq_s32(vpaddq_s32(s[4], s[5]), vpaddq_s32(s[6], s[7]))));
    }
}

/* This makes two outputs of four rows at a time. */
static void colour_rows(const Axis *axis, const uint8_t *in, size_t stride, uint8_t *out) {
    const size_t taps = axis->taps, count = axis->key.count;
    for (size_t next = 0; next < count; next += 2) {
        const size_t x = next + 2 <= count ? next : count - 2;
        int32x4_t s[4][2] = {0};
        for (size_t t = 0; t < taps; t += 2)
            for (size_t i = 0; i < 2; i++) {
                const int32x2_t weights = vld1_s32(axis->weights + (x + i) * taps + t);
                const uint8_t *from = in + (axis->start[x + i] + t) * 4;
                for (size_t y = 0; y < 4; y++) {
                    const uint16x8_t two = vmovl_u8(vld1_u8(from + y * stride));
                    s[y][i] = vmlaq_lane_s32(s[y][i], low_four(two), weights, 0);
                    s[y][i] = vmlaq_lane_s32(s[y][i], high_four(two), weights, 1);
                }
            }
        for (size_t y = 0; y < 4; y++) vst1_u8(out + (y * count + x) * 4, as_bytes(s[y][0], s[y][1]));
    }
}

static void horizontal(const Axis *axis, int bands, const uint8_t *in, size_t stride, int rows,
                       uint8_t *out) {
    const size_t pitch = (size_t)axis->key.count * bands;
    if (bands == 1 && axis->taps % 8 == 0 && axis->key.count >= 8) {
        for (int y = 0; y < rows; y++) grey_row(axis, in + y * stride, out + y * pitch);
    } else if (bands == 4 && axis->taps % 2 == 0 && rows >= 4 && axis->key.count >= 2) {
        for (int next = 0; next < rows; next += 4) {
            const int y = least(next, rows - 4);
            colour_rows(axis, in + y * stride, stride, out + y * pitch);
        }
    } else {
        portable_loops.horizontal(axis, bands, in, stride, rows, out);
    }
}

static void vertical(const Axis *axis, int y, const uint8_t *in, size_t stride, size_t bytes,
                     uint8_t *out) {
    if (bytes < 16) {
        portable_loops.vertical(axis, y, in, stride, bytes, out);
        return;
    }
    const int32_t *weights = axis->weights + (size_t)y * axis->taps;
    const int taps = axis->used[y];
    in += axis->start[y] * stride;
    for (size_t next = 0; next < bytes; next += 16) {
        const size_t at = next + 16 <= bytes ? next : bytes - 16;
        int32x4_t s[4] = {0};
        for (int t = 0; t < taps; t++) {
            const uint8x16_t row = vld1q_u8(in + t * stride + at);
            const uint16x8_t halves[2] = {vmovl_u8(vget_low_u8(row)), vmovl_high_u8(row)};
            for (int i = 0; i < 2; i++) {
                s[2 * i] = vmlaq_n_s32(s[2 * i], low_four(halves[i]), weights[t]);
                s[2 * i + 1] = vmlaq_n_s32(s[2 * i + 1], high_four(halves[i]), weights[t]);
            }
        }
        vst1q_u8(out + at, vcombine_u8(as_bytes(s[0], s[1]), as_bytes(s[2], s[3])));
    }
}

/* Compilers vectorize these loops. */
static void write_floats(const Format *format, int bands, const uint8_t *restrict row, int y,
                         uint8_t *restrict out) {
    const size_t width = format->width;
    for (int c = 0; c < format->channels; c++) {
        float *to = (float *)out + ((size_t)c * format->height + y) * width;
        const Formula f = formula(format, c);
        const int shift = 8 * source_band(format, bands, c);
        for (size_t x = 0; bands == 1 && x < width; x++) to[x] = value_of(f, row[x]);
        for (size_t x = 0; bands == 4 && x < width; x++) {
            uint32_t pixel;
            memcpy(&pixel, row + x * 4, 4);
            to[x] = value_of(f, (int32_t)(pixel >> shift & 0xff));
        }
    }
}

static void finish(void) {}
