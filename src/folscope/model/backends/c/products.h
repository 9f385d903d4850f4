// Matrix products for one core. Every matrix has a multiple of 8 columns.

#pragma once

#include "vectors.h"

#define DEPTH 96  // of the inner dimension at a time
#define BAND 48  // rows at a time. Such a piece of a and a panel of b stay in the first-level cache
#define PANEL 24  // columns, or three vectors

// Sums start from here. If the compiler could see that they start from zero, it would run out of registers.
__attribute__((weak)) float zeros[PANEL];

// out[r] (+)= Σ_k a[r × a_row + k × a_step] × b[k × b_row], for at most 4 rows of 3 vectors, which fill the registers.
INLINE void multiply(int rows, int vectors, long inner, const float *a, long a_row, long a_step, const float *b,
                     long b_row, float *out, long out_row, int adds) {
    floats sums[4][3];
    UNROLLED(r, rows) UNROLLED(v, vectors) sums[r][v] = VECTOR((adds ? out + r * out_row : zeros) + 8 * v);
    _Pragma("GCC unroll 1") EACH(k, inner) {
        floats of_b[3];
        UNROLLED(v, vectors) {
            of_b[v] = VECTOR(b + k * b_row + 8 * v);
            KEEP_IN_REGISTER(of_b[v]);
        }
        UNROLLED(r, rows) UNROLLED(v, vectors) sums[r][v] += a[r * a_row + k * a_step] * of_b[v];
    }
    UNROLLED(r, rows) UNROLLED(v, vectors) VECTOR(out + r * out_row + 8 * v) = sums[r][v];
}

// The same for any number of rows.
INLINE void multiply_rows(long rows, int vectors, long inner, const float *a, long a_row, long a_step, const float *b,
                          long b_row, float *out, long out_row, int adds) {
    long i = 0;
    for (; i + 4 <= rows; i += 4)
        multiply(4, vectors, inner, a + i * a_row, a_row, a_step, b, b_row, out + i * out_row, out_row, adds);
    for (; i < rows; i++)
        multiply(1, vectors, inner, a + i * a_row, a_row, a_step, b, b_row, out + i * out_row, out_row, adds);
}

typedef struct {
    const float *start;
    long row, column;  // strides
} Matrix;

INLINE Matrix as_stored(const float *start, long columns) { return (Matrix){start, columns, 1}; }

INLINE Matrix transposed(const float *start, long stored_columns) { return (Matrix){start, 1, stored_columns}; }

// out (+)= a @ b. `panels` has room for DEPTH × (columns + PANEL) numbers.
INLINE void product(long rows, long inner, long columns, Matrix a, Matrix b, float *out, int adds,
                    float (*panels)[DEPTH][PANEL]) {
    for (long k = 0; k < inner; k += DEPTH) {
        long depth = LEAST(inner - k, DEPTH);
        for (long c = 0; c < columns; c += PANEL)
            EACH(d, depth) for (long v = 0; v < LEAST(columns - c, PANEL); v += 8)
                EACH(lane, 8) panels[c / PANEL][d][v + lane] = b.start[(k + d) * b.row + (c + v + lane) * b.column];
        for (long i = 0; i < rows; i += BAND)
            for (long c = 0; c < columns; c += PANEL) {
                const float *of_a = a.start + i * a.row + k * a.column;
#define MULTIPLY(vectors) \
    multiply_rows(LEAST(rows - i, BAND), vectors, depth, of_a, a.row, a.column, *panels[c / PANEL], PANEL, \
                  out + i * columns + c, columns, adds || k)
                if (columns - c >= PANEL) MULTIPLY(3);
                else if (columns % PANEL == 16) MULTIPLY(2);
                else MULTIPLY(1);
            }
    }
}

// y (+)= x @ weightᵀ, as in PyTorch's Linear.
OUT_OF_LINE void linear(long tokens, long inputs, long outputs, const float *weight, const void *x, void *y, int adds,
                   void *panels) {
    product(tokens, inputs, outputs, as_stored(x, inputs), transposed(weight, inputs), y, adds, panels);
}

// out += aᵀ @ b, for a [tokens, rows] and b [tokens, columns].
OUT_OF_LINE void add_outer_products(long tokens, long rows, long columns, const void *a, const void *b, float *out,
                                    void *panels) {
    product(rows, tokens, columns, transposed(a, rows), as_stored(b, columns), out, 1, panels);
}

// It sets dx, and adds to dweight.
OUT_OF_LINE void linear_backward(long tokens, long inputs, long outputs, const float *weight, const void *x, const void *dy,
                            float *dweight, void *dx, void *panels) {
    add_outer_products(tokens, outputs, inputs, dy, x, dweight, panels);
    product(tokens, outputs, inputs, as_stored(dy, outputs), as_stored(weight, inputs), dx, 0, panels);
}
