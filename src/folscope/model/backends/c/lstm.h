// An LSTM as wide as the residual stream, with PyTorch's order of gates: input, forget, candidate, output.

#include "norms.h"
#include "products.h"

typedef Stream Gates[4];

INLINE floats sigmoid(floats x) { return 1 / (1 + two_to_the(at_most(40, -LOG2_E * x))); }

INLINE floats hyperbolic_tangent(floats x) { return 2 * sigmoid(2 * x) - 1; }

// y += x @ matrix, for one row x.
INLINE void add_row_product(long inputs, long outputs, const float *x, const float *matrix, float *y) {
    for (long first = 0; first < outputs; first += WIDTH) {
        floats sums[WIDTH / 8];
        EACH_VECTOR(c, WIDTH) sums[c / 8] = VECTOR(y + first + c);
        EACH(k, inputs) EACH_VECTOR(c, WIDTH) sums[c / 8] += x[k] * VECTOR(matrix + k * outputs + first + c);
        EACH_VECTOR(c, WIDTH) VECTOR(y + first + c) = sums[c / 8];
    }
}

// One token. `gates` goes in as what its input adds, and comes out activated. `recurrent` is [hidden][gate].
// With no `hidden_before`, the token begins an example.
OUT_OF_LINE void lstm_step(const float *recurrent, const float *bias, const float *hidden_before, const float *cell_before,
                           Gates gates, float *hidden, float *cell) {
    EACH(c, 4 * WIDTH) ((float *)gates)[c] += bias[c];
    if (hidden_before) add_row_product(WIDTH, 4 * WIDTH, hidden_before, recurrent, *gates);
    EACH_VECTOR(c, WIDTH) {
        floats input = VECTOR(gates[0] + c) = sigmoid(VECTOR(gates[0] + c));
        floats forget = VECTOR(gates[1] + c) = sigmoid(VECTOR(gates[1] + c));
        floats candidate = VECTOR(gates[2] + c) = hyperbolic_tangent(VECTOR(gates[2] + c));
        floats output = VECTOR(gates[3] + c) = sigmoid(VECTOR(gates[3] + c));
        if (hidden_before) VECTOR(cell + c) = input * candidate + forget * VECTOR(cell_before + c);
        else VECTOR(cell + c) = input * candidate;
        VECTOR(hidden + c) = output * hyperbolic_tangent(VECTOR(cell + c));
    }
}

// `gates` has the activated gates, and `dgates` gets their logits' gradients. `dhidden` is spent. `hidden` is moved on
// by one token, so that it has what each token's gates read.
static void lstm_backward(long tokens, const int64_t *places, const float *recurrent, const Gates *gates, const Stream *cells,
                          Stream *hidden, Stream *dhidden, Gates *dgates, float *dbias, float (*turned)[WIDTH]) {
    Stream dcell = {0};
    EACH(gate, 4 * WIDTH) EACH(c, WIDTH) turned[gate][c] = recurrent[c * 4 * WIDTH + gate];
    for (long t = tokens - 1; t >= 0; t--) {
        int goes_on = t && places[t];
        float kept = goes_on;
        EACH_VECTOR(c, WIDTH) {
            floats input = VECTOR(gates[t][0] + c), forget = VECTOR(gates[t][1] + c);
            floats candidate = VECTOR(gates[t][2] + c), output = VECTOR(gates[t][3] + c);
            floats shown = hyperbolic_tangent(VECTOR(cells[t] + c)), dh = VECTOR(dhidden[t] + c);
            floats dc = VECTOR(dcell + c) + dh * output * (1 - shown * shown);
            dc = where(dc * dc < 1e-30f, (floats){0}, dc);
            VECTOR(dgates[t][0] + c) = dc * candidate * input * (1 - input);
            VECTOR(dgates[t][1] + c) = kept * dc * VECTOR(cells[t - goes_on] + c) * forget * (1 - forget);
            VECTOR(dgates[t][2] + c) = dc * input * (1 - candidate * candidate);
            VECTOR(dgates[t][3] + c) = dh * shown * output * (1 - output);
            VECTOR(dcell + c) = kept * dc * forget;
            VECTOR(hidden[t] + c) = kept * VECTOR(hidden[t - goes_on] + c);
        }
        EACH(c, 4 * WIDTH) dbias[c] += ((float *)dgates[t])[c];
        if (goes_on) add_row_product(4 * WIDTH, WIDTH, *dgates[t], *turned, dhidden[t - 1]);
    }
}
