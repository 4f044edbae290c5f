/* A target for libFuzzer. The last eight bytes choose a draft and a box, and the rest is a file.
 * All tables of loops must agree on a JPEG file's pixels, and on a resize of them. A box of a PNG
 * file must equal that part of the whole. LIBDEFLATE names the shared library. */
#include <stdlib.h>
#include <string.h>

#include "cpu/loops.h"
#include "jpeg/jpeg.h"
#include "png/png.h"

static Box box_of(const LazyImage *image, const uint8_t *choices) {
    Box box = {image->width * choices[0] / 512 * 2, image->height * choices[1] / 256};
    box.width = 1 + (image->width - box.left - 1) * choices[2] / 255;
    box.height = 1 + (image->height - box.top - 1) * choices[3] / 255;
    return box;
}

static void render_on_each_table(LazyImage *image, bool is_jpeg, const uint8_t *choices) {
    const int width = 1 + choices[5] % 80, height = 1 + choices[6] % 40;
    const View view = {box_of(image, choices), width, height, {0, 0, width, height}, choices[4] & 2,
                       choices[7] / 4 % 4, choices[4] & 4};
    const Picture picture = {NULL, image, image->width, image->height, image->bands, view, choices[4] & 8};
    uint8_t table[3][256];
    for (int i = 0; i < 3 * 256; i++) table[i / 256][i % 256] = (uint8_t)i;
    uint8_t *first = malloc(width * height * 3), *other = malloc(width * height * 3);
    Outcome expected = RENDERED;
    for (int level = 0; loops_for(level); level++) {
        const Loops *loops = loops_for(level);
        Format format = {width, height, 3, choices[4] & 16, choices[4] & 32, 0, 1, *table, {0}, {1, 1, 1}};
        Workspace space = {0};
        if (is_jpeg) image->read = loops->read_jpeg;
        loops->prepare(&format);
        const Outcome outcome = render(&space, loops, &format, &picture, level ? other : first);
        workspace_clear(&space);
        if (!level) expected = outcome;
        if (outcome != expected || (level && outcome == RENDERED && memcmp(first, other, width * height * 3))) abort();
    }
    free(first);
    free(other);
}

static void read_jpeg_box(const LazyImage *image, Box box) {
    const size_t stride = (size_t)(box.width + LAZY_SLACK) * image->bands;
    uint8_t *portable = malloc(stride * box.height), *vector = malloc(stride * box.height);
    const bool ok = portable_loops.read_jpeg(image, box, portable, stride);
    for (int level = 1; loops_for(level); level++) {
        if (loops_for(level)->read_jpeg(image, box, vector, stride) != ok) abort();
        for (int y = 0; ok && y < box.height; y++)
            if (memcmp(portable + y * stride, vector + y * stride, box.width * image->bands)) abort();
    }
    free(portable);
    free(vector);
}

static void read_png_box(const LazyImage *image, Box box) {
    const size_t bands = image->bands, pitch = image->width * bands, stride = box.width * bands;
    uint8_t *whole = malloc(pitch * image->height), *part = malloc(stride * box.height);
    if (png_read(image, (Box){0, 0, image->width, image->height}, whole, pitch)) {
        if (!png_read(image, box, part, stride)) abort();
        for (int y = 0; y < box.height; y++)
            for (size_t at = 0; at < stride; at++)
                if (at % bands < 3 && part[y * stride + at] != whole[(box.top + y) * pitch + box.left * bands + at]) abort();
    }
    free(whole);
    free(part);
}

static void use_png(const uint8_t *file, size_t size, const uint8_t *choices) {
    const PngOptions options = {1 << 18, choices[4] & 1, choices[4] & 64};
    Png png = {0};
    if (!png_parse(&png, file, size, &options)) return;
    uint8_t *rows = malloc(png_rows_size(&png)), *plain = malloc((png.pitch - 1) * (png.source.height + 1));
    if (png_inflate(&png, rows)) {
        png_unfilter(&png, plain);
        read_png_box(&png.source, box_of(&png.source, choices));
        render_on_each_table(&png.source, false, choices);
    }
    free(rows);
    free(plain);
}

static uint8_t *put_number(uint8_t *at, uint32_t number) {
    for (int shift = 24; shift >= 0; shift -= 8) *at++ = (uint8_t)(number >> shift);
    return at;
}

/* A fuzzer would never find right checksums for the chunks. */
static void mend_checksums(uint8_t *file, size_t size) {
    for (size_t at = 8, length; at <= size && size - at >= 12; at += length + 12) {
        length = (size_t)file[at] << 24 | file[at + 1] << 16 | file[at + 2] << 8 | file[at + 3];
        if (length > size - at - 12) return;
        uint32_t crc = -1;
        for (size_t i = 0; i < length + 4; i++) {
            crc ^= file[at + 4 + i];
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xedb88320 : 0);
        }
        put_number(file + at + 8 + length, ~crc);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    if (size <= 8) return 0;
    if (!best_loops) {
        choose_loops();
        jpeg_init();
        if (!png_init(getenv("LIBDEFLATE"))) abort();
    }
    const uint8_t *choices = data + (size -= 8);
    uint8_t *file = memcpy(calloc(size + (data[0] == 0xff ? JPEG_SLACK : 0), 1), data, size);
    const JpegOptions options = {1 << 18, choices[4] & 1, 1 + choices[5] % 32, 1 + choices[6] % 32,
                                 1 << choices[7] % 4};
    Jpeg jpeg = {.file = file};
    if (file[0] != 0xff) {
        mend_checksums(file, size);
        use_png(file, size, choices);
    } else if (jpeg_parse(&jpeg, size, &options)) {
        read_jpeg_box(&jpeg.source, box_of(&jpeg.source, choices));
        render_on_each_table(&jpeg.source, true, choices);
    }
    free(jpeg.bounds);
    free(file);
    return 0;
}
