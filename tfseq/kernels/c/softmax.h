/* Cross-entropy, and the likeliest classes. A task is one row, which stays in the cache. */
#pragma once
#include "routine.h"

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

/* Returns the sum of exp(x - top), and sets `gaps` to that of x - top. */
INLINE float sum_of_exponentials(const float *x, int64_t n, float top, float *gaps) {
    vec totals = ZERO, sums = ZERO;
    EACH(j, n) {
        vec gap = load(x + j, n - j) - top;
        vec weight = exponential(gap);
        if (n - j < LANES) {
            gap = choose(lanes_before(n - j), gap, ZERO);
            weight = choose(lanes_before(n - j), weight, ZERO);
        }
        totals += weight;
        sums += gap;
    }
    *gaps = total(sums);
    return total(totals);
}

typedef struct {
    int64_t classes;
    float spread;           /* the target probability of each wrong class */
    const float *logits;    /* [rows, classes] */
    const int32_t *targets; /* [rows], like all that follow */
    float *smoothed, *plain;
    int32_t *likeliest;
    float *tops;   /* the highest logit */
    float *totals; /* the sum of exp(logit - the highest) */
    const float *error;
    float *result; /* [rows, classes] */
} CrossEntropy;

static void cross_entropy_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const CrossEntropy *job = context;
    int64_t n = job->classes;
    const float *x = job->logits + row * n;
    find_largest(x, n, job->likeliest + row, 1);
    float top = x[job->likeliest[row]], gaps;
    float target_gap = x[job->targets[row]] - top;
    job->tops[row] = top;
    job->totals[row] = sum_of_exponentials(x, n, top, &gaps);
    job->plain[row] = logf(job->totals[row]) - target_gap;
    job->smoothed[row] = job->plain[row];
    /* The bracket is the sum of logit(target) - logit(k) over all classes k. */
    if (job->spread) job->smoothed[row] += job->spread * (n * target_gap - gaps);
}

/* error (softmax(logits) - the target probabilities). Storing the softmax would cost more. */
static void cross_entropy_gradient_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const CrossEntropy job = *(const CrossEntropy *)context;
    int64_t n = job.classes;
    const float *x = job.logits + row * n;
    float *y = job.result + row * n;
    float error = job.error[row], top = job.tops[row], scale = 1 / job.totals[row];
    EACH(j, n) {
        vec probability = exponential(load(x + j, n - j) - top) * scale;
        store(y + j, n - j, (probability - job.spread) * error);
    }
    y[job.targets[row]] -= (1 - n * job.spread) * error;
}

static void cross_entropy(Call *call) {
    Shape shape = shape_of(call, "logits", 2);
    int64_t rows = shape.sizes[0];
    CrossEntropy job = {
        .classes = shape.sizes[1],
        .spread = number(call, "spread"),
        .logits = input(call, "logits", shape),
        .targets = input(call, "targets", SHAPE(rows)),
    };
    for (int64_t row = 0; row < rows; row++)
        if (job.targets[row] < 0 || job.targets[row] >= job.classes)
            refuse(call, "a target lies outside the %" PRId64 " classes", job.classes);
    if (is_gradient(call)) {
        job.tops = (float *)input(call, "tops", SHAPE(rows));
        job.totals = (float *)input(call, "totals", SHAPE(rows));
        job.error = input(call, "d_smoothed", SHAPE(rows));
        job.result = output(call, "d_logits", shape);
        return run_tasks(call, element_count(shape), rows, cross_entropy_gradient_task, &job);
    }
    job.smoothed = output(call, "smoothed", SHAPE(rows));
    job.plain = output(call, "plain", SHAPE(rows));
    job.likeliest = output(call, "likeliest", SHAPE(rows));
    job.tops = output(call, "tops", SHAPE(rows));
    job.totals = output(call, "totals", SHAPE(rows));
    run_tasks(call, element_count(shape), rows, cross_entropy_task, &job);
}

static const Op CROSS_ENTROPY = {
    "CrossEntropy",
    cross_entropy,
    .inputs = {"logits: float"},
    .constants = {"targets: int32"},
    .outputs = {"smoothed: float"},
    .records = {"plain: float", "likeliest: int32", "tops: float", "totals: float"},
    .attributes = {"spread: float"},
};

typedef struct {
    int64_t classes, count;
    const float *logits; /* [rows, classes] */
    float *scores;       /* [rows, count]: the highest of log_softmax(logits) */
    int32_t *ids;        /* [rows, count] */
} Likeliest;

static void likeliest_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const Likeliest *job = context;
    const float *x = job->logits + row * job->classes;
    int32_t *ids = job->ids + row * job->count;
    find_largest(x, job->classes, ids, job->count);
    float top = x[ids[0]], gaps;
    float log_total = logf(sum_of_exponentials(x, job->classes, top, &gaps));
    for (int64_t i = 0; i < job->count; i++)
        job->scores[row * job->count + i] = (x[ids[i]] - top) - log_total;
}

static void likeliest(Call *call) {
    Shape shape = shape_of(call, "logits", 2);
    Likeliest job = {.classes = shape.sizes[1], .count = integer(call, "count")};
    if (job.count < 1 || job.count > job.classes)
        refuse(call, "cannot take %" PRId64 " of %" PRId64 " classes", job.count, job.classes);
    job.logits = input(call, "logits", shape);
    job.scores = output(call, "scores", with_last_size(shape, job.count));
    job.ids = output(call, "ids", with_last_size(shape, job.count));
    run_tasks(call, element_count(shape), shape.sizes[0], likeliest_task, &job);
}

static const Op LIKELIEST = {
    "Likeliest",
    likeliest,
    .constants = {"logits: float"},
    .outputs = {"scores: float", "ids: int32"},
    .attributes = {"count: int"},
};
