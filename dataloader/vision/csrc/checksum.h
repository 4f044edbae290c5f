/* CRC-32C, with the CPU's instruction where there is one. */
#ifndef DATALOADER_CHECKSUM_H
#define DATALOADER_CHECKSUM_H

#include <stddef.h>
#include <stdint.h>

/* Each step waits for the one before, so this many sums take hardly longer than one. */
#define ABREAST 4

void checksum_init(void);
/* These continue from the checksum of what came before. The second does so for ABREAST rows. */
uint32_t checksum(uint32_t from, const uint8_t *data, size_t size);
void checksums(uint32_t *sums, const uint8_t *const *rows, size_t size);

#endif
