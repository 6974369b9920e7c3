/* Cross-entropy and its gradient. A task is one row, which stays in the cache throughout. */
#pragma once
#include "job.h"
#include "vector.h"

static void softmax_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const Softmax *job = context;
    int64_t n = job->classes, likeliest = 0;
    const float *x = job->logits + row * n;
    float *y = job->factors ? job->gradient + row * n : NULL, top = x[0], total = 0, sum = 0;
    float spread = (float)job->spread;
    vec tops = ZERO + top, totals = ZERO, sums = ZERO;
    int64_t whole = n - n % LANES;
    for (int64_t j = 0; j < whole; j += LANES) {
        vec value = load(x + j, LANES);
        tops = choose(value > tops, value, tops);
    }
    for (int lane = 0; lane < LANES; lane++) top = tops[lane] > top ? tops[lane] : top;
    for (int64_t j = whole; j < n; j++) top = x[j] > top ? x[j] : top;
    while (x[likeliest] < top) likeliest++;

    for (int64_t j = 0; j < n; j += LANES) {
        vec gap = load(x + j, n - j) - top, weight = exponential(gap);
        if (y) store(y + j, n - j, weight);
        if (j < whole) totals += weight, sums += gap;
        for (int lane = 0; j == whole && lane < n - j; lane++) total += weight[lane], sum += gap[lane];
    }
    for (int lane = 0; lane < LANES; lane++) total += totals[lane], sum += sums[lane];
    job->sums[row] = sum;
    job->totals[row] = total;
    job->likeliest[row] = (int32_t)likeliest;
    if (!y) return;

    float factor = job->factors[row];
    for (int64_t j = 0; j < n; j += LANES)
        store(y + j, n - j, (load(y + j, n - j) * (1 / total) - spread) * factor);
    y[job->targets[row]] -= (1 - n * spread) * factor;
}
