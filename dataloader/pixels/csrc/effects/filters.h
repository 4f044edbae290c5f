/* The effects that mix neighbouring pixels. All bands are alike, so a row is just its bytes. */

#define MOST_REACH 32 /* A box reaches at most this many whole pixels to each side. */
#define MOST_TAPS 127

static Outcome sharpness(Canvas *c, const Effect *e) {
    if (!is_factor(e->numbers[0])) return INVALID;
    if (c->width < 3 || c->height < 3) return RENDERED;
    apply_table(c);
    if (!spare_for(c, e)) return NO_MEMORY;
    const size_t step = c->bands, pitch = c->width * step;
    const float factor = (float)e->numbers[0];
    memcpy(c->spare.bytes, c->pixels.bytes, pitch * c->height); /* The border stays as it is. */
    for (int y = 1; y < c->height - 1; y++) {
        const uint8_t *restrict in = c->pixels.bytes + y * pitch, *up = in - pitch, *down = in + pitch;
        uint8_t *restrict out = c->spare.bytes + y * pitch;
        for (size_t i = step; i < pitch - step; i++) {
            const uint16_t sum = up[i - step] + up[i] + up[i + step] + in[i - step] + 5 * in[i] +
                                 in[i + step] + down[i - step] + down[i] + down[i + step] + 6;
            out[i] = (uint8_t)blend(sum / 13, in[i], factor);
        }
    }
    return take_spare(c, e);
}

/* A box has whole pixels up to `reach`, and a part of one more on each side. Weights have 24 bits. */
typedef struct {
    int reach;
    uint32_t whole, part;
} BoxFilter;

static BoxFilter box_of(float radius) {
    const uint32_t reach = (uint32_t)radius, whole = (uint32_t)(0x1p24f / (2 * radius + 1));
    return (BoxFilter){reach, whole, ((1u << 24) - whole * (2 * reach + 1)) / 2};
}

/* `taps` are the box's 2 * reach + 3 lines, and `sums` is room for one. */
static void box_line(BoxFilter box, const uint8_t **taps, size_t count, uint16_t *restrict sums,
                     uint8_t *restrict out) {
    const uint8_t *restrict first = taps[0], *restrict last = taps[2 * box.reach + 2];
    for (size_t i = 0; i < count; i++) sums[i] = taps[1][i];
    for (int t = 2; t <= 2 * box.reach; t += 2) {
        const uint8_t *restrict a = taps[t], *restrict b = taps[t + 1];
        for (size_t i = 0; i < count; i++) sums[i] += a[i] + b[i];
    }
    for (size_t i = 0; i < count; i++) {
        const uint16_t ends = first[i] + last[i];
        out[i] = (uint8_t)((sums[i] * box.whole + ends * box.part + (1u << 23)) >> 24);
    }
}

static Outcome blur(Canvas *c, const Effect *e, float radius, int passes) {
    if (!(radius >= 0 && radius <= MOST_REACH)) return INVALID;
    apply_table(c);
    const size_t step = c->bands, pitch = c->width * step;
    if (!reserve(&c->lines, 3 * pitch + 2 * (MOST_REACH + 1) * step)) return NO_MEMORY;
    uint16_t *sums = (uint16_t *)c->lines.bytes;
    uint8_t *padded = c->lines.bytes + 2 * pitch;
    const uint8_t *taps[2 * MOST_REACH + 3];

    const BoxFilter box = box_of(radius);
    const size_t margin = (box.reach + 1) * step;
    for (int t = 0; t < 2 * box.reach + 3; t++) taps[t] = padded + t * step;
    for (int y = 0; y < c->height; y++)
        for (int pass = 0; pass < passes; pass++) {
            uint8_t *row = c->pixels.bytes + y * pitch;
            memcpy(padded + margin, row, pitch);
            for (size_t i = 0; i < margin; i++) {
                padded[i] = row[i & (step - 1)];
                padded[margin + pitch + i] = row[pitch - step + (i & (step - 1))];
            }
            box_line(box, taps, pitch, sums, row);
        }

    for (int pass = 0; pass < passes; pass++) {
        if (!spare_for(c, e)) return NO_MEMORY;
        for (int y = 0; y < c->height; y++) {
            for (int t = 0; t < 2 * box.reach + 3; t++)
                taps[t] = c->pixels.bytes + clamp(y + t - box.reach - 1, 0, c->height - 1) * pitch;
            box_line(box, taps, pitch, sums, c->spare.bytes + y * pitch);
        }
        take_spare(c, e);
    }
    return RENDERED;
}

static Outcome box_blur(Canvas *c, const Effect *e) { return blur(c, e, (float)e->numbers[0], 1); }

/* Three boxes of this radius have a Gaussian's variance: Gwosdek et al. (2011), "Theoretical
 * foundations of Gaussian convolution by extended box filtering". */
static float radius_for(float deviation) {
    const float variance = deviation * deviation / 3;
    const float reach = (float)floor(((float)sqrt(12.0 * variance + 1.0) - 1.0) / 2.0);
    const float excess = (2 * reach + 1) * (reach * (reach + 1) - 3 * variance);
    return reach + excess / (6 * (variance - (reach + 1) * (reach + 1)));
}

static Outcome gaussian_blur(Canvas *c, const Effect *e) {
    return blur(c, e, radius_for((float)e->numbers[0]), 3);
}

