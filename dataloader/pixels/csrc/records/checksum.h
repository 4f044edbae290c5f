/* CRC-32C, with the CPU's instruction where there is one. */
#ifndef DATALOADER_CHECKSUM_H
#define DATALOADER_CHECKSUM_H

#include "cpu/loops.h"

void checksum_init(void);
/* These continue from the checksum of what came before. The second does so for ABREAST rows. */
uint32_t checksum(uint32_t from, const uint8_t *data, size_t size);
void checksums(uint32_t *sums, const uint8_t *const *rows, size_t size);

#endif
