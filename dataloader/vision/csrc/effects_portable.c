/* The effects for any CPU. They need the vector types of GCC or Clang. */
#include "effects.h"

#ifdef __GNUC__
#include <math.h>
#include <string.h>

#define EFFECTS portable_effects
#include "effects_loops.h"
#else
static const EffectKind none[] = {{0}};
const Effects portable_effects = {none, NULL};
#endif
