/* The product of a sparse matrix and a dense one. A task is a run of the result's columns. */
#pragma once
#include "routine.h"

enum { SPARSE_COLUMNS = 256 };

/* For each entry, y[to] += value x[from]. */
typedef struct {
    int64_t entries, rows, width;
    const int64_t *to, *from; /* [entries] */
    const float *values, *x;
    float *y; /* [rows, width] */
} SparseProduct;

static void sparse_product_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const SparseProduct job = *(const SparseProduct *)context;
    int64_t begin = task * SPARSE_COLUMNS, count = least(SPARSE_COLUMNS, job.width - begin);
    for (int64_t row = 0; row < job.rows; row++) clear(job.y + row * job.width + begin, count);
    for (int64_t i = 0; i < job.entries; i++) {
        const float *x = job.x + job.from[i] * job.width + begin;
        add_scaled(job.y + job.to[i] * job.width + begin, job.values[i], x, count);
    }
}

static void sparse_product(Call *call) {
    Shape x_shape = shape_of(call, "x", 2);
    Shape entries = shape_of(call, "values", 1);
    SparseProduct job = {
        .entries = entries.sizes[0],
        .rows = *(const int32_t *)input(call, "row_count", SCALAR),
        .width = x_shape.sizes[1],
        .to = input(call, "rows", entries),
        .from = input(call, "columns", entries),
        .values = input(call, "values", entries),
        .x = input(call, "x", x_shape),
    };
    for (int64_t i = 0; i < job.entries; i++)
        if (job.to[i] < 0 || job.to[i] >= job.rows || job.from[i] < 0 || job.from[i] >= x_shape.sizes[0])
            refuse(call, "entry %" PRId64 " lies outside the sparse matrix", i);
    job.y = output(call, "y", SHAPE(job.rows, job.width));
    int64_t tasks = parts_for(job.width, SPARSE_COLUMNS);
    run_tasks(call, job.entries * job.width, tasks, sparse_product_task, &job);
}

static const Op SPARSE_PRODUCT = {
    "SparseProduct",
    sparse_product,
    .constants = {"x: float", "values: float", "rows: int64", "columns: int64", "row_count: int32"},
    .outputs = {"y: float"},
};
