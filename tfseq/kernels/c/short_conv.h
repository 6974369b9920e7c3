/* The short causal convolution of each feature, and its gradient. A task is a row. */
#pragma once
#include "job.h"
#include "vector.h"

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
