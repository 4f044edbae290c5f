/* The steps from which the JPEG reader's arithmetic is built, for any CPU. This file defines what
 * each does. A vector has one row of a block in each eight lanes, and takes C's operators. */

#define LANES 8
/* GCC vectorizes a short loop only if it has not unrolled it before. */
#define ROLLED _Pragma("GCC unroll 1")

typedef int16_t Words __attribute__((vector_size(16)));
typedef uint32_t Wide __attribute__((vector_size(16)));

typedef struct {
    Wide low, high;
} Sums;

/* Within each eight lanes, these two interleave the first or the last four of `a` and `b`. */
INLINE Words zip_low(Words a, Words b) {
    return (Words){a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
}

INLINE Words zip_high(Words a, Words b) {
    return (Words){a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
}

INLINE Sums dot(Words x, int16_t a, Words y, int16_t b) {
    int16_t xs[LANES], ys[LANES];
    int32_t lanes[LANES];
    memcpy(xs, &x, sizeof xs);
    memcpy(ys, &y, sizeof ys);
    ROLLED for (int i = 0; i < LANES; i++) lanes[i] = xs[i] * a + ys[i] * b;
    Sums sums;
    memcpy(&sums, lanes, sizeof sums);
    return sums;
}

/* What does not fit into 16 bits is clipped. */
INLINE Words narrow(Sums sums, int shift) {
    int32_t lanes[LANES];
    memcpy(lanes, &sums, sizeof lanes);
    int16_t clipped[LANES];
    ROLLED for (int i = 0; i < LANES; i++) clipped[i] = clamp(lanes[i] >> shift, -32768, 32767);
    Words words;
    memcpy(&words, clipped, sizeof words);
    return words;
}

/* The lowest value stays as it is. */
INLINE Words magnitude(Words x) {
    typedef uint16_t Bits __attribute__((vector_size(16)));
    return (Words)((Bits)(x ^ x >> 15) - (Bits)(x >> 15));
}

/* The fraction is in units of 2^-15, and the product is rounded. */
INLINE Words times_fraction(Words x, int16_t fraction) {
    return narrow(dot(x, fraction, (Words){0} + 1, 1 << 14), 15);
}

INLINE Words load_samples(const uint8_t *from) {
    typedef uint8_t Bytes __attribute__((vector_size(8)));
    Bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes, Words);
}

/* Each sample gives two lanes: `own` times itself, and `next` times its neighbour on that side. */
INLINE Words load_stretched(const uint8_t *from, int own, int next) {
    const Words nearest = load_samples(from);
    return zip_low(nearest, nearest) * (int16_t)own +
           zip_low(load_samples(from - 1), load_samples(from + 1)) * (int16_t)next;
}

INLINE Words as_levels(Words x) { return (x & (x > 0)) | (x > 255); }

/* These two clip to 8 bits. The first writes two rows, and the second RGBX. */
INLINE void store_samples(Words upper, Words lower, uint8_t *out, size_t pitch) {
    typedef uint8_t Bytes __attribute__((vector_size(8)));
    const Bytes rows[2] = {__builtin_convertvector(as_levels(upper), Bytes),
                           __builtin_convertvector(as_levels(lower), Bytes)};
    memcpy(out, rows, LANES);
    memcpy(out + pitch, rows + 1, LANES);
}

INLINE void store_pixels(Words red, Words green, Words blue, uint8_t *out) {
    const Words opaque = (Words){0} + 255, rb[2] = {zip_low(red, blue), zip_high(red, blue)};
    const Words gx[2] = {zip_low(green, opaque), zip_high(green, opaque)};
    for (int i = 0; i < 2; i++)
        store_samples(zip_low(rb[i], gx[i]), zip_high(rb[i], gx[i]), out + 16 * i, LANES);
}
