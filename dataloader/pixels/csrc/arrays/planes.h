/* From three planes to RGBX pixels. Compilers vectorize this for each instruction set. */

static void merge(const uint8_t *restrict in, size_t plane, int count, uint8_t *restrict out) {
    for (size_t x = 0; x < (size_t)count; x++) {
        const uint32_t pixel = in[x] | in[plane + x] << 8 | in[2 * plane + x] << 16 | 0xff000000u;
        memcpy(out + x * 4, &pixel, 4);
    }
}
