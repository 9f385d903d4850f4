// Stick-breaking attention and the cursor, as in `layers/`. They work on the tiles of `attention.h`.

#include "attention.h"

enum { ATTENTION, STICK, CURSOR, ALIBI_CURSOR, LSTM };

#define BOTH_HALVES(lane) _Pragma("GCC unroll 2") for (long lane = 0; lane < TILE; lane += 8)
#define OFFSET_IN_BITS (OFFSET * LOG2_E)

// A layer's heads. With a cursor, `gates` is [head][padded], and `columns` keeps each tile's last pattern for the next.
typedef struct {
    int kind;
    long tokens;
    const int64_t *places;
    const float *slopes;
    Row *by_head;
    float *gates, *columns;
} Heads;

// A tile's patterns, each [key][query].
typedef struct {
    Lanes *betas, *own, *moved_on, *followed;
} Patterns;

INLINE long column_length(long tokens) { return in_whole_tiles(tokens) + 2 * TILE; }

INLINE long columns_of_a_head(long tokens) { return (in_whole_tiles(tokens) / TILE + 1) * column_length(tokens); }

INLINE floats flushed(floats x) { return where(x < 1e-15f, (floats){0}, x); }  // denormal numbers are slow

INLINE float gate_of(const float *weights, float bias, const float *x, long place) {
    return place ? 1 / (1 + expf(-LEAST(fmaxf(bias + sum_of_products(WIDTH, weights, x), -30), 30))) : 0;
}

// From the last key to the first, each takes its share of what is left of the stick.
INLINE void break_sticks(const Sight *sight, Patterns patterns) {
    floats left[2] = {(floats){0} + 1, (floats){0} + 1};
    for (long key = sight->count - 1; key >= 0; key--) BOTH_HALVES(lane) {
        floats odds_against = two_to_the(at_most(60, OFFSET_IN_BITS - scored(sight, key, lane, 0, patterns.own)));
        floats beta = 1 / (1 + odds_against);
        VECTOR(patterns.betas[key] + lane) = flushed(beta);
        VECTOR(patterns.own[key] + lane) = flushed(beta * left[lane / 8]);
        left[lane / 8] = flushed(left[lane / 8] * (odds_against * beta));
    }
}

INLINE void soften(const Sight *sight, float slope, Lanes *own) {
    BOTH_HALVES(lane) {
        floats top = (floats){0} - INFINITY, total = {0};
        EACH(key, sight->count) {
            floats score = VECTOR(own[key] + lane) = scored(sight, key, lane, slope, own);
            top = where(score > top, score, top);
        }
        EACH(key, sight->count) total += VECTOR(own[key] + lane) = two_to_the(VECTOR(own[key] + lane) - top);
        EACH(key, sight->count) VECTOR(own[key] + lane) = flushed(VECTOR(own[key] + lane) / total);
    }
}

// A column has its key t at t + 1, so reading it at t moves it on.
INLINE void move_cursors(const Sight *sight, const float *gates, const float *column, Patterns patterns) {
    EACH(key, sight->count) {
        float *moved_on = patterns.moved_on[key];
        moved_on[0] = column[sight->first + key];
        EACH(query, TILE - 1) moved_on[query + 1] = key ? patterns.followed[key - 1][query] : 0;
        BOTH_HALVES(lane) {
            floats own = VECTOR(patterns.own[key] + lane), gate = VECTOR(gates + lane);
            VECTOR(patterns.followed[key] + lane) = flushed(gate * VECTOR(moved_on + lane) + (1 - gate) * own);
        }
    }
}

// `memory` has room for 4 × padded keys.
OUT_OF_LINE Patterns patterns_of(Heads heads, long head, long start, const Sight *sight, Lanes *memory) {
    long padded = in_whole_tiles(heads.tokens), keys = sight->count;
    const Row *q = heads.by_head + 3 * head * padded, *k = q + padded;
    Patterns patterns = {memory, memory + keys, memory + 2 * keys, memory + (heads.kind == STICK ? 1 : 3) * keys};
    dot(keys, k + sight->first, q + start, patterns.own);
    if (heads.kind == ALIBI_CURSOR) soften(sight, heads.slopes[head], patterns.own);
    else break_sticks(sight, patterns);
    if (heads.kind != STICK) {
        float *column = heads.columns + head * columns_of_a_head(heads.tokens) + start / TILE * column_length(heads.tokens);
        if (!start) memset(column, 0, TILE * sizeof(float));
        move_cursors(sight, heads.gates + head * padded + start, column, patterns);
        float *next = column + column_length(heads.tokens) + sight->first;
        memset(next, 0, (keys + TILE) * sizeof(float));
        EACH(key, keys) next[key + 1] = patterns.followed[key][TILE - 1];
    }
    return patterns;
}

static void sticks(Heads heads, const Row (*qkv)[3][HEADS], Lanes *memory, Row (*z)[HEADS]) {
    long padded = in_whole_tiles(heads.tokens);
    EACH(head, HEADS) {
        Row *q = heads.by_head + 3 * head * padded, *v = q + 2 * padded, mixed[TILE];
        EACH(part, 3) EACH(t, padded) EACH(c, HEAD)
            q[part * padded + t][c] = t < heads.tokens ? qkv[t][part][head][c] * (part ? 1 : QUERY_SCALE) : 0;
        for (long start = 0; start < heads.tokens; start += TILE) {
            Sight sight = sight_of(heads.tokens, start, heads.places);
            gather(sight.count, patterns_of(heads, head, start, &sight, memory).followed, v + sight.first, mixed);
            EACH(query, LEAST(TILE, heads.tokens - start)) memcpy(z[start + query][head], mixed[query], sizeof(Row));
        }
    }
}

