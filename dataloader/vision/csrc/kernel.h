/* Resize, crop, flip and convert an image in one go, with Pillow's arithmetic:
 * two passes, 22-bit integer weights, and rounding to 8 bits after each pass. */
#ifndef DATALOADER_KERNEL_H
#define DATALOADER_KERNEL_H

#include "source.h"

#define WEIGHT_BITS 22
#define HALF (1 << (WEIGHT_BITS - 1))
/* A weight is too wide for a 16-bit multiply, so SIMD code splits it at this bit. */
#define SPLIT_BITS 11

/* The values of PIL.Image.Resampling. */
enum { NEAREST = 0, LANCZOS = 1, BILINEAR = 2, BICUBIC = 3 };

/* One dimension of a resize from `source` to `scaled` pixels, of which
 * `count` are wanted, starting at `first`. */
typedef struct {
    int filter, source, scaled, first, count;
    int coarse;   /* 16-bit weights, as torch has for uint8 tensors */
    int multiple; /* taps are padded to a multiple of this, if the source is long enough */
} AxisKey;

/* Output i is the weighted sum of `taps` pixels from low + start[i] on.
 * Padding taps weigh nothing and lie inside the source too. */
typedef struct {
    AxisKey key;
    int taps;
    int low, span;    /* the source pixels that are read at all */
    int32_t *start;   /* [count] */
    int32_t *weights; /* [count][taps] */
    uint32_t *split;  /* [count][(taps + 1) / 2][2]: low, then high parts of two weights */
} Axis;

/* What is the same for every image of a batch. */
typedef struct {
    int width, height, channels;
    int reversed; /* BGR */
    int planar;   /* CHW */
    int stream;   /* write past the CPU cache */
    int item_size;
    const uint8_t *table; /* [channels][256] output values; NULL for plain grey or RGBX */
    float mean[3], std[3]; /* what a float table was probably made from */
    float scale[2];        /* the factor before those, as a sum; zero if there is no such formula */
} Format;

/* Take a box of the source, resize it to the scaled size, keep the window at (x, y).
 * Where the window reaches outside, it is black. */
typedef struct {
    const uint8_t *pixels; /* if NULL, they come from `source` */
    const Source *source;
    int width, height;
    int bands; /* bytes per pixel: 1 for grey, 4 for RGBX */
    Box box;
    int scaled_width, scaled_height;
    int x, y;
    int flip, filter, coarse, vertical_first;
} Picture;

/* The inner loops, for one instruction set. */
typedef struct {
    void (*horizontal)(const Axis *axis, int bands, const uint8_t *in, size_t stride, int rows,
                       uint8_t *out);
    void (*vertical)(const Axis *axis, int y, const uint8_t *in, size_t stride, size_t bytes,
                     uint8_t *out);
    void (*write)(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out);
    void (*prepare)(Format *format);
    void (*finish)(void);
} Loops;

/* One thread's memory, kept between images. Starts zeroed. */
typedef struct {
    Axis x, y;
    uint8_t *scratch;
    size_t scratch_size;
    double reading; /* seconds spent in sources */
} Workspace;

extern const Loops portable_loops;
const Loops *avx2_loops(void); /* NULL if this CPU or compiler has none */

typedef enum { RENDERED, NO_MEMORY, DECLINED /* by the source */ } Outcome;

Outcome render(Workspace *space, const Loops *loops, const Format *format, const Picture *picture,
               uint8_t *out);
bool axis_prepare(Axis *axis, AxisKey key); /* false when memory runs out */

void axis_clear(Axis *axis);
void workspace_clear(Workspace *space);

/* The band of the source that feeds an output channel. */
static inline int source_band(const Format *format, int bands, int channel) {
    return bands == 1 ? 0 : format->reversed ? 2 - channel : channel;
}

#endif
