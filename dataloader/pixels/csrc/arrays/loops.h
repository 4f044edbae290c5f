/* The loops over arrays, which compilers vectorize for each instruction set. */

static void merge(const uint8_t *restrict in, size_t plane, int count, uint8_t *restrict out) {
    for (size_t x = 0; x < (size_t)count; x++) {
        const uint32_t pixel = in[x] | in[plane + x] << 8 | in[2 * plane + x] << 16 | 0xff000000u;
        memcpy(out + x * 4, &pixel, 4);
    }
}

/* The first `period` values have a mean and a deviation each, and the others repeat those. */
static void normalize(const float *restrict in, size_t count, const float *restrict means,
                      const float *restrict stds, size_t period, float *restrict out) {
    for (size_t done = 0; done < count; done += period, in += period, out += period) {
        const size_t now = count - done < period ? count - done : period;
        for (size_t i = 0; i < now; i++) out[i] = (in[i] - means[i]) / stds[i];
    }
}
