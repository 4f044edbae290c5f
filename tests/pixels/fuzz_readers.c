/* A target for libFuzzer. The last eight bytes choose a draft and a box, and the rest is a file.
 * The vector and the portable JPEG reader must agree on it. */
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"
#include "jpeg/jpeg.h"

static void read_box(const Jpeg *jpeg, const uint8_t *choices) {
    const LazyImage *image = &jpeg->source;
    Box box = {image->width * choices[0] / 512 * 2, image->height * choices[1] / 256};
    box.width = 1 + (image->width - box.left - 1) * choices[2] / 255;
    box.height = 1 + (image->height - box.top - 1) * choices[3] / 255;
    const size_t stride = (size_t)(box.width + LAZY_SLACK) * image->bands;
    uint8_t *portable = malloc(stride * box.height), *vector = malloc(stride * box.height);
    const bool ok = portable_loops.read_jpeg(image, box, portable, stride);
    const Loops *vectors = loops_for(true);
    if (vectors && vectors->read_jpeg(image, box, vector, stride) != ok) abort();
    for (int y = 0; vectors && ok && y < box.height; y++)
        if (memcmp(portable + y * stride, vector + y * stride, box.width * image->bands)) abort();
    free(portable);
    free(vector);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size <= 8) return 0;
    if (!best_loops) {
        choose_loops();
        jpeg_init();
        png_init();
    }
    const uint8_t *choices = data + (size -= 8);
    uint8_t *file = memcpy(calloc(size + JPEG_SLACK, 1), data, size);
    const JpegOptions options = {1 << 18, choices[4] & 1, 1 + choices[5] % 32, 1 + choices[6] % 32,
                                 1 << choices[7] % 4};
    Jpeg jpeg = {.file = file};
    if (file[0] != 0xff)
        free(png_decode(file, size, options.max_pixels, size % 2).pixels);
    else if (jpeg_parse(&jpeg, size, &options))
        read_box(&jpeg, choices);
    free(jpeg.bounds);
    free(file);
    return 0;
}
