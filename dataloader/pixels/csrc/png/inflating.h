/* What a PNG file needs of libdeflate, which comes in the Python package `deflate`. */
#ifndef DATALOADER_INFLATING_H
#define DATALOADER_INFLATING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* `library` is the path of the package's extension. Until this has worked, every file is declined. */
bool png_init(const char *library);
bool can_inflate(void);

uint32_t chunk_checksum(const uint8_t *bytes, size_t size);
/* This returns how many bytes were made, or 0 unless the input is exactly one sound stream. */
size_t inflate_all(const uint8_t *in, size_t size, uint8_t *out, size_t room);

#endif
