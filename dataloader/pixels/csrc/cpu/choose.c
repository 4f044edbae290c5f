/* The one place that picks a table of loops. */
#include "cpu/loops.h"

extern const Loops avx2_loops, neon_loops;

/* The fastest comes first, and the last runs anywhere. */
static const Loops *const tables[] = {
#ifdef WITH_X86
    &avx2_loops,
#endif
#ifdef WITH_NEON
    &neon_loops,
#endif
    &portable_loops,
};

const Loops *best_loops;

void choose_loops(void) {
    static Loops chosen;
    if (best_loops) return; /* The module may be loaded again while a thread uses the table. */
    size_t row = 0;
    while (!tables[row]->is_supported()) row++;
    chosen = *tables[row];
    chosen.checksums = supported_checksums();
    best_loops = &chosen;
}

const Loops *loops_for(bool wants_vectors) {
    if (!wants_vectors) return &portable_loops;
    return best_loops->vectors[0] ? best_loops : NULL;
}
