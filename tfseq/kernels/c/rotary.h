/* Rotary positions. A task is a run of TASK_ROWS steps. */
#pragma once
#include "routine.h"

/* Each head begins with `count` vectors of two halves each, such as q and k. The rest is copied. */
typedef struct {
    int64_t rows, heads, width, half, count;
    float direction;                  /* -1 turns back, which gives the gradient. */
    const float *x, *sines, *cosines; /* [rows, heads, width], and [rows, half] twice */
    float *result;
} Rotary;

static void rotary_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Rotary job = *(const Rotary *)context;
    int64_t n = job.half, end = least((task + 1) * TASK_ROWS, job.rows) * job.heads;
    for (int64_t head = task * TASK_ROWS * job.heads; head < end; head++) {
        const float *x = job.x + head * job.width;
        float *y = job.result + head * job.width;
        int64_t at = head / job.heads * n;
        for (int part = 0; part < job.count; part++, x += 2 * n, y += 2 * n)
            EACH(j, n) {
                vec sine = job.direction * load(job.sines + at + j, n - j);
                vec cosine = load(job.cosines + at + j, n - j);
                vec first = load(x + j, n - j), second = load(x + n + j, n - j);
                store(y + j, n - j, first * cosine - second * sine);
                store(y + n + j, n - j, second * cosine + first * sine);
            }
        memcpy(y, x, (job.width - job.count * 2 * n) * sizeof(float));
    }
}

static void rotary(Call *call) {
    Shape shape = shape_of(call, "x", 4);
    int64_t half = last_size(shape_of(call, "sines", 3));
    Shape angles = SHAPE(shape.sizes[0], shape.sizes[1], half);
    Rotary job = {
        .rows = row_count(angles),
        .heads = shape.sizes[2],
        .width = shape.sizes[3],
        .half = half,
        .count = integer(call, "count"),
        .direction = integer(call, "backward") ? -1 : 1,
        .x = input(call, "x", shape),
        .sines = input(call, "sines", angles),
        .cosines = input(call, "cosines", angles),
        .result = output(call, "y", shape),
    };
    if (half < 1 || job.width / (2 * half) < job.count)
        refuse(call, "a head of %" PRId64 " has no room for the vectors to rotate", job.width);
    run_tasks(call, element_count(shape), parts_for(job.rows, TASK_ROWS), rotary_task, &job);
}

static const Op ROTARY = {
    "Rotary",
    rotary,
    .constants = {"x: float", "sines: float", "cosines: float"},
    .outputs = {"y: float"},
    .attributes = {"count: int >= 1", "backward: bool"},
};
