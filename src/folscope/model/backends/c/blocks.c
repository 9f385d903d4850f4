// All the blocks of a small transformer, for one CPU core, in fp32. `kernels.py` compiles this with the model's shape
// defined: LAYERS, WIDTH, HEAD and HIDDEN (the last three multiples of 8), CONVOLUTION, ACTIVATION, EPSILON,
// OFFSET, and MIXERS, which lists the kind of each layer.
//
// The tokens of a batch stand in one line. places[t] is token t's place in its own example, so it sees the places[t]
// tokens before it. Nothing is allocated here, and sums are made in a fixed order.

#include "activations.h"
#include "lstm.h"
#include "sticks.h"

static const int kinds[LAYERS] = {MIXERS};

// A block's weights, or their gradients. A block without an MLP has no `up`.
typedef struct {
    Norm attention_norm, mlp_norm;
    float *in, *out, *up, *down;  // `in` makes the queries, keys and values, or an LSTM's gates
    float *gate, *bias;  // a cursor's, or an LSTM's recurrent matrix and its bias
} Block;

INLINE long made_by_in(int kind) { return (kind == LSTM ? 4 : 3) * WIDTH; }

INLINE int has_cursor(int kind) { return kind == CURSOR || kind == ALIBI_CURSOR; }

// What the backward pass needs of a block.
typedef struct {
    Normed for_attention, for_mlp;
    void *by_head, *softmaxes, *z;
    float *derivatives, *activated, *columns;
} Saved;

// For results that are soon spent.
typedef struct {
    void *qkv, *pattern, *by_head, *panels, *stream, *kept_z;
    float *hidden;
} Spare;

// The last block's MLP is run on the kept tokens alone, which are in order.
typedef struct {
    intptr_t tokens, kept_tokens;
    const int64_t *places, *kept, *kept_places;
} Batch;

// Memory is handed out in whole cache lines. With no start, it is only counted.
typedef struct {
    float *start;
    long used;
} Room;

static void *take(Room *room, long count) {
    float *taken = room->start ? room->start + room->used : 0;
    room->used += (count + 15) / 16 * 16;
    return taken;
}

static Normed normed_in(Room *room, long tokens) {
    Stream *unit = take(room, tokens * WIDTH), *result = take(room, tokens * WIDTH);
    return (Normed){unit, result, take(room, tokens)};
}

static Saved saved_in(Room *room, long tokens, int kind) {
    Saved saved;
    saved.for_attention = normed_in(room, tokens);
    saved.for_mlp = normed_in(room, tokens);
    saved.by_head = take(room, in_whole_tiles(tokens) * (kind == LSTM ? 5 : 3) * WIDTH);  // an LSTM's gates and cells
    saved.softmaxes = take(room, in_whole_tiles(tokens) * 2 * HEADS);  // or a cursor's gates
    saved.z = take(room, tokens * WIDTH);
    saved.derivatives = take(room, tokens * HIDDEN);
    saved.activated = take(room, tokens * HIDDEN);
    saved.columns = take(room, has_cursor(kind) * HEADS * columns_of_a_head(tokens));
    return saved;
}

static Spare spare_in(Room *room, long tokens) {
    Spare spare;
    spare.qkv = take(room, tokens * 4 * WIDTH);
    spare.pattern = take(room, in_whole_tiles(tokens) * 6 * TILE);
    spare.by_head = take(room, in_whole_tiles(tokens) * 3 * HEAD);
    spare.panels = take(room, DEPTH * (4 * WIDTH + HIDDEN + PANEL) + 4 * WIDTH * WIDTH);
    spare.stream = take(room, tokens * WIDTH);
    spare.kept_z = take(room, tokens * WIDTH);
    spare.hidden = take(room, tokens * HIDDEN);
    return spare;
}

// The size of `memory` for the functions below. Unless a backward pass `saves` them all, blocks take turns in it.
long memory_for(long tokens, long saves) {
    Room room = {0};
    spare_in(&room, tokens);
    long most = 0;
    EACH(layer, LAYERS) {
        Room own = room;
        saved_in(saves ? &room : &own, tokens, kinds[layer]);
        most = own.used > most ? own.used : most;
    }
    return saves ? room.used : most;
}

// The kept tokens move to the front. `all` and `kept` may be the same.
static void *compacted(Batch batch, const Stream *all, Stream *kept) {
    EACH(t, batch.kept_tokens) memmove(kept[t], all[batch.kept[t]], sizeof(Stream));
    return kept;
}

// They move back, and the others become zero.
static void spread(Batch batch, Stream *x) {
    for (long t = batch.tokens - 1, from = batch.kept_tokens - 1; t >= 0; t--)
        if (from >= 0 && batch.kept[from] == t) memmove(x[t], x[from--], sizeof(Stream));
        else memset(x[t], 0, sizeof(Stream));
}

static void add_mlp(Block block, long tokens, Saved saved, Spare spare, Stream *x) {
    linear(tokens, WIDTH, HIDDEN, block.up, saved.for_mlp.result, saved.derivatives, 0, spare.panels);
    ACTIVATION(tokens * HIDDEN, saved.derivatives, saved.activated);
    linear(tokens, HIDDEN, WIDTH, block.down, saved.activated, x, 1, spare.panels);
}

