/* From coefficients to the pixels of a box: inverse DCT, chroma upsampling and colour. */
#include <stdlib.h>
#include <string.h>

#include "jpeg.h"

#if JPEG_DECODER
#include <immintrin.h>

#define INLINE FAST static inline __attribute__((always_inline))

typedef __m256i Vector;

/* This computes a * x + b * y for each pair (x, y) of 16-bit lanes. */
INLINE Vector dot(Vector pairs, int a, int b) {
    return _mm256_madd_epi16(pairs, _mm256_set1_epi32((int)((uint32_t)b << 16 | (uint16_t)a)));
}

INLINE Vector add(Vector a, Vector b) { return _mm256_add_epi32(a, b); }
INLINE Vector sub(Vector a, Vector b) { return _mm256_sub_epi32(a, b); }

/* This is the 13-bit integer inverse DCT as a matrix. Inputs are interleaved as their names say. */
INLINE void half_pass(Vector x04, Vector x26, Vector x13, Vector x57, int shift, Vector *out) {
    const Vector half = _mm256_set1_epi32(1 << (shift - 1));
    const Vector a = add(dot(x04, 8192, 8192), half), b = add(dot(x04, 8192, -8192), half);
    const Vector c = dot(x26, 10703, 4433), d = dot(x26, 4433, -10704);
    const Vector even[4] = {add(a, c), add(b, d), sub(b, d), sub(a, c)};
    const Vector odd[4] = {
        add(dot(x13, 11363, 9633), dot(x57, 6437, 2260)),
        add(dot(x13, 9633, -2259), dot(x57, -11362, -6436)),
        add(dot(x13, 6437, -11362), dot(x57, 2261, 9633)),
        add(dot(x13, 2260, -6436), dot(x57, 9633, -11363)),
    };
    for (int i = 0; i < 4; i++) {
        out[i] = _mm256_srai_epi32(add(even[i], odd[i]), shift);
        out[7 - i] = _mm256_srai_epi32(sub(even[i], odd[i]), shift);
    }
}

/* This transforms the columns of two blocks, and transposes each. */
INLINE void pass(Vector *x, int shift) {
    Vector low[8], high[8];
    half_pass(_mm256_unpacklo_epi16(x[0], x[4]), _mm256_unpacklo_epi16(x[2], x[6]),
              _mm256_unpacklo_epi16(x[1], x[3]), _mm256_unpacklo_epi16(x[5], x[7]), shift, low);
    half_pass(_mm256_unpackhi_epi16(x[0], x[4]), _mm256_unpackhi_epi16(x[2], x[6]),
              _mm256_unpackhi_epi16(x[1], x[3]), _mm256_unpackhi_epi16(x[5], x[7]), shift, high);
    for (int i = 0; i < 8; i++) x[i] = _mm256_packs_epi32(low[i], high[i]);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 4; i++) {
            low[2 * i] = _mm256_unpacklo_epi16(x[i], x[i + 4]);
            low[2 * i + 1] = _mm256_unpackhi_epi16(x[i], x[i + 4]);
        }
        for (int i = 0; i < 8; i++) x[i] = low[i];
    }
}

/* This writes a row of blocks and zeroes their coefficients. It fails if a value is so large that
 * libjpeg's 16-bit sums would overflow, which only damage brings about. */
FAST static bool inverse_dct(Pair *pairs, int count, Pair *quantizer, uint8_t *out, size_t pitch) {
    Vector large = _mm256_setzero_si256();
    for (int n = 0; n < count; n++, out += 16) {
        Vector x[8];
        for (int i = 0; i < 8; i++) {
            x[i] = _mm256_mullo_epi16(_mm256_loadu_si256((Vector *)pairs[n][i]),
                                      _mm256_loadu_si256((Vector *)(*quantizer)[i]));
            _mm256_storeu_si256((Vector *)pairs[n][i], _mm256_setzero_si256());
            large = _mm256_or_si256(large, _mm256_abs_epi16(x[i]));
        }
        pass(x, 11);
        for (int i = 0; i < 8; i++) large = _mm256_or_si256(large, _mm256_abs_epi16(x[i]));
        pass(x, 18);
        for (int i = 0; i < 8; i += 2) {
            Vector rows = _mm256_permute4x64_epi64(_mm256_packs_epi16(x[i], x[i + 1]), 0xd8);
            rows = _mm256_xor_si256(rows, _mm256_set1_epi8(-128));
            _mm_storeu_si128((__m128i *)(out + i * pitch), _mm256_castsi256_si128(rows));
            _mm_storeu_si128((__m128i *)(out + (i + 1) * pitch), _mm256_extracti128_si256(rows, 1));
        }
    }
    return _mm256_testz_si256(large, _mm256_set1_epi16(-0x4000));
}

