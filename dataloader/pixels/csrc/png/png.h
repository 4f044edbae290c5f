/* A decoder for PNG files that are not interlaced. libdeflate does the inflating.
 *
 * It takes only files that are flawless and that Pillow is known to read the same way. All others
 * are declined, so Pillow alone decides what is an error. Damage anywhere in the compressed data is
 * such an error, so all of that is inflated at once. Undoing the filters cannot fail, and waits
 * until a box is asked for. */
#ifndef DATALOADER_PNG_H
#define DATALOADER_PNG_H

#include "image.h"
#include "png/inflating.h"

enum { PNG_GREY = 0, PNG_RGB = 2, PNG_PALETTE = 3, PNG_GREY_ALPHA = 4, PNG_RGBA = 6 };
enum { PNG_NONE, PNG_SUB, PNG_UP, PNG_AVERAGE, PNG_PAETH };

typedef struct {
    size_t max_pixels;
    bool on_white;  /* If not set, alpha is dropped, as `convert("RGB")` drops it. */
    bool is_parsed; /* If set, Pillow itself reads all the chunks that hold no pixels. */
} PngOptions;

typedef struct {
    LazyImage source; /* It can be read only if a sample has 8 bits. */
    int colour, bits;
    size_t step;  /* A stored pixel has this many bytes, or less than one. */
    size_t pitch; /* A stored row has this many, the first of which names its filter. */
    bool on_white;
    int colours;
    uint8_t palette[256][4];
    uint8_t *packed; /* This is the compressed data, until it has been inflated. */
    size_t packed_size;
    const uint8_t *rows;
} Png;

/* `png` starts zeroed. After a success, the caller has to call `png_inflate`. */
bool png_parse(Png *png, const uint8_t *file, size_t size, const PngOptions *options);
static inline size_t png_rows_size(const Png *png) { return png->pitch * png->source.height; }
/* `rows` gets `png_rows_size` bytes, and may overlap the file. If it is NULL, this fails. */
bool png_inflate(Png *png, uint8_t *rows);

bool png_read(const LazyImage *source, Box box, uint8_t *out, size_t stride);
/* This writes a row of zeros, and then all the rows as they are stored, without their filters. */
void png_unfilter(const Png *png, uint8_t *out);

#endif
