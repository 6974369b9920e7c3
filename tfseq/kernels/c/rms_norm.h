/* RMS normalisation and its gradient. A task is a run of NORM_ROWS rows. */
#pragma once
#include "job.h"
#include "vector.h"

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
    const Norm job = *(const Norm *)context;
    int64_t n = job.width, end = least((task + 1) * NORM_ROWS, job.rows);
    float *d_scale = job.error ? job.sums + task * n : NULL;
    if (d_scale) memset(d_scale, 0, n * sizeof(float));
    for (int64_t row = task * NORM_ROWS; row < end; row++) {
        const float *x = job.x + row * n;
        float *y = job.result + row * n;
        float factor = inverse_rms(x, n, (float)job.epsilon);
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
