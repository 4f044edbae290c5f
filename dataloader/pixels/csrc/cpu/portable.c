/* The table of loops for any CPU. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"
#include "jpeg/jpeg.h"

static bool is_supported(void) { return true; }

#include "effects/loops.h"

#include "arrays/loops.h"
#include "resize/loops_portable.h"

#include "jpeg/words_portable.h"

#include "jpeg/read.h"

static void spread(const uint8_t *in, int count, uint8_t *out) {
    for (int x = 0; x < count; x++) memcpy(out + x * 4, in + x * 3, 4);
}

static void pack(const uint8_t *in, int count, bool reversed, uint8_t *out) {
    for (size_t x = 0; x < (size_t)count; x++) pack_pixel(in + x * 4, reversed, out + x * 3);
}

const Loops portable_loops = {
    .vectors = "portable",
    .is_supported = is_supported,
    .horizontal = horizontal,
    .vertical = vertical,
    .prepare = prepare,
    .write = write_row,
    .finish = finish,
    .effects = &effects,
    .read_jpeg = read_jpeg,
    .spread = spread,
    .pack = pack,
    .merge = merge,
    .normalize = normalize,
};
