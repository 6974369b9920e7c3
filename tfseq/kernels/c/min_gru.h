/* h = (1 - sigmoid(z)) h + sigmoid(z) c over time, and its gradient. A task is a row. */
#pragma once
#include "scan.h"

/* Before a backward pass, it notes [sigmoid(z) | c - the h before] in place of each gradient. */
static void min_gru_forward(const Scan job, int64_t row) {
    int64_t n = job.width;
    float *h = job.last + row * n;
    memcpy(h, job.state + row * n, n * sizeof(float));
    for (int64_t step = row * job.steps; step < (row + 1) * job.steps; step++) {
        const float *x = job.x + 2 * step * n;
        if (job.reset[step]) memset(h, 0, n * sizeof(float));
        if (job.real[step]) EACH(j, n) {
            vec gate = sigmoid(load(x + j, n - j));
            vec candidate = load(x + n + j, n - j), before = load(h + j, n - j);
            store(h + j, n - j, (1.0f - gate) * before + gate * candidate);
            if (job.error) {
                store(job.result + 2 * step * n + j, n - j, gate);
                store(job.result + 2 * step * n + n + j, n - j, candidate - before);
            }
        }
        if (!job.error) memcpy(job.result + step * n, h, n * sizeof(float));
    }
}

static void min_gru_backward(const Scan job, int64_t row) {
    int64_t n = job.width;
    float *d_h = job.last + row * n;
    memcpy(d_h, job.d_last + row * n, n * sizeof(float));
    for (int64_t step = (row + 1) * job.steps - 1; step >= row * job.steps; step--) {
        float *d_x = job.result + 2 * step * n;
        add_scaled(d_h, 1, job.error + step * n, n);
        if (!job.real[step]) {
            memset(d_x, 0, 2 * n * sizeof(float));
            continue;
        }
        EACH(j, n) {
            vec gate = load(d_x + j, n - j), gap = load(d_x + n + j, n - j);
            vec error = load(d_h + j, n - j);
            store(d_x + j, n - j, error * gap * gate * (1.0f - gate));
            store(d_x + n + j, n - j, error * gate);
            store(d_h + j, n - j, error * (1.0f - gate));
        }
        if (job.reset[step]) memset(d_h, 0, n * sizeof(float));
    }
}

static void min_gru_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const Scan *job = context;
    min_gru_forward(*job, row);
    if (job->error) min_gru_backward(*job, row);
}

/* x is [B, T, z | c]. */
static void min_gru(Call *call) {
    Shape state_shape = shape_of(call, "state", 2);
    int64_t rows = state_shape.sizes[0];
    int64_t steps = shape_of(call, "x", 3).sizes[1];
    Shape x_shape = SHAPE(rows, steps, 2 * last_size(state_shape));
    Scan job = scan_of(call, x_shape, state_shape);
    run_tasks(call, element_count(x_shape), rows, min_gru_task, &job);
}

static const Op MIN_GRU = {
    "MinGru",
    min_gru,
    .inputs = {"x: float", "state: float"},
    .constants = {"real: bool", "reset: bool"},
    .outputs = {"y: float", "last: float"},
};
