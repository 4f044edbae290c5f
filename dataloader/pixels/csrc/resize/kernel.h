/* Resize, crop, flip and convert an image in one go, with Pillow's arithmetic:
 * two passes, 22-bit integer weights, and rounding to 8 bits after each pass. */
#ifndef DATALOADER_KERNEL_H
#define DATALOADER_KERNEL_H

#include "effects/effects.h"

#define WEIGHT_BITS 22
#define HALF (1 << (WEIGHT_BITS - 1))
/* A weight is too wide for a 16-bit multiply, so SIMD code splits it at this bit. */
#define SPLIT_BITS 11

/* These are the values of PIL.Image.Resampling. */
enum { NEAREST = 0, LANCZOS = 1, BILINEAR = 2, BICUBIC = 3 };

/* This is one dimension of a resize from `source` to `scaled` pixels, of which
 * `count` are wanted, starting at `first`. */
typedef struct {
    int filter, source, scaled, first, count;
    int coarse;   /* If set, weights have 16 bits, as torch has for uint8 tensors. */
    int multiple; /* Taps are padded to a multiple of this, if the source is long enough. */
    Stretch range;
    int has_digits; /* If set, the loops want `digits`. */
} AxisKey;

/* Output i is the weighted sum of `taps` pixels from low + start[i] on.
 * Padding taps weigh nothing and lie inside the source too. */
typedef struct {
    AxisKey key;
    int taps;
    int low, span;    /* Only these source pixels are read. */
    int32_t *start;   /* Its shape is [count]. */
    int32_t *used;    /* Of each output's taps, those after this many weigh nothing. */
    int32_t *weights; /* Its shape is [count][taps]. */
    uint32_t *split;  /* [count][(taps + 1) / 2][2] holds the low and high parts of two weights. */
    uint32_t *digits; /* [(taps + 3) / 4][3][count] holds one signed byte each of four weights. */
    Buffer memory;    /* The arrays lie in this. */
} Axis;

/* This is the same for every image of a batch. */
typedef struct {
    int width, height, channels;
    int reversed; /* If set, the order is BGR. */
    int planar;   /* If set, the layout is CHW. */
    int stream;   /* If set, stores bypass the CPU cache. */
    int item_size;
    const uint8_t *table; /* It is [channels][256] output values, or NULL for grey or RGBX. */
    float mean[3], std[3]; /* A float table was probably made from these. */
    float scale[2];        /* Their sum is the factor before those. It is zero if no formula fits. */
} Format;

/* The effects run on what the view gives. */
typedef struct {
    const uint8_t *pixels; /* If this is NULL, they come from `source`. */
    const LazyImage *source;
    int width, height;
    int bands; /* A pixel has 1 byte for grey, and 4 for RGBX. */
    View view;
    bool vertical_first;
    Effect *effects;
    int effect_count;
} Picture;

typedef struct Loops Loops; /* `cpu/loops.h` defines it. */

/* A thread keeps this memory between images. It starts zeroed. */
typedef struct {
    Axis x, y;
    Buffer scratch;
    Canvas canvas;
    double reading; /* The latest call spent this many seconds on decoding. */
    /* These are the seconds of decoding and of each kind of effect, until someone takes them. */
    double decoding, effect_seconds[MAX_EFFECT_KINDS];
} Workspace;

Outcome render(Workspace *space, const Loops *loops, const Format *format, const Picture *picture,
               uint8_t *out);
/* This leaves the picture's pixels on the workspace's canvas. */
Outcome paint(Workspace *space, const Loops *loops, const Picture *picture);
bool axis_prepare(Axis *axis, AxisKey key); /* This fails when memory runs out. */

void workspace_clear(Workspace *space);

/* This finds the band of the source that feeds an output channel. */
static inline int source_band(const Format *format, int bands, int channel) {
    return bands == 1 ? 0 : format->reversed ? 2 - channel : channel;
}

#endif
