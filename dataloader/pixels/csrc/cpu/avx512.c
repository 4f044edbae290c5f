/* The table of loops for x86 with AVX-512, from Ice Lake and Zen 4 on. Older CPUs lack its
 * instructions for bytes, and slow their clock for the others. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"
#include "jpeg/jpeg.h"

#ifdef WITH_X86
static bool is_supported(void) {
    return system_saves(SAVES_AVX512) &&
           has_extended(bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL, bit_AVX512VBMI | bit_AVX512VNNI);
}

BEGIN_TARGET("avx2,fma,bmi,bmi2,avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni")
typedef uint32_t Dwords __attribute__((vector_size(64)));
#define COUNTING ((Dwords){0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15})

#define EFFECTS_USE_AVX2
#include "effects/loops.h"

INLINE __mmask64 first_bytes(int count) { return _bzhi_u64(-1, count); }

static void spread(const uint8_t *in, int count, uint8_t *out) {
    const __m512i order = (__m512i)(COUNTING * 0x03030303u + 0x02020100u);
    for (; count > 0; count -= 16, in += 48, out += 64) {
        const int pixels = least(count, 16);
        const __m512i rgb = _mm512_maskz_loadu_epi8(first_bytes(3 * pixels), in);
        _mm512_mask_storeu_epi32(out, (__mmask16)first_bytes(pixels), _mm512_permutexvar_epi8(order, rgb));
    }
}

static void pack(const uint8_t *in, int count, bool reversed, uint8_t *out) {
    /* Three dwords of the result hold four pixels. */
    const Dwords third = COUNTING % 3, quarter = COUNTING / 3 * 0x10101010u;
    const Dwords forward = {0x04020100, 0x09080605, 0x0e0d0c0a}, backward = {0x06000102, 0x090a0405, 0x0c0d0e08};
    const __m512i within = _mm512_permutexvar_epi32((__m512i)third, (__m512i)(reversed ? backward : forward));
    const __m512i order = (__m512i)((Dwords)within + quarter);
    for (; count > 0; count -= 16, in += 64, out += 48) {
        const int pixels = least(count, 16);
        const __m512i rgbx = _mm512_maskz_loadu_epi32((__mmask16)first_bytes(pixels), in);
        _mm512_mask_storeu_epi8(out, first_bytes(3 * pixels), _mm512_permutexvar_epi8(order, rgbx));
    }
}

#include "arrays/loops.h"
#include "resize/formula.h"
#include "resize/loops_avx512.h"
#include "resize/write_vectors.h"

#include "jpeg/words_avx512.h"

#include "jpeg/read.h"
END_TARGET

const Loops avx512_loops = {
    .vectors = "AVX-512",
    .is_supported = is_supported,
    .wants_digits = true,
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