INLINE Heads heads_of(int kind, const Positions *positions, const Batch *batch, Saved saved) {
    return (Heads){kind, batch->tokens, batch->places, positions->cursor_slopes, saved.by_head, saved.softmaxes, saved.columns};
}

// From the normalised stream to what the matrix `out` reads, which is `saved.z`.
static void mix(int kind, Block block, const Positions *positions, const Batch *batch, Saved saved, Spare spare) {
    long tokens = batch->tokens, padded = in_whole_tiles(tokens);
    const int64_t *places = batch->places;
    const Stream *x = saved.for_attention.result;
    linear(tokens, WIDTH, made_by_in(kind), block.in, x, kind == LSTM ? saved.by_head : spare.qkv, 0, spare.panels);
    if (kind == ATTENTION) {
        attention(*positions, tokens, places, spare.qkv, saved.by_head, saved.softmaxes, spare.pattern, saved.z);
    } else if (kind == LSTM) {
        Gates *gates = saved.by_head;
        Stream *cells = gates[tokens], *hidden = saved.z;
        EACH(t, tokens) {
            long before = t - (t && places[t]);
            lstm_step(block.gate, block.bias, before < t ? hidden[before] : 0, cells[before], gates[t], hidden[t], cells[t]);
        }
    } else {
        Heads heads = heads_of(kind, positions, batch, saved);
        EACH(head, has_cursor(kind) * HEADS) EACH(t, padded)
            heads.gates[head * padded + t] = t < tokens ? gate_of(block.gate + head * WIDTH, block.bias[head], x[t], places[t]) : 0;
        sticks(heads, spare.qkv, spare.pattern, saved.z);
    }
}

// `dstream` goes in as the gradient of `saved.z`, and comes out as that of the normalised stream.
static void mix_backward(int kind, Block block, const Positions *positions, const Batch *batch, Saved saved, Spare spare,
                         void *dstream, Block gradient) {
    long tokens = batch->tokens;
    const Stream *x = saved.for_attention.result;
    Heads heads = heads_of(kind, positions, batch, saved);
    if (kind == ATTENTION) {
        attention_backward(*positions, tokens, batch->places, saved.by_head, saved.softmaxes, saved.z, dstream, spare.by_head,
                           spare.pattern, spare.qkv);
    } else if (kind == LSTM) {
        const Gates *gates = saved.by_head;
        lstm_backward(tokens, batch->places, block.gate, gates, gates[tokens], saved.z, dstream, spare.qkv, gradient.bias,
                      spare.panels);
        add_outer_products(tokens, WIDTH, 4 * WIDTH, saved.z, spare.qkv, gradient.gate, spare.panels);
    } else {
        sticks_backward(heads, dstream, spare.by_head, spare.pattern, spare.qkv);
    }
    linear_backward(tokens, WIDTH, made_by_in(kind), block.in, x, spare.qkv, gradient.in, dstream, spare.panels);
    EACH(head, has_cursor(kind) * HEADS) EACH(t, tokens) {
        float dlogit = heads.gates[head * in_whole_tiles(tokens) + t];
        gradient.bias[head] += dlogit;
        EACH_VECTOR(c, WIDTH) {
            VECTOR(gradient.gate + head * WIDTH + c) += dlogit * VECTOR(x[t] + c);
            VECTOR(((Stream *)dstream)[t] + c) += dlogit * VECTOR(block.gate + head * WIDTH + c);
        }
    }
}

// x goes in as the embeddings, and comes out with the kept tokens' residual stream at its front.
void forward(const Block *blocks, const Positions *positions, const Batch *batch, long saves, float *memory, Stream *x) {
    Room room = {memory};
    Spare spare = spare_in(&room, batch->tokens);
    EACH(layer, LAYERS) {
        Block block = blocks[layer];
        long tokens = batch->tokens;
        const int64_t *places = batch->places;
        Room own = room;
        Saved saved = saved_in(saves ? &room : &own, tokens, kinds[layer]);

        norm(block.attention_norm, tokens, places, x, saved.for_attention);
        mix(kinds[layer], block, positions, batch, saved, spare);
        void *z = saved.z;
        if (layer == LAYERS - 1) {
            tokens = batch->kept_tokens, places = batch->kept_places;
            z = compacted(*batch, saved.z, spare.kept_z);
            compacted(*batch, x, x);
        }
        linear(tokens, WIDTH, WIDTH, block.out, z, x, 1, spare.panels);

        if (!block.up) continue;
        norm(block.mlp_norm, tokens, places, x, saved.for_mlp);
        add_mlp(block, tokens, saved, spare, x);
    }
}

