/* Everything whose code depends on the CPU, as one table for each instruction set.
 *
 * All tables give the same bits. Each has a file in this folder, which compiles the subjects'
 * loops with its instructions. `choose.c` picks one when the module loads, and nothing else asks
 * what the CPU has. To add an instruction set, add such a file, and its row in `choose.c`. */
#ifndef DATALOADER_LOOPS_H
#define DATALOADER_LOOPS_H

#include <string.h>

#include "resize/kernel.h"

/* Each step of a CRC-32C waits for the one before, so this many sums take hardly longer than one. */
#define ABREAST 4
/* A CRC-32 is folded in blocks of this many bytes. */
#define FOLD_BLOCK 64

/* A CPU may have these instructions with or without vectors. Each is NULL if it does not. */
typedef struct {
    /* This adds whole words to the CRC-32C of 1 or ABREAST rows, and returns how many bytes it took. */
    size_t (*add_words)(int count, uint32_t *crcs, const uint8_t *const *rows, size_t size);
    /* This turns one or more blocks into a single one with the same CRC-32. */
    void (*fold)(const uint8_t *in, size_t blocks, uint8_t *out);
} Checksums;

struct Loops {
    const char *vectors; /* This names the instruction set. */
    bool (*is_supported)(void);

    bool wants_digits; /* If set, an `Axis` has its `digits`, unless it goes across grey. */
    void (*horizontal)(const Axis *axis, int bands, const uint8_t *in, size_t stride, int rows,
                       uint8_t *out);
    void (*vertical)(const Axis *axis, int y, const uint8_t *in, size_t stride, size_t bytes,
                     uint8_t *out);

    /* The rows of a batch are written between one `prepare` and one `finish`. */
    void (*prepare)(Format *format);
    void (*write)(const Format *format, int bands, const uint8_t *row, int y, uint8_t *out);
    void (*finish)(void);

    const Effects *effects;

    /* This is a JPEG file's `LazyImage.read`. It is NULL in a build without the readers. */
    bool (*read_jpeg)(const LazyImage *source, Box box, uint8_t *out, size_t stride);
    /* This turns RGB pixels into RGBX. It may read four bytes past them. */
    void (*spread)(const uint8_t *in, int count, uint8_t *out);
    /* This turns RGBX pixels into RGB or BGR. It may write four bytes past them. */
    void (*pack)(const uint8_t *in, int count, bool reversed, uint8_t *out);
    /* This turns three planes, each `plane` bytes after the last, into RGBX pixels. */
    void (*merge)(const uint8_t *in, size_t plane, int count, uint8_t *out);
    void (*normalize)(const float *in, size_t count, const float *means, const float *stds, size_t period,
                      float *out);

    Checksums checksums; /* Only `choose.c` fills these in. */
};

INLINE void pack_pixel(const uint8_t *in, bool reversed, uint8_t *out) {
    memcpy(out, in, 4);
    if (reversed) out[0] = in[2], out[2] = in[0];
}

extern const Loops portable_loops, avx2_loops, avx512_loops, neon_loops;
/* This is the fastest table that the CPU can run, once `choose_loops` has been called. */
extern const Loops *best_loops;
void choose_loops(void);

/* Level 0 is the portable table, and each next one is faster. This is NULL if the CPU lacks it. */
const Loops *loops_for(int level);

Checksums supported_checksums(void);

#endif
