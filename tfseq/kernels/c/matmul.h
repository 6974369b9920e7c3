/* Large matrix products: the projections around a recurrence, and its weight gradients.
 *
 * A task is one rectangle of the result. It goes through the inner axis in slices, so that a
 * panel of b stays in the first cache and a slice of a in the second. The slices are the same
 * for any number of threads, and so are the bits. */
#pragma once
#include "product.h"

/* Stores `count` rows of a transposed a as [tile][k][TILE], to be read in order. */
INLINE void pack_rows(float *to, const float *from, int64_t count, int64_t depth, int64_t stride) {
    for (int64_t k = 0; k < depth; k++, from += stride) {
        int64_t row = 0;
        for (; row + TILE <= count; row += TILE)
            memcpy(to + row * depth + k * TILE, from + row, sizeof(float) * TILE);
        for (int r = 0; row + r < count; r++) to[row * depth + k * TILE + r] = from[row + r];
    }
}

/* Adds one tile's share of a slice to the result. The first slice starts from the bias. */
INLINE void add_tile(const Matmul *m, const int count, const float *a, const int transposed,
                     const vec *panel, int64_t row, int64_t column, int64_t k, int64_t depth) {
    const float *rows[TILE];
    vec sums[TILE][VECS];
    float *c = m->c + row * m->columns + column;
    for (int r = 0; r < count; r++) {
        rows[r] = a + r * (transposed ? 1 : m->depth);
        for (int j = 0; j < BLOCK; j += LINE) __builtin_prefetch(c + r * m->columns + j);
        __builtin_prefetch(c + r * m->columns + BLOCK - 1);
    }
    tile(count, rows, transposed ? TILE : 1, panel, depth, sums, NULL, 0);
    for (int r = 0; r < count; r++)
        for (int v = 0; v < VECS; v++) {
            int64_t left = m->columns - column - v * LANES;
            float *to = c + r * m->columns + v * LANES;
            const float *before = k ? to : m->bias ? m->bias + column + v * LANES : NULL;
            store(to, left, before ? sums[r][v] + load(before, left) : sums[r][v]);
        }
}

/* Starts to fetch rows of b for the panel at `column`. They lie too far apart for the CPU to guess. */
INLINE void fetch_panel(const Matmul *m, int64_t column, int64_t from, int64_t to) {
    for (int64_t k = from; k < to && column + BLOCK <= m->columns; k++)
        for (int j = LINE - 1; j < BLOCK; j += LINE)
            __builtin_prefetch(m->b + k * m->columns + column + j, 0, 2);
}

INLINE void add_panel(const Matmul *m, const float *a, const int transposed, const vec *panel,
                      int64_t first, int64_t count, int64_t column, int64_t k, int64_t depth) {
    int64_t stride = transposed ? depth : m->depth, r = 0;
    for (; r + TILE <= count; r += TILE) {
        if (!m->transpose_b)
            fetch_panel(m, column + BLOCK, k + depth * r / count, k + depth * (r + TILE) / count);
        add_tile(m, TILE, a + r * stride, transposed, panel, first + r, column, k, depth);
    }
    const float *rest = a + r * stride;
    for (int64_t next = transposed ? 1 : stride; r < count; r += 2, rest += 2 * next) {
        if (r + 2 <= count)
            add_tile(m, 2, rest, transposed, panel, first + r, column, k, depth);
        else
            add_tile(m, 1, rest, transposed, panel, first + r, column, k, depth);
    }
}

/* c = x . b + bias, from column `begin` to `end`. One row would not repay packing b. */
static void row_product(const Matmul *m, int64_t begin, int64_t end) {
    const float *x = m->a;
    int64_t n = m->depth, k = 0;
    for (int64_t j = begin; j < end; j++) m->c[j] = m->bias ? m->bias[j] : 0;
    if (m->transpose_b) {
        /* Rows far apart make four long streams, which the CPU fetches ahead. Neighbours do not. */
        for (int64_t j = begin, gap = (end - begin + 3) / 4; j < begin + gap; j++) {
            vec sums[4] = {0};
            EACH(i, n)
                for (int r = 0; r < 4; r++)
                    sums[r] += load(x + i, n - i) * load(m->b + least(j + r * gap, end - 1) * n + i, n - i);
            for (int r = 0; r < 4 && j + r * gap < end; r++) m->c[j + r * gap] += total(sums[r]);
        }
        return;
    }
#define ADD_ROWS(count)                                                                       \
    for (; k + count <= n; k += count)                                                        \
        for (int64_t j = begin; j < end; j += LANES) {                                        \
            vec sum = load(m->c + j, end - j);                                                \
            for (int r = 0; r < count; r++)                                                   \
                sum += x[k + r] * load(m->b + (k + r) * m->columns + j, end - j);             \
            store(m->c + j, end - j, sum);                                                    \
        }
    ADD_ROWS(8)
    ADD_ROWS(1)
#undef ADD_ROWS
}

static void matmul_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Matmul *m = context;
    int64_t across = (m->columns + m->task_columns - 1) / m->task_columns;
    int64_t first = task / across * m->task_rows, count = least(m->task_rows, m->rows - first);
    int64_t begin = task % across * m->task_columns, end = least(begin + m->task_columns, m->columns);
    if (m->rows == 1) return row_product(m, begin, end);
    float *packed = m->scratch + task * (m->task_rows + BLOCK) * SLICE;
    vec panel[SLICE * VECS];
    for (int64_t k = 0; k < m->depth; k += SLICE) {
        int64_t depth = least(SLICE, m->depth - k);
        if (m->transpose_a) pack_rows(packed, m->a + k * m->rows + first, count, depth, m->rows);
        for (int64_t column = begin; column < end; column += BLOCK) {
            int64_t width = m->columns - column;
            if (m->transpose_b)
                pack((float *)panel, m->b + column * m->depth + k, depth, width, 1, m->depth);
            else
                pack((float *)panel, m->b + k * m->columns + column, depth, width, m->columns, 1);
            if (m->transpose_a)
                add_panel(m, packed, 1, panel, first, count, column, k, depth);
            else
                add_panel(m, m->a + first * m->depth + k, 0, panel, first, count, column, k, depth);
        }
    }
}
