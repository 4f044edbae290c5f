/* The inner loops in AVX2. Shapes too small for a vector go to the portable loops. */
#include "kernel.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>

/* Per function, so that the rest of the module runs on any x86 CPU. */
#define AVX2 __attribute__((target("avx2")))

AVX2 static inline __m128i load8(const uint8_t *from) {
    return _mm_loadl_epi64((const __m128i *)from);
}

/* A weighted sum, kept apart for the low and the high parts of the weights. */
typedef struct {
    __m256i low, high;
} Sum;

AVX2 static inline Sum sum_start(void) {
    return (Sum){_mm256_set1_epi32(HALF), _mm256_setzero_si256()};
}

/* `pixels` holds two taps in each 32-bit lane. */
AVX2 static inline void sum_add(Sum *sum, __m256i pixels, const uint32_t *split) {
    __m256i low = _mm256_set1_epi32((int)split[0]), high = _mm256_set1_epi32((int)split[1]);
    sum->low = _mm256_add_epi32(sum->low, _mm256_madd_epi16(pixels, low));
    sum->high = _mm256_add_epi32(sum->high, _mm256_madd_epi16(pixels, high));
}

AVX2 static inline __m256i sum_end(Sum sum) {
    __m256i total = _mm256_add_epi32(sum.low, _mm256_slli_epi32(sum.high, SPLIT_BITS));
    return _mm256_srai_epi32(total, WEIGHT_BITS);
}

/* Eight outputs at a time. The last group overlaps the one before it. */
AVX2 static void grey_row(const Axis *axis, const uint8_t *in, uint8_t *out) {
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

/* Two neighbouring pixels of two rows, as 16-bit R R G G B B, one row in each half. */
AVX2 static inline __m256i two_by_two(const uint8_t *in, size_t stride) {
    const __m256i spread = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, -1, 4, -1, 1, -1, 5, -1, 2, -1, 6, -1, -1, -1, -1, -1));
    __m256i both = _mm256_blend_epi32(_mm256_broadcastq_epi64(load8(in)),
                                      _mm256_broadcastq_epi64(load8(in + stride)), 0xf0);
    return _mm256_shuffle_epi8(both, spread);
}

AVX2 static void four_colour_rows(const Axis *axis, const uint8_t *in, size_t stride,
                                  uint8_t *out) {
    const int taps = axis->taps;
    const size_t count = axis->key.count, pitch = count * 4;
    const int32_t *start = axis->start;
    const uint32_t *split = axis->split;
    for (size_t x = 0; x < count; x++, out += 4) {
        const uint8_t *from = in + (size_t)start[x] * 4;
        Sum upper = sum_start(), lower = sum_start();
        for (int t = 0; t < taps; t += 2, from += 8, split += 2) {
            sum_add(&upper, two_by_two(from, stride), split);
            sum_add(&lower, two_by_two(from + 2 * stride, stride), split);
        }
        __m256i words = _mm256_packs_epi32(sum_end(upper), sum_end(lower));
        __m256i bytes = _mm256_packus_epi16(words, words);
        const int32_t rows[4] = {_mm256_extract_epi32(bytes, 0), _mm256_extract_epi32(bytes, 4),
                                 _mm256_extract_epi32(bytes, 1), _mm256_extract_epi32(bytes, 5)};
        for (size_t r = 0; r < 4; r++) __builtin_memcpy(out + r * pitch, &rows[r], 4);
    }
}

AVX2 static void horizontal(const Axis *axis, int bands, const uint8_t *in, size_t stride, int rows,
                            uint8_t *out) {
    const size_t pitch = (size_t)axis->key.count * bands;
    if (bands == 1 && axis->taps % 8 == 0 && axis->key.count >= 8) {
        for (int y = 0; y < rows; y++) grey_row(axis, in + y * stride, out + y * pitch);
    } else if (bands == 4 && axis->taps % 2 == 0 && rows >= 4) {
        for (int next = 0; next < rows; next += 4) {
            int y = next + 4 <= rows ? next : rows - 4;
            four_colour_rows(axis, in + y * stride, stride, out + y * pitch);
        }
    } else {
        portable_loops.horizontal(axis, bands, in, stride, rows, out);
    }
}

