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
#define INLINE static inline __attribute__((always_inline))

// ---------------------------------------------------------------------------------------------------- Squared ReLU

void squared_relu(long count, const float *restrict x, float *restrict y) {
    EACH(i, count) y[i] = 0.5f * (x[i] + fabsf(x[i])) * x[i];
}

void squared_relu_backward(long count, const float *restrict x, const float *restrict dy, float *restrict dx) {
    EACH(i, count) dx[i] = (x[i] + fabsf(x[i])) * dy[i];
}

// ------------------------------------------------------------------------ LayerNorm, and the convolution after it

INLINE float mean_product(const float *a, const float *b) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    EACH(c, WIDTH) sum += a[c] * b[c];
    return sum / WIDTH;
}

INLINE void centre(const float *x, float *centred) {
    float sum = 0;
#pragma omp simd reduction(+ : sum)
    EACH(c, WIDTH) sum += x[c];
    EACH(c, WIDTH) centred[c] = x[c] - sum / WIDTH;
}

// y[t] is the sum, over the distances d within t's example, of gains[d] times the normalised x[t - d].
void norm(long tokens, const float *epsilon, const int64_t *places, const float (*restrict x)[WIDTH],
          const float (*restrict gains)[WIDTH], float (*restrict unit)[WIDTH], float *restrict scales,
          float (*restrict y)[WIDTH]) {
    EACH(t, tokens) {
        centre(x[t], unit[t]);
        scales[t] = 1 / sqrtf(mean_product(unit[t], unit[t]) + *epsilon);
        EACH(c, WIDTH) unit[t][c] *= scales[t];
        EACH(c, WIDTH) y[t][c] = gains[0][c] * unit[t][c];
        for (long d = 1; d < TAPS && d <= places[t] && d <= t; d++)
            EACH(c, WIDTH) y[t][c] += gains[d][c] * unit[t - d][c];
    }
}

void norm_backward(long tokens, const int64_t *places, const float (*restrict gains)[WIDTH],
                   const float (*restrict unit)[WIDTH], const float *restrict scales,
                   const float (*restrict dy)[WIDTH], float (*restrict dx)[WIDTH], float (*restrict dgains)[WIDTH]) {
    EACH(t, tokens) {
        float dunit[WIDTH] = {0};
        for (long d = 0; d < TAPS && t + d < tokens; d++) {
            if (d > places[t + d]) continue;
            EACH(c, WIDTH) dunit[c] += gains[d][c] * dy[t + d][c];
            EACH(c, WIDTH) dgains[d][c] += unit[t][c] * dy[t + d][c];
        }
        float along = mean_product(dunit, unit[t]);
        centre(dunit, dx[t]);
        EACH(c, WIDTH) dx[t][c] = scales[t] * (dx[t][c] - along * unit[t][c]);
    }
}

// ------------------------------------------------------------------------------------------------------ Attention
// A tile is 16 queries, one in each lane of two vectors, so that the softmax never adds across lanes. It reads only
// the keys that one of its queries can see.

#define TILE 16
#define HEADS (WIDTH / HEAD)
#define GROUP (HEAD % 24 == 0 ? 3 : HEAD % 16 == 0 ? 2 : 1)  // the vectors of a head that fit in registers at once
typedef float floats __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t ints __attribute__((vector_size(32), aligned(4), may_alias));
typedef float Row[HEAD], Lanes[TILE];
#define VECTOR(pointer) (*(floats *)(pointer))

INLINE floats where(ints mask, floats a, floats b) { return (floats)((mask & (ints)a) | (~mask & (ints)b)); }

// For x ≤ 0, to 1e-7. Below -60 it is 0, as denormal numbers are slow.
INLINE floats exponential(floats x) {
    ints vanishes = x < -60.0f;
    x = where(vanishes, (floats){0}, x);
    ints twos = __builtin_convertvector(x * 1.44269504f - 0.5f, ints);
    floats whole = __builtin_convertvector(twos, floats);
    floats r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
    floats tail = 1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f + r * (1 / 5040.0f)));
    floats series = 1 + r * (1 + r * (0.5f + r * (1 / 6.0f + r * tail)));
    return where(vanishes, (floats){0}, series * (floats)((twos + 127) << 23));
}

