/* The table of loops for x86 with AVX2. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"
#include "jpeg/jpeg.h"

#ifdef WITH_X86
static bool is_supported(void) {
    return system_saves(SAVES_AVX) && has_basic(bit_AVX | bit_FMA) &&
           has_extended(bit_AVX2 | bit_BMI | bit_BMI2, 0);
}

BEGIN_TARGET("avx2,fma,bmi,bmi2")
#define EFFECTS_USE_AVX2
#include "effects/loops.h"

static void spread(const uint8_t *in, int count, uint8_t *out) {
    const __m256i order = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1));
    int x = 0;
    for (; x + 8 <= count; x += 8, in += 24) {
        const __m256i rgb = _mm256_loadu2_m128i((const __m128i *)(in + 12), (const __m128i *)in);
        _mm256_storeu_si256((__m256i *)(out + x * 4), _mm256_shuffle_epi8(rgb, order));
    }
    for (; x < count; x++, in += 3) memcpy(out + x * 4, in, 4);
}

static void pack(const uint8_t *in, int count, bool reversed, uint8_t *out) {
    const __m128i order = reversed ? _mm_setr_epi8(2, 1, 0, 6, 5, 4, 10, 9, 8, 14, 13, 12, -1, -1, -1, -1)
                                   : _mm_setr_epi8(0, 1, 2, 4, 5, 6, 8, 9, 10, 12, 13, 14, -1, -1, -1, -1);
    int x = 0;
    for (; x + 4 <= count; x += 4, out += 12)
        _mm_storeu_si128((__m128i *)out, _mm_shuffle_epi8(_mm_loadu_si128((const __m128i *)(in + x * 4)), order));
    for (; x < count; x++, out += 3) pack_pixel(in + x * 4, reversed, out);
}

#include "arrays/loops.h"
#include "resize/formula.h"
#include "resize/loops_avx2.h"
#include "resize/write_vectors.h"

#include "jpeg/words_avx2.h"

#include "jpeg/read.h"
END_TARGET

const Loops avx2_loops = {
    .vectors = "AVX2",
    .is_supported = is_supported,
    .horizontal = horizontal,
    .vertical = vertical,
    .prepare = prepare,
    .write = write_row,
    .finish = finish,
    .effects = &effects,
    .read_jpeg = read_jpeg,
    .spread = spread,
    .pack = pack,
    .merge = merge,
    .normalize = normalize,
};
#endif
