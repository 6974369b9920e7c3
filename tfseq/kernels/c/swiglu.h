/* y = swish(g) u and its gradient. A task is a run of TASK_ROWS rows. */
#pragma once
#include "routine.h"

typedef struct {
    int64_t rows, width;
    const float *x, *error; /* [rows, g | u] and [rows, width] */
    float *result;
} Swiglu;

/* Returns x sigmoid(x), and sets its slope. */
INLINE vec swish(vec x, vec *slope) {
    vec share = sigmoid(x);
    *slope = share + x * share * (1.0f - share);
    return x * share;
}

static void swiglu_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Swiglu job = *(const Swiglu *)context;
    int64_t n = job.width, end = least((task + 1) * TASK_ROWS, job.rows);
    for (int64_t row = task * TASK_ROWS; row < end; row++) {
        const float *x = job.x + 2 * row * n;
        EACH(j, n) {
            vec slope, gate = swish(load(x + j, n - j), &slope), value = load(x + n + j, n - j);
            if (!job.error) {
                store(job.result + row * n + j, n - j, gate * value);
                continue;
            }
            vec error = load(job.error + row * n + j, n - j);
            store(job.result + 2 * row * n + j, n - j, error * value * slope);
            store(job.result + 2 * row * n + n + j, n - j, error * gate);
        }
    }
}

static void swiglu(Call *call) {
    Shape given = shape_of(call, "x", ANY_RANK);
    int64_t width = last_size(given) / 2;
    Shape x_shape = with_last_size(given, 2 * width);
    Shape y_shape = with_last_size(given, width);
    Swiglu job = {.rows = row_count(given), .width = width, .x = input(call, "x", x_shape)};
    if (is_gradient(call)) {
        job.error = input(call, "d_y", y_shape);
        job.result = output(call, "d_x", x_shape);
    } else {
        job.result = output(call, "y", y_shape);
    }
    run_tasks(call, element_count(x_shape), parts_for(job.rows, TASK_ROWS), swiglu_task, &job);
}

static const Op SWIGLU = {"Swiglu", swiglu, .inputs = {"x: float"}, .outputs = {"y: float"}};
