/* The tables through which Huffman codes are read, most of them several codes at a time. */

/* This many bits are looked up. All tables of a scan have to fit into the fastest CPU cache. */
#define CODE_BITS 8
#define STEP_BITS 10
#define RUN_BITS 11

/* This describes a code and the value after it. From the lowest byte, it holds all their bits, the
 * places that they advance, and the bits of the code. The upper half, added to all their bits as a
 * number, gives a place in `jpeg_values`. */
typedef uint64_t Symbol;
#define BITS(symbol) ((int)((symbol) & 0xff))
#define ADVANCE(symbol) ((symbol) >> 8 & 0xff)
#define LENGTH(symbol) ((int)((symbol) >> 16 & 0xff))
#define END_OF_BLOCK 64

/* A step is two symbols that are read as one. In place of the code's bits, it has the places that
 * the first advances, and then that one's value. A symbol on its own has no first. */
typedef uint64_t Step;
#define FIRST_ADVANCE(step) ((step) >> 16 & 0xff)
#define FIRST_VALUE(step) ((int8_t)((step) >> 24))
#define UNKNOWN_STEP (0x7fu << 16 | 0x7f << 8)

/* A run sums the bits and the places of as many symbols as can be seen, without their values. */
typedef uint16_t Run;
#define RUN_ENDS_BLOCK 0x8000
#define UNKNOWN_RUN 0x3fff /* It advances as far as any run does, which no block has room for. */

typedef struct {
    Symbol symbols[1 << CODE_BITS]; /* The next bits begin with this. It is zero if too long. */
    Step steps[1 << STEP_BITS];     /* Only AC tables have steps and runs. */
    Run runs[2 << RUN_BITS];        /* Those of `n` bits start at `1 << n`. */
    uint32_t limit[17];             /* From these 16 bits on, a code exceeds each length. */
    int offset[17];                 /* This leads from such a code to its place in `listed`. */
    Symbol listed[256];
    int count;
} Huffman;

static Symbol make_symbol(int code, int length, int listed) {
    const int size = listed & 15, zeros = listed >> 4;
    const int advance = size || zeros == 15 ? zeros + 1 : END_OF_BLOCK;
    return (length + size) | advance << 8 | length << 16 | (Symbol)(1 - code) << (32 + size);
}

static void build_symbols(Huffman *table, const uint8_t *counts) {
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
    table->count = count;
}

INLINE Step as_second(Symbol symbol) { return symbol & ~(Symbol)0xff0000; }

/* This fills in the steps that begin with `prefix`, which is the symbol `first` and its value. */
static void build_pairs(Huffman *table, Symbol first, uint32_t prefix) {
    const int room = STEP_BITS - BITS(first);
    const uint8_t value = (uint8_t)jpeg_values[prefix + (uint32_t)(first >> 32)];
    const Step head = BITS(first) | ADVANCE(first) << 8 | ADVANCE(first) << 16 | (Step)value << 24;
    Step *to = table->steps + (prefix << room);
    for (const Symbol *second = table->listed; second < table->listed + table->count; second++) {
        if (LENGTH(*second) > room) break;
        const Step step = head + as_second(*second) - ((Step)prefix << (32 + BITS(*second)));
        for (int j = 0; j < 1 << (room - LENGTH(*second)); j++) *to++ = step;
    }
}

static void build_steps(Huffman *table) {
    uint32_t at = 0;
    for (int i = 0; i < table->count && LENGTH(table->listed[i]) <= STEP_BITS; i++) {
        const Symbol first = table->listed[i];
        const int size = BITS(first) - LENGTH(first), room = STEP_BITS - BITS(first);
        const int span = 1 << (STEP_BITS - LENGTH(first));
        const Step alone = as_second(first) | ADVANCE(first) << 16;
        for (int j = 0; j < span; j++) table->steps[at + j] = alone;
        if (room > 0 && size < 8 && ADVANCE(first) != END_OF_BLOCK)
            for (int value = 0; value < 1 << size; value++)
                build_pairs(table, first, (at >> room) + value);
        at += span;
    }
    while (at < 1 << STEP_BITS) table->steps[at++] = UNKNOWN_STEP;
}

INLINE Run join_runs(Run head, Run tail) {
    const Run sum = head + (tail & ~RUN_ENDS_BLOCK);
    return (sum < UNKNOWN_RUN ? sum : UNKNOWN_RUN) | (tail & RUN_ENDS_BLOCK);
}

/* Each run is a symbol and a shorter run. */
static void build_runs(Huffman *table) {
    table->runs[1] = 0;
    for (int n = 1; n <= RUN_BITS; n++) {
        Run *to = table->runs + (1 << n), *end = to + (1 << n);
        for (int i = 0; i < table->count && LENGTH(table->listed[i]) <= n; i++) {
            const Symbol symbol = table->listed[i];
            const bool last = ADVANCE(symbol) == END_OF_BLOCK;
            const Run head = last ? BITS(symbol) | RUN_ENDS_BLOCK : (Run)symbol;
            const int shorter = last || BITS(symbol) > n ? 1 : 1 << (n - BITS(symbol));
            const int span = 1 << (n - LENGTH(symbol));
            if (shorter == 1) {
                for (int j = 0; j < span; j++) to[j] = head;
            } else {
                for (int j = 0; j < shorter; j++) to[j] = join_runs(head, table->runs[shorter + j]);
                for (int done = shorter; done < span; done *= 2)
                    memcpy(to + done, to, done * sizeof *to);
            }
            to += span;
        }
        while (to < end) *to++ = n == RUN_BITS ? UNKNOWN_RUN : 0;
    }
}
