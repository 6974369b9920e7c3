/* Cross-entropy, and the likeliest classes. A task is one row, which stays in the cache. */
#pragma once
#include "job.h"
#include "vector.h"

/* Lists the places of the k largest of n values, from the top; ties go to the first. */
static void find_largest(const float *x, int64_t n, int32_t *places, int64_t k) {
    int64_t filled = 0;
    EACH(start, n) {
        if (filled == k && !any(load(x + start, n - start) > x[places[k - 1]])) continue;
        for (int64_t j = start; j < least(start + LANES, n); j++) {
            if (filled == k && !(x[j] > x[places[k - 1]])) continue;
            int64_t at = filled < k ? filled++ : k - 1;
            for (; at && x[j] > x[places[at - 1]]; at--) places[at] = places[at - 1];
            places[at] = (int32_t)j;
        }
    }
}

static void softmax_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const Softmax *job = context;
    int64_t n = job->classes;
    const float *x = job->logits + row * n;
    if (job->factors) {
        float *y = job->gradient + row * n, factor = job->factors[row], spread = (float)job->spread;
        float top = job->tops[row], scale = 1 / job->totals[row];
        EACH(j, n) store(y + j, n - j, (exponential(load(x + j, n - j) - top) * scale - spread) * factor);
        y[job->targets[row]] -= (1 - n * spread) * factor;
        return;
    }
    int32_t *likeliest = job->likeliest + row * job->count;
    find_largest(x, n, likeliest, job->count);
    float top = job->tops[row] = x[likeliest[0]];
    vec totals = ZERO, sums = ZERO;
    EACH(j, n) {
        vec gap = load(x + j, n - j) - top, weight = exponential(gap);
        if (n - j < LANES)
            gap = choose(lanes_before(n - j), gap, ZERO), weight = choose(lanes_before(n - j), weight, ZERO);
        totals += weight, sums += gap;
    }
    job->sums[row] = total(sums);
    job->totals[row] = total(totals);
}
