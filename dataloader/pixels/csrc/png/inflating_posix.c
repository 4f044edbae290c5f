/* libdeflate's own functions. They are looked up at run time, so that a build needs no headers. */
#ifndef _WIN32
#include <dlfcn.h>

#include "png/inflating.h"

static uint32_t (*crc32)(uint32_t crc, const void *bytes, size_t size);
static void *(*new_inflater)(void);
static void (*drop_inflater)(void *inflater);
static int (*_Atomic inflate)(void *inflater, const void *in, size_t size, void *out, size_t room,
                              size_t *taken, size_t *made);

bool png_init(const char *library) {
    void *found = inflate ? NULL : dlopen(library, RTLD_NOW);
    if (found && (crc32 = dlsym(found, "libdeflate_crc32")) &&
        (new_inflater = dlsym(found, "libdeflate_alloc_decompressor")) &&
        (drop_inflater = dlsym(found, "libdeflate_free_decompressor")))
        inflate = dlsym(found, "libdeflate_zlib_decompress_ex");
    return inflate;
}

bool can_inflate(void) { return inflate; }

uint32_t chunk_checksum(const uint8_t *bytes, size_t size) { return crc32(0, bytes, size); }

size_t inflate_all(const uint8_t *in, size_t size, uint8_t *out, size_t room) {
    void *inflater = out ? new_inflater() : NULL;
    size_t taken = 0, made = 0;
    const bool ok = inflater && !inflate(inflater, in, size, out, room, &taken, &made);
    if (inflater) drop_inflater(inflater);
    return ok && taken == size ? made : 0;
}
#endif
