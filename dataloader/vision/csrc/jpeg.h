/* A decoder for ordinary baseline JPEG files that can decode just a box of the image.
 *
 * Its arithmetic is libjpeg-turbo's, so its pixels are Pillow's. It declines every file that
 * is unusual or flawed, so Pillow alone decides what is an error. */
#ifndef DATALOADER_JPEG_H
#define DATALOADER_JPEG_H

#include "image.h"

#if defined(__x86_64__) && defined(__GNUC__)
#define JPEG_DECODER 1
#define FAST __attribute__((target("avx2,bmi,bmi2")))
#else
#define JPEG_DECODER 0
#endif

/* This many bytes after a file's end are readable. The position is checked once a unit, and a
 * unit has at most six blocks of 64 symbols of 27 bits. */
#define JPEG_SLACK 2048

typedef struct {
    int across, down; /* One unit (an MCU) has this many blocks. */
    int dc, ac;       /* These choose the Huffman tables. */
    const uint8_t *quantizer; /* It is in zigzag order. */
} Component;

/* Pointers lead into `file`. */
typedef struct {
    LazyImage source;
    uint8_t *file;
    int count;
    Component components[3];
    const uint8_t *huffman[2][2]; /* Each [is AC][number] has 16 counts, then the symbols. */
    int columns, rows;            /* These count units. */
    int interval;                 /* A restart marker ends a segment after this many units. */
    const uint8_t *data;          /* These are the segments, without markers and stuffing. */
    uint32_t *bounds;             /* Segment i runs from bounds[i] to bounds[i + 1]. */
} Jpeg;

/* This fills in all but `source.read`. With `upright`, it declines a photo that needs turning. */
bool jpeg_parse(Jpeg *jpeg, size_t size, size_t max_pixels, bool upright);

/* This says whether Pillow reads the APPn segment without an error or a change to the image. */
bool jpeg_is_harmless(int marker, const uint8_t *data, size_t size, bool upright);

#define CODE_BITS 10
#define RUN_BITS 11

/* The largest values that 8-bit samples lead to have this many bits. */
#define DC_VALUE_BITS 11
#define AC_VALUE_BITS 10

typedef uint64_t Symbol; /* This describes a Huffman code and the value after it. */

typedef struct {
    Symbol symbols[1 << CODE_BITS]; /* The next bits begin with this. It is zero if too long. */
    uint32_t runs[2 << RUN_BITS];   /* For AC, this sums all symbols that they begin with. */
    uint32_t limit[17];             /* From these 16 bits on, a code exceeds each length. */
    int offset[17];                 /* This leads from such a code to its place in `listed`. */
    Symbol listed[256];
} Huffman;

/* This is a place in the entropy-coded data. */
typedef struct {
    const Jpeg *jpeg;
    const uint8_t *next;
    uint64_t bits;
    uint32_t held;
    int segment, units_left;
    int dc[3];
    bool flawed;
    Huffman tables[2][2];
} Scan;

/* These are the coefficients of two neighbouring blocks, with their rows side by side. */
typedef int16_t Pair[8][16];

/* This is zeroed room for one row of units, as `[component][row of blocks]`. */
typedef Pair *Strip[3][2];

void scan_start(Scan *scan, const Jpeg *jpeg, bool will_skip);
/* Both return false if the data is flawed. */
bool scan_skip(Scan *scan, int units);
bool scan_decode(Scan *scan, int units, Strip strip);

bool jpeg_read(const LazyImage *source, Box box, uint8_t *out, size_t stride);

/* This maps the zigzag order to places in a `Pair`. Later places count as the last. */
extern uint8_t jpeg_places[256];
void jpeg_init(void);

#endif
