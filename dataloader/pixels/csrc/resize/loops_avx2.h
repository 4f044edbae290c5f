/* The inner loops in AVX2. Shapes too small for a vector go to the portable loops. */

INLINE __m128i load8(const uint8_t *from) {
    return _mm_loadl_epi64((const __m128i *)from);
}

/* A weighted sum is kept apart for the low and the high parts of the weights. */
typedef struct {
    __m256i low, high;
} Sum;

INLINE Sum sum_start(void) {
    return (Sum){_mm256_set1_epi32(HALF), _mm256_setzero_si256()};
}

/* `pixels` holds two taps in each 32-bit lane. */
INLINE void sum_add(Sum *sum, __m256i pixels, const uint32_t *split) {
    __m256i low = _mm256_set1_epi32((int)split[0]), high = _mm256_set1_epi32((int)split[1]);
    sum->low = _mm256_add_epi32(sum->low, _mm256_madd_epi16(pixels, low));
    sum->high = _mm256_add_epi32(sum->high, _mm256_madd_epi16(pixels, high));
}

INLINE __m256i sum_end(Sum sum) {
    __m256i total = _mm256_add_epi32(sum.low, _mm256_slli_epi32(sum.high, SPLIT_BITS));
    return _mm256_srai_epi32(total, WEIGHT_BITS);
}

/* This makes eight outputs at a time. The last group overlaps the one before it. */
static void grey_row(const Axis *axis, const uint8_t *in, uint8_t *out) {
    const int taps = axis->taps, count = axis->key.count;
    for (int next = 0; next < count; next += 8) {
        int x = next + 8 <= count ? next : count - 8;
        const int32_t *start = axis->start + x, *weights = axis->weights + (size_t)x * taps;
        __m256i s[8] = {0};
        for (int t = 0; t < taps; t += 8)
            for (size_t i = 0; i < 8; i++) {
                __m256i pixels = _mm256_cvtepu8_epi32(load8(in + start[i] + t));
                __m256i w = _mm256_loadu_si256((const __m256i *)(weights + i * taps + t));
                s[i] = _mm256_add_epi32(s[i], _mm256_mullo_epi32(pixels, w));
            }
        __m256i a = _mm256_hadd_epi32(_mm256_hadd_epi32(s[0], s[1]), _mm256_hadd_epi32(s[2], s[3]));
        __m256i b = _mm256_hadd_epi32(_mm256_hadd_epi32(s[4], s[5]), _mm256_hadd_epi32(s[6], s[7]));
        __m256i sum = _mm256_add_epi32(_mm256_permute2x128_si256(a, b, 0x20),
                                       _mm256_permute2x128_si256(a, b, 0x31));
        sum = _mm256_srai_epi32(_mm256_add_epi32(sum, _mm256_set1_epi32(HALF)), WEIGHT_BITS);
        __m128i words =
            _mm_packs_epi32(_mm256_castsi256_si128(sum), _mm256_extracti128_si256(sum, 1));
        _mm_storel_epi64((__m128i *)(out + x), _mm_packus_epi16(words, words));
    }
}

/* This makes one output pixel of two rows, with a row in each half. */
INLINE __m256i colour_pixel(const uint8_t *in, size_t stride, const uint32_t *split, int pairs) {
    /* This spreads two neighbouring pixels as 16-bit R R G G B B. */
    const __m256i first = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -16, 4, -16, 1, -16, 5, -16, 2, -16, 6, -16, -16, -16, -16, -16));
    const __m256i second = _mm256_add_epi8(first, _mm256_set1_epi8(8));
    Sum sum = sum_start();
    for (; pairs >= 2; pairs -= 2, in += 16, split += 4) {
        const __m256i four = _mm256_loadu2_m128i((const __m128i *)(in + stride), (const __m128i *)in);
        sum_add(&sum, _mm256_shuffle_epi8(four, first), split);
        sum_add(&sum, _mm256_shuffle_epi8(four, second), split + 2);
    }
    if (pairs) {
        const __m256i two = _mm256_blend_epi32(_mm256_broadcastq_epi64(load8(in)),
                                               _mm256_broadcastq_epi64(load8(in + stride)), 0xf0);
        sum_add(&sum, _mm256_shuffle_epi8(two, first), split);
    }
    return sum_end(sum);
}

/* This makes four outputs of four rows at a time. */
INLINE void colour_rows(const Axis *axis, int pairs, const uint8_t *in, size_t stride, uint8_t *out) {
    const size_t count = axis->key.count, pitch = count * 4;
    const int32_t *start = axis->start;
    const uint32_t *splits = axis->split;
    for (size_t next = 0; next < count; next += 4) {
        const size_t x = next + 4 <= count ? next : count - 4;
        __m256i sums[2][4];
#pragma GCC unroll 4
        for (size_t i = 0; i < 4; i++) {
            const uint8_t *from = in + (size_t)start[x + i] * 4;
            const uint32_t *split = splits + (x + i) * pairs * 2;
            sums[0][i] = colour_pixel(from, stride, split, pairs);
            sums[1][i] = colour_pixel(from + 2 * stride, stride, split, pairs);
        }
        for (size_t r = 0; r < 2; r++) {
            __m128i *upper = (__m128i *)(out + 2 * r * pitch + x * 4);
            _mm256_storeu2_m128i((__m128i *)((uint8_t *)upper + pitch), upper,
                                 _mm256_packus_epi16(_mm256_packs_epi32(sums[r][0], sums[r][1]),
                                                     _mm256_packs_epi32(sums[r][2], sums[r][3])));
        }
    }
}

