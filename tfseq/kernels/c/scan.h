/* What the linear recurrences share. */
#pragma once
#include "routine.h"

typedef struct {
    int64_t rows, steps, width;
    const float *x, *state;
    const uint8_t *real, *reset; /* [B, T]; only real steps are reset */
    const float *error, *d_last;
    float *result, *last; /* With an `error`, `last` receives the gradient of `state`. */
} Scan;

/* Reads an op's tensors. x is [B, T, ..., F], the state [B, ..., N], and y [B, T, ..., N]. */
static Scan scan_of(Call *call, Shape x_shape, Shape state_shape) {
    Scan job = {.rows = x_shape.sizes[0], .steps = x_shape.sizes[1], .width = last_size(state_shape)};
    Shape y_shape = with_last_size(x_shape, job.width);
    job.x = input(call, "x", x_shape);
    job.state = input(call, "state", state_shape);
    job.real = input(call, "real", SHAPE(job.rows, job.steps));
    job.reset = input(call, "reset", SHAPE(job.rows, job.steps));
    if (is_gradient(call)) {
        job.error = input(call, "d_y", y_shape);
        job.d_last = input(call, "d_last", state_shape);
        job.result = output(call, "d_x", x_shape);
        job.last = output(call, "d_state", state_shape);
    } else {
        job.result = output(call, "y", y_shape);
        job.last = output(call, "last", state_shape);
    }
    return job;
}
