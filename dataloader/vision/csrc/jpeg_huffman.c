/* Entropy decoding, which is most of a photo's cost. Blocks that lie before the wanted box
 * cannot be jumped over, but only their length matters, and that is found several symbols
 * at a time. */
#include <string.h>

#include "jpeg.h"

uint8_t jpeg_places[256];

/* The index is a one and then the value's bits. Those that start with a zero are negative. */
static int16_t values[2 << DC_VALUE_BITS];

void jpeg_init(void) {
    for (int first = 2; first <= 1 << DC_VALUE_BITS; first *= 2)
        for (int bits = 0; bits < first; bits++)
            values[first + bits] = (int16_t)(bits < first / 2 ? bits - first + 1 : bits);
    int k = 0;
    for (int sum = 0; sum < 15; sum++)
        for (int i = most(0, sum - 7); i <= least(sum, 7); i++) {
            int row = sum % 2 ? i : sum - i;
            jpeg_places[k++] = (uint8_t)(row * 16 + sum - row);
        }
    memset(jpeg_places + 64, jpeg_places[63], sizeof jpeg_places - 64);
}

#if JPEG_DECODER

#define INLINE FAST static inline __attribute__((always_inline))

/* From the lowest byte, a symbol holds all its bits, the places that it advances, and the bits of
 * its code. The upper half, added to the symbol's bits as a number, gives a place in `values`. */
#define ADVANCE(symbol) ((symbol) >> 8 & 0xff)
#define END_OF_BLOCK 64

/* A run has its bits in the lowest byte and the places that it advances in the next. */
#define RUN_ENDS_BLOCK (1u << 16)
#define RUN_UNKNOWN (1u << 17)

static Symbol make_symbol(int code, int length, int listed) {
    const int size = listed & 15, zeros = listed >> 4;
    const int advance = size || zeros == 15 ? zeros + 1 : END_OF_BLOCK;
    return (length + size) | advance << 8 | length << 16 | (Symbol)(1 - code) << (32 + size);
}

/* The runs of `n` bits start at `runs[1 << n]`. Each is a symbol and a shorter run. */
FAST static void build_runs(Huffman *table, int count) {
    table->runs[1] = 0;
    for (int n = 1; n <= RUN_BITS; n++) {
        uint32_t *to = table->runs + (1 << n), *end = to + (1 << n);
        for (int i = 0; i < count; i++) {
            const Symbol symbol = table->listed[i];
            const int bits = symbol & 0xff, length = symbol >> 16 & 0xff;
            if (length > n) break;
            const bool last = ADVANCE(symbol) == END_OF_BLOCK;
            const uint32_t head = last ? bits | RUN_ENDS_BLOCK : symbol & 0xffff;
            const int shorter = last || bits > n ? 1 : 1 << (n - bits), span = 1 << (n - length);
            if (shorter == 1) {
                for (int j = 0; j < span; j++) to[j] = head;
            } else {
                for (int value = 0; value < span; value += shorter)
                    for (int j = 0; j < shorter; j++) to[value + j] = head + table->runs[shorter + j];
            }
            to += span;
        }
        while (to < end) *to++ = n == RUN_BITS ? RUN_UNKNOWN : 0;
    }
}

FAST static void build(Huffman *table, const uint8_t *counts, bool is_ac, bool will_skip) {
    Symbol *to = table->symbols;
    int code = 0, count = 0;
    for (int length = 1; length <= 16; length++, code <<= 1) {
        table->offset[length] = count - code;
        for (int i = 0; i < counts[length - 1]; i++, count++, code++) {
            const Symbol symbol = make_symbol(code, length, counts[16 + count]);
            table->listed[count] = symbol;
            for (int j = 0; j < (1 << CODE_BITS) >> length; j++) *to++ = symbol;
        }
        table->limit[length] = code << (16 - length);
    }
    while (to < table->symbols + (1 << CODE_BITS)) *to++ = 0;
    if (is_ac && will_skip) build_runs(table, count);
}

/* The compiler keeps this hot part of a scan in registers. The next bit is the highest. */
typedef struct {
    const uint8_t *next;
    uint64_t bits;
    uint32_t held;
} Bits;

/* This refills to 56 bits or more, without a branch. */
INLINE void refill(Bits *in) {
    uint64_t word;
    memcpy(&word, in->next, 8);
    in->bits |= __builtin_bswap64(word) >> (in->held & 63);
    in->next += ~in->held >> 3 & 7;
    in->held |= 56;
}

/* Only the low six bits of `held` count, so the rest of the entry need not be masked. */
INLINE void drop(Bits *in, uint32_t entry) {
    in->bits <<= entry & 63;
    in->held -= entry;
}

__attribute__((noinline, cold)) static Symbol long_symbol(Scan *scan, const Huffman *table,
                                                          uint32_t next16) {
    for (int length = CODE_BITS + 1; length <= 16; length++)
        if (next16 < table->limit[length])
            return table->listed[table->offset[length] + (int)(next16 >> (16 - length))];
    scan->flawed = true;
    return 1 | END_OF_BLOCK << 8;
}

/* One refill lasts for two symbols or runs, and leaves enough bits to look up a third. That
 * lookup comes before the next refill, which is thus not in the chain from symbol to symbol. */
