/* The short causal convolution of each feature, and its gradient. A task is a row. */
#pragma once
#include "routine.h"

typedef struct {
    int64_t steps, taps, width;
    const float *x, *filters; /* [B, taps - 1 + T, width] and [taps, width] */
    const int32_t *back;      /* [B, T]: how many earlier steps each one sees */
    const float *error;
    float *result;
    float *d_filters; /* [B, taps, width]: each row's share */
} ShortConv;

static void short_conv_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const ShortConv job = *(const ShortConv *)context;
    int64_t n = job.width, length = job.taps - 1 + job.steps;
    float *d_filters = job.error ? job.d_filters + row * job.taps * n : NULL;
    if (job.error) {
        memset(d_filters, 0, job.taps * n * sizeof(float));
        memset(job.result + row * length * n, 0, length * n * sizeof(float));
    }
    for (int64_t t = 0; t < job.steps; t++) {
        int64_t step = row * job.steps + t, window = (row * length + t) * n;
        int64_t first = job.taps - 1 - least(job.back[step], job.taps - 1);
        EACH(j, n) {
            vec sum = ZERO, error = job.error ? load(job.error + step * n + j, n - j) : ZERO;
            for (int64_t at = first * n + j; at < job.taps * n; at += n) {
                vec x = load(job.x + window + at, n - j), weight = load(job.filters + at, n - j);
                sum += weight * x;
                if (job.error) {
                    add(job.result + window + at, n - j, error * weight);
                    add(d_filters + at, n - j, error * x);
                }
            }
            if (!job.error) store(job.result + step * n + j, n - j, sum);
        }
    }
}

static void short_convolution(Call *call) {
    Shape steps = shape_of(call, "back", 2);
    Shape filters = shape_of(call, "filters", 2);
    int64_t rows = steps.sizes[0];
    ShortConv job = {.steps = steps.sizes[1], .taps = filters.sizes[0], .width = filters.sizes[1]};
    if (job.taps < 1) refuse(call, "the filters have no taps");
    Shape x_shape = SHAPE(rows, job.taps - 1 + job.steps, job.width);
    Shape y_shape = SHAPE(rows, job.steps, job.width);
    int64_t size = element_count(filters);
    job.x = input(call, "x", x_shape);
    job.filters = input(call, "filters", filters);
    job.back = input(call, "back", steps);
    if (is_gradient(call)) {
        job.error = input(call, "d_y", y_shape);
        job.result = output(call, "d_x", x_shape);
        job.d_filters = scratch_floats(call, rows * size);
    } else {
        job.result = output(call, "y", y_shape);
    }
    run_tasks(call, element_count(x_shape), rows, short_conv_task, &job);
    if (is_gradient(call))
        sum_shares(output(call, "d_filters", filters), size, job.d_filters, rows, size);
}

static const Op SHORT_CONVOLUTION = {
    "ShortConvolution",
    short_convolution,
    .inputs = {"x: float", "filters: float"},
    .constants = {"back: int32"},
    .outputs = {"y: float"},
};