// `dpattern` goes in as the gradient of the followed pattern, and comes out as that of the heads' own. `later` has, by
// key, what the next tile's first query passes back. The gates are replaced by the gradients of their logits.
INLINE void cursors_backward(const Sight *sight, Patterns patterns, float *gates, float *later, Lanes *dpattern) {
    float passed[TILE + 1] = {0}, first_of_last_key = 0;
    floats dgates[2] = {0};
    for (long key = sight->count - 1; key >= 0; key--) {
        float *of_key = later + sight->first + key;
        passed[TILE] = of_key[1], of_key[1] = first_of_last_key;
        floats total[2] = {VECTOR(dpattern[key]) + VECTOR(passed + 1), VECTOR(dpattern[key] + 8) + VECTOR(passed + 9)};
        BOTH_HALVES(lane) {
            dgates[lane / 8] += total[lane / 8] * (VECTOR(patterns.moved_on[key] + lane) - VECTOR(patterns.own[key] + lane));
            floats back = total[lane / 8] * VECTOR(gates + lane);
            VECTOR(passed + lane) = where(back * back < 1e-30f, (floats){0}, back);
            VECTOR(dpattern[key] + lane) = total[lane / 8] - back;
        }
        first_of_last_key = passed[0];
    }
    later[sight->first] = first_of_last_key;
    BOTH_HALVES(lane) VECTOR(gates + lane) *= (1 - VECTOR(gates + lane)) * dgates[lane / 8];
}

// `gradients` has room for 3 × padded rows, and `memory` for 6 × padded keys.
static void sticks_backward(Heads heads, const Row (*dz)[HEADS], Row *gradients, Lanes *memory, Row (*dqkv)[3][HEADS]) {
    long padded = in_whole_tiles(heads.tokens);
    Row *dq = gradients, *dk = dq + padded, *dv = dk + padded;
    Lanes *dscores = memory + 4 * padded;
    float *later = memory[5 * padded];
    EACH(head, HEADS) {
        const Row *q = heads.by_head + 3 * head * padded, *k = q + padded, *v = k + padded;
        memset(dk, 0, 2 * padded * sizeof(Row));
        memset(later, 0, (padded + 1) * sizeof(float));
        for (long start = padded - TILE; start >= 0; start -= TILE) {
            Row dmixed[TILE] = {0};
            EACH(query, LEAST(TILE, heads.tokens - start)) memcpy(dmixed[query], dz[start + query][head], sizeof(Row));
            Sight sight = sight_of(heads.tokens, start, heads.places);
            Patterns patterns = patterns_of(heads, head, start, &sight, memory);
            dot(sight.count, v + sight.first, dmixed, dscores);
            if (heads.kind != STICK) cursors_backward(&sight, patterns, heads.gates + head * padded + start, later, dscores);
            BOTH_HALVES(lane) {
                floats sum = {0};  // of weight × its gradient: over all keys for a softmax, and the earlier for a stick
                int is_softmax = heads.kind == ALIBI_CURSOR;
                EACH(key, is_softmax * sight.count) sum += VECTOR(patterns.own[key] + lane) * VECTOR(dscores[key] + lane);
                EACH(key, sight.count) {
                    floats weight = VECTOR(patterns.own[key] + lane), term = weight * VECTOR(dscores[key] + lane);
                    if (!is_softmax) sum += term;
                    VECTOR(dscores[key] + lane) = term - sum * VECTOR((is_softmax ? patterns.own : patterns.betas)[key] + lane);
                }
            }
            gather(sight.count, dscores, k + sight.first, dq + start);
            scatter(sight.count, dscores, q + start, dk + sight.first);
            scatter(sight.count, patterns.followed, dmixed, dv + sight.first);
        }
        EACH(t, heads.tokens) EACH(part, 3) EACH(c, HEAD)
            dqkv[t][part][head][c] = dq[part * padded + t][c] * (part == 2 ? 1 : (part ? 1 : QUERY_SCALE) / LOG2_E);
    }
}

// For decoding: one head reads one token at `place`. `cursor` is its last pattern, by distance, and is brought up to date.
static void cached_stick(int kind, long place, float slope, float gate, const float *q, const Row *keys, const Row *values,
                         float *cursor, float *own, float *z) {
    float left = 1, top = -INFINITY, total = 0;
    EACH(back, place + 1) {
        own[back] = sum_of_products(HEAD, q, keys[place - back]) * QUERY_SCALE;
        if (kind == ALIBI_CURSOR) own[back] -= slope * LOG2_E * back, top = fmaxf(top, own[back]);
    }
    for (long back = 0; back <= place; back += 8) {
        floats bits = OFFSET_IN_BITS - VECTOR(own + back);  // of the odds against
        if (kind == ALIBI_CURSOR) bits = VECTOR(own + back) - top;
        VECTOR(own + back) = two_to_the(at_most(60, bits));
    }
    EACH(back, (kind == ALIBI_CURSOR) * (place + 1)) total += own[back];
    memset(z, 0, sizeof(Row));
    EACH(back, place + 1) {
        float weight = kind == ALIBI_CURSOR ? own[back] / total : left / (1 + own[back]);
        left = weight * own[back] < 1e-15f ? 0 : weight * own[back];
        if (kind != STICK) weight = (back < place ? gate * cursor[back] : 0) + (1 - gate) * weight;
        cursor[back] = weight = weight < 1e-15f ? 0 : weight;
        if (weight) EACH_VECTOR(c, HEAD) VECTOR(z + c) += weight * VECTOR(values[place - back] + c);
    }
}
