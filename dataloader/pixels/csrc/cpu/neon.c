/* The table of loops for 64-bit ARM, which always has NEON. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"
#include "jpeg/jpeg.h"

#ifdef WITH_NEON
static bool is_supported(void) { return true; }

#include "effects/loops.h"

static void spread(const uint8_t *in, int count, uint8_t *out) {
    int x = 0;
    for (; x + 16 <= count; x += 16, in += 48) {
        const uint8x16x3_t rgb = vld3q_u8(in);
        vst4q_u8(out + x * 4, ((uint8x16x4_t){{rgb.val[0], rgb.val[1], rgb.val[2]}}));
    }
    for (; x < count; x++, in += 3) memcpy(out + x * 4, in, 4);
}

static void pack(const uint8_t *in, int count, bool reversed, uint8_t *out) {
    int x = 0;
    for (; x + 16 <= count; x += 16, out += 48) {
        const uint8x16x4_t rgbx = vld4q_u8(in + x * 4);
        const uint8x16_t first = reversed ? rgbx.val[2] : rgbx.val[0], last = reversed ? rgbx.val[0] : rgbx.val[2];
        vst3q_u8(out, ((uint8x16x3_t){{first, rgbx.val[1], last}}));
    }
    for (; x < count; x++, out += 3) pack_pixel(in + x * 4, reversed, out);
}

#include "arrays/loops.h"
#include "resize/formula.h"
#include "resize/loops_neon.h"
#include "resize/write_vectors.h"

#include "jpeg/words_neon.h"

#include "jpeg/read.h"

const Loops neon_loops = {
    .vectors = "NEON",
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
#endif
