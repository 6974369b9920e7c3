/* Rotary positions. A task is a run of NORM_ROWS steps. */
#pragma once
#include "job.h"
#include "vector.h"

static void rotary_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Rotary job = *(const Rotary *)context;
    int64_t n = job.half, end = least((task + 1) * NORM_ROWS, job.rows) * job.heads;
    for (int64_t head = task * NORM_ROWS * job.heads; head < end; head++) {
        const float *x = job.x + head * job.width;
        float *y = job.result + head * job.width;
        int64_t at = head / job.heads * n;
        for (int part = 0; part < 2; part++, x += 2 * n, y += 2 * n)
            EACH(j, n) {
                vec sine = load(job.sines + at + j, n - j), cosine = load(job.cosines + at + j, n - j);
                vec first = load(x + j, n - j), second = load(x + n + j, n - j);
                store(y + j, n - j, first * cosine - second * sine);
                store(y + n + j, n - j, second * cosine + first * sine);
            }
        memcpy(y, x, (job.width - 4 * n) * sizeof(float));
    }
}
