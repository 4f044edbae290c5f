/* The same effects, compiled for AVX2. */
#include "effects.h"

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#include <math.h>
#include <string.h>

#ifdef __clang__
#pragma clang attribute push(__attribute__((target("avx2,fma"))), apply_to = function)
#else
#pragma GCC target("avx2,fma")
#endif

#define WITH_AVX2
#define EFFECTS avx2_effects
#include "effects_loops.h"

#ifdef __clang__
#pragma clang attribute pop
#endif
#endif
