/* Everything whose code depends on the CPU, as one table for each instruction set.
 *
 * All tables give the same bits. Each has a file in this folder, which compiles the subjects'
 * loops with its instructions. `choose.c` picks one when the module loads, and nothing else asks
 * what the CPU has. To add an instruction set, add such a file, and its row in `choose.c`. */
#ifndef DATALOADER_LOOPS_H
#define DATALOADER_LOOPS_H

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
    const char *vectors; /* This names the instruction set. It is empty in the portable table. */
    bool (*is_supported)(void);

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
    /* This turns RGBX pixels into RGB. It may write four bytes past them. */
    void (*pack)(const uint8_t *in, int count, uint8_t *out);

    Checksums checksums; /* Only `choose.c` fills these in. */
};

extern const Loops portable_loops;
/* This is the fastest table that the CPU can run, once `choose_loops` has been called. */
extern const Loops *best_loops;
void choose_loops(void);

/* This gives the best table or the portable one, or NULL if the CPU lacks the wanted vectors. */
const Loops *loops_for(bool wants_vectors);

Checksums supported_checksums(void);

#endif
