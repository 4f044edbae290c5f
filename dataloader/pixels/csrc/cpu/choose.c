/* The one place that picks a table of loops. */
#include "cpu/loops.h"

/* The first runs anywhere. Each other one is faster than those before it, and may call them. */
static const Loops *const tables[] = {
    &portable_loops,
#ifdef WITH_X86
    &avx2_loops,
    &avx512_loops,
#endif
#ifdef WITH_NEON
    &neon_loops,
#endif
};

const Loops *best_loops;
static int levels;

void choose_loops(void) {
    static Loops chosen;
    if (best_loops) return; /* The module may be loaded again while a thread uses the table. */
    while (levels < (int)(sizeof tables / sizeof *tables) && tables[levels]->is_supported()) levels++;
    chosen = *tables[levels - 1];
    chosen.checksums = supported_checksums();
    best_loops = &chosen;
}

const Loops *loops_for(int level) { return level >= 0 && level < levels ? tables[level] : NULL; }
