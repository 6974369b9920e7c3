/* Clipping, weight decay, Adam and the weight average in one pass. A task is RUN values. */
#pragma once
#include "job.h"
#include "vector.h"

static void adam_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Adam job = *(const Adam *)context;
    const float factor = job.factor, rate = job.rate, decay = job.decay, epsilon = job.epsilon;
    const float share_1 = 1 - (float)job.beta_1, share_2 = 1 - (float)job.beta_2;
    int64_t end = least((task + 1) * RUN, job.size);
    for (int64_t j = task * RUN; j < end; j += LANES) {
        int64_t n = end - j;
        vec g = factor * load(job.gradient + j, n), w = load(job.before[0] + j, n), root;
        vec m = load(job.before[1] + j, n), v = load(job.before[2] + j, n);
        m += share_1 * (g - m), v += share_2 * (g * g - v);
        for (int lane = 0; lane < LANES; lane++) root[lane] = __builtin_sqrtf(v[lane]);
        vec moved = w - decay * w - rate * m / (root + epsilon);
        store(job.after[0] + j, n, moved), store(job.after[1] + j, n, m), store(job.after[2] + j, n, v);
        for (int64_t i = 0; i < job.sums; i++)
            store(job.after[3 + i] + j, n, load(job.before[3 + i] + j, n) - job.totals[i] * (moved - w));
    }
}