INLINE Vector widen(const uint8_t *from) {
    return _mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)from));
}

/* Eight samples become sixteen, with 3/4 of the nearest and 1/4 of the next in both directions. */
INLINE Vector upsample(const uint8_t *near, const uint8_t *far, Vector rounding) {
    const Vector pairs = _mm256_setr_epi8(1, 0, 1, 2, 2, 1, 2, 3, 3, 2, 3, 4, 4, 3, 4, 5, /**/
                                          5, 4, 5, 6, 6, 5, 6, 7, 7, 6, 7, 8, 8, 7, 8, 9);
    const Vector a = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(near - 1)));
    const Vector b = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(far - 1)));
    const Vector sum = _mm256_add_epi16(
        _mm256_maddubs_epi16(_mm256_shuffle_epi8(a, pairs), _mm256_set1_epi16(3 << 8 | 9)),
        _mm256_maddubs_epi16(_mm256_shuffle_epi8(b, pairs), _mm256_set1_epi16(1 << 8 | 3)));
    return _mm256_srli_epi16(_mm256_add_epi16(sum, rounding), 4);
}

/* This writes 16 RGBX pixels. Whole multiples are split off the factors to fit 16 bits. */
INLINE void write_colour(Vector y, Vector cb, Vector cr, uint8_t *out) {
    cb = _mm256_sub_epi16(cb, _mm256_set1_epi16(128));
    cr = _mm256_sub_epi16(cr, _mm256_set1_epi16(128));
    const Vector half = _mm256_set1_epi32(1 << 15);
    const Vector low = add(dot(_mm256_unpacklo_epi16(cb, cr), -22554, 18734), half);
    const Vector high = add(dot(_mm256_unpackhi_epi16(cb, cr), -22554, 18734), half);
    const Vector green = _mm256_add_epi16(
        _mm256_sub_epi16(y, cr),
        _mm256_packs_epi32(_mm256_srai_epi32(low, 16), _mm256_srai_epi32(high, 16)));
    const Vector red = _mm256_add_epi16(_mm256_add_epi16(y, cr),
                                        _mm256_mulhrs_epi16(cr, _mm256_set1_epi16(13173)));
    const Vector blue = _mm256_add_epi16(_mm256_add_epi16(y, _mm256_add_epi16(cb, cb)),
                                         _mm256_mulhrs_epi16(cb, _mm256_set1_epi16(-7471)));
    const Vector rb = _mm256_packus_epi16(red, blue);
    const Vector gx = _mm256_packus_epi16(green, _mm256_set1_epi16(255));
    const Vector rg = _mm256_unpacklo_epi8(rb, gx), bx = _mm256_unpackhi_epi8(rb, gx);
    _mm256_storeu2_m128i((__m128i *)(out + 32), (__m128i *)out, _mm256_unpacklo_epi16(rg, bx));
    _mm256_storeu2_m128i((__m128i *)(out + 48), (__m128i *)(out + 16), _mm256_unpackhi_epi16(rg, bx));
}

#define MARGIN 32 /* Vectors may reach this many bytes past either end of a plane's row. */

/* This holds one component's samples in the wanted columns, for the last two rows of units. */
typedef struct {
    uint8_t *samples;
    size_t pitch;
    int pairs;         /* A row of blocks has this many pairs. */
    int rows;          /* This many rows are held. */
    int left;          /* This is the first column that is held. */
    int width, height; /* This is the size of the whole component. */
    Pair quantizer;
} Plane;

static uint8_t *row_of(const Plane *plane, int y) {
    return plane->samples + (y & (plane->rows - 1)) * plane->pitch + MARGIN;
}

FAST static void write_row(const Jpeg *jpeg, const Plane *planes, Box box, int y, uint8_t *out) {
    const uint8_t *luma = row_of(planes, y) + box.left - planes->left;
    if (jpeg->count == 1) {
        memcpy(out, luma, box.width);
    } else if (jpeg->components->across == 1) {
        const uint8_t *cb = row_of(planes + 1, y) + box.left - planes->left;
        const uint8_t *cr = row_of(planes + 2, y) + box.left - planes->left;
        for (int x = 0; x < box.width; x += 16)
            write_colour(widen(luma + x), widen(cb + x), widen(cr + x), out + x * 4);
    } else {
        const bool tall = jpeg->components->down == 2;
        const int near = tall ? y / 2 : y, at = box.left / 2 - planes[1].left;
        const int far = !tall ? y : y % 2 ? least(near + 1, planes[1].height - 1) : most(near - 1, 0);
        const Vector rounding = _mm256_set1_epi32(tall ? 7 << 16 | 8 : 8 << 16 | 4);
        const uint8_t *cb = row_of(planes + 1, near) + at, *far_cb = row_of(planes + 1, far) + at;
        const uint8_t *cr = row_of(planes + 2, near) + at, *far_cr = row_of(planes + 2, far) + at;
        for (int x = 0; x < box.width; x += 16)
            write_colour(widen(luma + x), upsample(cb + x / 2, far_cb + x / 2, rounding),
                         upsample(cr + x / 2, far_cr + x / 2, rounding), out + x * 4);
    }
}

