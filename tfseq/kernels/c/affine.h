/* The ops of y = x . matrix + bias. With `transpose`, the matrix is given as [N, F].
 *
 * Only the rows of x that are `needed` are multiplied. The others give zeros, and no gradient. */
#pragma once
#include "matmul.h"

enum {
    MATMUL_SPEEDUP = 50, /* The multiplications that count as one simple operation. */
    MAX_ROWS_FOR_KEEPING = 512,
    SUMMED_COLUMNS = 256 /* The width of one task of the bias' gradient. */
};

/* Lists the needed rows of [..., F], and returns their number. */
static int64_t pick_rows(Call *call, Shape shape, const int64_t **picks) {
    const uint8_t *needed = optional_input(call, "needed", without_last_axis(shape));
    int64_t rows = row_count(shape), count = 0;
    int64_t *list = scratch(call, rows * sizeof(int64_t));
    for (int64_t row = 0; row < rows; row++)
        if (!needed || needed[row]) list[count++] = row;
    *picks = list;
    return count;
}

static void run_product(Call *call, Matmul *m) {
    int64_t work = most(m->rows, MIN_COSTED_ROWS) * m->depth * m->columns / MATMUL_SPEEDUP;
    int64_t threads = threads_for(call, work);
    plan_product(m, threads);
    if (m->transpose_a) m->scratch = scratch_floats(call, m->tasks * (m->task_rows + BLOCK) * SLICE);
    run_phases(threads, 1, m->tasks, matmul_task, m);
}

static void clear_skipped_rows(const Matmul *m, int64_t all_rows) {
    for (int64_t row = 0, picked = 0; row < all_rows; row++) {
        if (picked < m->rows && m->picks[picked] == row)
            picked++;
        else
            clear(m->c + row * m->columns, m->columns);
    }
}

/* With few rows, packing the matrix is much of the work. So that is done once for many calls. */
static void keep_packed(Call *call, Matmul *m) {
    int64_t size = whole_blocks(m->columns) * m->depth;
    if (m->rows < 2 || m->rows > MAX_ROWS_FOR_KEEPING || size == 0) return;
    bool is_new;
    m->packed_b = kept_with(call, "matrix", size * sizeof(float), &is_new);
    if (m->packed_b && is_new) run_tasks(call, size, parts_for(m->columns, BLOCK), pack_b_task, m);
}

static void affine(Call *call) {
    Shape x_shape = shape_of(call, "x", ANY_RANK);
    Matmul m = {.depth = last_size(x_shape), .transpose_b = integer(call, "transpose")};
    m.columns = shape_of(call, "matrix", 2).sizes[m.transpose_b ? 0 : 1];
    m.rows = pick_rows(call, x_shape, &m.picks);
    m.a = input(call, "x", x_shape);
    m.b = input(call, "matrix", m.transpose_b ? SHAPE(m.columns, m.depth) : SHAPE(m.depth, m.columns));
    m.bias = optional_input(call, "bias", SHAPE(m.columns));
    m.c = output(call, "y", with_last_size(x_shape, m.columns));
    clear_skipped_rows(&m, row_count(x_shape));
    keep_packed(call, &m);
    run_product(call, &m);
}

static const Op AFFINE = {
    "Affine",
    affine,
    .constants = {"x: float", "matrix: float", "bias: float", "needed: bool"},
    .outputs = {"y: float"},
    .attributes = {"transpose: bool"},
};

typedef struct {
    int64_t rows, width;
    const int64_t *picks;
    const float *error;
    float *sums;
} ColumnSums;

static void column_sums_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const ColumnSums job = *(const ColumnSums *)context;
    int64_t begin = task * SUMMED_COLUMNS, count = least(SUMMED_COLUMNS, job.width - begin);
    clear(job.sums + begin, count);
    for (int64_t row = 0; row < job.rows; row++)
        add_scaled(job.sums + begin, 1, job.error + job.picks[row] * job.width + begin, count);
}

/* The gradients of the matrix and the bias. That of x is an `affine` of its own, so that TensorFlow
 * can leave out the one that nothing uses. */
static void affine_weights(Call *call) {
    Shape x_shape = shape_of(call, "x", ANY_RANK);
    int64_t x_width = last_size(x_shape);
    int64_t y_width = last_size(shape_of(call, "d_y", ANY_RANK));
    const float *x = input(call, "x", x_shape);
    const float *error = input(call, "d_y", with_last_size(x_shape, y_width));
    Matmul m = {.rows = x_width, .columns = y_width, .a = x, .b = error};
    if (integer(call, "transpose")) m = (Matmul){.rows = y_width, .columns = x_width, .a = error, .b = x};
    m.transpose_a = true;
    m.depth = pick_rows(call, x_shape, &m.picks);
    m.c = output(call, "d_matrix", SHAPE(m.rows, m.columns));
    run_product(call, &m);

    int64_t bias_width = integer(call, "with_bias") ? y_width : 0;
    ColumnSums sums = {m.depth, y_width, m.picks, error, output(call, "d_bias", SHAPE(bias_width))};
    run_tasks(call, m.depth * y_width, parts_for(bias_width, SUMMED_COLUMNS), column_sums_task, &sums);
}

static const Op AFFINE_WEIGHTS = {
    "AffineWeights",
    affine_weights,
    .constants = {"x: float", "d_y: float", "needed: bool"},
    .outputs = {"d_matrix: float", "d_bias: float"},
    .attributes = {"transpose: bool", "with_bias: bool"},
};
