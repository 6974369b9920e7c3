/* What every routine builds on.
 *
 * A routine's file has a struct that describes its job, a function for one task of that job, which
 * any thread may take, and the op that fills the struct. A task's results never depend on the
 * number of threads. An `error` is the gradient of an output. Given one, a task puts the gradient
 * of the first input into `result`.
 *
 * Units are handled in blocks of whole cache lines. The includer defines BLOCK. */
#pragma once
#include <inttypes.h>
#include <math.h>

#include "op.h"
#include "team.h"
#include "vector.h"

enum {
    LINE = 16,            /* The floats in a cache line. */
    RUN = 8192,           /* The values in one task of an element-wise routine. */
    TASK_ROWS = 64,       /* The rows in one task of a row-wise routine. */
    TASKS_PER_THREAD = 4, /* For tasks that differ in length. */
};

/* These estimate the work of products, which decides how many threads they get. */
enum {
    MIN_COSTED_ROWS = 12,       /* With fewer rows, reading the other operand takes the time. */
    SMALL_PRODUCTS_SPEEDUP = 10 /* The multiplications that count as one simple operation. */
};

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

INLINE int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

/* Returns how many parts of `size` cover n. */
INLINE int64_t parts_for(int64_t n, int64_t size) { return (n + size - 1) / size; }

INLINE int64_t rounded_up(int64_t n, int64_t multiple) { return parts_for(n, multiple) * multiple; }

INLINE int64_t whole_blocks(int64_t n) { return rounded_up(n, BLOCK); }

/* Returns the number of rows of [..., F]. */
INLINE int64_t row_count(Shape shape) { return element_count(without_last_axis(shape)); }

INLINE void clear(float *to, int64_t count) { memset(to, 0, count * sizeof(float)); }

INLINE void copy(float *to, const float *from, int64_t count) {
    memcpy(to, from, count * sizeof(float));
}

/* Adds up the tasks' shares of a sum, in a fixed order. They lie `stride` floats apart. */
static void sum_shares(float *sum, int64_t size, const float *shares, int64_t count, int64_t stride) {
    clear(sum, size);
    for (int64_t i = 0; i < count; i++) add_scaled(sum, 1, shares + i * stride, size);
}

/* Runs a routine of one phase. `work` counts its simple operations. */
static void run_tasks(Call *call, int64_t work, int64_t tasks, Work *task, const void *job) {
    run_phases(threads_for(call, work), 1, tasks, task, job);
}
