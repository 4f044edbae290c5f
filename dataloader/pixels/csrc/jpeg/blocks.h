/* From coefficients to samples: the inverse DCT in 13-bit integers, whole or reduced. */

/* Values from a damaged file may overflow, which is defined only for unsigned numbers. */
typedef uint16_t Unsigned __attribute__((vector_size(sizeof(Words))));
typedef Unsigned InMemory __attribute__((aligned(2), may_alias));

INLINE Sums add(Sums a, Sums b) { return (Sums){a.low + b.low, a.high + b.high}; }
INLINE Sums subtract(Sums a, Sums b) { return (Sums){a.low - b.low, a.high - b.high}; }
INLINE Sums plus(Sums a, uint32_t b) { return (Sums){a.low + b, a.high + b}; }

INLINE Sums odd_rows(const Words *x, int16_t a, int16_t b, int16_t c, int16_t d) {
    return add(dot(x[1], a, x[3], b), dot(x[5], c, x[7], d));
}

INLINE void transpose(Words *x) {
    for (int round = 0; round < 3; round++) {
        Words zipped[8];
        for (int i = 0; i < 4; i++) {
            zipped[2 * i] = zip_low(x[i], x[i + 4]);
            zipped[2 * i + 1] = zip_high(x[i], x[i + 4]);
        }
        for (int i = 0; i < 8; i++) x[i] = zipped[i];
    }
}

/* This makes `side` values of each column, adds `level` to them, and transposes the block. */
INLINE void transform_columns(Words *x, const int side, int shift, int level) {
    shift += side == 8 ? 0 : side == 4 ? 1 : 2;
    const uint32_t start = (2 * level + 1) << (shift - 1);
    Sums even[4], odd[4];
    if (side == 8) {
        const Sums a = plus(dot(x[0], 8192, x[4], 8192), start);
        const Sums b = plus(dot(x[0], 8192, x[4], -8192), start);
        const Sums c = dot(x[2], 10703, x[6], 4433), d = dot(x[2], 4433, x[6], -10704);
        even[0] = add(a, c), odd[0] = odd_rows(x, 11363, 9633, 6437, 2260);
        even[1] = add(b, d), odd[1] = odd_rows(x, 9633, -2259, -11362, -6436);
        even[2] = subtract(b, d), odd[2] = odd_rows(x, 6437, -11362, 2261, 9633);
        even[3] = subtract(a, c), odd[3] = odd_rows(x, 2260, -6436, 9633, -11363);
    } else if (side == 4) {
        const Sums a = plus(dot(x[0], 8192, x[0], 8192), start), c = dot(x[2], 15137, x[6], -6270);
        even[0] = add(a, c), odd[0] = odd_rows(x, 20995, 7373, -4926, -4176);
        even[1] = subtract(a, c), odd[1] = odd_rows(x, 8697, -17799, 11893, -1730);
    } else {
        even[0] = plus(dot(x[0], 16384, x[0], 16384), start);
        odd[0] = odd_rows(x, 29692, -10426, 6967, -5906);
    }
    for (int i = 0; i < side / 2; i++) {
        x[i] = narrow(add(even[i], odd[i]), shift);
        x[side - 1 - i] = narrow(subtract(even[i], odd[i]), shift);
    }
    for (int i = side; i < 8; i++) x[i] = (Words){0};
    transpose(x);
}

INLINE void watch(const Words *x, Words *large) {
    for (int i = 0; i < 8; i++) *large |= magnitude(x[i]);
}

INLINE bool transform_blocks(const int side, Quad *quads, int count, const Quad *quantizer,
                             uint8_t *out, size_t pitch) {
    Words large = {0};
    Unsigned spread = {0};
    for (size_t n = 0; n < (size_t)count * 8; n += LANES, out += LANES / 8 * side) {
        Words x[8];
        for (int i = 0; i < 8; i++) {
            InMemory *row = (InMemory *)(quads[n / QUAD_WIDTH][i] + n % QUAD_WIDTH);
            x[i] = (Words)(*row * *(const InMemory *)(*quantizer)[i]);
            *row = (Unsigned){0};
        }
        watch(x, &large);
        transform_columns(x, side, 11, 0);
        watch(x, &large);
        transform_columns(x, side, 18, 128);
        for (int i = 0; i < side; i++) spread |= (Unsigned)x[i] + 384;
        for (int i = 0; i < side; i += 2) {
            uint8_t rows[2][LANES];
            if (side == 8) {
                store_samples(x[i], x[i + 1], out + i * pitch, pitch);
                continue;
            }
            store_samples(x[i], x[i + 1], (uint8_t *)rows, LANES);
            for (int y = 0; y < 2; y++)
                for (int block = 0; block < LANES / 8; block++)
                    memcpy(out + (i + y) * pitch + block * side, rows[y] + block * 8, side);
        }
    }
    int flaws = 0;
    for (int i = 0; i < LANES; i++) flaws |= (large[i] & 0xc000) | (spread[i] & 0xfc00);
    return !flaws;
}

/* At an eighth of the size, a block is its mean, and its other coefficients were never stored. */
static bool average_blocks(Quad *quads, int count, int step, uint8_t *out) {
    bool ok = true;
    for (int n = 0; n < count; n++) {
        const int level = (quads[n / 4][0][n % 4 * 8] * step + 4) >> 3;
        ok &= level >= -512 && level < 512;
        out[n] = (uint8_t)most(least(level + 128, 255), 0);
    }
    return ok;
}

/* This writes a row of `count` blocks, and zeroes their coefficients. It fails if a value
 * is so large that builds of libjpeg differ on it, which only damage brings about. */
static bool inverse_dct(int side, Quad *quads, int count, const Quad *quantizer, uint8_t *out,
                        size_t pitch) {
    return side == 8   ? transform_blocks(8, quads, count, quantizer, out, pitch)
           : side == 4 ? transform_blocks(4, quads, count, quantizer, out, pitch)
           : side == 2 ? transform_blocks(2, quads, count, quantizer, out, pitch)
                       : average_blocks(quads, count, (*quantizer)[0][0], out);
}