/* The rest of this file is torch's convolution with a blurring kernel. torch adds up each pixel's
 * products in floats, row by row, with one rounding for each. Two short sums, across and down, give
 * nearly the same. Only where they leave the rounded level in doubt is the long sum worked out. */

#define BLOCK 32
typedef float Floats __attribute__((vector_size(32), aligned(4), may_alias));

/* The weights along one side of the kernel. Those outside `first` to `end` are zero. */
typedef struct {
    float weights[MOST_TAPS];
    int first, end;
} Profile;

static Profile profile_of(const float *kernel, int length, int step, int others, int other_step) {
    Profile p = {.first = length};
    for (int t = 0; t < length; t++) {
        double sum = 0;
        for (int o = 0; o < others; o++) sum += kernel[t * step + o * other_step];
        if (sum < 1e-8) continue;
        p.weights[t] = (float)sum;
        p.first = least(p.first, t);
        p.end = t + 1;
    }
    return p;
}

/* The short sums and the long one differ by at most `fixed` + `share` * their value. */
typedef struct {
    float fixed, share;
} Doubt;

static Doubt doubt_of(const float *kernel, int width, int height, const Profile *across,
                      const Profile *down) {
    const double unit = 0x1p-24;
    double fixed = 1e-6, so_far = 0;
    int roundings = across->end - across->first + down->end - down->first + 4;
    for (int i = 0; i < width * height; i++) {
        const double product = (double)down->weights[i / width] * across->weights[i % width];
        so_far += kernel[i];
        /* An addition is off by no more than what it adds, nor than half its sum's last bit. */
        const double slip = 255 * fmin(kernel[i], unit * so_far);
        fixed += 255 * fabs(kernel[i] - product) + (slip < 100 * unit ? slip : 0);
        roundings += slip >= 100 * unit;
    }
    return (Doubt){(float)(1.01 * fixed), (float)(1.01 * roundings * unit)};
}

static void weigh(const Profile *p, const float **taps, size_t count, float *out) {
    for (size_t at = 0; at < count; at += BLOCK) {
        Floats sums[BLOCK / 8] = {{0}};
        for (int t = p->first; t < p->end; t++)
            for (int k = 0; k < BLOCK / 8; k++)
                sums[k] += p->weights[t] * ((const Floats *)(taps[t] + at))[k];
        for (int k = 0; k < BLOCK / 8; k++) ((Floats *)(out + at))[k] = sums[k];
    }
}

static uint8_t long_sum(const float *kernel, int width, int height, const uint8_t *in, size_t step,
                        size_t pitch) {
    float sum = 0;
    for (int y = 0; y < height; y++, in += pitch)
        for (int x = 0; x < width; x++) sum = fmaf(in[x * step], *kernel++, sum);
    return (uint8_t)least((int)rintf(sum), 255);
}

/* The result is the part of the image where the whole kernel fits. */
static Outcome convolve(Canvas *c, const Effect *e) {
    const int width = c->width - e->width + 1, height = c->height - e->height + 1;
    if (least(width, height) < 1 || most(width, height) > MOST_TAPS) return INVALID;
    if (e->size != sizeof(float) * width * height) return INVALID;
    const size_t step = c->bands, pitch = c->width * step, count = e->width * step;
    const size_t line = pitch + 2 * BLOCK, bytes = sizeof(float) * line;
    if (!spare_for(c, e) || !reserve(&c->lines, e->size + (height + 3) * bytes)) return NO_MEMORY;
    float *kernel = memcpy(c->lines.bytes, e->data, e->size);
    for (int i = 0; i < width * height; i++)
        if (!(kernel[i] >= 0 && kernel[i] <= 1)) return INVALID;
    float *floats = memset(kernel + width * height, 0, bytes), *sums = floats + line;
    float *ring = sums + line; /* It holds the latest rows, summed across. */
    uint8_t *restrict unsure = memset(ring + height * line, 0, line);

    apply_table(c);
    const Profile across = profile_of(kernel, width, 1, height, width);
    const Profile down = profile_of(kernel, height, width, width, 1);
    const Doubt doubt = doubt_of(kernel, width, height, &across, &down);
    const float *columns[MOST_TAPS], *rows[MOST_TAPS];
    for (int t = 0; t < width; t++) columns[t] = floats + t * step;
    for (int last = 0; last < c->height; last++) {
        const uint8_t *restrict in = c->pixels.bytes + last * pitch;
        for (size_t i = 0; i < pitch; i++) floats[i] = in[i];
        weigh(&across, columns, count, ring + last % height * line);
        const int y = last - height + 1;
        if (y < 0) continue;
        for (int t = 0; t < height; t++) rows[t] = ring + (y + t) % height * line;
        weigh(&down, rows, count, sums);
        uint8_t *restrict out = c->spare.bytes + y * count;
        for (size_t i = 0; i < count; i++) {
            const int level = (int)(sums[i] + 0.5f);
            out[i] = (uint8_t)least(level, 255);
            unsure[i] = fabsf(sums[i] - level) + doubt.fixed + doubt.share * sums[i] >= 0.5f;
        }
        for (uint8_t *at = unsure; (at = memchr(at, 1, unsure + count - at)); at++)
            out[at - unsure] = long_sum(kernel, width, height,
                                        c->pixels.bytes + y * pitch + (at - unsure), step, pitch);
    }
    return take_spare(c, e);
}
