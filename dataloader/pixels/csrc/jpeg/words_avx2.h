/* The steps of the JPEG reader that AVX2 has instructions for. `words_portable.h` defines them. */

#define LANES 16
typedef int16_t Words __attribute__((vector_size(32)));
typedef uint32_t Wide __attribute__((vector_size(32)));

/* AVX2 works on two halves, so the lanes are in an order that only `narrow` undoes. */
typedef struct {
    Wide low, high;
} Sums;

INLINE Words zip_low(Words a, Words b) {
    return (Words)_mm256_unpacklo_epi16((__m256i)a, (__m256i)b);
}

INLINE Words zip_high(Words a, Words b) {
    return (Words)_mm256_unpackhi_epi16((__m256i)a, (__m256i)b);
}

INLINE Sums dot(Words x, int16_t a, Words y, int16_t b) {
    const __m256i factors = _mm256_set1_epi32((int)((uint32_t)(uint16_t)b << 16 | (uint16_t)a));
    return (Sums){(Wide)_mm256_madd_epi16((__m256i)zip_low(x, y), factors),
                  (Wide)_mm256_madd_epi16((__m256i)zip_high(x, y), factors)};
}

INLINE Words narrow(Sums sums, int shift) {
    return (Words)_mm256_packs_epi32(_mm256_srai_epi32((__m256i)sums.low, shift),
                                     _mm256_srai_epi32((__m256i)sums.high, shift));
}

INLINE Words magnitude(Words x) { return (Words)_mm256_abs_epi16((__m256i)x); }

INLINE Words times_fraction(Words x, int16_t fraction) {
    return (Words)_mm256_mulhrs_epi16((__m256i)x, _mm256_set1_epi16(fraction));
}

INLINE Words load_samples(const uint8_t *from) {
    return (Words)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)from));
}

INLINE Words load_stretched(const uint8_t *from, int own, int next) {
    const __m256i pairs = _mm256_setr_epi8(1, 0, 1, 2, 2, 1, 2, 3, 3, 2, 3, 4, 4, 3, 4, 5, /**/
                                           5, 4, 5, 6, 6, 5, 6, 7, 7, 6, 7, 8, 8, 7, 8, 9);
    const __m256i row = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(from - 1)));
    return (Words)_mm256_maddubs_epi16(_mm256_shuffle_epi8(row, pairs),
                                       _mm256_set1_epi16((short)(next << 8 | own)));
}

INLINE void store_samples(Words upper, Words lower, uint8_t *out, size_t pitch) {
    const __m256i packed = _mm256_packus_epi16((__m256i)upper, (__m256i)lower);
    _mm256_storeu2_m128i((__m128i *)(out + pitch), (__m128i *)out,
                         _mm256_permute4x64_epi64(packed, 0xd8));
}

INLINE void store_pixels(Words red, Words green, Words blue, uint8_t *out) {
    const __m256i rb = _mm256_packus_epi16((__m256i)red, (__m256i)blue);
    const __m256i gx = _mm256_packus_epi16((__m256i)green, _mm256_set1_epi16(255));
    const __m256i rg = _mm256_unpacklo_epi8(rb, gx), bx = _mm256_unpackhi_epi8(rb, gx);
    __m128i *to = (__m128i *)out;
    _mm256_storeu2_m128i(to + 2, to, _mm256_unpacklo_epi16(rg, bx));
    _mm256_storeu2_m128i(to + 3, to + 1, _mm256_unpackhi_epi16(rg, bx));
}
