/* Clipping, weight decay, Adam and the weight average in one pass, in place. `Ops.adam_step` has
 * the equations. A task is a run of the gradient's rows. */
#pragma once
#include "rows.h"

enum { MAX_SUMS = 4 };

typedef struct {
    int64_t size, task_size, sum_count;
    float factor, rate, decay, share_1, share_2, epsilon;
    Gradient gradient;
    float *weight, *first_moment, *second_moment;
    const float *totals, *sums[MAX_SUMS]; /* training/averaging.py explains these. */
    float *new_sums[MAX_SUMS];
} Adam;

/* Updates `count` weights from `place` on, with the gradient's values from `first` on. */
INLINE void adam_run(const Adam *job, int64_t place, int64_t first, int64_t count) {
    float *weights = job->weight + place;
    float *first_moments = job->first_moment + place;
    float *second_moments = job->second_moment + place;
    EACH(j, count) {
        int64_t n = count - j;
        vec g = job->factor * load(job->gradient.values + first + j, n);
        vec w = load(weights + j, n);
        vec m = load(first_moments + j, n);
        vec v = load(second_moments + j, n);
        m += job->share_1 * (g - m);
        v += job->share_2 * (g * g - v);
        vec root;
        for (int lane = 0; lane < LANES; lane++) root[lane] = __builtin_sqrtf(v[lane]);
        vec moved = w - job->decay * w - job->rate * m / (root + job->epsilon);
        store(weights + j, n, moved);
        store(first_moments + j, n, m);
        store(second_moments + j, n, v);
        for (int64_t i = 0; i < job->sum_count; i++) {
            vec sum = load(job->sums[i] + first + j, n);
            store(job->new_sums[i] + first + j, n, sum - job->totals[i] * (moved - w));
        }
    }
}

static void adam_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Adam job = *(const Adam *)context;
    int64_t first = task * job.task_size, end = least(first + job.task_size, job.size);
    int64_t width = job.gradient.width;
    if (!job.gradient.ids) return adam_run(&job, first, first, end - first);
    for (; first < end; first += width)
        adam_run(&job, job.gradient.ids[first / width] * width, first, width);
}

static void adam_step(Call *call) {
    float beta_1 = number(call, "beta_1"), beta_2 = number(call, "beta_2");
    float step = *(const int64_t *)input(call, "updates", SCALAR) + 1;
    float rate = *(const float *)input(call, "rate", SCALAR);
    Adam job = {
        .sum_count = integer(call, "sum_count"),
        .factor = *(const float *)input(call, "factor", SCALAR),
        .rate = rate * sqrtf(1 - powf(beta_2, step)) / (1 - powf(beta_1, step)),
        .decay = rate * number(call, "weight_decay"),
        .share_1 = 1 - beta_1,
        .share_2 = 1 - beta_2,
        .epsilon = number(call, "epsilon"),
    };
    bool by_rows = is_given(call, "ids");
    Shape shape, moment_shape;
    job.weight = variable(call, "weight", by_rows, &shape);
    job.first_moment = variable(call, "first_moment", by_rows, &moment_shape);
    expect_shape(call, "first_moment", moment_shape, shape);
    job.second_moment = variable(call, "second_moment", by_rows, &moment_shape);
    expect_shape(call, "second_moment", moment_shape, shape);
    job.gradient = gradient_for(call, shape);
    shape = job.gradient.shape;
    job.size = element_count(shape);
    job.task_size = by_rows ? rounded_up(RUN, job.gradient.width) : RUN;
    if (job.sum_count > MAX_SUMS) refuse(call, "an average has at most %d sums", MAX_SUMS);
    job.totals = input(call, "totals", SHAPE(job.sum_count));
    for (int i = 0; i < job.sum_count; i++) {
        job.sums[i] = input_at(call, "sums", i, shape);
        job.new_sums[i] = output_at(call, "new_sums", i, shape);
    }
    run_tasks(call, job.size, parts_for(job.size, job.task_size), adam_task, &job);
}

static const Op ADAM_STEP = {
    "AdamStep",
    adam_step,
    .constants = {"weight: resource", "first_moment: resource", "second_moment: resource",
                  "gradient: float", "ids: int64", "factor: float", "rate: float", "updates: int64",
                  "sums: sum_count * float", "totals: float"},
    .outputs = {"new_sums: sum_count * float"},
    .attributes = {"sum_count: int >= 0", "beta_1: float", "beta_2: float", "epsilon: float",
                   "weight_decay: float"},
};
