/* Large matrix products.
 *
 * A task is one rectangle of the result. It goes through the inner axis in slices, so that a
 * panel of b stays in the first cache and a slice of a in the second. The slices are the same
 * for any number of threads, and so are the bits. */
#pragma once
#include "product.h"

enum {
    SLICE = 256,
    MAX_TASK_ROWS = 300, /* A slice of more rows would not fit the second cache. */
    PACKING_COST = 24,   /* Packing a task's operands costs as much as so many rows and columns. */
};

/* c [rows, columns] = a [rows, depth] . b [depth, columns] + bias; a or b may be transposed. */
typedef struct {
    int64_t rows, depth, columns;
    bool transpose_a, transpose_b;
    /* The rows to use of a and c, or if a is transposed, of a and b as they are stored. */
    const int64_t *picks;
    const float *a, *b, *bias;
    float *c;
    float *packed_b; /* All of b as panels of its whole depth, or NULL. */
    int64_t tasks, task_rows, task_columns; /* task_columns is a multiple of BLOCK. */
    float *scratch;                         /* [tasks, task_rows + BLOCK, SLICE] if a is transposed */
} Matmul;

/* Chooses the rectangles with which the threads finish soonest. */
static void plan_product(Matmul *m, int64_t threads) {
    if (m->rows == 0 || m->columns == 0) return;
    int64_t min_row_parts = parts_for(m->rows, MAX_TASK_ROWS), best = INT64_MAX;
    for (int64_t row_parts = min_row_parts; row_parts <= min_row_parts + threads; row_parts++)
        for (int64_t column_parts = 1; column_parts <= threads; column_parts++) {
            int64_t task_rows = rounded_up(parts_for(m->rows, row_parts), TILE);
            int64_t task_columns = whole_blocks(parts_for(m->columns, column_parts));
            int64_t tasks = parts_for(m->rows, task_rows) * parts_for(m->columns, task_columns);
            int64_t task_cost = (task_rows + PACKING_COST) * (task_columns + PACKING_COST);
            int64_t cost = parts_for(tasks, threads) * task_cost;
            if (cost >= best) continue;
            best = cost;
            m->tasks = tasks;
            m->task_rows = task_rows;
            m->task_columns = task_columns;
        }
}

/* Stores a slice of `count` rows of a transposed a as [tile][k][TILE], to be read in order. */
INLINE void pack_rows(float *to, const Matmul *m, int64_t first, int64_t count, int64_t k_first,
                      int64_t depth) {
    for (int64_t k = 0; k < depth; k++) {
        const float *from = m->a + m->picks[k_first + k] * m->rows + first;
        const float *ahead = m->a + m->picks[k_first + least(k + 4, depth - 1)] * m->rows + first;
        for (int64_t row = 0; row < count; row += LINE) __builtin_prefetch(ahead + row);
        int64_t row = 0;
        for (; row + TILE <= count; row += TILE) copy(to + row * depth + k * TILE, from + row, TILE);
        for (int r = 0; row + r < count; r++) to[row * depth + k * TILE + r] = from[row + r];
    }
}

INLINE const float *row_of_b(const Matmul *m, int64_t k) {
    return m->b + (m->transpose_a ? m->picks[k] : k) * m->columns;
}

INLINE void pack_panel(vec *panel, const Matmul *m, int64_t column, int64_t k_first, int64_t depth) {
    int64_t width = m->columns - column;
    if (m->transpose_b)
        return pack((float *)panel, m->b + column * m->depth + k_first, depth, width, 1, m->depth);
    for (int64_t k = 0; k < depth; k++) {
        const float *from = row_of_b(m, k_first + k) + column;
        const float *ahead = row_of_b(m, k_first + least(k + 16, depth - 1)) + column;
        for (int j = LINE - 1; j < BLOCK; j += LINE) __builtin_prefetch(ahead + j);
        for (int v = 0; v < VECS; v++) panel[k * VECS + v] = load(from + v * LANES, width - v * LANES);
    }
}

/* Adds one tile's share of a slice to the result. The first slice starts from the bias. */
INLINE void add_tile(const Matmul *m, const int count, const float *packed, const int transposed,
                     const vec *panel, int64_t row, int64_t column, int64_t k, int64_t depth) {
    const float *rows[TILE];
    float *results[TILE];
    vec sums[TILE][VECS];
    for (int r = 0; r < count; r++) {
        int64_t place = transposed ? row + r : m->picks[row + r];
        rows[r] = transposed ? packed + r : m->a + place * m->depth + k;
        results[r] = m->c + place * m->columns + column;
        for (int j = 0; j < BLOCK; j += LINE) __builtin_prefetch(results[r] + j);
        __builtin_prefetch(results[r] + BLOCK - 1);
    }
    tile(count, rows, transposed ? TILE : 1, panel, depth, sums, NULL, 0);
    int64_t width = m->columns - column;
    const float *bias = m->bias ? m->bias + column : NULL;
    if (width >= BLOCK && k)
        store_tile(results, count, sums, BLOCK, true, NULL);
    else if (width >= BLOCK)
        store_tile(results, count, sums, BLOCK, false, bias);
    else
        store_tile(results, count, sums, width, k > 0, bias);
}

