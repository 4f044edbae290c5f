/* The steps of the JPEG reader that NEON has instructions for. `words_portable.h` defines them. */

#define LANES 8
typedef int16x8_t Words;

typedef struct {
    uint32x4_t low, high;
} Sums;

INLINE Words zip_low(Words a, Words b) { return vzip1q_s16(a, b); }
INLINE Words zip_high(Words a, Words b) { return vzip2q_s16(a, b); }

INLINE Sums dot(Words x, int16_t a, Words y, int16_t b) {
    return (Sums){(uint32x4_t)vmlal_n_s16(vmull_n_s16(vget_low_s16(x), a), vget_low_s16(y), b),
                  (uint32x4_t)vmlal_high_n_s16(vmull_high_n_s16(x, a), y, b)};
}

INLINE Words narrow(Sums sums, int shift) {
    return vqmovn_high_s32(vqmovn_s32((int32x4_t)sums.low >> shift), (int32x4_t)sums.high >> shift);
}

INLINE Words magnitude(Words x) { return vabsq_s16(x); }
INLINE Words times_fraction(Words x, int16_t fraction) { return vqrdmulhq_n_s16(x, fraction); }
INLINE Words load_samples(const uint8_t *from) { return (Words)vmovl_u8(vld1_u8(from)); }

INLINE Words load_stretched(const uint8_t *from, int own, int next) {
    const uint8x8_t row = vld1_u8(from - 1);
    const uint8x8_t nearest = vtbl1_u8(row, (uint8x8_t){1, 1, 2, 2, 3, 3, 4, 4});
    const uint8x8_t beside = vtbl1_u8(row, (uint8x8_t){0, 2, 1, 3, 2, 4, 3, 5});
    return (Words)vmlal_u8(vmull_u8(nearest, vdup_n_u8(own)), beside, vdup_n_u8(next));
}

INLINE void store_samples(Words upper, Words lower, uint8_t *out, size_t pitch) {
    vst1_u8(out, vqmovun_s16(upper));
    vst1_u8(out + pitch, vqmovun_s16(lower));
}

INLINE void store_pixels(Words red, Words green, Words blue, uint8_t *out) {
    const uint8x8x4_t bands = {
        {vqmovun_s16(red), vqmovun_s16(green), vqmovun_s16(blue), vdup_n_u8(255)}};
    vst4_u8(out, bands);
}
