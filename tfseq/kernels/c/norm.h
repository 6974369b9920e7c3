/* Layer normalisation and its gradient. A task is a run of TASK_ROWS rows. */
#pragma once
#include "routine.h"

typedef struct {
    int64_t rows, width;
    float epsilon;
    const float *x, *scale, *bias, *error;
    float *result;
    float *sums; /* [tasks, 2, width]: each task's share of the gradients of scale and bias */
} Norm;

static void norm_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Norm *job = context;
    int64_t n = job->width, end = least((task + 1) * TASK_ROWS, job->rows);
    float *d_scale = job->error ? job->sums + 2 * task * n : NULL;
    if (d_scale) memset(d_scale, 0, 2 * n * sizeof(float));
    for (int64_t row = task * TASK_ROWS; row < end; row++) {
        const float *x = job->x + row * n;
        float *y = job->result + row * n;
        vec sum = ZERO, squares = ZERO;
        EACH(j, n) sum += load(x + j, n - j);
        float mean = total(sum) / n;
        EACH(j, n) {
            vec gap = choose(lanes_before(n - j), load(x + j, n - j) - mean, ZERO);
            squares += gap * gap;
        }
        float factor = 1 / __builtin_sqrtf(total(squares) / n + job->epsilon);
        if (!d_scale) {
            EACH(j, n) {
                vec normal = (load(x + j, n - j) - mean) * factor;
                store(y + j, n - j, normal * load(job->scale + j, n - j) + load(job->bias + j, n - j));
            }
            continue;
        }
        /* With g = error scale, dx = factor (g - mean(g) - normal mean(g normal)). */
        const float *error = job->error + row * n;
        vec plain = ZERO, along = ZERO;
        EACH(j, n) {
            vec normal = (load(x + j, n - j) - mean) * factor, e = load(error + j, n - j);
            vec g = e * load(job->scale + j, n - j);
            plain += g, along += g * normal;
            add(d_scale + j, n - j, e * normal);
            add(d_scale + n + j, n - j, e);
        }
        float shift = total(plain) / n, slope = total(along) / n;
        EACH(j, n) {
            vec normal = (load(x + j, n - j) - mean) * factor;
            vec g = load(error + j, n - j) * load(job->scale + j, n - j);
            store(y + j, n - j, factor * (g - shift - normal * slope));
        }
    }
}

static void layer_norm(Call *call) {
    Shape shape = shape_of(call, "x", ANY_RANK);
    int64_t width = last_size(shape);
    Norm job = {
        .rows = row_count(shape),
        .width = width,
        .epsilon = number(call, "epsilon"),
        .x = input(call, "x", shape),
        .scale = input(call, "scale", SHAPE(width)),
        .bias = input(call, "bias", SHAPE(width)),
        .result = output(call, is_gradient(call) ? "d_x" : "y", shape),
    };
    int64_t tasks = parts_for(job.rows, TASK_ROWS);
    if (is_gradient(call)) {
        job.error = input(call, "d_y", shape);
        job.sums = scratch_floats(call, tasks * 2 * width);
    }
    run_tasks(call, element_count(shape), tasks, norm_task, &job);
    if (is_gradient(call)) {
        sum_shares(output(call, "d_scale", SHAPE(width)), width, job.sums, tasks, 2 * width);
        sum_shares(output(call, "d_bias", SHAPE(width)), width, job.sums + width, tasks, 2 * width);
    }
}

static const Op LAYER_NORM = {
    "LayerNorm",
    layer_norm,
    .inputs = {"x: float", "scale: float", "bias: float"},
    .outputs = {"y: float"},
    .attributes = {"epsilon: float"},
};
