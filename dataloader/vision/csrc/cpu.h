/* What differs between CPUs: their vector instructions, and how Pillow rounds on them. */
#ifndef DATALOADER_CPU_H
#define DATALOADER_CPU_H

#include <stdbool.h>

#if defined(__x86_64__) && defined(__GNUC__)
#include <immintrin.h>
#define WITH_AVX2
#define VECTORS "AVX2"
/* Only the code between these two gets the instructions, so that the module loads on any x86. */
#ifdef __clang__
#define BEGIN_VECTORS                                                                              \
    _Pragma("clang attribute push(__attribute__((target(\"avx2,fma,bmi,bmi2\"))), apply_to = function)")
#define END_VECTORS _Pragma("clang attribute pop")
#else
#define BEGIN_VECTORS _Pragma("GCC push_options") _Pragma("GCC target(\"avx2,fma,bmi,bmi2\")")
#define END_VECTORS _Pragma("GCC pop_options")
#endif

static inline bool has_vectors(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
}

#elif defined(__AARCH64EL__) && defined(__ARM_NEON) && defined(__GNUC__)
#include <arm_neon.h>
#define WITH_NEON
#define VECTORS "NEON"
#define BEGIN_VECTORS
#define END_VECTORS

static inline bool has_vectors(void) { return true; }

#else

static inline bool has_vectors(void) { return false; }

#endif

/* Pillow's builds for 64-bit ARM round a product and its sum once, and those for x86 twice. */
#ifdef __aarch64__
#include <math.h>
#define MULTIPLY_ADD(a, b, c) _Generic((a) * (b) + (c), float: fmaf, double: fma)(a, b, c)
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline))
#else
#define INLINE static inline
#endif

#endif
