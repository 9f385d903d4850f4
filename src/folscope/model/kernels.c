// What a small transformer does between its matrix products, for one CPU core, in fp32. `kernels.py` compiles this
// with WIDTH, HEAD (the width of a head, a multiple of 8) and TAPS (of the convolution) defined.
//
// The tokens of a batch stand in one line. places[t] is token t's place in its own example, so it sees the places[t]
// tokens before it. Kernels allocate nothing, and add in a fixed order.

#include <math.h>
#include <stdint.h>
#include <string.h>

#define EACH(i, count) for (long i = 0; i < (count); i++)
#define UNROLLED(i, count) _Pragma("GCC unroll 4") EACH(i, count)
#define EACH_VECTOR(i, count) _Pragma("GCC unroll 16") for (long i = 0; i < (count); i += 8)
#define INLINE static inline __attribute__((always_inline))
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

// For x below 100, to 2e-7 of its value. Below -80 it is 0, as denormal numbers are slow.
INLINE floats two_to_the(floats x) {
    floats shifted = x + 0x1.8p23f, r = x - (shifted - 0x1.8p23f);  // the low bits of `shifted` are x rounded
    floats tail = 0.055507131f + r * (0.0096755415f + r * 0.0013276472f);
    floats series = 1.0000001f + r * (0.69314694f + r * (0.2402212f + r * tail));
    return where(x < -80.0f, (floats){0}, series * (floats)(((ints)shifted + 127) << 23));
}

// ---------------------------------------------------------------------------------------------------- Activations
// Each puts its values in y, and its derivatives in place of x. `count` is a multiple of 8.

void relu2(long count, float *restrict x, float *restrict y) {
    EACH(i, count) {
        float slope = x[i] + fabsf(x[i]);
        y[i] = 0.5f * slope * x[i];
        x[i] = slope;
    }
}

// The normal distribution's tail is formula 26.2.17 of Abramowitz and Stegun, which is right to 1e-7.
void gelu(long count, float *restrict x, float *restrict y) {
    for (long i = 0; i < count; i += 8) {
        floats v = VECTOR(x + i), size = (floats)((ints)v & INT32_MAX);
        floats density = 0.39894228f * two_to_the(-0.5f * LOG2_E * v * v), t = 1 / (1 + 0.2316419f * size);
        floats series = 0.31938153f + t * (-0.35656378f + t * (1.7814779f + t * (-1.821256f + t * 1.3302744f)));
        floats tail = density * t * series, below = where(v < 0, tail, 1 - tail);
        VECTOR(y + i) = v * below;
        VECTOR(x + i) = below + v * density;
    }
}

// ------------------------------------------------------------------------ LayerNorm, and the convolution after it

INLINE float sum_of_lanes(floats x) { return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7])); }

INLINE float sum_of_products(long count, const float *a, const float *b) {
    floats sums = {0};
    EACH_VECTOR(c, count) sums += VECTOR(a + c) * VECTOR(b + c);
    return sum_of_lanes(sums);
}

INLINE float mean_of(const float *x) {
    floats sums = {0};
    EACH_VECTOR(c, WIDTH) sums += VECTOR(x + c);
    return sum_of_lanes(sums) * (1.0f / WIDTH);
}

// y[t] is the sum, over the distances d within t's example, of gains[d] times the normalised x[t - d].
void norm(long tokens, const float *epsilon, const int64_t *places, const float (*restrict x)[WIDTH],
          const float (*restrict gains)[WIDTH], float (*restrict unit)[WIDTH], float *restrict scales,
          float (*restrict y)[WIDTH]) {
    EACH(t, tokens) {
        float mean = mean_of(x[t]);
        EACH_VECTOR(c, WIDTH) VECTOR(unit[t] + c) = VECTOR(x[t] + c) - mean;
        scales[t] = 1 / sqrtf(sum_of_products(WIDTH, unit[t], unit[t]) * (1.0f / WIDTH) + *epsilon);
    }
    EACH(t, tokens) {
        long reach = places[t] < t ? places[t] : t;
        EACH_VECTOR(c, WIDTH) {
            VECTOR(unit[t] + c) *= scales[t];
            floats sum = {0};
            UNROLLED(d, TAPS) if (d <= reach) sum += VECTOR(gains[d] + c) * VECTOR(unit[t - d] + c);
            VECTOR(y[t] + c) = sum;
        }
    }
}

