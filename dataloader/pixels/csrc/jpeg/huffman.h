/* Entropy decoding, which is most of a photo's cost. Blocks that lie before the wanted box
 * cannot be jumped over, but only their length matters. */
#include "jpeg/codes.h"

/* This is one of a unit's blocks. */
typedef struct {
    const Huffman *dc, *ac;
    int component, across, column, row;
    bool is_mean; /* If set, only its first coefficient is needed. */
} Block;

/* The compiler keeps this hot part of a scan in registers. The next bit is the highest. */
typedef struct {
    const uint8_t *next;
    uint64_t bits;
    uint32_t held;
} Bits;

/* This is a place in the entropy-coded data. */
typedef struct {
    const Jpeg *jpeg;
    Bits in;
    int segment, units_left;
    int dc[3];
    uint32_t flaws; /* One of its upper 16 bits is set once the data has shown a flaw. */
    Block blocks[6], *end;
    Huffman tables[2][2];
} Scan;

/* This refills to 56 bits or more, without a branch. */
INLINE void refill(Bits *in) {
    uint64_t word;
    memcpy(&word, in->next, 8);
    if (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__) word = __builtin_bswap64(word);
    in->bits |= word >> (in->held & 63);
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
    scan->flaws = -1;
    return 1 | END_OF_BLOCK << 8;
}

/* One refill lasts for two lookups, and leaves enough bits to begin a third. That comes before the
 * next refill, which is thus not in the chain from symbol to symbol. */
INLINE Symbol peek(Scan *scan, const Huffman *table, Bits *in) {
    const Symbol symbol = table->symbols[in->bits >> (64 - CODE_BITS)];
    refill(in);
    return __builtin_expect(symbol != 0, 1) ? symbol : long_symbol(scan, table, in->bits >> 48);
}

INLINE int16_t take_value(Symbol symbol, Bits *in) {
    const uint32_t place = (uint32_t)(in->bits >> (-symbol & 63)) + (uint32_t)(symbol >> 32);
    drop(in, symbol);
    return jpeg_values[place];
}

INLINE int16_t next_dc(Scan *scan, const Block *block, Bits *in) {
    const int dc = scan->dc[block->component] + take_value(peek(scan, block->dc, in), in);
    scan->flaws |= dc + 0x8000;
    return (int16_t)(scan->dc[block->component] = (int16_t)dc);
}

/* These two return whether the block goes on after place `k`. A full block has no end mark, so a
 * step or a run may reach into the next block. One symbol is then read on its own. */
INLINE bool decode_ac(Scan *scan, const Huffman *table, Bits *in, size_t *k, bool fill,
                      int16_t *out) {
    const Step step = table->steps[in->bits >> (64 - STEP_BITS)];
    const size_t first = *k + FIRST_ADVANCE(step), after = *k + ADVANCE(step);
    if (fill) refill(in);
    if (__builtin_expect(after < 63, 1)) {
        out[jpeg_places[first]] = FIRST_VALUE(step);
        out[jpeg_places[after]] = take_value(step, in);
        *k = after;
        return true;
    }
    /* The end of a block writes a zero to the last place, which holds one anyway. */
    if (__builtin_expect((first < 63) | (FIRST_ADVANCE(step) == END_OF_BLOCK), 1)) {
        out[jpeg_places[first]] = FIRST_VALUE(step);
        out[jpeg_places[after]] = take_value(step, in);
        return false;
    }
    const Symbol symbol = peek(scan, table, in);
    *k += ADVANCE(symbol);
    out[jpeg_places[*k]] = take_value(symbol, in);
    refill(in);
    return *k < 63;
}

INLINE bool skip_ac(Scan *scan, const Huffman *table, Bits *in, size_t *k, bool fill) {
    const uint32_t run = table->runs[(1 << RUN_BITS) + (in->bits >> (64 - RUN_BITS))];
    const size_t after = *k + (run >> 8);
    if (fill) refill(in);
    if (__builtin_expect(after < 63, 1)) {
        drop(in, run);
        *k = after;
        return true;
    }
    if (__builtin_expect(after - (RUN_ENDS_BLOCK >> 8) < 63, 1)) {
        drop(in, run);
        return false;
    }
    const Symbol symbol = peek(scan, table, in);
    drop(in, symbol);
    *k += ADVANCE(symbol);
    refill(in);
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
INLINE bool advance(Scan *scan, int units, Quad *(*strip)[2]) {
    const Jpeg *jpeg = scan->jpeg;
    Bits in = scan->in;
    for (int unit = 0; unit < units; unit++, scan->units_left--) {
        if (!scan->units_left) in = enter_segment(scan, scan->segment + 1);
        for (const Block *block = scan->blocks; block < scan->end; block++) {
            const Huffman *table = block->ac;
            const int16_t dc = next_dc(scan, block, &in);
            size_t k = 0;
            if (strip) {
                const size_t x = unit * block->across + block->column;
                int16_t *out = (int16_t *)(strip[block->component][block->row] + x / 4) + x % 4 * 8;
                out[0] = dc;
                if (!block->is_mean) {
                    while (decode_ac(scan, table, &in, &k, true, out) &&
                           decode_ac(scan, table, &in, &k, false, out)) {}
                    continue;
                }
            }
            while (skip_ac(scan, table, &in, &k, true) && skip_ac(scan, table, &in, &k, false)) {}
        }
        const uint8_t *end = jpeg->data + jpeg->bounds[scan->segment + 1];
        if (in.next - (in.held >> 3 & 7) > end) return false;
    }
    scan->in = in;
    return !(scan->flaws >> 16);
}

static void scan_start(Scan *scan, const Jpeg *jpeg, bool will_skip) {
    for (int is_ac = 0; is_ac < 2; is_ac++)
        for (int i = 0; i < 2; i++) {
            Huffman *table = &scan->tables[is_ac][i];
            if (!jpeg->huffman[is_ac][i]) continue;
            build_symbols(table, jpeg->huffman[is_ac][i]);
            if (is_ac) build_steps(table);
            if (is_ac && will_skip) build_runs(table);
        }
    scan->end = scan->blocks;
    for (int i = 0; i < jpeg->count; i++) {
        const Component *c = &jpeg->components[i];
        for (int n = 0; n < c->across * c->down; n++)
            *scan->end++ = (Block){&scan->tables[0][c->dc], &scan->tables[1][c->ac], i, c->across,
                                   n % 2, n / 2, c->side == 1};
    }
    scan->jpeg = jpeg;
    scan->flaws = 0;
    scan->in = enter_segment(scan, 0);
}

/* Both return false if the data is flawed. They stay apart, as each needs all the registers. */
__attribute__((noinline)) static bool scan_skip(Scan *scan, int units) {
    if (units > scan->units_left) { /* Whole segments need no reading. */
        units -= scan->units_left;
        const int whole = (units - 1) / scan->jpeg->interval;
        units -= whole * scan->jpeg->interval;
        scan->in = enter_segment(scan, scan->segment + 1 + whole);
    }
    return advance(scan, units, NULL);
}

__attribute__((noinline, nonnull)) static bool scan_decode(Scan *scan, int units, Strip strip) {
    return advance(scan, units, strip);
}