/* With a constant number of tap pairs, the loops over them unroll and stay in registers. */
#define WITH_PAIRS(pairs, call)                                                                    \
    switch (pairs) {                                                                               \
    case 1: call(1); break;                                                                        \
    case 2: call(2); break;                                                                        \
    case 3: call(3); break;                                                                        \
    default: call(pairs);                                                                          \
    }

static void horizontal(const Axis *axis, int bands, const uint8_t *in, size_t stride, int rows,
                       uint8_t *out) {
    const size_t pitch = (size_t)axis->key.count * bands;
    if (bands == 1 && axis->taps % 8 == 0 && axis->key.count >= 8) {
        for (int y = 0; y < rows; y++) grey_row(axis, in + y * stride, out + y * pitch);
    } else if (bands == 4 && axis->taps % 2 == 0 && rows >= 4 && axis->key.count >= 4) {
        for (int next = 0; next < rows; next += 4) {
            int y = next + 4 <= rows ? next : rows - 4;
#define ROWS(pairs) colour_rows(axis, pairs, in + y * stride, stride, out + y * pitch)
            WITH_PAIRS(axis->taps / 2, ROWS)
        }
    } else {
        portable_loops.horizontal(axis, bands, in, stride, rows, out);
    }
}

/* This makes half of 32 output bytes. `last` is the final pair's second row. It repeats the first
 * if the number of taps is odd. */
INLINE __m256i column_words(const uint8_t *in, size_t stride, const uint8_t *last,
                            const uint32_t *split, int pairs, bool high) {
    const __m256i zero = _mm256_setzero_si256();
    Sum left = sum_start(), right = left;
    for (int p = 0; p < pairs; p++, in += 2 * stride, split += 2) {
        const __m256i a = _mm256_loadu_si256((const __m256i *)in);
        const __m256i b = _mm256_loadu_si256((const __m256i *)(p + 1 < pairs ? in + stride : last));
        const __m256i both = high ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b);
        sum_add(&left, _mm256_unpacklo_epi8(both, zero), split);
        sum_add(&right, _mm256_unpackhi_epi8(both, zero), split);
    }
    return _mm256_packs_epi32(sum_end(left), sum_end(right));
}

INLINE void columns(const uint8_t *in, size_t stride, const uint8_t *last,
                    const uint32_t *restrict split, int pairs, size_t bytes, uint8_t *restrict out) {
    for (size_t next = 0; next < bytes; next += 32) {
        const size_t at = next + 32 <= bytes ? next : bytes - 32;
        const __m256i low = column_words(in + at, stride, last + at, split, pairs, false);
        const __m256i high = column_words(in + at, stride, last + at, split, pairs, true);
        _mm256_storeu_si256((__m256i *)(out + at), _mm256_packus_epi16(low, high));
    }
}

static void vertical(const Axis *axis, int y, const uint8_t *in, size_t stride, size_t bytes,
                     uint8_t *out) {
    if (bytes < 32) {
        portable_loops.vertical(axis, y, in, stride, bytes, out);
        return;
    }
    const uint32_t *split = axis->split + (size_t)y * ((axis->taps + 1) / 2) * 2;
    in += axis->start[y] * stride;
    const uint8_t *last = in + (axis->used[y] - 1) * stride;
#define COLUMNS(pairs) columns(in, stride, last, split, pairs, bytes, out)
    WITH_PAIRS((axis->used[y] + 1) / 2, COLUMNS)
}

/* This is `value_of`. Without `normalize`, it leaves out steps that would change nothing. */
INLINE __m256 values_of(Formula f, bool normalize, __m256i levels) {
    const __m256 x = _mm256_cvtepi32_ps(levels), inverse = _mm256_set1_ps(f.inverse);
    const __m256 scaled = _mm256_fmadd_ps(x, _mm256_set1_ps(f.high), x * f.low);
    if (!normalize) return scaled;
    const __m256 centred = scaled - f.mean, guess = centred * inverse;
    return _mm256_fmadd_ps(_mm256_fnmadd_ps(guess, _mm256_set1_ps(f.std), centred), inverse, guess);
}

INLINE void write_plane(Formula f, bool normalize, bool stream, int bands, int band,
                        const uint8_t *row, size_t width, float *to) {
    const __m256i pick = _mm256_add_epi32(_mm256_set1_epi32((int)0x80808000 + band),
                                          _mm256_setr_epi32(0, 4, 8, 12, 0, 4, 8, 12));
    for (size_t next = 0; next < width; next += 8) {
        const size_t x = stream || next + 8 <= width ? next : width - 8;
        const __m256i pixels =
            bands == 1 ? _mm256_cvtepu8_epi32(load8(row + x))
                       : _mm256_shuffle_epi8(_mm256_loadu_si256((const __m256i *)(row + x * 4)), pick);
        if (stream)
            _mm256_stream_ps(to + x, values_of(f, normalize, pixels));
        else
            _mm256_storeu_ps(to + x, values_of(f, normalize, pixels));
    }
}

static void write_floats(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out) {
    const size_t width = format->width;
    const bool stream = format->stream && width % 8 == 0 && (uintptr_t)out % 32 == 0;
    for (int c = 0; c < format->channels; c++) {
        float *to = (float *)out + ((size_t)c * format->height + y) * width;
        const Formula f = formula(format, c);
        const int band = source_band(format, bands, c);
        /* The arguments are constants, so that the usual cases get loops without branches. */
        if (stream && bands == 4)
            write_plane(f, true, true, 4, band, row, width, to);
        else if (stream && normalizes(f))
            write_plane(f, true, true, 1, band, row, width, to);
        else if (stream)
            write_plane(f, false, true, 1, band, row, width, to);
        else
            write_plane(f, normalizes(f), false, bands, band, row, width, to);
    }
}

/* Streamed stores must be visible before another thread reads the batch. */
static void finish(void) { _mm_sfence(); }
