#include "checksum.h"

#include <string.h>

#include "cpu.h"

#if defined(WITH_AVX2)
#define FAST __attribute__((target("sse4.2")))
#define HAS_INSTRUCTION __builtin_cpu_supports("sse4.2")
FAST INLINE uint64_t add_word(uint64_t crc, uint64_t word) { return _mm_crc32_u64(crc, word); }
#elif defined(WITH_NEON) && (defined(__linux__) || defined(__ARM_FEATURE_CRC32))
#define FAST
#ifdef __ARM_FEATURE_CRC32
#define HAS_INSTRUCTION true
#else
#include <sys/auxv.h>
#define HAS_INSTRUCTION (getauxval(AT_HWCAP) & HWCAP_CRC32)
#endif
/* Compilers and their releases differ on how a function asks for this instruction. */
INLINE uint64_t add_word(uint64_t crc, uint64_t word) {
    __asm__ volatile(".arch_extension crc\n crc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}
#endif

static uint32_t table[256];
static bool has_instruction;

#ifdef HAS_INSTRUCTION
/* This takes whole words, and returns how many bytes those were. */
FAST INLINE size_t add_words(const int count, uint32_t *crcs, const uint8_t *const *rows, size_t size) {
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

FAST static size_t add_all_words(int count, uint32_t *crcs, const uint8_t *const *rows, size_t size) {
    return count == 1 ? add_words(1, crcs, rows, size) : add_words(ABREAST, crcs, rows, size);
}
#endif

INLINE void add_rows(const int count, uint32_t *restrict sums, const uint8_t *const *rows, size_t size) {
    for (int i = 0; i < count; i++) sums[i] = ~sums[i];
    size_t at = 0;
#ifdef HAS_INSTRUCTION
    if (has_instruction) at = add_all_words(count, sums, rows, size);
#endif
    for (; at < size; at++)
        for (int i = 0; i < count; i++) sums[i] = sums[i] >> 8 ^ table[(sums[i] ^ rows[i][at]) & 0xff];
    for (int i = 0; i < count; i++) sums[i] = ~sums[i];
}

uint32_t checksum(uint32_t from, const uint8_t *data, size_t size) {
    add_rows(1, &from, &data, size);
    return from;
}

void checksums(uint32_t *sums, const uint8_t *const *rows, size_t size) {
    add_rows(ABREAST, sums, rows, size);
}

void checksum_init(void) {
    for (uint32_t i = 0; i < 256; i++) {
        uint32_t crc = i;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78 : 0);
        table[i] = crc;
    }
#ifdef HAS_INSTRUCTION
    has_instruction = HAS_INSTRUCTION;
#endif
}