INLINE Symbol peek(Scan *scan, const Huffman *table, Bits *in, bool fill) {
    const Symbol symbol = table->symbols[in->bits >> (64 - CODE_BITS)];
    if (fill) refill(in);
    if (__builtin_expect(symbol != 0, 1)) return symbol;
    refill(in);
    return long_symbol(scan, table, in->bits >> 48);
}

INLINE int16_t take_value(Symbol symbol, Bits *in) {
    const uint32_t place = (uint32_t)(in->bits >> (-symbol & 63)) + (uint32_t)(symbol >> 32);
    drop(in, symbol);
    return values[place];
}

INLINE int16_t next_dc(Scan *scan, int component, Bits *in) {
    const Huffman *table = &scan->tables[0][scan->jpeg->components[component].dc];
    const int dc = scan->dc[component] + take_value(peek(scan, table, in, true), in);
    scan->flawed |= dc != (int16_t)dc;
    return (int16_t)(scan->dc[component] = (int16_t)dc);
}

/* These two return whether the block goes on after place `k`. */
INLINE bool decode_ac(Scan *scan, const Huffman *table, Bits *in, size_t *k, bool fill,
                      int16_t *block) {
    const Symbol symbol = peek(scan, table, in, fill);
    *k += ADVANCE(symbol);
    /* The end of a block writes a zero to the last place, which holds one anyway. */
    block[jpeg_places[*k]] = take_value(symbol, in);
    return *k < 63;
}

INLINE bool skip_ac(Scan *scan, const Huffman *table, Bits *in, size_t *k, bool fill) {
    const uint32_t run = table->runs[(1 << RUN_BITS) + (in->bits >> (64 - RUN_BITS))];
    const size_t after = *k + (run >> 8);
    if (fill) refill(in);
    if (__builtin_expect(after < 63, 1) || after - (RUN_ENDS_BLOCK >> 8) < 63) {
        drop(in, run);
        *k = after;
    } else { /* A full block has no end mark, so the run may reach into the next. */
        const Symbol symbol = peek(scan, table, in, true);
        drop(in, symbol);
        *k += ADVANCE(symbol);
        refill(in);
    }
    return *k < 63;
}

INLINE Bits enter_segment(Scan *scan, int segment) {
    Bits in = {scan->jpeg->data + scan->jpeg->bounds[segment], 0, 0};
    refill(&in);
    scan->segment = segment;
    scan->units_left = scan->jpeg->interval;
    memset(scan->dc, 0, sizeof scan->dc);
    return in;
}

/* Without a strip, the units are skipped. */
INLINE bool advance(Scan *scan, Bits in, int units, Pair *(*strip)[2]) {
    const Jpeg *jpeg = scan->jpeg;
    for (int unit = 0; unit < units; unit++, scan->units_left--) {
        if (!scan->units_left) in = enter_segment(scan, scan->segment + 1);
        for (int i = 0; i < jpeg->count; i++) {
            const Component *c = &jpeg->components[i];
            const Huffman *table = &scan->tables[1][c->ac];
            __asm__("" : "+r"(table)); /* This saves adding up the address for each lookup. */
            for (int n = 0; n < c->across * c->down; n++) {
                const int16_t dc = next_dc(scan, i, &in);
                size_t k = 0;
                if (strip) {
                    const size_t x = unit * c->across + (n & 1);
                    int16_t *block = (int16_t *)(strip[i][n >> 1] + x / 2) + x % 2 * 8;
                    block[0] = dc;
                    while (decode_ac(scan, table, &in, &k, true, block) &&
                           decode_ac(scan, table, &in, &k, false, block)) {}
                } else {
                    while (skip_ac(scan, table, &in, &k, true) &&
                           skip_ac(scan, table, &in, &k, false)) {}
                }
            }
        }
        const uint8_t *end = jpeg->data + jpeg->bounds[scan->segment + 1];
        if (in.next - (in.held >> 3 & 7) > end) return false;
    }
    scan->next = in.next;
    scan->bits = in.bits;
    scan->held = in.held;
    return !scan->flawed;
}

FAST void scan_start(Scan *scan, const Jpeg *jpeg, bool will_skip) {
    for (int is_ac = 0; is_ac < 2; is_ac++)
        for (int i = 0; i < 2; i++)
            if (jpeg->huffman[is_ac][i])
                build(&scan->tables[is_ac][i], jpeg->huffman[is_ac][i], is_ac, will_skip);
    scan->jpeg = jpeg;
    scan->flawed = false;
    advance(scan, enter_segment(scan, 0), 0, NULL);
}

FAST bool scan_skip(Scan *scan, int units) {
    Bits in = {scan->next, scan->bits, scan->held};
    if (units > scan->units_left) { /* Whole segments need no reading. */
        units -= scan->units_left;
        const int whole = (units - 1) / scan->jpeg->interval;
        units -= whole * scan->jpeg->interval;
        in = enter_segment(scan, scan->segment + 1 + whole);
    }
    return advance(scan, in, units, NULL);
}

FAST __attribute__((nonnull)) bool scan_decode(Scan *scan, int units, Strip strip) {
    return advance(scan, (Bits){scan->next, scan->bits, scan->held}, units, strip);
}

#endif
