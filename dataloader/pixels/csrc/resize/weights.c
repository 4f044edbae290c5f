/* Filter weights. The order of the floating-point steps is part of the result. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "resize/kernel.h"

#ifdef _WIN32
/* Pillow calls the system's `sin`, and the compiler would link its own. */
extern double (*__imp_sin)(double);
#define sin __imp_sin
#endif

static double sinc(double x) {
    if (x == 0.0) return 1.0;
    x *= 3.14159265358979323846;
    return sin(x) / x;
}

INLINE double response(int filter, double x) {
    if (filter == LANCZOS) return x >= -3.0 && x < 3.0 ? sinc(x) * sinc(x / 3) : 0.0;
    x = fabs(x);
    if (filter == BILINEAR) return x < 1.0 ? 1.0 - x : 0.0;
    /* This is Keys' cubic with a = -1/2. */
    if (x < 1.0) return MULTIPLY_ADD(MULTIPLY_ADD(1.5, x, -2.5) * x, x, 1);
    return x < 2.0 ? MULTIPLY_ADD(MULTIPLY_ADD(x - 5, x, 8), x, -4) * -0.5 : 0.0;
}

/* Before padding, an output has `length` weights, from pixel `first` on. */
typedef struct {
    size_t pitch;
    int32_t *first, *length, *weights;
    double *shares; /* These are one output's weights before rounding. */
} Windows;

static void pick_nearest(AxisKey key, Windows *w) {
    /* This must be a running sum, as a product rounds differently at pixel borders. */
    double step = (double)key.source / key.scaled, at = step * 0.5;
    for (int i = -key.first; i < key.count; i++, at += step) {
        if (i < 0) continue;
        w->first[i] = at < key.source ? (int)at : key.source - 1;
        w->length[i] = 1;
        w->weights[i * w->pitch] = 1 << WEIGHT_BITS;
    }
}

INLINE double step_of(AxisKey key) {
    return (key.range.length ? (double)key.range.length : key.source) / key.scaled;
}

INLINE double reach_of(AxisKey key) {
    double radius = key.filter == LANCZOS ? 3 : key.filter == BICUBIC ? 2 : 1;
    return step_of(key) > 1.0 ? radius * step_of(key) : radius;
}

/* This finds the weights of output `i`, which add up to one, and returns their number. */
INLINE int shares_of(AxisKey key, int i, int32_t *first, double *restrict shares) {
    const double step = step_of(key), reach = reach_of(key);
    const double shrink = 1.0 / (step > 1.0 ? step : 1.0);
    const double centre = MULTIPLY_ADD(i + 0.5, step, (double)key.range.start);
    const int low = *first = most((int)(centre - reach + 0.5), 0);
    const int length = least((int)(centre + reach + 0.5), key.source) - low;
    double total = 0.0;
    for (int t = 0; t < length; t++)
        total += shares[t] = response(key.filter, (low + t - centre + 0.5) * shrink);
    for (int t = 0; total != 0.0 && t < length; t++) shares[t] /= total;
    return length;
}

/* torch takes as many bits as let the axis's largest weight fit into 16. */
static int coarse_bits(AxisKey key, double *shares) {
    double largest = 0.0;
    for (int i = 0, first; i < key.scaled; i++)
        for (int t = shares_of(key, i, &first, shares); t--;)
            if (shares[t] > largest) largest = shares[t];
    int bits = 0;
    while (bits < WEIGHT_BITS && (int)(0.5 + largest * (2 << bits)) < 1 << 15) bits++;
    return bits;
}

INLINE void sample_filter(AxisKey key, const int filter, Windows w) {
    key.filter = filter;
    const int bits = key.coarse ? coarse_bits(key, w.shares) : WEIGHT_BITS;
    for (int i = 0; i < key.count; i++) {
        const int length = w.length[i] = shares_of(key, key.first + i, &w.first[i], w.shares);
        int32_t *weights = w.weights + i * w.pitch;
        for (int t = 0; t < length; t++) {
            const int32_t rounded = (int32_t)(w.shares[t] * (1 << bits) + copysign(0.5, w.shares[t]));
            weights[t] = rounded * (1 << (WEIGHT_BITS - bits));
        }
    }
}

