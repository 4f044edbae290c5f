/* Effects are the operations that follow a resize: colours, filters and warps, with Pillow's
 * arithmetic. Their loops are written once, and compiled for each instruction set. */
#ifndef DATALOADER_EFFECTS_H
#define DATALOADER_EFFECTS_H

#include <stdlib.h>

#include "cpu/cpu.h"
#include "image.h"

typedef enum { RENDERED, NO_MEMORY, DECLINED, INVALID } Outcome; /* Only a lazy image declines. */

/* A thread keeps this memory between images. It starts zeroed. */
typedef struct {
    uint8_t *bytes;
    size_t size;
} Buffer;

/* The old content may be lost. */
static inline bool reserve(Buffer *buffer, size_t size) {
    if (size <= buffer->size) return true;
    free(buffer->bytes);
    buffer->bytes = malloc(size);
    buffer->size = buffer->bytes ? size : 0;
    return buffer->bytes != NULL;
}

/* This is the image that effects work on. */
typedef struct {
    Buffer pixels, spare, lines;
    int width, height;
    int bands; /* A pixel has 1 byte for grey, and 4 for RGBX. */
    /* Effects that map levels only change this table. It is applied when pixels are needed. */
    bool has_table;
    uint8_t table[3][256];
} Canvas;

typedef struct Effect {
    const struct EffectKind *kind;
    double numbers[6];
    const uint8_t *data;
    size_t size;
    int width, height; /* These are the result's. */
    uint8_t fill[4];
} Effect;

typedef struct EffectKind {
    const char *name; /* It is NULL after the last one. */
    Outcome (*run)(Canvas *canvas, const Effect *effect);
    bool resizes;
} EffectKind;

#define MAX_EFFECT_KINDS 32

typedef struct {
    const EffectKind *kinds;
    void (*apply_table)(Canvas *canvas);
} Effects;

#endif