void norm_backward(long tokens, const int64_t *places, const float (*restrict gains)[WIDTH],
                   const float (*restrict unit)[WIDTH], const float *restrict scales,
                   const float (*restrict dy)[WIDTH], float (*restrict dx)[WIDTH], float (*restrict dgains)[WIDTH]) {
    EACH(t, tokens) {
        float dunit[WIDTH] = {0};
        UNROLLED(d, TAPS) if (t + d < tokens && d <= places[t + d]) EACH_VECTOR(c, WIDTH) {
            VECTOR(dunit + c) += VECTOR(gains[d] + c) * VECTOR(dy[t + d] + c);
            VECTOR(dgains[d] + c) += VECTOR(unit[t] + c) * VECTOR(dy[t + d] + c);
        }
        float mean = mean_of(dunit), along = sum_of_products(WIDTH, dunit, unit[t]) * (1.0f / WIDTH);
        EACH_VECTOR(c, WIDTH) VECTOR(dx[t] + c) = scales[t] * (VECTOR(dunit + c) - mean - along * VECTOR(unit[t] + c));
    }
}

// ------------------------------------------------------------------------------------------------------ Attention
// A tile is 16 queries, one in each lane of two vectors, so that the softmax never adds across lanes. It reads only
// the keys that one of its queries can see.

#define TILE 16
#define HEADS (WIDTH / HEAD)
#define GROUP (HEAD % 24 == 0 ? 3 : HEAD % 16 == 0 ? 2 : 1)  // the vectors of a head that fit in registers at once
#define QUERY_SCALE (LOG2_E / sqrtf(HEAD))  // so scores are in bits
typedef float Row[HEAD], Lanes[TILE];

// out[i] (+)= Σ_k a[i × a_row + k × a_step] × b[k], on the first 8 × `vectors` numbers of rows `stride` apart.
// `rows` is a multiple of 4.
INLINE void product(long rows, long inner, const float *a, long a_row, long a_step, const float *b, float *out,
                    long stride, int vectors, int adds) {
    for (long i = 0; i < rows; i += 4) {
        floats sums[4][3];
        UNROLLED(r, 4) UNROLLED(v, vectors) sums[r][v] = adds ? VECTOR(out + (i + r) * stride + 8 * v) : (floats){0};
        _Pragma("GCC unroll 1") EACH(k, inner) {
            floats of_b[3];
            UNROLLED(v, vectors) {
                of_b[v] = VECTOR(b + k * stride + 8 * v);
                KEEP_IN_REGISTER(of_b[v]);
            }
            UNROLLED(r, 4) UNROLLED(v, vectors) sums[r][v] += a[(i + r) * a_row + k * a_step] * of_b[v];
        }
        UNROLLED(r, 4) UNROLLED(v, vectors) VECTOR(out + (i + r) * stride + 8 * v) = sums[r][v];
    }
}

// dots[key][query], of the keys' rows with the tile's.
INLINE void dot(long keys, const Row *of_keys, const Row *of_tile, Lanes *dots) {
    Lanes turned[HEAD];
    EACH(c, HEAD) EACH(query, TILE) turned[c][query] = of_tile[query][c];
    product(keys, HEAD, *of_keys, HEAD, 1, *turned, *dots, TILE, 2, 0);
}

// For each query, the keys' rows summed by weights[key][query].
INLINE void gather(long keys, const Lanes *weights, const Row *of_keys, Row *of_tile) {
    for (long c = 0; c < HEAD; c += 8 * GROUP)
        product(TILE, keys, *weights, 1, TILE, *of_keys + c, *of_tile + c, HEAD, GROUP, 0);
}

// To each key's row, it adds the tile's rows summed by weights[key][query].
INLINE void scatter(long keys, const Lanes *weights, const Row *of_tile, Row *of_keys) {
    for (long c = 0; c < HEAD; c += 8 * GROUP)
        product(keys, TILE, *weights, TILE, 1, *of_tile + c, *of_keys + c, HEAD, GROUP, 1);
}