static uint32_t pair(int32_t a, int32_t b) {
    return (uint32_t)(uint16_t)a | (uint32_t)(uint16_t)b << 16;
}

/* Adding 128 to each byte carries as signed digits would, and flipping its top bit undoes that. */
static void write_digits(Axis *axis, size_t count) {
    const int taps = axis->taps;
    uint32_t *to = axis->digits;
    for (int first = 0; first < taps; first += 4, to += 3 * count)
        for (size_t i = 0; i < count; i++) {
            uint32_t digits[3] = {0};
            for (int t = 0; t < least(4, taps - first); t++) {
                const uint32_t bytes = (uint32_t)(axis->weights[i * taps + first + t] + 0x808080) ^ 0x808080;
                for (int d = 0; d < 3; d++) digits[d] |= (bytes >> 8 * d & 255) << 8 * t;
            }
            for (int d = 0; d < 3; d++) to[d * count + i] = digits[d];
        }
}

/* Give every output the same number of taps, so that the inner loops have no edge cases. */
static bool pad(Axis *axis, AxisKey key, Windows w) {
    int taps = 1;
    for (int i = 0; i < key.count; i++) taps = most(taps, w.length[i]);
    const int padded = (taps + key.multiple - 1) / key.multiple * key.multiple;
    if (padded <= key.source) taps = padded;

    const size_t count = key.count, even = taps + taps % 2;
    const size_t digits = key.has_digits ? (taps + 3) / 4 * 3 : 0;
    if (!reserve(&axis->memory, count * (2 + taps + even + digits) * sizeof(int32_t))) return false;
    axis->start = (int32_t *)axis->memory.bytes;
    axis->used = axis->start + count;
    axis->weights = memset(axis->used + count, 0, count * taps * sizeof(int32_t));
    axis->split = (uint32_t *)axis->weights + count * taps;
    axis->digits = axis->split + count * even;

    const int last = key.source - taps, mask = (1 << SPLIT_BITS) - 1;
    axis->taps = taps;
    axis->low = least(w.first[0], last);
    for (size_t i = 0; i < count; i++) {
        const int start = least(w.first[i], last), before = w.first[i] - start;
        for (int t = 0; t < w.length[i]; t++)
            axis->weights[i * taps + before + t] = w.weights[i * w.pitch + t];
        axis->start[i] = start - axis->low;
        axis->used[i] = most(before + w.length[i], 1);
    }
    for (size_t i = 0; i < count; i++)
        for (int t = 0; t < taps; t += 2) {
            const int32_t *weights = axis->weights + i * taps + t;
            const int32_t a = weights[0], b = t + 1 < taps ? weights[1] : 0;
            axis->split[i * even + t] = pair(a & mask, b & mask);
            axis->split[i * even + t + 1] = pair(a >> SPLIT_BITS, b >> SPLIT_BITS);
        }
    if (key.has_digits) write_digits(axis, count);
    axis->span = axis->start[count - 1] + taps;
    return true;
}

bool axis_prepare(Axis *axis, AxisKey key) {
    /* Lanczos weights cost more than resizing a small image, and sizes often repeat. */
    if (memcmp(&axis->key, &key, sizeof key) == 0) return true;
    axis->key = (AxisKey){0};

    Windows w = {.pitch = key.filter == NEAREST ? 1 : 2 * (size_t)ceil(reach_of(key)) + 1};
    w.shares = malloc(w.pitch * sizeof *w.shares + key.count * (2 + w.pitch) * sizeof(int32_t));
    if (!w.shares) return false;
    w.first = (int32_t *)(w.shares + w.pitch);
    w.length = w.first + key.count;
    w.weights = w.length + key.count;
    if (key.filter == NEAREST)
        pick_nearest(key, &w);
    else if (key.filter == BILINEAR) /* The usual filter gets a loop without choices. */
        sample_filter(key, BILINEAR, w);
    else
        sample_filter(key, key.filter, w);
    const bool ok = pad(axis, key, w);
    if (ok) axis->key = key;
    free(w.shares);
    return ok;
}
