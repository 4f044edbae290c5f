/* The instructions for checksums. They do not come with a set of vectors, so any table may get them. */
#include <string.h>

#include "cpu/loops.h"

/* This is assembly, as compilers and their releases differ on how a function asks for the instruction. */
#if defined(WITH_X86)
#define HAS_CRC32C has_basic(bit_SSE4_2)
INLINE uint64_t add_word(uint64_t crc, uint64_t word) {
    __asm__ volatile("crc32q %1, %0" : "+r"(crc) : "rm"(word));
    return crc;
}
#elif defined(WITH_NEON) && (defined(__linux__) || defined(__ARM_FEATURE_CRC32))
#ifdef __ARM_FEATURE_CRC32
#define HAS_CRC32C true
#else
#include <sys/auxv.h>
#define HAS_CRC32C (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif
INLINE uint64_t add_word(uint64_t crc, uint64_t word) {
    __asm__ volatile(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}
#endif

#ifdef HAS_CRC32C
INLINE size_t add_words(const int count, uint32_t *crcs, const uint8_t *const *rows, size_t size) {
    uint64_t wide[ABREAST], word;
    for (int i = 0; i < count; i++) wide[i] = crcs[i];
    for (size_t at = 0; at + 8 <= size; at += 8)
        for (int i = 0; i < count; i++) {
            memcpy(&word, rows[i] + at, 8);
            wide[i] = add_word(wide[i], word);
        }
    for (int i = 0; i < count; i++) crcs[i] = (uint32_t)wide[i];
    return size / 8 * 8;
}

static size_t add_all_words(int count, uint32_t *crcs, const uint8_t *const *rows, size_t size) {
    return count == 1 ? add_words(1, crcs, rows, size) : add_words(ABREAST, crcs, rows, size);
}
#endif

#ifdef WITH_X86
#define LANES (FOLD_BLOCK / 16)

/* A multiplication without carries moves a block forward, so that it can be added to the next one
 * without a change to the checksum. The factors are x^544 and x^480, modulo the polynomial. */
__attribute__((target("pclmul"))) static void fold(const uint8_t *in, size_t blocks, uint8_t *out) {
    const __m128i factors = _mm_set_epi64x(0x1c6e41596, 0x154442bd4), start = _mm_cvtsi32_si128(-1);
    const __m128i *next = (const __m128i *)in;
    __m128i sums[LANES];
    for (int i = 0; i < LANES; i++) sums[i] = _mm_loadu_si128(next++);
    sums[0] ^= start; /* A CRC-32 begins by inverting four bytes, and will again on the result. */
    while (--blocks)
        for (int i = 0; i < LANES; i++)
            sums[i] = _mm_clmulepi64_si128(sums[i], factors, 0x00) ^
                      _mm_clmulepi64_si128(sums[i], factors, 0x11) ^ _mm_loadu_si128(next++);
    sums[0] ^= start;
    memcpy(out, sums, FOLD_BLOCK);
}
#endif

Checksums supported_checksums(void) {
    Checksums found = {0};
#ifdef HAS_CRC32C
    if (HAS_CRC32C) found.add_words = add_all_words;
#endif
#ifdef WITH_X86
    if (has_basic(bit_PCLMUL)) found.fold = fold;
#endif
    return found;
}