AVX2 static void vertical(const Axis *axis, int y, const uint8_t *in, size_t stride, size_t bytes,
                          uint8_t *out) {
    if (bytes < 32) {
        portable_loops.vertical(axis, y, in, stride, bytes, out);
        return;
    }
    const int taps = axis->taps;
    const uint32_t *split = axis->split + (size_t)y * ((taps + 1) / 2) * 2;
    const __m256i zero = _mm256_setzero_si256();
    in += axis->start[y] * stride;
    for (size_t next = 0; next < bytes; next += 32) {
        size_t at = next + 32 <= bytes ? next : bytes - 32;
        Sum s0 = sum_start(), s1 = s0, s2 = s0, s3 = s0;
        for (int t = 0; t < taps; t += 2) {
            const uint8_t *row = in + t * stride + at;
            __m256i a = _mm256_loadu_si256((const __m256i *)row);
            __m256i b = _mm256_loadu_si256((const __m256i *)(t + 1 < taps ? row + stride : row));
            __m256i left = _mm256_unpacklo_epi8(a, b), right = _mm256_unpackhi_epi8(a, b);
            sum_add(&s0, _mm256_unpacklo_epi8(left, zero), split + t);
            sum_add(&s1, _mm256_unpackhi_epi8(left, zero), split + t);
            sum_add(&s2, _mm256_unpacklo_epi8(right, zero), split + t);
            sum_add(&s3, _mm256_unpackhi_epi8(right, zero), split + t);
        }
        __m256i result = _mm256_packus_epi16(_mm256_packs_epi32(sum_end(s0), sum_end(s1)),
                                             _mm256_packs_epi32(sum_end(s2), sum_end(s3)));
        _mm256_storeu_si256((__m256i *)(out + at), result);
    }
}

/* True divisions: a reciprocal is faster, but not the table's value in the last bit. */
AVX2 static void write_row(const Format *format, int bands, const uint8_t *row, int y,
                           uint8_t *out) {
    const size_t width = format->width;
    if (format->item_size != 4 || !format->planar || width < 8) {
        portable_loops.write(format, bands, row, y, out);
        return;
    }
    const __m256 full = _mm256_set1_ps(255.0f);
    const __m256i byte = _mm256_set1_epi32(255);
    const bool stream = format->stream && width % 8 == 0 && (uintptr_t)out % 32 == 0;
    for (int c = 0; c < format->channels; c++) {
        float *to = (float *)out + ((size_t)c * format->height + y) * width;
        const bool normalize = format->mean[c] != 0.0f || format->std[c] != 1.0f;
        const __m256 mean = _mm256_set1_ps(format->mean[c]), std = _mm256_set1_ps(format->std[c]);
        const __m256i shift = _mm256_set1_epi32(8 * source_band(format, bands, c));
        for (size_t next = 0; next < width; next += 8) {
            size_t x = next + 8 <= width ? next : width - 8;
            __m256i pixels;
            if (bands == 1) {
                pixels = _mm256_cvtepu8_epi32(load8(row + x));
            } else {
                pixels = _mm256_loadu_si256((const __m256i *)(row + x * 4));
                pixels = _mm256_and_si256(_mm256_srlv_epi32(pixels, shift), byte);
            }
            __m256 value = _mm256_div_ps(_mm256_cvtepi32_ps(pixels), full);
            if (normalize) value = _mm256_div_ps(_mm256_sub_ps(value, mean), std);
            if (stream)
                _mm256_stream_ps(to + x, value);
            else
                _mm256_storeu_ps(to + x, value);
        }
    }
}

/* Streamed stores must be visible before another thread reads the batch. */
static void finish(void) { _mm_sfence(); }

const Loops *avx2_loops(void) {
    static const Loops loops = {horizontal, vertical, write_row, finish};
    return __builtin_cpu_supports("avx2") ? &loops : NULL;
}

#else

const Loops *avx2_loops(void) { return NULL; }

#endif
