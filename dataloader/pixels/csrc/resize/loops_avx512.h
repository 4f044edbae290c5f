/* The inner loops in AVX-512. One instruction multiplies four levels by four signed bytes and adds
 * them up, so each weight is cut into three such digits. Other shapes go to the AVX2 loops. */

typedef struct {
    __m512i of[3];
} Digits;

INLINE Digits sum_start(void) {
    return (Digits){{_mm512_set1_epi32(HALF), _mm512_setzero_si512(), _mm512_setzero_si512()}};
}

/* `levels` holds four taps in each 32-bit lane. */
INLINE void sum_add(Digits *sum, __m512i levels, Digits weights) {
    for (int d = 0; d < 3; d++) sum->of[d] = _mm512_dpbusd_epi32(sum->of[d], levels, weights.of[d]);
}

INLINE __m512i sum_end(Digits sum) {
    const Dwords total = (Dwords)sum.of[0] + ((Dwords)sum.of[1] << 8) + ((Dwords)sum.of[2] << 16);
    return _mm512_srai_epi32((__m512i)total, WEIGHT_BITS);
}

/* With at most four taps, one register carries the sum from digit to digit. */
INLINE __m512i short_sum(__m512i levels, Digits weights) {
    __m512i sum = _mm512_dpbusd_epi32(_mm512_set1_epi32(HALF >> 16), levels, weights.of[2]);
    sum = _mm512_dpbusd_epi32(_mm512_slli_epi32(sum, 8), levels, weights.of[1]);
    sum = _mm512_dpbusd_epi32(_mm512_slli_epi32(sum, 8), levels, weights.of[0]);
    return _mm512_srai_epi32(sum, WEIGHT_BITS);
}

INLINE __m512i as_bytes(const __m512i *sums) {
    return _mm512_packus_epi16(_mm512_packs_epi32(sums[0], sums[1]), _mm512_packs_epi32(sums[2], sums[3]));
}

/* Each of four numbers fills a quarter of the result. */
INLINE __m512i in_quarters(const void *four) {
    return _mm512_permutexvar_epi32((__m512i)(COUNTING / 4), _mm512_castsi128_si512(_mm_loadu_si128(four)));
}

INLINE Digits digits_across(const Axis *axis, int group, size_t x) {
    const size_t count = axis->key.count;
    const uint32_t *at = axis->digits + group * 3 * count + x;
    return (Digits){{in_quarters(at), in_quarters(at + count), in_quarters(at + 2 * count)}};
}

INLINE __mmask16 first_pixels(int count) { return (__mmask16)_bzhi_u32(0xffff, least(count, 16)); }

/* This makes the four outputs from `x` on, in four rows at a time. */
INLINE void colour_columns(const Axis *axis, const int groups, size_t x, const uint8_t *in, size_t stride,
                           int rows, uint8_t *out) {
    const size_t pitch = (size_t)axis->key.count * 4;
    const int first = axis->start[x], left = axis->span - first;
    const Dwords starts = (Dwords)in_quarters(axis->start + x) - first;
    const __m512i taps = (__m512i)((starts * 4 + COUNTING % 4) * 0x01010101u + 0x0c080400u);
    const Digits leading = digits_across(axis, 0, x);
    for (int next = 0; next < rows; next += 4) {
        const int y = least(next, rows - 4);
        const uint8_t *from = in + y * stride + (size_t)first * 4;
        __m512i sums[4];
        Digits parts[4] = {sum_start(), sum_start(), sum_start(), sum_start()};
        for (int group = 0; group < groups; group++) {
            const Digits weights = group ? digits_across(axis, group, x) : leading;
            const __mmask16 inside = first_pixels(left - 4 * group);
#pragma GCC unroll 4
            for (int r = 0; r < 4; r++) {
                const __m512i pixels = _mm512_maskz_loadu_epi32(inside, from + r * stride + 16 * group);
                const __m512i levels = _mm512_permutexvar_epi8(taps, pixels);
                if (groups == 1)
                    sums[r] = short_sum(levels, weights);
                else
                    sum_add(&parts[r], levels, weights);
            }
        }
        for (int r = 0; groups > 1 && r < 4; r++) sums[r] = sum_end(parts[r]);
        const __m512i done = _mm512_permutexvar_epi32((__m512i)(COUNTING % 4 * 4 + COUNTING / 4), as_bytes(sums));
        uint8_t *to = out + y * pitch + x * 4;
        _mm_storeu_si128((__m128i *)to, _mm512_castsi512_si128(done));
        _mm_storeu_si128((__m128i *)(to + pitch), _mm512_extracti32x4_epi32(done, 1));
        _mm_storeu_si128((__m128i *)(to + 2 * pitch), _mm512_extracti32x4_epi32(done, 2));
        _mm_storeu_si128((__m128i *)(to + 3 * pitch), _mm512_extracti32x4_epi32(done, 3));
    }
}

/* With a constant number of groups of taps, the loops over them unroll and stay in registers. */
#define WITH_GROUPS(groups, call)                                                                  \
    switch (groups) {                                                                              \
    case 1: call(1); break;                                                                        \
    case 2: call(2); break;                                                                        \
    default: call(groups);                                                                         \
    }