/* Starts to fetch one of `parts` parts of the panel at `column`, which the CPU would not guess. */
INLINE void fetch_panel(const Matmul *m, int64_t column, int64_t k, int64_t depth, int part, int parts) {
    if (m->packed_b || column + BLOCK > m->columns) return;
    if (m->transpose_b) {
        for (int j = BLOCK * part / parts; j < BLOCK * (part + 1) / parts; j++)
            for (int64_t i = 0; i < depth; i += LINE)
                __builtin_prefetch(m->b + (column + j) * m->depth + k + i, 0, 2);
        return;
    }
    for (int i = (int)depth * part / parts; i < (int)depth * (part + 1) / parts; i++)
        for (int j = LINE - 1; j < BLOCK; j += LINE)
            __builtin_prefetch(row_of_b(m, k + i) + column + j, 0, 2);
}

INLINE void add_panel(const Matmul *m, const float *packed, const int transposed, const vec *panel,
                      int64_t first, int64_t count, int64_t column, int64_t k, int64_t depth) {
    int64_t r = 0;
    for (; r + TILE <= count; r += TILE) {
        fetch_panel(m, column + BLOCK, k, depth, r / TILE, count / TILE);
        add_tile(m, TILE, packed + r * depth, transposed, panel, first + r, column, k, depth);
    }
    /* The last rows take at most three smaller tiles. */
    const float *rest = packed + r * depth;
#define ADD_REST(size)                                                              \
    if (size < TILE && count - r >= size) {                                         \
        add_tile(m, size, rest, transposed, panel, first + r, column, k, depth);    \
        r += size;                                                                  \
        rest += size;                                                               \
    }
    ADD_REST(8) ADD_REST(4) ADD_REST(2) ADD_REST(1)
#undef ADD_REST
}

/* c = x . b + bias, from column `begin` to `end`. One row would not repay packing b. */
static void row_product(const Matmul *m, int64_t begin, int64_t end) {
    int64_t n = m->depth, k = 0, row = m->picks ? m->picks[0] : 0;
    const float *x = m->a + row * n;
    float *c = m->c + row * m->columns;
    for (int64_t j = begin; j < end; j++) c[j] = m->bias ? m->bias[j] : 0;
    if (m->transpose_b) {
        /* Rows far apart make four long streams, which the CPU fetches ahead. Neighbours do not. */
        for (int64_t j = begin, gap = (end - begin + 3) / 4; j < begin + gap; j++) {
            vec sums[4] = {0};
            EACH(i, n)
                for (int r = 0; r < 4; r++)
                    sums[r] += load(x + i, n - i) * load(m->b + least(j + r * gap, end - 1) * n + i, n - i);
            for (int r = 0; r < 4 && j + r * gap < end; r++) c[j + r * gap] += total(sums[r]);
        }
        return;
    }
#define ADD_ROWS(count)                                                                       \
    for (; k + count <= n; k += count)                                                        \
        for (int64_t j = begin; j < end; j += LANES) {                                        \
            vec sum = load(c + j, end - j);                                                   \
            for (int r = 0; r < count; r++)                                                   \
                sum += x[k + r] * load(m->b + (k + r) * m->columns + j, end - j);             \
            store(c + j, end - j, sum);                                                       \
        }
    ADD_ROWS(8)
    ADD_ROWS(1)
#undef ADD_ROWS
}

static void matmul_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Matmul *m = context;
    int64_t across = parts_for(m->columns, m->task_columns);
    int64_t first = task / across * m->task_rows, count = least(m->task_rows, m->rows - first);
    int64_t begin = task % across * m->task_columns, end = least(begin + m->task_columns, m->columns);
    if (m->rows == 1 && !m->transpose_a) return row_product(m, begin, end);
    float *packed = m->scratch + task * (m->task_rows + BLOCK) * SLICE;
    vec own_panel[SLICE * VECS];
    /* Without any depth, one empty slice writes the bias. */
    for (int64_t k = 0; k < most(m->depth, 1); k += SLICE) {
        int64_t depth = least(SLICE, m->depth - k);
        if (m->transpose_a) pack_rows(packed, m, first, count, k, depth);
        for (int64_t column = begin; column < end; column += BLOCK) {
            const vec *panel = own_panel;
            if (m->packed_b)
                panel = (const vec *)(m->packed_b + column * m->depth + k * BLOCK);
            else
                pack_panel(own_panel, m, column, k, depth);
            if (m->transpose_a)
                add_panel(m, packed, 1, panel, first, count, column, k, depth);
            else
                add_panel(m, packed, 0, panel, first, count, column, k, depth);
        }
    }
}

/* Fills one panel of `packed_b`. */
static void pack_b_task(const void *context, int64_t phase, int64_t panel) {
    (void)phase;
    const Matmul *m = context;
    pack_panel((vec *)(m->packed_b + panel * BLOCK * m->depth), m, panel * BLOCK, 0, m->depth);
}
