/* The backward pass. Phase 0 packs the transposed weights. Each later phase multiplies one
 * stage's errors by them, and at once forms the errors of the stage before. */
#pragma once
#include "cells.h"
#include "place.h"

INLINE void write_errors(const int kind, const Job *job, Place at, int64_t t, int64_t stage,
                         ivec *clamped) {
    const Stage *s = &job->stages[stage];
    vec da[MAX_GATES] = {0}, dp[MAX_GATES] = {0};
    if (job->mask[t * job->rows + at.row]) {
        if (stage == job->stage_count - 1) at.carry[0] += get(job, at, job->outputs, t, 1, 0);
        const vec *saved = saved_at(job, at, t, stage);
        cell_errors(kind, stage, saved, at.carry, da, dp, job->gate_clip, clamped);
    }
    for (int g = 0; g < s->gates; g++) put(job, at, s->errors, t, s->gates, g, da[g]);
    for (int g = 0; job->projected && stage == 0 && g < job->projected_gates; g++)
        put(job, at, job->projected, t, job->projected_gates, g, dp[g]);
}

/* Clamps the error that leaves a real step, and diverts it to `start` at a reset. */
INLINE void leave_step(const Job *job, Place at, int64_t t, ivec *clamped) {
    for (int i = 0; i < job->parts; i++) {
        at.carry[i] = clip(at.carry[i], job->state_clip, clamped);
        if (job->reset[t * job->rows + at.row]) {
            vec sum = get(job, at, job->start, 0, job->parts, i) + at.carry[i];
            put(job, at, job->start, 0, job->parts, i, sum);
            at.carry[i] = ZERO;
        }
    }
}

/* Goes on to whatever comes before stage `stage` of step t. */
INLINE void step_back(const int kind, const Job *job, Place at, int64_t t, int64_t stage,
                      ivec *clamped) {
    if (stage > 0 || t > 0)
        write_errors(kind, job, at, t - !stage, (stage ? stage : job->stage_count) - 1, clamped);
    else
        for (int i = 0; i < job->parts; i++) put(job, at, job->state, 0, job->parts, i, at.carry[i]);
}

INLINE void begin_backward(const int kind, const Job *job, int64_t block, ivec *clamped) {
    int64_t n = job->units, unit = block * BLOCK;
    for (const Stage *s = job->stages; s < job->stages + job->stage_count; s++) {
        int64_t width = s->gates * n;
        pack(s->packed + block * width * BLOCK, s->matrix + unit * width, width, n - unit, 1, width);
    }
    job->clamped[block] = 0;
    for (int64_t row = 0; row < job->rows; row++)
        for (int v = 0; v < VECS; v++) {
            Place at = place_of(job, block, row, v);
            for (int i = 0; i < job->parts; i++) {
                at.carry[i] = get(job, at, job->last, 0, job->parts, i);
                put(job, at, job->start, 0, job->parts, i, ZERO);
            }
            step_back(kind, job, at, job->steps, 0, clamped);
        }
}

INLINE void backward_stage(const int kind, const Job *job, int64_t t, int64_t stage, int64_t block,
                           ivec *clamped) {
    const Stage *s = &job->stages[stage];
    int64_t width = s->gates * job->units;
    for (int64_t row = 0; row < job->rows;) {
        const float *rows[MAX_GROUP];
        vec products[MAX_GROUP][VECS];
        int count;
        int64_t end = next_group(job, t, row, s->errors + t * job->rows * width, width, rows, &count);
        for (int64_t i = row; i < end && (stage || t); i++) {
            Place at = place_of(job, block, i, 0);
            int64_t next = (stage ? stage : job->stage_count) - 1;
            fetch_saved(job, at, t - !stage, next);
            fetch_parts(job, at, job->stages[next].errors, t - !stage, job->stages[next].gates);
            if (stage == 0) fetch_parts(job, at, job->outputs, t - 1, 1);
        }
        multiply(count, rows, s->packed + block * width * BLOCK, width, products);
        for (int r = 0; row < end; row++) {
            int real = job->mask[t * job->rows + row];
            for (int v = 0; v < VECS; v++) {
                Place at = place_of(job, block, row, v);
                if (real) {
                    vec dx = dropped(job, at, products[r][v]);
                    cell_absorb(kind, stage, saved_at(job, at, t, stage), at.carry, dx);
                    if (stage == 0) leave_step(job, at, t, clamped);
                }
                step_back(kind, job, at, t, stage, clamped);
            }
            r += real;
        }
    }
}

INLINE void backward_phase(const int kind, const Job *job, int64_t phase, int64_t block) {
    int64_t left = job->steps * job->stage_count - phase;
    ivec clamped = {0};
    if (phase == 0)
        begin_backward(kind, job, block, &clamped);
    else
        backward_stage(kind, job, left / job->stage_count, left % job->stage_count, block, &clamped);
    if (job->state_clip || job->gate_clip)
        for (int lane = 0; lane < LANES; lane++) job->clamped[block] += clamped[lane];
}

static void backward_task(const void *context, int64_t phase, int64_t block) {
    const Job *job = context;
    if (job->kind == RHN)
        backward_phase(RHN, job, phase, block);
    else if (job->kind == LSTM)
        backward_phase(LSTM, job, phase, block);
    else if (job->kind == GRU)
        backward_phase(GRU, job, phase, block);
    else
        backward_phase(GRU_RESET_AFTER, job, phase, block);
}
