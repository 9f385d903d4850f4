// Vectors of eight floats, in the syntax of GCC and Clang.

#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#define EACH(i, count) for (long i = 0; i < (count); i++)
#define UNROLLED(i, count) _Pragma("GCC unroll 4") EACH(i, count)
#define EACH_VECTOR(i, count) _Pragma("GCC unroll 16") for (long i = 0; i < (count); i += 8)
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define INLINE static inline __attribute__((always_inline))
#define OUT_OF_LINE static __attribute__((noinline, noclone))  // which keeps the build short
#define VECTOR(pointer) (*(floats *)(pointer))
#define LOG2_E 1.44269504f
#ifdef __AVX2__  // GCC would load a vector again for each use, which costs a product a quarter of its speed
#define KEEP_IN_REGISTER(vector) __asm__("" : "+x"(vector))
#else
#define KEEP_IN_REGISTER(vector)
#endif

typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(32), aligned(4), may_alias));

INLINE floats where(ints mask, floats a, floats b) { return (floats)((mask & (ints)a) | (~mask & (ints)b)); }

INLINE floats at_most(float most, floats x) { return where(x > most, (floats){0} + most, x); }

// For x below 100, to 2e-7 of its value. Below -80 it is 0, as denormal numbers are slow.
INLINE floats two_to_the(floats x) {
    floats shifted = x + 0x1.8p23f, r = x - (shifted - 0x1.8p23f);  // the low bits of `shifted` are x rounded
    floats tail = 0.055507131f + r * (0.0096755415f + r * 0.0013276472f);
    floats series = 1.0000001f + r * (0.69314694f + r * (0.2402212f + r * tail));
    return where(x < -80.0f, (floats){0}, series * (floats)(((ints)shifted + 127) << 23));
}

INLINE float sum_of_lanes(floats x) { return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7])); }

INLINE float sum_of_products(long count, const float *a, const float *b) {
    floats sums = {0};
    EACH_VECTOR(c, count) sums += VECTOR(a + c) * VECTOR(b + c);
    return sum_of_lanes(sums);
}
