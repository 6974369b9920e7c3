/* y = swish(g) u and its gradient. A task is a run of NORM_ROWS rows. */
#pragma once
#include "job.h"
#include "vector.h"

/* Returns x sigmoid(x), and sets its slope. */
INLINE vec swish(vec x, vec *slope) {
    vec share = sigmoid(x);
    *slope = share + x * share * (1.0f - share);
    return x * share;
}

static void swiglu_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Swiglu job = *(const Swiglu *)context;
    int64_t n = job.width, end = least((task + 1) * NORM_ROWS, job.rows);
    for (int64_t row = task * NORM_ROWS; row < end; row++) {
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
