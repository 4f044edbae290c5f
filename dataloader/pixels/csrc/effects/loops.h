/* The list of effects, and what their loops share. The loops are shaped for compilers to vectorize.
 * Wherever they use floats, the order of the steps is part of the result. */

#define OPAQUE 0xff000000u

INLINE size_t pixel_count(const Canvas *c) { return (size_t)c->width * c->height; }

/* Make room for an effect's result beside its input. `take_spare` then makes it the image. */
static uint8_t *spare_for(Canvas *c, const Effect *e) {
    return reserve(&c->spare, (size_t)e->width * e->height * 4) ? c->spare.bytes : NULL;
}

static Outcome take_spare(Canvas *c, const Effect *e) {
    const Buffer old = c->pixels;
    c->pixels = c->spare;
    c->spare = old;
    c->width = e->width;
    c->height = e->height;
    return RENDERED;
}

/* Go from `base` towards `level`, or beyond it. Callers keep `factor` far from overflow. */
INLINE int blend(int base, int level, float factor) {
    return clamp((int)MULTIPLY_ADD(factor, (float)(level - base), (float)base), 0, 255);
}

INLINE bool is_factor(double number) { return fabs(number) <= 1e6; }

#include "effects/colour.h"
#include "effects/filters.h"
#include "effects/tensor_colour.h"
#include "effects/warps.h"

static const EffectKind kinds[] = {
    {"table", map_levels},
    {"brightness", brightness},
    {"contrast", contrast},
    {"autocontrast", autocontrast},
    {"equalize", equalize},
    {"saturation", saturation},
    {"hue", hue},
    {"grey", grey},
    {"bands", reorder_bands},
    {"tensor saturation", tensor_saturation},
    {"tensor hue", tensor_hue},
    {"sharpness", sharpness},
    {"box blur", box_blur},
    {"gaussian blur", gaussian_blur},
    {"convolve", convolve, true},
    {"pick", pick, true},
    {"nearest", warp_nearest, true},
    {"bilinear", warp_bilinear, true},
    {"bicubic", warp_bicubic, true},
    {0},
};

_Static_assert(sizeof kinds / sizeof *kinds <= MAX_EFFECT_KINDS, "each kind is timed");

static const Effects effects = {.kinds = kinds, .apply_table = apply_table};