/* One load of 16 pixels has to hold four taps for each of four outputs. */
static bool suits_one_load(const Axis *axis) {
    for (int x = 3; x < axis->key.count; x++)
        if (axis->start[x] - axis->start[x - 3] > 12) return false;
    return axis->key.count >= 4;
}

static void horizontal(const Axis *axis, int bands, const uint8_t *in, size_t stride, int rows,
                       uint8_t *out) {
    enum { BAND = 16 }; /* This many rows stay in the CPU's first cache. */
    if (bands == 1 || rows < 4 || !suits_one_load(axis)) {
        avx2_loops.horizontal(axis, bands, in, stride, rows, out);
        return;
    }
    const int count = axis->key.count;
    for (int next = 0; next < rows; next += BAND) {
        const int y = least(next, rows - 4), height = least(BAND, rows - y);
        const uint8_t *from = in + y * stride;
        uint8_t *to = out + (size_t)y * count * 4;
#define BAND_OF(groups)                                                                            \
    for (int x = 0; x < count; x += 4) colour_columns(axis, groups, least(x, count - 4), from, stride, height, to)
        WITH_GROUPS((axis->taps + 3) / 4, BAND_OF)
    }
}

/* This makes 64 bytes at a time. A tap after the last weighs nothing, and reads the last's row. */
INLINE void columns(const Axis *axis, int y, const int groups, const uint8_t *in, size_t stride,
                    size_t bytes, uint8_t *restrict out) {
    const size_t count = axis->key.count;
    const uint32_t *restrict digits = axis->digits + y;
    const int last = axis->used[y] - 1;
    for (size_t next = 0; next < bytes; next += 64) {
        const size_t at = next + 64 <= bytes ? next : bytes - 64;
        __m512i sums[4];
        Digits parts[4] = {sum_start(), sum_start(), sum_start(), sum_start()};
        for (int group = 0; group < groups; group++) {
            __m512i rows[4];
            Digits weights;
            for (int t = 0; t < 4; t++) rows[t] = _mm512_loadu_si512(in + least(4 * group + t, last) * stride + at);
            for (int d = 0; d < 3; d++) weights.of[d] = _mm512_set1_epi32((int)digits[(3 * group + d) * count]);
            const __m512i a = _mm512_unpacklo_epi8(rows[0], rows[1]), b = _mm512_unpacklo_epi8(rows[2], rows[3]);
            const __m512i c = _mm512_unpackhi_epi8(rows[0], rows[1]), d = _mm512_unpackhi_epi8(rows[2], rows[3]);
            const __m512i levels[4] = {_mm512_unpacklo_epi16(a, b), _mm512_unpackhi_epi16(a, b),
                                       _mm512_unpacklo_epi16(c, d), _mm512_unpackhi_epi16(c, d)};
#pragma GCC unroll 4
            for (int i = 0; i < 4; i++) {
                if (groups == 1)
                    sums[i] = short_sum(levels[i], weights);
                else
                    sum_add(&parts[i], levels[i], weights);
            }
        }
        for (int i = 0; groups > 1 && i < 4; i++) sums[i] = sum_end(parts[i]);
        _mm512_storeu_si512(out + at, as_bytes(sums));
    }
}

static void vertical(const Axis *axis, int y, const uint8_t *in, size_t stride, size_t bytes,
                     uint8_t *out) {
    if (bytes < 64) {
        avx2_loops.vertical(axis, y, in, stride, bytes, out);
        return;
    }
#define COLUMNS(groups) columns(axis, y, groups, in + axis->start[y] * stride, stride, bytes, out)
    WITH_GROUPS((axis->used[y] + 3) / 4, COLUMNS)
}

/* This is `value_of`. */
INLINE __m512 values_of(Formula f, __m512i levels) {
    const __m512 x = _mm512_cvtepi32_ps(levels), inverse = _mm512_set1_ps(f.inverse);
    const __m512 centred = _mm512_fmadd_ps(x, _mm512_set1_ps(f.high), x * f.low) - f.mean;
    const __m512 guess = centred * inverse;
    return _mm512_fmadd_ps(_mm512_fnmadd_ps(guess, _mm512_set1_ps(f.std), centred), inverse, guess);
}

INLINE void write_plane(Formula f, bool stream, int band, const uint8_t *row, size_t width, float *to) {
    const __m512i pick = (__m512i)(COUNTING % 4 * 4 + 0x80808000u + band);
    for (size_t x = 0; x < width; x += 16) {
        const __m512 values = values_of(f, _mm512_shuffle_epi8(_mm512_loadu_si512(row + x * 4), pick));
        if (stream)
            _mm512_stream_ps(to + x, values);
        else
            _mm512_storeu_ps(to + x, values);
    }
}

static void write_floats(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out) {
    const size_t width = format->width;
    if (bands == 1 || width % 16) {
        avx2_loops.write(format, bands, row, y, out);
        return;
    }
    for (int c = 0; c < format->channels; c++) {
        float *to = (float *)out + ((size_t)c * format->height + y) * width;
        const int band = source_band(format, bands, c);
        if (format->stream && (uintptr_t)out % 64 == 0)
            write_plane(formula(format, c), true, band, row, width, to);
        else
            write_plane(formula(format, c), false, band, row, width, to);
    }
}

/* Streamed stores must be visible before another thread reads the batch. */
static void finish(void) { _mm_sfence(); }
