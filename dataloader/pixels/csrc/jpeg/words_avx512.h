/* The steps of the JPEG reader in AVX-512. `words_portable.h` defines them. */

#define LANES 32
typedef int16_t Words __attribute__((vector_size(64)));
typedef uint32_t Wide __attribute__((vector_size(64)));

/* It works on four quarters, so the lanes are in an order that only `narrow` undoes. */
typedef struct {
    Wide low, high;
} Sums;

INLINE Words zip_low(Words a, Words b) {
    return (Words)_mm512_unpacklo_epi16((__m512i)a, (__m512i)b);
}

INLINE Words zip_high(Words a, Words b) {
    return (Words)_mm512_unpackhi_epi16((__m512i)a, (__m512i)b);
}

INLINE Sums dot(Words x, int16_t a, Words y, int16_t b) {
    const __m512i factors = _mm512_set1_epi32((int)((uint32_t)(uint16_t)b << 16 | (uint16_t)a));
    return (Sums){(Wide)_mm512_madd_epi16((__m512i)zip_low(x, y), factors),
                  (Wide)_mm512_madd_epi16((__m512i)zip_high(x, y), factors)};
}

INLINE Words narrow(Sums sums, int shift) {
    return (Words)_mm512_packs_epi32(_mm512_srai_epi32((__m512i)sums.low, shift),
                                     _mm512_srai_epi32((__m512i)sums.high, shift));
}

INLINE Words magnitude(Words x) { return (Words)_mm512_abs_epi16((__m512i)x); }

INLINE Words times_fraction(Words x, int16_t fraction) {
    return (Words)_mm512_mulhrs_epi16((__m512i)x, _mm512_set1_epi16(fraction));
}

INLINE Words load_samples(const uint8_t *from) {
    return (Words)_mm512_cvtepu8_epi16(_mm256_loadu_si256((const __m256i *)from));
}

INLINE Words load_stretched(const uint8_t *from, int own, int next) {
    /* The load begins one sample early. Each is paired with its left and its right neighbour. */
    const __m512i pairs = (__m512i)(COUNTING * 0x01010101u + 0x02010001u);
    const __m512i row = _mm512_castsi256_si512(_mm256_loadu_si256((const __m256i *)(from - 1)));
    return (Words)_mm512_maddubs_epi16(_mm512_permutexvar_epi8(pairs, row),
                                       _mm512_set1_epi16((short)(next << 8 | own)));
}

INLINE void store_samples(Words upper, Words lower, uint8_t *out, size_t pitch) {
    const __m512i packed = _mm512_packus_epi16((__m512i)upper, (__m512i)lower);
    const __m512i rows = _mm512_permutexvar_epi64(_mm512_setr_epi64(0, 2, 4, 6, 1, 3, 5, 7), packed);
    _mm256_storeu_si256((__m256i *)out, _mm512_castsi512_si256(rows));
    _mm256_storeu_si256((__m256i *)(out + pitch), _mm512_extracti64x4_epi64(rows, 1));
}

INLINE void store_pixels(Words red, Words green, Words blue, uint8_t *out) {
    const __m512i rb = _mm512_packus_epi16((__m512i)red, (__m512i)blue);
    const __m512i gx = _mm512_packus_epi16((__m512i)green, _mm512_set1_epi16(255));
    /* Each quarter has eight bytes of one band, and then eight of another. */
    const Dwords first = (COUNTING + (COUNTING & 8)) * 0x01010101u + 0x48084000u;
    _mm512_storeu_si512(out, _mm512_permutex2var_epi8(rb, (__m512i)first, gx));
    _mm512_storeu_si512(out + 64, _mm512_permutex2var_epi8(rb, (__m512i)(first + 0x20202020u), gx));
}
