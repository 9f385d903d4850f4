// Causal attention within examples.
//
// A tile is 16 queries, one in each lane of two vectors, so that the softmax never adds across lanes. It reads only
// the keys that one of its queries can see.

#pragma once

#include "products.h"

#define TILE 16
#define HEADS (WIDTH / HEAD)
#define GROUP (HEAD % 24 == 0 ? 3 : HEAD % 16 == 0 ? 2 : 1)  // the vectors of a head that fit in registers at once
#define QUERY_SCALE (LOG2_E / sqrtf(HEAD))  // so scores are in bits
typedef float Row[HEAD], Lanes[TILE];

typedef struct {
    const Row (*turns)[2];  // by place: rotary positions' cosines, and then their sines
    const float *slopes, *cursor_slopes;  // by head: ALiBi's, for attention and for the mixer alibi-cursor
} Positions;

INLINE long in_whole_tiles(long tokens) { return (tokens + TILE - 1) / TILE * TILE; }

// dots[key][query], of the keys' rows with the tile's.
INLINE void dot(long keys, const Row *of_keys, const Row *of_tile, Lanes *dots) {
    Lanes turned[HEAD];
    EACH(c, HEAD) EACH(query, TILE) turned[c][query] = of_tile[query][c];
    multiply_rows(keys, 2, HEAD, *of_keys, HEAD, 1, *turned, TILE, *dots, TILE, 0);
}

// For each query, the keys' rows summed by weights[key][query].
INLINE void gather(long keys, const Lanes *weights, const Row *of_keys, Row *of_tile) {
    for (long c = 0; c < HEAD; c += 8 * GROUP)
        multiply_rows(TILE, GROUP, keys, *weights, 1, TILE, *of_keys + c, HEAD, *of_tile + c, HEAD, 0);
}

// To each key's row, it adds the tile's rows summed by weights[key][query].
INLINE void scatter(long keys, const Lanes *weights, const Row *of_tile, Row *of_keys) {
    for (long c = 0; c < HEAD; c += 8 * GROUP)
        multiply_rows(keys, GROUP, TILE, *weights, TILE, 1, *of_tile + c, HEAD, *of_keys + c, HEAD, 1);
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
    ints distance = *(ints *)(sight->highest + lane) - t;
    ints hidden = (*(ints *)(sight->lowest + lane) > t) | (distance < 0);
    floats score = VECTOR(dots[key] + lane);
    if (slope) score -= slope * LOG2_E * __builtin_convertvector(distance, floats);
    return where(hidden, (floats){0} - INFINITY, score);
}

// Rotary positions, forwards or with `way` = -1 backwards.
INLINE void rotate(const float *restrict x, const Row *restrict turn, float way, float scale, float *restrict y) {
    Row partners;
    EACH(c, HEAD / 2) partners[c] = x[c + HEAD / 2], partners[c + HEAD / 2] = x[c];
    EACH(c, HEAD) y[c] = scale * (x[c] * turn[0][c] + way * partners[c] * turn[1][c]);
}

// The rotated queries, the rotated keys and the values go to by_head[head][3][padded]. Each softmax's top score and
// 1 / its total go to softmaxes[head][2][padded]. Backward reads both. `padded` is `tokens` rounded up to whole tiles,
// and `pattern` has room for as many keys.
static void attention(Positions positions, long tokens, const int64_t *places, const Row (*qkv)[3][HEADS], Row *by_head,
                      float *softmaxes, Lanes *pattern, Row (*z)[HEADS]) {
    long padded = in_whole_tiles(tokens);
    EACH(t, tokens) EACH(head, HEADS) {
        Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded;
        rotate(qkv[t][0][head], positions.turns[places[t]], 1, QUERY_SCALE, q[t]);
        rotate(qkv[t][1][head], positions.turns[places[t]], 1, 1, k[t]);
        memcpy(v[t], qkv[t][2][head], sizeof(Row));
    }
    EACH(head, HEADS) {
        Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded, mixed[TILE];
        float *tops = softmaxes + 2 * head * padded, *shares = tops + padded, slope = positions.slopes[head];
        EACH(part, 3) memset(q + part * padded + tokens, 0, (padded - tokens) * sizeof(Row));
        for (long start = 0; start < tokens; start += TILE) {
            Sight sight = sight_of(tokens, start, places);
            dot(sight.count, k + sight.first, q + start, pattern);
            floats top[2] = {(floats){0} - INFINITY, (floats){0} - INFINITY}, total[2] = {0};
            EACH(key, sight.count) UNROLLED(half, 2) {
                floats score = VECTOR(pattern[key] + 8 * half) = scored(&sight, key, 8 * half, slope, pattern);
                top[half] = where(score > top[half], score, top[half]);
            }
            EACH(key, sight.count) UNROLLED(half, 2) {
                VECTOR(pattern[key] + 8 * half) = two_to_the(VECTOR(pattern[key] + 8 * half) - top[half]);
                total[half] += VECTOR(pattern[key] + 8 * half);
            }
            EACH(half, 2) VECTOR(tops + start + 8 * half) = top[half];
            EACH(half, 2) VECTOR(shares + start + 8 * half) = 1 / total[half];
            gather(sight.count, pattern, v + sight.first, mixed);
            for (long t = start; t < start + TILE && t < tokens; t++)
                EACH(c, HEAD) z[t][head][c] = shares[t] * mixed[t - start][c];
        }
    }
}

