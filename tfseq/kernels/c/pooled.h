/* The gradients of the maximum over time of a convolution.
 *
 * Only the windows that gave a maximum get an error, so this is one step's work where the two
 * products would be all steps'. The first tasks take a row of the input each, and the others an
 * output's column of the matrix. */
#pragma once
#include "job.h"
#include "vector.h"

/* The share of output n of a row goes through each real step of the window at t. */
INLINE void through_window(const Pooled *job, int64_t row, int64_t t, int64_t n, int for_input) {
    int64_t f = job->width;
    float share = job->shares[row * job->outputs + n];
    for (int64_t k = 0, at = t + job->first; k < job->span; k++, at++) {
        if (at < 0 || at >= job->steps || !job->real[row * job->steps + at]) continue;
        int64_t step = (row * job->steps + at) * f, weights = (n * job->span + k) * f;
        if (for_input)
            add_scaled(job->d_x + step, share, job->matrix + weights, f);
        else
            add_scaled(job->d_matrix + weights, share, job->x + step, f);
    }
}

static void pooled_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Pooled *job = context;
    int for_input = task < job->rows;
    int64_t own = for_input ? task : task - job->rows;
    int64_t size = (for_input ? job->steps : job->span) * job->width;
    memset((for_input ? job->d_x : job->d_matrix) + own * size, 0, size * sizeof(float));
    for (int64_t other = 0; other < (for_input ? job->outputs : job->rows); other++) {
        int64_t row = for_input ? own : other, n = for_input ? other : own;
        const uint8_t *won = job->won + row * job->steps * job->outputs + n;
        for (int64_t t = 0; t < job->steps; t++)
            if (won[t * job->outputs]) through_window(job, row, t, n, for_input);
    }
}
