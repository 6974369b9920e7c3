/* Adagrad with one sum per row, in place. `Ops.row_adagrad_step` has the equations. */
#pragma once
#include "rows.h"

enum { ROWS_AHEAD = 8 }; /* The rows of a table lie too far apart for the CPU to guess. */

typedef struct {
    Gradient gradient;
    float rate, scale;
    float *weight, *sums;
} RowAdagrad;

static void row_adagrad_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const RowAdagrad job = *(const RowAdagrad *)context;
    int64_t n = job.gradient.width, end = least((task + 1) * TASK_ROWS, job.gradient.rows);
    for (int64_t row = task * TASK_ROWS; row < end; row++) {
        int64_t place = variable_row(&job.gradient, row);
        int64_t ahead = variable_row(&job.gradient, least(row + ROWS_AHEAD, end - 1));
        for (int64_t j = 0; j < n; j += LINE) __builtin_prefetch(job.weight + ahead * n + j);
        const float *g = job.gradient.values + row * n;
        vec squares = ZERO;
        EACH(j, n) squares += load(g + j, n - j) * load(g + j, n - j);
        job.sums[place] += total(squares) / n;
        add_scaled(job.weight + place * n, -job.rate / sqrtf(1 + job.sums[place] / job.scale), g, n);
    }
}

static void row_adagrad_step(Call *call) {
    bool by_rows = is_given(call, "ids");
    Shape shape, sums_shape;
    RowAdagrad job = {.rate = *(const float *)input(call, "rate", SCALAR), .scale = number(call, "scale")};
    job.weight = variable(call, "weight", by_rows, &shape);
    job.sums = variable(call, "sums", by_rows, &sums_shape);
    job.gradient = gradient_for(call, shape);
    for (int axis = 1; axis < shape.rank; axis++) shape.sizes[axis] = 1;
    expect_shape(call, "sums", sums_shape, shape);
    int64_t size = element_count(job.gradient.shape);
    if (size) run_tasks(call, size, parts_for(job.gradient.rows, TASK_ROWS), row_adagrad_task, &job);
}

static const Op ROW_ADAGRAD_STEP = {
    "RowAdagradStep",
    row_adagrad_step,
    .constants = {"weight: resource", "sums: resource", "gradient: float", "ids: int64", "rate: float"},
    .attributes = {"scale: float"},
};