// `gradients` has room for 3 × padded rows, and `pattern` for 2 × padded keys. The pattern is left without its factor
// 1 / total, which goes into `dmixed`.
static void attention_backward(Positions positions, long tokens, const int64_t *places, const Row *by_head,
                               const float *softmaxes, const Row (*z)[HEADS], const Row (*dz)[HEADS], Row *gradients,
                               Lanes *pattern, Row (*dqkv)[3][HEADS]) {
    long padded = in_whole_tiles(tokens);
    Row *dq = gradients, *dk = dq + padded, *dv = dk + padded;
    Lanes *dscores = pattern + padded;
    EACH(head, HEADS) {
        const Row *q = by_head + 3 * head * padded, *k = q + padded, *v = k + padded;
        const float *tops = softmaxes + 2 * head * padded, *shares = tops + padded, slope = positions.slopes[head];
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
                    floats weight = two_to_the(scored(&sight, key, lane, slope, pattern) - top);
                    VECTOR(pattern[key] + lane) = weight;
                    VECTOR(dscores[key] + lane) = weight * (VECTOR(dscores[key] + lane) - mean);
                }
            }
            gather(sight.count, dscores, k + sight.first, dq + start);
            scatter(sight.count, dscores, q + start, dk + sight.first);
            scatter(sight.count, pattern, dmixed, dv + sight.first);
        }
        EACH(t, tokens) {
            rotate(dq[t], positions.turns[places[t]], -1, QUERY_SCALE / LOG2_E, dqkv[t][0][head]);
            rotate(dk[t], positions.turns[places[t]], -1, 1 / LOG2_E, dqkv[t][1][head]);
            memcpy(dqkv[t][2][head], dv[t], sizeof(Row));
        }
    }
}

// For decoding. Token t adds its key and value to the cache of text texts[t], and attends to all that is there.
// Keys are stored by channel, to score eight at once. `capacity` is a multiple of 8, and the size of `scores`.
static void cached_attention(Positions positions, long tokens, const int64_t *texts, const int64_t *places,
                             const Row (*qkv)[3][HEADS], long capacity, float *all_keys, Row *all_values, float *scores,
                             Row (*z)[HEADS]) {
    const ints lanes = {0, 1, 2, 3, 4, 5, 6, 7};
    EACH(t, tokens) EACH(head, HEADS) {
        int32_t place = places[t];
        float *keys = all_keys + (texts[t] * HEADS + head) * HEAD * capacity;
        Row *values = all_values + (texts[t] * HEADS + head) * capacity, q, k, mixed = {0};
        rotate(qkv[t][0][head], positions.turns[place], 1, QUERY_SCALE, q);
        rotate(qkv[t][1][head], positions.turns[place], 1, 1, k);
        EACH(c, HEAD) keys[c * capacity + place] = k[c];
        memcpy(values[place], qkv[t][2][head], sizeof(Row));

        floats never = (floats){0} - INFINITY, tops = never;
        for (int32_t key = 0; key <= place; key += 8) {
            floats score = positions.slopes[head] * LOG2_E * __builtin_convertvector(lanes + key - place, floats);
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
