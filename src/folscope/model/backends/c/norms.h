// LayerNorm without a bias, and the short convolution after it.

#pragma once

#include "vectors.h"

#define TAPS (CONVOLUTION ? CONVOLUTION : 1)
typedef float Stream[WIDTH];  // one token's place in the residual stream

typedef struct {
    float *weight;
#if CONVOLUTION
    Stream *taps;  // by distance back
#endif
} Norm;

// What the backward pass needs of a norm, by token: x normalised, 1 / its deviation, and the result.
typedef struct {
    Stream *unit, *result;
    float *scales;
} Normed;

INLINE float mean_of(const float *x) {
    floats sums = {0};
    EACH_VECTOR(c, WIDTH) sums += VECTOR(x + c);
    return sum_of_lanes(sums) * (1.0f / WIDTH);
}

INLINE float mixing(Norm norm, long distance, long c) {
#if CONVOLUTION
    return (distance == 0) + norm.taps[distance][c];
#else
    return 1;
#endif
}

// Returns the factor that it scaled by.
INLINE float normalise(const float *restrict x, float *restrict unit) {
    float mean = mean_of(x);
    EACH_VECTOR(c, WIDTH) VECTOR(unit + c) = VECTOR(x + c) - mean;
    float scale = 1 / sqrtf(sum_of_products(WIDTH, unit, unit) * (1.0f / WIDTH) + (float)EPSILON);
    EACH_VECTOR(c, WIDTH) VECTOR(unit + c) *= scale;
    return scale;
}

// The result at t is the sum, over the distances d within t's example, of gains[d] times the normalised x[t - d].
static void norm(Norm weights, long tokens, const int64_t *places, const Stream *x, Normed normed) {
    Stream gains[TAPS];
    EACH(d, TAPS) EACH(c, WIDTH) gains[d][c] = weights.weight[c] * mixing(weights, d, c);
    EACH(t, tokens) normed.scales[t] = normalise(x[t], normed.unit[t]);
    EACH(t, tokens) {
        long reach = LEAST(places[t], t);
        EACH_VECTOR(c, WIDTH) {
            floats sum = {0};
            UNROLLED(d, TAPS) if (d <= reach) sum += VECTOR(gains[d] + c) * VECTOR(normed.unit[t - d] + c);
            VECTOR(normed.result[t] + c) = sum;
        }
    }
}

// It adds to dx and to `gradients`.
static void norm_backward(Norm weights, long tokens, const int64_t *places, Normed normed, const Stream *dy,
                          Norm gradients, Stream *dx) {
    Stream gains[TAPS], dgains[TAPS] = {0};
    EACH(d, TAPS) EACH(c, WIDTH) gains[d][c] = weights.weight[c] * mixing(weights, d, c);
    EACH(t, tokens) {
        const float *unit = normed.unit[t];
        Stream dunit = {0};
        UNROLLED(d, TAPS) if (t + d < tokens && d <= places[t + d]) EACH_VECTOR(c, WIDTH) {
            VECTOR(dunit + c) += VECTOR(gains[d] + c) * VECTOR(dy[t + d] + c);
            VECTOR(dgains[d] + c) += VECTOR(unit + c) * VECTOR(dy[t + d] + c);
        }
        float mean = mean_of(dunit), along = sum_of_products(WIDTH, dunit, unit) * (1.0f / WIDTH);
        float scale = normed.scales[t];
        EACH_VECTOR(c, WIDTH) VECTOR(dx[t] + c) += scale * (VECTOR(dunit + c) - mean - along * VECTOR(unit + c));
    }
    EACH(d, TAPS) EACH(c, WIDTH) gradients.weight[c] += dgains[d][c] * mixing(weights, d, c);
#if CONVOLUTION
    EACH(d, TAPS) EACH(c, WIDTH) gradients.taps[d][c] += dgains[d][c] * weights.weight[c];
#endif
}

// For decoding. Token t goes on with text texts[t], whose last normalised inputs are in recent[text][place % TAPS].
static void cached_norm(Norm weights, long tokens, const int64_t *texts, const int64_t *places, const Stream *x,
                        Stream (*recent)[TAPS], Stream *restrict result) {
    EACH(t, tokens) {
        Stream *units = recent[texts[t]];
        normalise(x[t], units[places[t] % TAPS]);
        memset(result[t], 0, sizeof(Stream));
        EACH(d, LEAST(places[t] + 1, TAPS))
            EACH(c, WIDTH) result[t][c] += weights.weight[c] * mixing(weights, d, c) * units[(places[t] - d) % TAPS][c];
    }
}
