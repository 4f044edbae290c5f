/* A decoder for ordinary baseline JPEG files that can decode just a box of the image.
 *
 * Its arithmetic is libjpeg-turbo's, so its pixels are Pillow's. It declines every file that
 * is unusual or flawed, so Pillow alone decides what is an error. */
#ifndef DATALOADER_JPEG_H
#define DATALOADER_JPEG_H

#include "image.h"

/* This many bytes after a file's end are readable. The position is checked once a unit, and a
 * unit has at most six blocks of 64 symbols of 27 bits. */
#define JPEG_SLACK 2048

typedef struct {
    size_t max_pixels;
    bool upright; /* If set, a photo is turned as its EXIF orientation says. */
    /* The image shrinks by 2, 4 or 8, up to `most_shrink`, while it keeps at least this size. */
    int least_width, least_height, most_shrink;
} JpegOptions;

typedef struct {
    int across, down;         /* One unit (an MCU) has this many blocks. */
    int side;                 /* A block gives this many samples each way: 8, or fewer in a draft. */
    int dc, ac;               /* These choose the Huffman tables. */
    const uint8_t *quantizer; /* It is in zigzag order. */
} Component;

/* Pointers lead into `file`. */
typedef struct {
    LazyImage source;
    uint8_t *file;
    int width, height; /* This is the size before any turn. */
    int orientation;   /* It is one of EXIF's, from 1 to 8. */
    int count;
    Component components[3];
    const uint8_t *huffman[2][2]; /* Each [is AC][number] has 16 counts, then the symbols. */
    int columns, rows;            /* These count units. */
    int interval;                 /* A restart marker ends a segment after this many units. */
    const uint8_t *data;          /* These are the segments, without markers and stuffing. */
    uint32_t *bounds;             /* Segment i runs from bounds[i] to bounds[i + 1]. */
} Jpeg;

/* This fills in all but `source.read`. */
bool jpeg_parse(Jpeg *jpeg, size_t size, const JpegOptions *options);

/* This is what the APPn segments have said so far. It starts zeroed. */
typedef struct {
    int exifs, indexes;
    int orientation;  /* It is zero if EXIF has none. */
    bool is_doubtful; /* If set, Pillow may not get as far as the orientation. */
    bool xmp_turns;
} Metadata;

/* This says whether Pillow reads the segment without an error or a change to the colours. */
bool jpeg_read_metadata(Metadata *found, int marker, const uint8_t *data, size_t size);
/* This gives the orientation that Pillow finds, or zero if that is not certain. */
int jpeg_orientation(const Metadata *found);

/* The largest values that 8-bit samples lead to have this many bits. */
#define DC_VALUE_BITS 11
#define AC_VALUE_BITS 10

/* These are the coefficients of four neighbouring blocks, with their rows side by side. */
#define QUAD_WIDTH 32
typedef int16_t Quad[8][QUAD_WIDTH];

/* This is zeroed room for one row of units, as `[component][row of blocks]`. */
typedef Quad *Strip[3][2];

/* This maps the zigzag order to places in a `Quad`. Later places count as the last. */
extern uint8_t jpeg_places[256];
/* The index is a one and then a value's bits. Those that start with a zero are negative. */
extern int16_t jpeg_values[2 << DC_VALUE_BITS];
void jpeg_init(void);

#endif
