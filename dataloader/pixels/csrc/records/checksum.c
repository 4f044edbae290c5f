#include "records/checksum.h"

static uint32_t table[256];

INLINE void add_rows(const int count, uint32_t *restrict sums, const uint8_t *const *rows, size_t size) {
    for (int i = 0; i < count; i++) sums[i] = ~sums[i];
    size_t at = 0;
    const Checksums *fast = &best_loops->checksums;
    if (fast->add_words) at = fast->add_words(count, sums, rows, size);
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
}
