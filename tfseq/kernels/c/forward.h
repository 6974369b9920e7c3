/* The forward pass. Phase 0 packs the weights; each later phase is one stage of one step. */
#pragma once
#include "cells.h"
#include "place.h"

/* Applies step t's reset and writes its first operand; after the last step, the state. */
INLINE void enter_step(const Job *job, Place at, int64_t t, int64_t slot) {
    if (t == job->steps) {
        for (int i = 0; i < job->parts; i++) put(job, at, job->last, 0, job->parts, i, at.carry[i]);
        return;
    }
    if (job->reset[t * job->rows + at.row])
        for (int i = 0; i < job->parts; i++) at.carry[i] = get(job, at, job->start, 0, job->parts, i);
    vec x = job->mask[t * job->rows + at.row] ? dropped(job, at, at.carry[0]) : ZERO;
    put(job, at, job->stages[0].inputs, slot, 1, 0, x);
}

static void begin_forward(const Job *job, int64_t block) {
    int64_t n = job->units, unit = block * BLOCK;
    for (const Stage *s = job->stages; s < job->stages + job->stage_count; s++)
        for (int64_t g = 0; g < s->gates; g++)
            pack(s->packed + (block * s->gates + g) * n * BLOCK, s->matrix + g * n + unit, n,
                 n - unit, s->gates * n, 1);
    for (int64_t row = 0; row < job->rows; row++)
        for (int v = 0; v < VECS; v++) {
            Place at = place_of(job, block, row, v);
            for (int i = 0; i < job->parts; i++)
                at.carry[i] = get(job, at, job->state, 0, job->parts, i);
            enter_step(job, at, 0, 0);
        }
}

INLINE void forward_stage(const int kind, const Job *job, int64_t t, int64_t stage, int64_t block) {
    const Stage *s = &job->stages[stage];
    int64_t n = job->units, slot = t % job->kept, next_slot = (t + 1) % job->kept;
    for (int64_t row = 0; row < job->rows;) {
        const float *rows[MAX_GROUP];
        vec products[MAX_GATES][MAX_GROUP][VECS];
        int count;
        int64_t end = next_group(job, t, row, s->inputs + slot * job->rows * n, n, rows, &count);
        for (int64_t i = row; i < end; i++) {
            Place at = place_of(job, block, i, 0);
            int last = stage + 1 == job->stage_count;
            fetch_saved(job, at, slot, stage);
            fetch_parts(job, at, last ? job->stages[0].inputs : s[1].inputs, last ? next_slot : slot, 1);
            if (last) fetch_parts(job, at, job->outputs, t, 1);
            if (stage == 0) fetch_parts(job, at, job->projected, t, job->projected_gates);
        }
        for (int g = 0; g < s->gates; g++)
            multiply(count, rows, s->packed + (block * s->gates + g) * n * BLOCK, n, products[g]);
        for (int r = 0; row < end; row++) {
            int real = job->mask[t * job->rows + row];
            for (int v = 0; v < VECS; v++) {
                Place at = place_of(job, block, row, v);
                vec a[MAX_GATES], p[MAX_GATES], x = ZERO;
                if (real) {
                    for (int g = 0; g < s->gates; g++) {
                        a[g] = products[g][r][v];
                        if (s->bias) a[g] += load(s->bias + g * n + at.unit, at.count);
                    }
                    for (int g = 0; stage == 0 && g < job->projected_gates; g++)
                        p[g] = get(job, at, job->projected, t, job->projected_gates, g);
                    x = cell_forward(kind, stage, a, p, at.carry, saved_at(job, at, slot, stage));
                }
                if (stage + 1 < job->stage_count) {
                    put(job, at, s[1].inputs, slot, 1, 0, dropped(job, at, x));
                } else {
                    put(job, at, job->outputs, t, 1, 0, x);
                    enter_step(job, at, t + 1, next_slot);
                }
            }
            r += real;
        }
    }
}

static void forward_task(const void *context, int64_t phase, int64_t block) {
    const Job *job = context;
    int64_t t = (phase - 1) / job->stage_count, stage = (phase - 1) % job->stage_count;
    if (phase == 0)
        begin_forward(job, block);
    else if (job->kind == RHN) /* A constant kind gives each cell its own compiled copy. */
        forward_stage(RHN, job, t, stage, block);
    else if (job->kind == LSTM)
        forward_stage(LSTM, job, t, stage, block);
    else if (job->kind == GRU)
        forward_stage(GRU, job, t, stage, block);
    else
        forward_stage(GRU_RESET_AFTER, job, t, stage, block);
}
