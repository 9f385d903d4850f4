// The MLP's activations. Each puts its values in y, and its derivatives in place of x. `count` is a multiple of 8.

#include "vectors.h"

INLINE void relu2(long count, float *restrict x, float *restrict y) {
    EACH(i, count) {
        float slope = x[i] + fabsf(x[i]);
        y[i] = 0.5f * slope * x[i];
        x[i] = slope;
    }
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is right to 1e-7.
INLINE void gelu(long count, float *restrict x, float *restrict y) {
    for (long i = 0; i < count; i += 8) {
        floats v = VECTOR(x + i), size = (floats)((ints)v & INT32_MAX);
        floats density = 0.39894228f * two_to_the(-0.5f * LOG2_E * v * v), t = 1 / (1 + 0.2316419f * size);
        floats series = 0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.821256f + t * 1.3302744f)));
        floats tail = density * t * series, below = where(v < 0, tail, 1 - tail);
        VECTOR(y + i) = v * below;
        VECTOR(x + i) = below + v * density;
    }
}
