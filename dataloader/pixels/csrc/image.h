/* An image whose size is known, and whose pixels are produced only where they are needed.
 * Python holds one in a capsule. */
#ifndef DATALOADER_IMAGE_H
#define DATALOADER_IMAGE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define LAZY_CAPSULE "dataloader.lazy_image"
/* `read` may write this many pixels past the end of each row. */
#define LAZY_SLACK 32

typedef struct {
    int left, top, width, height;
} Box;

/* A resize stretches this part of one side of its box. Without a length, that is all of it. */
typedef struct {
    float start, length;
} Stretch;

/* Take a box of the source, resize it to the scaled size, keep the window, and flip it.
 * Where the window reaches outside, it is black. */
typedef struct {
    Box box;
    int scaled_width, scaled_height;
    Box window;
    int flip, filter, coarse;
    Stretch across, down;
} View;

typedef struct LazyImage {
    int width, height;
    int bands; /* A pixel has 1 byte for grey, and 4 for RGBX. */
    /* `box.left` is even. This needs no GIL, and fails if it cannot vouch for the pixels. */
    bool (*read)(const struct LazyImage *source, Box box, uint8_t *out, size_t stride);
} LazyImage;

static inline int least(int a, int b) { return a < b ? a : b; }
static inline int most(int a, int b) { return a > b ? a : b; }
static inline int clamp(int value, int low, int high) { return most(least(value, high), low); }

static inline double now(void) {
    struct timespec time;
#ifdef _WIN32
    timespec_get(&time, TIME_UTC);
#else
    clock_gettime(CLOCK_MONOTONIC, &time);
#endif
    return time.tv_sec + time.tv_nsec * 1e-9;
}

#endif
