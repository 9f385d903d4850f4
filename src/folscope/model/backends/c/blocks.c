// All the blocks of a small transformer, for one CPU core, in fp32. `kernels.py` compiles this with the model's shape
// defined: LAYERS, WIDTH, HEAD and HIDDEN (the last three multiples of 8), CONVOLUTION, ACTIVATION and EPSILON.
//
// The tokens of a batch stand in one line. places[t] is token t's place in its own example, so it sees the places[t]
// tokens before it. Nothing is allocated here, and sums are made in a fixed order.

#include "activations.h"
#include "attention.h"
#include "norms.h"

// A block's weights, or their gradients.
typedef struct {
    Norm attention_norm, mlp_norm;
    float *qkv, *out, *up, *down;
} Block;

// What the backward pass needs of a block.
typedef struct {
    Normed for_attention, for_mlp;
    void *by_head, *softmaxes, *z;
    float *derivatives, *activated;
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

static Saved saved_in(Room *room, long tokens) {
    Saved saved;
    saved.for_attention = normed_in(room, tokens);
    saved.for_mlp = normed_in(room, tokens);
    saved.by_head = take(room, in_whole_tiles(tokens) * 3 * WIDTH);
    saved.softmaxes = take(room, in_whole_tiles(tokens) * 2 * HEADS);
    saved.z = take(room, tokens * WIDTH);
    saved.derivatives = take(room, tokens * HIDDEN);
    saved.activated = take(room, tokens * HIDDEN);
    return saved;
}

static Spare spare_in(Room *room, long tokens) {
    Spare spare;
    spare.qkv = take(room, tokens * 3 * WIDTH);
    spare.pattern = take(room, in_whole_tiles(tokens) * 2 * TILE);
    spare.by_head = take(room, in_whole_tiles(tokens) * 3 * HEAD);
    spare.panels = take(room, DEPTH * (3 * WIDTH + HIDDEN + PANEL));
    spare.stream = take(room, tokens * WIDTH);
    spare.kept_z = take(room, tokens * WIDTH);
    spare.hidden = take(room, tokens * HIDDEN);
    return spare;
}

// The size of `memory` for the functions below. Only a backward pass needs more than one block saved.
long memory_for(long tokens, long saved_blocks) {
    Room room = {0};
    spare_in(&room, tokens);
    EACH(block, saved_blocks) saved_in(&room, tokens);
    return room.used;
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

// x goes in as the embeddings, and comes out with the kept tokens' residual stream at its front.
void forward(const Block *blocks, const Positions *positions, const Batch *batch, long saves, float *memory, Stream *x) {
    Room room = {memory};
    Spare spare = spare_in(&room, batch->tokens);
    Saved saved = saved_in(&room, batch->tokens);
    EACH(layer, LAYERS) {
        Block block = blocks[layer];
        long tokens = batch->tokens;
        const int64_t *places = batch->places;
        if (layer && saves) saved = saved_in(&room, tokens);

        norm(block.attention_norm, tokens, places, x, saved.for_attention);
        linear(tokens, WIDTH, 3 * WIDTH, block.qkv, saved.for_attention.result, spare.qkv, 0, spare.panels);
        attention(*positions, tokens, places, spare.qkv, saved.by_head, saved.softmaxes, spare.pattern, saved.z);
        void *z = saved.z;
        if (layer == LAYERS - 1) {
            tokens = batch->kept_tokens, places = batch->kept_places;
            z = compacted(*batch, saved.z, spare.kept_z);
            compacted(*batch, x, x);
        }
        linear(tokens, WIDTH, WIDTH, block.out, z, x, 1, spare.panels);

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
    EACH(layer, LAYERS) all_saved[layer] = saved_in(&room, batch->tokens);
    void *dhidden = spare.hidden, *dnormed = spare.stream, *dz = spare.stream, *dqkv = spare.qkv, *panels = spare.panels;
    for (long layer = LAYERS - 1; layer >= 0; layer--) {
        Block block = blocks[layer], gradient = gradients[layer];
        Saved saved = all_saved[layer];
        int is_last = layer == LAYERS - 1;
        long tokens = is_last ? batch->kept_tokens : batch->tokens;
        const int64_t *places = is_last ? batch->kept_places : batch->places;

        linear_backward(tokens, HIDDEN, WIDTH, block.down, saved.activated, dx, gradient.down, dhidden, panels);
        EACH(i, tokens * HIDDEN) spare.hidden[i] *= saved.derivatives[i];
        linear_backward(tokens, WIDTH, HIDDEN, block.up, saved.for_mlp.result, dhidden, gradient.up, dnormed, panels);
        norm_backward(block.mlp_norm, tokens, places, saved.for_mlp, dnormed, gradient.mlp_norm, dx);

        void *z = is_last ? compacted(*batch, saved.z, spare.kept_z) : saved.z;
        linear_backward(tokens, WIDTH, WIDTH, block.out, z, dx, gradient.out, dz, panels);
        if (is_last) {
            tokens = batch->tokens, places = batch->places;
            spread(*batch, dz);
            spread(*batch, dx);
        }
        attention_backward(*positions, tokens, places, saved.by_head, saved.softmaxes, saved.z, dz, spare.by_head,
                           spare.pattern, dqkv);
        Normed normed = saved.for_attention;
        linear_backward(tokens, WIDTH, 3 * WIDTH, block.qkv, normed.result, dqkv, gradient.qkv, dnormed, panels);
        norm_backward(block.attention_norm, tokens, places, normed, dnormed, gradient.attention_norm, dx);
    }
}

// What several texts have read so far.
typedef struct {
    intptr_t texts, capacity;  // a text's most tokens: a multiple of 8
    float *keys, *values;  // [layer, text, capacity × WIDTH]
    Stream (*recent)[TAPS];  // [layer, 2 norms, text]
    float *scores;  // [capacity]
} Cache;

// As `forward`, where token t goes on with text texts[t].
void decode(const Block *blocks, const Positions *positions, const Cache *cache, long tokens, const int64_t *texts,
            const int64_t *places, float *memory, Stream *x) {
    Room room = {memory};
    Spare spare = spare_in(&room, tokens);
    Saved saved = saved_in(&room, tokens);
    EACH(layer, LAYERS) {
        Block block = blocks[layer];
        long start = layer * cache->texts * cache->capacity * WIDTH;
        Stream(*recent)[TAPS] = cache->recent + 2 * layer * cache->texts;

        cached_norm(block.attention_norm, tokens, texts, places, x, recent, saved.for_attention.result);
        linear(tokens, WIDTH, 3 * WIDTH, block.qkv, saved.for_attention.result, spare.qkv, 0, spare.panels);
        cached_attention(*positions, tokens, texts, places, spare.qkv, cache->capacity, cache->keys + start,
                         (Row *)(cache->values + start), cache->scores, saved.z);
        linear(tokens, WIDTH, WIDTH, block.out, saved.z, x, 1, spare.panels);

        cached_norm(block.mlp_norm, tokens, texts, places, x, recent + cache->texts, saved.for_mlp.result);
        add_mlp(block, tokens, saved, spare, x);
    }
}
