/* y = x Phi(x) and its gradient. A task is a run of RUN values. */
#pragma once
#include "routine.h"

typedef struct {
    int64_t size;
    bool approximate;
    const float *x, *error;
    float *result;
} Gelu;

/* Returns Phi(x) and sets its slope. The series is Abramowitz and Stegun's 26.2.17. */
INLINE vec normal_share(vec x, vec *slope) {
    vec t = 1.0f / (1.0f + 0.2316419f * choose(x < 0, -x, x));
    vec series = 1.781477937f + t * (-1.821255978f + t * 1.330274429f);
    *slope = 0.39894228f * exponential(-0.5f * x * x);
    vec tail = *slope * t * (0.319381530f + t * (-0.356563782f + t * series));
    return choose(x < 0, tail, 1.0f - tail);
}

/* The same for (1 + tanh(sqrt(2 / pi) (x + 0.044715 x^3))) / 2. */
INLINE vec tanh_share(vec x, vec *slope) {
    vec share = sigmoid(1.59576912f * x * (1.0f + 0.044715f * x * x));
    *slope = share * (1.0f - share) * 1.59576912f * (1.0f + 0.134145f * x * x);
    return share;
}

static void gelu_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Gelu *job = context;
    int64_t end = least((task + 1) * RUN, job->size);
    for (int64_t j = task * RUN; j < end; j += LANES) {
        vec x = load(job->x + j, end - j), slope;
        vec share = job->approximate ? tanh_share(x, &slope) : normal_share(x, &slope);
        vec y = job->error ? load(job->error + j, end - j) * (share + x * slope) : x * share;
        store(job->result + j, end - j, y);
    }
}

static void gelu(Call *call) {
    Shape shape = shape_of(call, "x", ANY_RANK);
    Gelu job = {
        .size = element_count(shape),
        .approximate = integer(call, "approximate"),
        .x = input(call, "x", shape),
        .error = is_gradient(call) ? input(call, "d_y", shape) : NULL,
        .result = output(call, is_gradient(call) ? "d_x" : "y", shape),
    };
    run_tasks(call, job.size, parts_for(job.size, RUN), gelu_task, &job);
}

static const Op GELU = {
    "Gelu",
    gelu,
    .inputs = {"x: float"},
    .outputs = {"y: float"},
    .attributes = {"approximate: bool"},
};
