/* RMS normalisation and its gradient. A task is a run of TASK_ROWS rows. */
#pragma once
#include "routine.h"

typedef struct {
    int64_t rows, width;
    float epsilon;
    const float *x, *scale, *error;
    float *result;
    float *sums; /* [tasks, width]: each task's share of the gradient of the scale */
} RmsNorm;

/* Returns 1 / sqrt(mean(x^2) + epsilon). */
INLINE float inverse_rms(const float *x, int64_t n, float epsilon) {
    vec squares = ZERO;
    EACH(j, n) squares += load(x + j, n - j) * load(x + j, n - j);
    return 1 / __builtin_sqrtf(total(squares) / n + epsilon);
}

/* Turns d from the gradient of factor x into that of x, where factor is inverse_rms(x). */
INLINE void through_rms(float *d, const float *x, int64_t n, float factor) {
    vec along = ZERO;
    EACH(j, n) along += load(d + j, n - j) * load(x + j, n - j);
    float slope = factor * total(along) / n;
    EACH(j, n) {
        vec normal = factor * load(x + j, n - j);
        store(d + j, n - j, factor * (load(d + j, n - j) - normal * slope));
    }
}

static void rms_norm_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const RmsNorm job = *(const RmsNorm *)context;
    int64_t n = job.width, end = least((task + 1) * TASK_ROWS, job.rows);
    float *d_scale = job.error ? job.sums + task * n : NULL;
    if (d_scale) memset(d_scale, 0, n * sizeof(float));
    for (int64_t row = task * TASK_ROWS; row < end; row++) {
        const float *x = job.x + row * n;
        float *y = job.result + row * n;
        float factor = inverse_rms(x, n, job.epsilon);
        if (!d_scale) {
            EACH(j, n) store(y + j, n - j, load(x + j, n - j) * factor * load(job.scale + j, n - j));
            continue;
        }
        EACH(j, n) {
            vec error = load(job.error + row * n + j, n - j);
            add(d_scale + j, n - j, error * factor * load(x + j, n - j));
            store(y + j, n - j, error * load(job.scale + j, n - j));
        }
        through_rms(y, x, n, factor);
    }
}

static void rms_norm(Call *call) {
    Shape shape = shape_of(call, "x", ANY_RANK);
    int64_t width = last_size(shape);
    RmsNorm job = {
        .rows = row_count(shape),
        .width = width,
        .epsilon = number(call, "epsilon"),
        .x = input(call, "x", shape),
        .scale = input(call, "scale", SHAPE(width)),
        .result = output(call, is_gradient(call) ? "d_x" : "y", shape),
    };
    int64_t tasks = parts_for(job.rows, TASK_ROWS);
    if (is_gradient(call)) {
        job.error = input(call, "d_y", shape);
        job.sums = scratch_floats(call, tasks * width);
    }
    run_tasks(call, element_count(shape), tasks, rms_norm_task, &job);
    if (is_gradient(call))
        sum_shares(output(call, "d_scale", SHAPE(width)), width, job.sums, tasks, width);
}

static const Op RMS_NORM = {
    "RmsNorm",
    rms_norm,
    .inputs = {"x: float", "scale: float"},
    .outputs = {"y: float"},
    .attributes = {"epsilon: float"},
};