/* For upsampling, the image's first and last columns count as their own neighbours. */
static void repeat_edges(const Plane *plane, int top) {
    const int end = plane->width - plane->left;
    for (int y = top; y < top + 8; y++) {
        uint8_t *row = row_of(plane, y);
        row[-1] = row[0];
        if (end <= plane->pairs * 16) row[end] = row[end - 1];
    }
}

/* This finds the units that a box needs. Upsampling looks one chroma sample further. */
static Box units_under(const Jpeg *jpeg, Box box) {
    const int across = jpeg->components->across, down = jpeg->components->down;
    const int left = most(box.left - (across - 1), 0) / (8 * across);
    const int top = most(box.top - (down - 1), 0) / (8 * down);
    const int right = least((box.left + box.width + across - 2) / (8 * across) + 1, jpeg->columns);
    const int bottom = least((box.top + box.height + down - 2) / (8 * down) + 1, jpeg->rows);
    return (Box){left, top, right - left, bottom - top};
}

/* This lays out the planes and the strip in one allocation, which it returns. */
static void *make_room(const Jpeg *jpeg, Box units, Plane *planes, Strip strip) {
    const Component *luma = jpeg->components;
    size_t size = 32;
    for (int i = 0; i < jpeg->count; i++) {
        const Component *c = &jpeg->components[i];
        Plane *p = &planes[i];
        p->pairs = (units.width * c->across + 1) / 2;
        p->pitch = p->pairs * 16 + 2 * MARGIN;
        p->rows = 16 * c->down;
        p->left = units.left * c->across * 8;
        p->width = (jpeg->source.width * c->across + luma->across - 1) / luma->across;
        p->height = (jpeg->source.height * c->down + luma->down - 1) / luma->down;
        int16_t *steps = (int16_t *)p->quantizer;
        for (int k = 0; k < 64; k++) steps[jpeg_places[k]] = steps[jpeg_places[k] + 8] = c->quantizer[k];
        size += p->pitch * p->rows + c->down * p->pairs * sizeof(Pair);
    }
    uint8_t *room = calloc(size, 1);
    if (!room) return NULL;
    uint8_t *next = room + -(uintptr_t)room % 32;
    for (int i = 0; i < jpeg->count; i++) {
        for (int y = 0; y < jpeg->components[i].down; y++, next += planes[i].pairs * sizeof(Pair))
            strip[i][y] = (Pair *)next;
        planes[i].samples = next;
        next += planes[i].pitch * planes[i].rows;
    }
    return room;
}

bool jpeg_read(const LazyImage *source, Box box, uint8_t *out, size_t stride) {
    const Jpeg *jpeg = (const Jpeg *)source;
    const Component *luma = jpeg->components;
    const Box units = units_under(jpeg, box);
    Plane planes[3];
    Strip strip;
    void *room = make_room(jpeg, units, planes, strip);
    Scan *scan = malloc(sizeof *scan);
    bool ok = room && scan;
    if (ok) scan_start(scan, jpeg, units.top || units.width < jpeg->columns);

    const int last = units.top + units.height - 1, bottom = box.top + box.height;
    int skip = units.top * jpeg->columns + units.left;
    for (int row = units.top, y = box.top; ok && row <= last; row++) {
        ok = scan_skip(scan, skip) && scan_decode(scan, units.width, strip);
        skip = jpeg->columns - units.width;
        for (int i = 0; ok && i < jpeg->count; i++) {
            Plane *p = &planes[i];
            const int down = jpeg->components[i].down;
            for (int n = 0; ok && n < down; n++)
                ok = inverse_dct(strip[i][n], p->pairs, &p->quantizer,
                                 row_of(p, (row * down + n) * 8), p->pitch);
            if (i && luma->across == 2) repeat_edges(p, row * 8);
        }
        /* A unit's last row of pixels may need the chroma below it. */
        const int ready = row == last ? bottom : least((row + 1) * 8 * luma->down - 1, bottom);
        for (; ok && y < ready; y++, out += stride) write_row(jpeg, planes, box, y, out);
    }
    free(scan);
    free(room);
    return ok;
}

#endif