// The keys that each query of a tile sees, and `count` keys from `first` that cover them all. Both are multiples of 4.
typedef struct {
    long first, count;
    int32_t lowest[TILE], highest[TILE];
} Sight;

INLINE Sight sight_of(long tokens, long start, const int64_t *places) {
    Sight sight = {start};
    EACH(query, TILE) {
        long t = sight.highest[query] = start + query;
        sight.lowest[query] = t >= tokens ? t : t > places[t] ? t - places[t] : 0;
        if (sight.lowest[query] < sight.first) sight.first = sight.lowest[query] & ~3;
    }
    sight.count = start + TILE - sight.first;
    return sight;
}

// One key's scores with eight queries, from its dot products with them.
INLINE floats scored(const Sight *sight, long key, long lane, float slope, const Lanes *dots) {
    int32_t t = sight->first + key;
    ints distance = *(ints *)(sight->highest + lane) - t, hidden = (*(ints *)(sight->lowest + lane) > t) | (distance < 0);
    floats score = VECTOR(dots[key] + lane);
    if (slope) score -= slope * LOG2_E * __builtin_convertvector(distance, floats);
    return where(hidden, (floats){0} - INFINITY, score);
}

// Rotary positions, forwards or with `way` = -1 backwards. `turn` has the cosines, and then the sines.
INLINE void rotate(const float *restrict x, const Row *restrict turn, float way, float scale, float *restrict y) {
    Row partners;
    EACH(c, HEAD / 2) partners[c] = x[c + HEAD / 2], partners[c + HEAD / 2] = x[c];
    EACH(c, HEAD) y[c] = scale * (x[c] * turn[0][c] + way * partners[c] * turn[1][c]);
}

// The rotated queries, the rotated keys and the values go to by_head[head][3][padded]. Each softmax's top score and
// 1 / its total go to softmaxes[head][2][padded]. Backward reads both. `padded` is `tokens` rounded up to whole tiles,
// and `pattern` has room for as many keys.
void attention(long tokens, long padded, const int64_t *places, const Row (*turns)[2], const float *slopes,
               const Row (*qkv)[3][HEADS], Row *by_head, float *softmaxes, Lanes *pattern, Row (*z)[HEADS]) {
    EACH(t, tokens) EACH(head, HEADS) {
        Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded;
        rotate(qkv[t][0][head], turns[places[t]], 1, QUERY_SCALE, q[t]);
        rotate(qkv[t][1][head], turns[places[t]], 1, 1, k[t]);
        memcpy(v[t], qkv[t][2][head], sizeof(Row));
    }
    EACH(head, HEADS) {
        Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded, mixed[TILE];
        float *tops = softmaxes + 2 * head * padded, *shares = tops + padded;
        EACH(part, 3) memset(q + part * padded + tokens, 0, (padded - tokens) * sizeof(Row));
        for (long start = 0; start < tokens; start += TILE) {
            Sight sight = sight_of(tokens, start, places);
            dot(sight.count, k + sight.first, q + start, pattern);
            floats top[2] = {(floats){0} - INFINITY, (floats){0} - INFINITY}, total[2] = {0};
            EACH(key, sight.count) UNROLLED(half, 2) {
                floats score = VECTOR(pattern[key] + 8 * half) = scored(&sight, key, 8 * half, slopes[head], pattern);
                top[half] = where(score > top[half], score, top[half]);
            }
            EACH(key, sight.count) UNROLLED(half, 2)
                total[half] += VECTOR(pattern[key] + 8 * half) = two_to_the(VECTOR(pattern[key] + 8 * half) - top[half]);
            EACH(half, 2) VECTOR(tops + start + 8 * half) = top[half], VECTOR(shares + start + 8 * half) = 1 / total[half];
            gather(sight.count, pattern, v + sight.first, mixed);
            for (long t = start; t < start + TILE && t < tokens; t++)
                EACH(c, HEAD) z[t][head][c] = shares[t] * mixed[t - start][c];
        }
    }
}

