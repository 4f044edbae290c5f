/* An image whose size is known, and whose pixels are produced only where they are needed.
 * Extensions hand these to each other in capsules. */
#ifndef DATALOADER_SOURCE_H
#define DATALOADER_SOURCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define SOURCE_CAPSULE "dataloader.source"
/* `read` may write this many pixels past the end of each row. */
#define SOURCE_SLACK 16

typedef struct {
    int left, top, width, height;
} Box;

typedef struct Source {
    int width, height;
    int bands; /* bytes per pixel: 1 for grey, 4 for RGBX */
    /* `box.left` is even. False if the pixels cannot be vouched for. Needs no GIL. */
    bool (*read)(const struct Source *source, Box box, uint8_t *out, size_t stride);
} Source;

static inline int least(int a, int b) { return a < b ? a : b; }
static inline int most(int a, int b) { return a > b ? a : b; }

static inline double now(void) {
    struct timespec time;
#ifdef CLOCK_MONOTONIC
    clock_gettime(CLOCK_MONOTONIC, &time);
#else
    timespec_get(&time, TIME_UTC);
#endif
    return time.tv_sec + time.tv_nsec * 1e-9;
}

#endif
