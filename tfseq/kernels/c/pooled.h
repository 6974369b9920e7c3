/* The maximum over time of a convolution, and its gradients.
 *
 * Only the windows that gave a maximum get an error, so the gradients take one step's work where
 * two products would take all steps'. */
#pragma once
#include "product.h"

/* A window has `span` steps, of which the first lies `first` steps after its own. */
typedef struct {
    int64_t rows, steps, width, outputs, span, first;
    const float *x, *filters; /* [B, T, width] and [span, width, outputs] */
    const uint8_t *real;      /* [B, T] */
    const float *convolved;   /* [B, T, outputs] */
    float *maxima;            /* [B, outputs] */
    uint8_t *won;             /* [B, T, outputs]: where the maxima are */
    float *shares;            /* [B, outputs]: the error that each of them gets */
    float *columns;           /* scratch [outputs, span, width]: the filters, then their gradient */
    float *d_x, *d_filters;
} Pooled;

/* A task is a row. NaN wins, so that the train loop can see it. */
static void maxima_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const Pooled job = *(const Pooled *)context;
    int64_t n = job.outputs, first = row * job.steps, end = first + job.steps;
    float *maxima = job.maxima + row * n;
    bool is_first = true;
    clear(maxima, n);
    for (int64_t step = first; step < end; step++) {
        if (!job.real[step]) continue;
        EACH(j, n) {
            vec value = load(job.convolved + step * n + j, n - j);
            vec top = is_first ? value : load(maxima + j, n - j);
            store(maxima + j, n - j, choose((value > top) | (value != value), value, top));
        }
        is_first = false;
    }
    for (int64_t step = first; step < end; step++) {
        uint8_t *restrict won = job.won + step * n;
        uint8_t is_real = job.real[step];
        for (int64_t j = 0; j < n; j++) won[j] = is_real & (job.convolved[step * n + j] == maxima[j]);
    }
}

/* Equal maxima share the error. A row without real steps passes none on. */
static void share_errors(const Pooled *job, int64_t row, const float *error, float *d_bias) {
    int64_t n = job->outputs;
    float *restrict ties = job->shares + row * n;
    clear(ties, n);
    for (int64_t step = row * job->steps; step < (row + 1) * job->steps; step++)
        for (int64_t j = 0; j < n; j++) ties[j] += job->won[step * n + j];
    for (int64_t j = 0; j < n; j++) {
        if (ties[j] == 0) continue;
        d_bias[j] += error[j];
        ties[j] = error[j] / ties[j];
    }
}

/* The share of output n of a row goes through each real step of the window at t. */
INLINE void through_window(const Pooled *job, int64_t row, int64_t t, int64_t n, int for_input) {
    int64_t f = job->width;
    float share = job->shares[row * job->outputs + n];
    for (int64_t k = 0, at = t + job->first; k < job->span; k++, at++) {
        if (at < 0 || at >= job->steps || !job->real[row * job->steps + at]) continue;
        int64_t step = (row * job->steps + at) * f, weights = (n * job->span + k) * f;
        if (for_input)
            add_scaled(job->d_x + step, share, job->columns + weights, f);
        else
            add_scaled(job->columns + weights, share, job->x + step, f);
    }
}

/* Goes through the windows of a row that won for the outputs from `begin` to `end`. */
INLINE void through_winners(const Pooled *job, int64_t row, int64_t begin, int64_t end, int for_input) {
    for (int64_t t = 0; t < job->steps; t++) {
        if (!job->real[row * job->steps + t]) continue;
        const uint8_t *won = job->won + (row * job->steps + t) * job->outputs;
        for (int64_t n = begin; n < end; n++)
            if (won[n]) through_window(job, row, t, n, for_input);
    }
}

/* Phase 0 transposes the filters, 1 forms d_x, and 2 d_filters. A task is a run of rows in phase 1,
 * and else a cache line of outputs. */
static void pooled_gradient_task(const void *context, int64_t phase, int64_t task) {
    const Pooled *job = context;
    int64_t depth = job->span * job->width, tasks = parts_for(job->outputs, LINE);
    int64_t begin = task * LINE, end = least(begin + LINE, job->outputs);
    float *columns = job->columns + begin * depth;
    if (phase == 0)
        return transpose(columns, depth, depth, job->filters + begin, job->outputs, depth, end - begin);
    if (phase == 1) {
        for (int64_t row = job->rows * task / tasks; row < job->rows * (task + 1) / tasks; row++)
            through_winners(job, row, 0, job->outputs, true);
        return;
    }
    clear(columns, (end - begin) * depth);
    for (int64_t row = 0; row < job->rows; row++) through_winners(job, row, begin, end, false);
    transpose(job->d_filters + begin, job->outputs, end - begin, columns, depth, end - begin, depth);
}

/* `convolved` is the convolution of x. The forward op reads only that, and its gradient all else. */
static void max_of_convolution(Call *call) {
    Shape x_shape = shape_of(call, "x", 3);
    Shape filters_shape = shape_of(call, "filters", 3);
    Pooled job = {
        .rows = x_shape.sizes[0],
        .steps = x_shape.sizes[1],
        .width = x_shape.sizes[2],
        .outputs = filters_shape.sizes[2],
        .span = filters_shape.sizes[0],
        .first = integer(call, "first_offset"),
    };
    Shape steps_shape = SHAPE(job.rows, job.steps, job.outputs);
    Shape y_shape = SHAPE(job.rows, job.outputs);
    job.x = input(call, "x", x_shape);
    job.filters = input(call, "filters", SHAPE(job.span, job.width, job.outputs));
    job.real = input(call, "real", SHAPE(job.rows, job.steps));
    if (!is_gradient(call)) {
        job.convolved = input(call, "convolved", steps_shape);
        job.maxima = output(call, "y", y_shape);
        job.won = output(call, "won", steps_shape);
        return run_tasks(call, element_count(steps_shape), job.rows, maxima_task, &job);
    }
    const float *error = input(call, "d_y", y_shape);
    float *d_bias = output(call, "d_bias", SHAPE(job.outputs));
    job.won = (uint8_t *)input(call, "won", steps_shape);
    job.shares = scratch_floats(call, element_count(y_shape));
    job.columns = scratch_floats(call, element_count(filters_shape));
    job.d_x = output(call, "d_x", x_shape);
    job.d_filters = output(call, "d_filters", filters_shape);
    clear(job.d_x, element_count(x_shape));
    clear(d_bias, job.outputs);
    for (int64_t row = 0; row < job.rows; row++)
        share_errors(&job, row, error + row * job.outputs, d_bias);
    int64_t work = job.rows * element_count(filters_shape) / SMALL_PRODUCTS_SPEEDUP;
    run_phases(threads_for(call, work), 3, parts_for(job.outputs, LINE), pooled_gradient_task, &job);
}

static const Op MAX_OF_CONVOLUTION = {
    "MaxOfConvolution",
    max_of_convolution,
    .inputs = {"x: float", "filters: float", "bias: float"},
    .constants = {"convolved: float", "real: bool"},
    .outputs = {"y: float"},
    .records = {"won: bool"},
    .attributes = {"first_offset: int"},
};
