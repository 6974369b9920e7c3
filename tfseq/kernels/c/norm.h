/* Layer normalisation and its gradient. A task is a run of NORM_ROWS rows. */
#pragma once
#include "job.h"
#include "vector.h"

static void norm_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Norm *job = context;
    int64_t n = job->width, end = least((task + 1) * NORM_ROWS, job->rows);
    float *d_scale = job->error ? job->sums + 2 * task * n : NULL;
    if (d_scale) memset(d_scale, 0, 2 * n * sizeof(float));
    for (int64_t row = task * NORM_ROWS; row < end; row++) {
        const float *x = job->x + row * n;
        float *y = job->result + row * n;
        vec sum = ZERO, squares = ZERO;
        EACH(j, n) sum += load(x + j, n - j);
        float mean = total(sum) / n;
        EACH(j, n) {
            vec gap = choose(lanes_before(n - j), load(x + j, n - j) - mean, ZERO);
            squares += gap * gap;
        }
        float factor = 1 / __builtin_sqrtf(total(squares) / n + (float)job->epsilon);
        if (!d_scale) {
            EACH(j, n) {
                vec normal = (load(x + j, n - j) - mean) * factor;
                store(y + j, n - j, normal * load(job->scale + j, n - j) + load(job->bias + j, n - j));
            }
            continue;
        }
        /* With g = error scale, dx = factor (g - mean(g) - normal mean(g normal)). */
        const float *error = job->error + row * n;
        vec plain = ZERO, along = ZERO;
        EACH(j, n) {
            vec normal = (load(x + j, n - j) - mean) * factor, e = load(error + j, n - j);
            vec g = e * load(job->scale + j, n - j);
            plain += g, along += g * normal;
            add(d_scale + j, n - j, e * normal);
            add(d_scale + n + j, n - j, e);
        }
        float shift = total(plain) / n, slope = total(along) / n;
        EACH(j, n) {
            vec normal = (load(x + j, n - j) - mean) * factor;
            vec g = load(error + j, n - j) * load(job->scale + j, n - j);
            store(y + j, n - j, factor * (g - shift - normal * slope));
        }
    }
}
