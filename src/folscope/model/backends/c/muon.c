// Muon's Newton-Schulz iterations on Gram matrices, as in `training/muon.py`, which defines A, B, C, ITERATIONS and
// SMALLEST_NORM. Both sides of a matrix are multiples of 8.

#include "products.h"

OUT_OF_LINE void times(long rows, long inner, long columns, Matrix a, Matrix b, float *out, void *panels) {
    if (b.column == 1) product(rows, inner, columns, a, as_stored(b.start, b.row), out, 0, panels);
    else product(rows, inner, columns, a, b, out, 0, panels);
}

static void squares_times(long side, const float *a, const float *b, float *out, void *panels) {
    times(side, side, side, as_stored(a, side), as_stored(b, side), out, panels);
}

static void polynomial(long side, const float *gram, float *out, void *panels) {
    squares_times(side, gram, gram, out, panels);
    EACH(i, side * side) out[i] = (float)B * gram[i] + (float)C * out[i];
    EACH(i, side) out[i * side + i] += (float)A;
}

long memory_for(long rows, long columns) {
    return 4 * LEAST(rows, columns) * LEAST(rows, columns) + DEPTH * (columns + PANEL);
}

// From updates [matrix, row, column] to results of the same shape.
void orthogonalise(long matrices, long rows, long columns, const float *updates, float *memory, float *results) {
    long side = LEAST(rows, columns), area = side * side;
    float *gram = memory, *factor = gram + area, *all_factors = factor + area, *spare = all_factors + area;
    float *panels = spare + area;
    EACH(matrix, matrices) {
        const float *update = updates + matrix * rows * columns;
        float *result = results + matrix * rows * columns;
        Matrix x = as_stored(update, columns), turned = transposed(update, columns);
        if (rows > columns) times(side, rows, side, turned, x, gram, panels);
        else times(side, columns, side, x, turned, gram, panels);

        float trace = 0;
        EACH(i, side) trace += gram[i * side + i];
        float scale = 1 / fmaxf(sqrtf(trace), SMALLEST_NORM);
        EACH(i, area) gram[i] *= scale * scale;
        polynomial(side, gram, factor, panels);
        EACH(i, area) all_factors[i] = scale * factor[i];
        EACH(iteration, ITERATIONS - 1) {
            squares_times(side, factor, gram, spare, panels);
            squares_times(side, spare, factor, gram, panels);
            polynomial(side, gram, factor, panels);
            squares_times(side, factor, all_factors, spare, panels);
            memcpy(all_factors, spare, area * sizeof(float));
        }

        if (rows > columns) times(rows, side, side, x, transposed(all_factors, side), result, panels);
        else times(side, side, columns, as_stored(all_factors, side), x, result, panels);
    }
}
