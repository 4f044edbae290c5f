/* Which instructions this x86 CPU has. With Zig, `__builtin_cpu_supports` always says no. */
#ifndef DATALOADER_X86_H
#define DATALOADER_X86_H

#include <cpuid.h>
#include <stdbool.h>

/* The system has to save these registers when it switches threads. */
#define SAVES_AVX 0x06
#define SAVES_AVX512 0xe6

static inline bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static inline bool has_basic(unsigned in_ecx) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid(1, &eax, &ebx, &ecx, &edx) && has_all(ecx, in_ecx);
}

static inline bool has_extended(unsigned in_ebx, unsigned in_ecx) {
    unsigned eax, ebx, ecx, edx;
    return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && has_all(ebx, in_ebx) && has_all(ecx, in_ecx);
}

static inline bool system_saves(unsigned registers) {
    if (!has_basic(bit_OSXSAVE)) return false;
    unsigned low, high;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return has_all(low, registers);
}

#endif