// After `forward` with `saves`, on the same memory. dx goes in and comes out as x did, in reverse.
void backward(const Block *blocks, const Positions *positions, const Batch *batch, float *memory, Stream *dx,
              const Block *gradients) {
    Room room = {memory};
    Spare spare = spare_in(&room, batch->tokens);
    Saved all_saved[LAYERS];
    EACH(layer, LAYERS) all_saved[layer] = saved_in(&room, batch->tokens, kinds[layer]);
    void *dhidden = spare.hidden, *dnormed = spare.stream, *dz = spare.stream, *panels = spare.panels;
    for (long layer = LAYERS - 1; layer >= 0; layer--) {
        Block block = blocks[layer], gradient = gradients[layer];
        Saved saved = all_saved[layer];
        int is_last = layer == LAYERS - 1;
        long tokens = is_last ? batch->kept_tokens : batch->tokens;
        const int64_t *places = is_last ? batch->kept_places : batch->places;

        if (block.up) {
            linear_backward(tokens, HIDDEN, WIDTH, block.down, saved.activated, dx, gradient.down, dhidden, panels);
            EACH(i, tokens * HIDDEN) spare.hidden[i] *= saved.derivatives[i];
            linear_backward(tokens, WIDTH, HIDDEN, block.up, saved.for_mlp.result, dhidden, gradient.up, dnormed, panels);
            norm_backward(block.mlp_norm, tokens, places, saved.for_mlp, dnormed, gradient.mlp_norm, dx);
        }

        void *z = is_last ? compacted(*batch, saved.z, spare.kept_z) : saved.z;
        linear_backward(tokens, WIDTH, WIDTH, block.out, z, dx, gradient.out, dz, panels);
        if (is_last) {
            tokens = batch->tokens, places = batch->places;
            spread(*batch, dz);
            spread(*batch, dx);
        }
        mix_backward(kinds[layer], block, positions, batch, saved, spare, dz, gradient);
        norm_backward(block.attention_norm, tokens, places, saved.for_attention, dnormed, gradient.attention_norm, dx);
    }
}

// What several texts have read so far.
typedef struct {
    intptr_t texts, capacity;  // a text's most tokens: a multiple of 8
    float *keys, *values;  // [layer, text, capacity × WIDTH]. An LSTM keeps its state among the values
    float *cursors;  // [layer, text, head, capacity]
    Stream (*recent)[TAPS];  // [layer, 2 norms, text]
    float *scores;  // [capacity]
} Cache;

// As `mix` for one token of a text, in any layer but attention. `made` is what the matrix `in` made of x.
static void cached_mix(long layer, Block block, const Positions *positions, const Cache *cache, long text, long place,
                       const float *x, void *made, float *z) {
    long own = layer * cache->texts + text, capacity = cache->capacity;
    int kind = kinds[layer];
    if (kind == LSTM) {
        float *hidden = cache->values + own * capacity * WIDTH, *cell = hidden + WIDTH;
        lstm_step(block.gate, block.bias, place ? hidden : 0, cell, made, hidden, cell);
        memcpy(z, hidden, sizeof(Stream));
        return;
    }
    EACH(head, HEADS) {
        Row(*qkv)[HEADS] = made;
        Row *keys = (Row *)cache->keys + (own * HEADS + head) * capacity;
        Row *values = (Row *)cache->values + (own * HEADS + head) * capacity;
        memcpy(keys[place], qkv[1][head], sizeof(Row));
        memcpy(values[place], qkv[2][head], sizeof(Row));
        float gate = has_cursor(kind) ? gate_of(block.gate + head * WIDTH, block.bias[head], x, place) : 0;
        cached_stick(kind, place, positions->cursor_slopes[head], gate, qkv[0][head], keys, values,
                     cache->cursors + (own * HEADS + head) * capacity, cache->scores, z + head * HEAD);
    }
}

// As `forward`, where token t goes on with text texts[t].
void decode(const Block *blocks, const Positions *positions, const Cache *cache, long tokens, const int64_t *texts,
            const int64_t *places, float *memory, Stream *x) {
    Room room = {memory};
    Spare spare = spare_in(&room, tokens);
    Saved saved = saved_in(&room, tokens, STICK);
    EACH(layer, LAYERS) {
        Block block = blocks[layer];
        long made = made_by_in(kinds[layer]), start = layer * cache->texts * cache->capacity * WIDTH;
        Stream(*recent)[TAPS] = cache->recent + 2 * layer * cache->texts;

        cached_norm(block.attention_norm, tokens, texts, places, x, recent, saved.for_attention.result);
        linear(tokens, WIDTH, made, block.in, saved.for_attention.result, spare.qkv, 0, spare.panels);
        if (kinds[layer] == ATTENTION)
            cached_attention(*positions, tokens, texts, places, spare.qkv, cache->capacity, cache->keys + start,
                             (Row *)(cache->values + start), cache->scores, saved.z);
        else
            EACH(t, tokens) cached_mix(layer, block, positions, cache, texts[t], places[t], saved.for_attention.result[t],
                                       (float *)spare.qkv + t * made, (float *)saved.z + t * WIDTH);
        linear(tokens, WIDTH, WIDTH, block.out, saved.z, x, 1, spare.panels);

        if (!block.up) continue;
        cached_norm(block.mlp_norm, tokens, texts, places, x, recent + cache->texts, saved.for_mlp.result);
        add_mlp(block, tokens, saved, spare, x);
    }
}
