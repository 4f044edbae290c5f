/* The kernel's loops and the effects, compiled for AVX2 or NEON. */
#include <math.h>
#include <string.h>

#include "kernel.h"

#ifdef VECTORS
BEGIN_VECTORS
#define EFFECTS vector_effects
#define EFFECTS_ARE_VECTORS
#include "effects_loops.h"

#include "formula.h"
#ifdef WITH_AVX2
#include "loops_avx2.h"
#else
#include "loops_neon.h"
#endif

/* Levels go to a device as bytes, so their planes are worth a loop of their own. */
static void write_levels(const Format *format, int bands, const uint8_t *restrict row, int y,
                         uint8_t *restrict out) {
    const size_t width = format->width;
    for (int c = 0; c < format->channels; c++) {
        uint8_t *to = out + ((size_t)c * format->height + y) * width;
        const int shift = 8 * source_band(format, bands, c);
        if (bands == 1) memcpy(to, row, width);
        for (size_t x = 0; bands == 4 && x < width; x++) {
            uint32_t pixel;
            memcpy(&pixel, row + x * 4, 4);
            to[x] = (uint8_t)(pixel >> shift);
        }
    }
}

static void write_row(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out) {
    if (format->scale[0] == 0)
        portable_loops.write(format, bands, row, y, out);
    else if (format->item_size == 1)
        write_levels(format, bands, row, y, out);
    else
        write_floats(format, bands, row, y, out);
}
END_VECTORS

const Loops *vector_loops(void) {
    static const Loops loops = {horizontal, vertical, write_row, prepare, finish, &vector_effects};
    return has_vectors() ? &loops : NULL;
}

#else

const Loops *vector_loops(void) { return NULL; }

#endif