// out[i] (+)= Σ_k a[i × a_row + k × a_step] × b[k], on the first 8 × `vectors` numbers of rows `stride` apart.
// `rows` is a multiple of 4.
INLINE void product(long rows, long inner, const float *a, long a_row, long a_step, const float *b, float *out,
                    long stride, int vectors, int adds) {
    for (long i = 0; i < rows; i += 4) {
        floats sums[4][3];
        UNROLLED(r, 4) UNROLLED(v, vectors) sums[r][v] = adds ? VECTOR(out + (i + r) * stride + 8 * v) : (floats){0};
        EACH(k, inner) UNROLLED(r, 4) UNROLLED(v, vectors)
            sums[r][v] += a[(i + r) * a_row + k * a_step] * VECTOR(b + k * stride + 8 * v);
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

// Fills pattern[key - first][query] for the tile from `start`. Returns the first key, a multiple of 4.
static long attend(float slope, long tokens, long start, const int64_t *places, const Row *q, const Row *k,
                   Lanes *pattern) {
    int32_t lowest[TILE], highest[TILE];
    long first = start;
    EACH(query, TILE) {
        long t = highest[query] = start + query;
        lowest[query] = t >= tokens ? t : t > places[t] ? t - places[t] : 0;
        if (lowest[query] < first) first = lowest[query] & ~3;
    }
    long keys = start + TILE - first;
    dot(keys, k + first, q + start, pattern);
    for (long lane = 0; lane < TILE; lane += 8) {
        floats never = (floats){0} - INFINITY, top = never, total = {0};
        EACH(key, keys) {
            int32_t t = first + key;
            ints visible = (*(ints *)(lowest + lane) <= t) & (*(ints *)(highest + lane) >= t);
            floats distance = __builtin_convertvector(*(ints *)(highest + lane) - t, floats);
            floats score = where(visible, VECTOR(pattern[key] + lane) - slope * distance, never);
            VECTOR(pattern[key] + lane) = score;
            top = where(score > top, score, top);
        }
        EACH(key, keys) total += VECTOR(pattern[key] + lane) = exponential(VECTOR(pattern[key] + lane) - top);
        total = 1 / total;
        EACH(key, keys) VECTOR(pattern[key] + lane) *= total;
    }
    return first;
}

// Rotary positions, forwards or with `way` = -1 backwards. `turn` has the cosines, and then the sines.
INLINE void rotate(const float *restrict x, const Row *restrict turn, float way, float scale, float *restrict y) {
    Row partners;
    EACH(c, HEAD / 2) partners[c] = x[c + HEAD / 2], partners[c + HEAD / 2] = x[c];
    EACH(c, HEAD) y[c] = scale * (x[c] * turn[0][c] + way * partners[c] * turn[1][c]);
}

// The rotated queries, the rotated keys and the values go to by_head[head][3][padded], which backward reads too.
// `padded` is `tokens` rounded up to whole tiles, and `pattern` has room for as many keys.
void attention(long tokens, long padded, const int64_t *places, const Row (*turns)[2], const float *slopes,
               const Row (*qkv)[3][HEADS], Row *by_head, Lanes *pattern, Row (*z)[HEADS]) {
    EACH(head, HEADS) {
        Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded, mixed[TILE];
        EACH(part, 3) memset(q + part * padded + tokens, 0, (padded - tokens) * sizeof(Row));
        EACH(t, tokens) {
            rotate(qkv[t][0][head], turns[places[t]], 1, 1 / sqrtf(HEAD), q[t]);
            rotate(qkv[t][1][head], turns[places[t]], 1, 1, k[t]);
            memcpy(v[t], qkv[t][2][head], sizeof(Row));
        }
        for (long start = 0; start < tokens; start += TILE) {
            long first = attend(slopes[head], tokens, start, places, q, k, pattern);
            gather(start + TILE - first, pattern, v + first, mixed);
            for (long t = start; t < start + TILE && t < tokens; t++) memcpy(z[t][head], mixed[t - start], sizeof(Row));
        }
    }
}

// `gradients` has room for 4 × padded rows, and `pattern` for 2 × padded keys.
void attention_backward(long tokens, long padded, const int64_t *places, const Row (*turns)[2], const float *slopes,
                        const Row *by_head, const Row (*dz)[HEADS], Row *gradients, Lanes *pattern,
                        Row (*dqkv)[3][HEADS]) {
    Row *dq = gradients, *dk = dq + padded, *dv = dk + padded, *dmixed = dv + padded;
    Lanes *dscores = pattern + padded;
    EACH(head, HEADS) {
        const Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded;
        memset(dk, 0, 3 * padded * sizeof(Row));
        EACH(t, tokens) memcpy(dmixed[t], dz[t][head], sizeof(Row));
        for (long start = 0; start < tokens; start += TILE) {
            long first = attend(slopes[head], tokens, start, places, q, k, pattern), keys = start + TILE - first;
            dot(keys, v + first, dmixed + start, dscores);
            for (long lane = 0; lane < TILE; lane += 8) {
                floats mean = {0};
                EACH(key, keys) mean += VECTOR(pattern[key] + lane) * VECTOR(dscores[key] + lane);
                EACH(key, keys)
                    VECTOR(dscores[key] + lane) = VECTOR(pattern[key] + lane) * (VECTOR(dscores[key] + lane) - mean);
            }
            gather(keys, dscores, k + first, dq + start);
            scatter(keys, dscores, q + start, dk + first);
            scatter(keys, pattern, dmixed + start, dv + first);
        }
        EACH(t, tokens) {
            rotate(dq[t], turns[places[t]], -1, 1 / sqrtf(HEAD), dqkv[t][0][head]);
            rotate(dk[t], turns[places[t]], -1, 1, dqkv[t][1][head]);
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
        rotate(qkv[t][0][head], turns[place], 1, 1 / sqrtf(HEAD), q);
        rotate(qkv[t][1][head], turns[place], 1, 1, k);
        EACH(c, HEAD) keys[c * capacity + place] = k[c];
        memcpy(values[place], qkv[t][2][head], sizeof(Row));

        floats never = (floats){0} - INFINITY, tops = never;
        for (int32_t key = 0; key <= place; key += 8) {
            floats score = slopes[head] * __builtin_convertvector(lanes + key - place, floats);
            EACH(c, HEAD) score += q[c] * VECTOR(keys + c * capacity + key);
            score = VECTOR(scores + key) = where(lanes + key <= place, score, never);
            tops = where(score > tops, score, tops);
        }
        float top = -INFINITY, total = 0;
        EACH(lane, 8) top = tops[lane] > top ? tops[lane] : top;
        for (int32_t key = 0; key <= place; key += 8) VECTOR(scores + key) = exponential(VECTOR(scores + key) - top);
        EACH(key, place + 1) {
            total += scores[key];
            for (long c = 0; c < HEAD; c += 8) VECTOR(mixed + c) += scores[key] * VECTOR(values[key] + c);
        }
        EACH(c, HEAD) z[t][head][c] = mixed[c] / total;
    }
}