// `gradients` has room for 3 × padded rows, and `pattern` for 2 × padded keys. The pattern is left without its factor
// 1 / total, which goes into `dmixed`.
void attention_backward(long tokens, long padded, const int64_t *places, const Row (*turns)[2], const float *slopes,
                        const Row *by_head, const float *softmaxes, const Row (*z)[HEADS], const Row (*dz)[HEADS],
                        Row *gradients, Lanes *pattern, Row (*dqkv)[3][HEADS]) {
    Row *dq = gradients, *dk = dq + padded, *dv = dk + padded;
    Lanes *dscores = pattern + padded;
    EACH(head, HEADS) {
        const Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded;
        const float *tops = softmaxes + 2 * head * padded, *shares = tops + padded;
        memset(dk, 0, 2 * padded * sizeof(Row));
        for (long start = 0; start < tokens; start += TILE) {
            Row dmixed[TILE] = {0};
            Lanes means = {0};
            for (long t = start; t < start + TILE && t < tokens; t++) {
                EACH(c, HEAD) dmixed[t - start][c] = shares[t] * dz[t][head][c];
                means[t - start] = sum_of_products(HEAD, dmixed[t - start], z[t][head]);
            }
            Sight sight = sight_of(tokens, start, places);
            dot(sight.count, k + sight.first, q + start, pattern);
            dot(sight.count, v + sight.first, dmixed, dscores);
            for (long lane = 0; lane < TILE; lane += 8) {
                floats top = VECTOR(tops + start + lane), mean = VECTOR(means + lane);
                EACH(key, sight.count) {
                    floats weight = two_to_the(scored(&sight, key, lane, slopes[head], pattern) - top);
                    VECTOR(pattern[key] + lane) = weight;
                    VECTOR(dscores[key] + lane) = weight * (VECTOR(dscores[key] + lane) - mean);
                }
            }
            gather(sight.count, dscores, k + sight.first, dq + start);
            scatter(sight.count, dscores, q + start, dk + sight.first);
            scatter(sight.count, pattern, dmixed, dv + sight.first);
        }
        EACH(t, tokens) {
            rotate(dq[t], turns[places[t]], -1, QUERY_SCALE / LOG2_E, dqkv[t][0][head]);
            rotate(dk[t], turns[places[t]], -1, 1 / LOG2_E, dqkv[t][1][head]);
            memcpy(dqkv[t][2][head], dv[t], sizeof(Row));
        }
    }
}

// ------------------------------------------------------------------------------------------------------- Decoding

// Token t belongs to text texts[t]. It adds its key and value to that text's cache, and attends to all that is there.
// Keys are stored by channel, to score eight at once. `capacity` is a multiple of 8, and the size of `scores`.
void cached_attention(long tokens, long capacity, const int64_t *texts, const int64_t *places, const Row (*turns)[2],
                      const float *slopes, const Row (*qkv)[3][HEADS], float *all_keys, Row *all_values, float *scores,
                      Row (*z)[HEADS]) {
    const ints lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    EACH(t, tokens) EACH(head, HEADS) {
        int32_t place = places[t];
        float *keys = all_keys + (texts[t] * HEADS + head) * HEAD * capacity;
        Row *values = all_values + (texts[t] * HEADS + head) * capacity, q, k, mixed = {0};
        rotate(qkv[t][0][head], turns[place], 1, QUERY_SCALE, q);
        rotate(qkv[t][1][head], turns[place], 1, 1, k);
        EACH(c, HEAD) keys[c * capacity + place] = k[c];
        memcpy(values[place], qkv[t][2][head], sizeof(Row));

        floats never = (floats){0} - INFINITY, tops = never;
        for (int32_t key = 0; key <= place; key += 8) {
            floats score = slopes[head] * LOG2_E * __builtin_convertvector(lanes + key - place, floats);
            EACH(c, HEAD) score += q[c] * VECTOR(keys + c * capacity + key);
            score = VECTOR(scores + key) = where(lanes + key <= place, score, never);
            tops = where(score > tops, score, tops);
        }
        float top = -INFINITY, total = 0;
        EACH(lane, 8) top = tops[lane] > top ? tops[lane] : top;
        for (int32_t key = 0; key <= place; key += 8) VECTOR(scores + key) = two_to_the(VECTOR(scores + key) - top);
        EACH(key, place + 1) {
            total += scores[key];
            for (long c = 0; c < HEAD; c += 8) VECTOR(mixed + c) += scores[key] * VECTOR(values[key] + c);
        }
        EACH(c, HEAD) z[t][head][c] = mixed[c] / total;
    }
}
