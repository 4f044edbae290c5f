/* The random numbers of torch's and NumPy's generators. Calling torch for one would hand the GIL
 * over, and NumPy takes longer to seed a generator than the rest of a sample's plan does. */
#ifndef DATALOADER_RANDOM_H
#define DATALOADER_RANDOM_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>

/* torch has the Mersenne Twister. */
enum { TWISTER_WORDS = 624, TWISTER_FAR = 397 };

typedef struct {
    uint32_t state[TWISTER_WORDS];
    int at;
    int ready;      /* torch makes a whole block of words at once. This many of those are left. */
    uint64_t drawn; /* This counts the words since `follow`. */
    int fused; /* If set, torch was built to multiply and add with one rounding. */
    int wraps; /* If set, a number that is rounded up to the end of its range becomes the start. */
} Twister;

static inline void twister_seed(Twister *t, uint64_t seed) {
    t->state[0] = (uint32_t)seed;
    for (uint32_t i = 1; i < TWISTER_WORDS; i++)
        t->state[i] = 1812433253u * (t->state[i - 1] ^ t->state[i - 1] >> 30) + i;
    t->at = t->ready = 0;
}

static inline uint32_t twister_word(Twister *t) {
    const int at = t->at, next = t->at = (at + 1) % TWISTER_WORDS;
    if (t->ready) {
        t->ready--;
    } else {
        const uint32_t both = (t->state[at] & 0x80000000u) | (t->state[next] & 0x7fffffffu);
        t->state[at] = t->state[(at + TWISTER_FAR) % TWISTER_WORDS] ^ both >> 1 ^ (both & 1 ? 0x9908b0dfu : 0);
    }
    t->drawn++;
    uint32_t word = t->state[at];
    word ^= word >> 11;
    word ^= word << 7 & 0x9d2c5680u;
    word ^= word << 15 & 0xefc60000u;
    return word ^ word >> 18;
}

static inline float twister_uniform(Twister *t, float low, float high) {
    const float share = (float)(twister_word(t) & 0xffffff) / (1 << 24), width = high - low;
    const float value = t->fused ? fmaf(share, width, low) : share * width + low;
    return t->wraps && value == high ? low : value;
}

#ifdef __SIZEOF_INT128__
/* NumPy has PCG64, which it seeds through a `SeedSequence`. */
#define HAS_PCG

typedef struct {
    unsigned __int128 state, increment;
    uint32_t spare; /* A 64-bit word serves two draws of 32 bits. */
    bool has_spare;
} Pcg;

static inline uint64_t pcg_word(Pcg *p) {
    const unsigned __int128 factor = (unsigned __int128)0x2360ed051fc65da4u << 64 | 0x4385df649fccf645u;
    p->state = p->state * factor + p->increment;
    const uint64_t folded = (uint64_t)(p->state >> 64) ^ (uint64_t)p->state;
    const int turn = (int)(p->state >> 122);
    return folded >> turn | folded << (-turn & 63);
}

static inline uint32_t scramble(uint32_t word, uint32_t *salt, uint32_t factor) {
    word ^= *salt;
    word *= *salt *= factor;
    return word ^ word >> 16;
}

static inline void stir(uint32_t *into, uint32_t word, uint32_t *salt) {
    const uint32_t mixed = 0xca01f9ddu * *into - 0x4973f715u * scramble(word, salt, 0x931e8875u);
    *into = mixed ^ mixed >> 16;
}

/* This is `default_rng(SeedSequence(seed, spawn_key=key))`. */
static inline Pcg pcg_seeded(uint64_t seed, const uint64_t key[2]) {
    uint32_t pool[4] = {(uint32_t)seed, (uint32_t)(seed >> 32)}, salt = 0x43b0d7e5u;
    for (int i = 0; i < 4; i++) pool[i] = scramble(pool[i], &salt, 0x931e8875u);
    for (int from = 0; from < 4; from++)
        for (int to = 0; to < 4; to++)
            if (to != from) stir(&pool[to], pool[from], &salt);
    for (int i = 0; i < 2; i++)
        for (int shift = 0; shift < 64 && (!shift || key[i] >> shift); shift += 32)
            for (int to = 0; to < 4; to++) stir(&pool[to], (uint32_t)(key[i] >> shift), &salt);

    unsigned __int128 halves[2] = {0};
    salt = 0x8b51f9ddu;
    for (int i = 0; i < 8; i++)
        halves[i / 4] |= (unsigned __int128)scramble(pool[i % 4], &salt, 0x58f38dedu) << (i % 4 ^ 2) * 32;
    Pcg p = {.increment = halves[1] << 1 | 1};
    p.state = p.increment + halves[0];
    pcg_word(&p);
    return p;
}

static inline double pcg_random(Pcg *p) { return (double)(pcg_word(p) >> 11) * 0x1p-53; }

static inline int pcg_below(Pcg *p, uint32_t count) {
    while (count > 1) {
        uint32_t word = p->spare;
        if ((p->has_spare = !p->has_spare)) {
            const uint64_t both = pcg_word(p);
            word = (uint32_t)both;
            p->spare = (uint32_t)(both >> 32);
        }
        const uint64_t product = (uint64_t)word * count;
        if ((uint32_t)product >= -count % count) return (int)(product >> 32);
    }
    return 0;
}
#endif

#endif
