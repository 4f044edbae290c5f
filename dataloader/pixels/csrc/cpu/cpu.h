/* What a build is for: its kind of CPU, and how Pillow rounds there. */
#ifndef DATALOADER_CPU_H
#define DATALOADER_CPU_H

#include <stdbool.h>

#ifndef __GNUC__
#error "This code needs the vector types of GCC or Clang."
#endif

#ifdef __x86_64__
#include <immintrin.h>

#include "cpu/x86.h"
#define WITH_X86
#elif defined(__AARCH64EL__) && defined(__ARM_NEON)
#include <arm_neon.h>
#define WITH_NEON
#endif

/* Only the code between these two gets the instructions, so that the module loads on any CPU. */
#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features)                                                                     \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC push_options) PRAGMA(GCC target(features))
#define END_TARGET PRAGMA(GCC pop_options)
#endif

/* Pillow's builds for 64-bit ARM round a product and its sum once, and those for x86 twice. */
#ifdef __aarch64__
#include <math.h>
#define MULTIPLY_ADD(a, b, c) _Generic((a) * (b) + (c), float: fmaf, double: fma)(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

#define INLINE static inline __attribute__((always_inline))

#endif
