/* The job of a recurrence, and where one task's data lies. A task is one block of units.
 *
 * T steps, B rows, N units, S state width. Arrays are dense and time-major. */
#pragma once
#include "cells.h"
#include "product.h"

/* A time step is a series of stages, each one matrix product and some element-wise work. */
typedef struct {
    int64_t gates;       /* G */
    const float *matrix; /* [N, G N] */
    const float *bias;   /* [G N], or NULL */
    float *packed;       /* scratch [blocks, G N, BLOCK] */
    float *inputs;       /* forward result [kept, B, N]: the left operands of the product */
    float *errors;       /* backward result [T, B, G N]: the gradients of the product */
} Stage;

/* One pass over one chunk. */
typedef struct {
    int64_t kind, steps, rows, units, stage_count;
    int64_t parts;           /* S / N */
    int64_t projected_gates; /* P */
    int64_t saved_width;     /* V */
    int64_t kept;            /* T, or 2 if no backward pass will follow */
    float state_clip, gate_clip;
    Stage *stages;
    const uint8_t *mask, *reset; /* [T, B] */
    const float *keep;           /* [B, N], or NULL */
    float *carry;                /* scratch [blocks, B, MAX_CARRY BLOCK] */
    float *saved;                /* [kept, stages, blocks, B, V BLOCK], from forward to backward */

    /* The forward pass reads these three, and the backward pass writes their gradients. */
    float *projected;     /* [T, B, P N]; NULL if its gradient is the first stage's errors */
    float *state, *start; /* [B, S] */
    /* The forward pass writes these two, and the backward pass reads their gradients. */
    float *outputs; /* [T, B, N] */
    float *last;    /* [B, S] */

    int64_t *clamped; /* backward result [blocks] */
} Job;

INLINE int64_t block_count(const Job *job) { return parts_for(job->units, BLOCK); }

/* One vector of units in one row. `count` is how many units remain from `unit` on. */
typedef struct {
    int64_t row, unit, count, index;
    vec *carry;
} Place;

INLINE Place place_of(const Job *job, int64_t block, int64_t row, int v) {
    int64_t unit = block * BLOCK + v * LANES, index = (block * job->rows + row) * VECS + v;
    return (Place){row, unit, job->units - unit, index, (vec *)job->carry + index * MAX_CARRY};
}

INLINE vec *saved_at(const Job *job, Place at, int64_t slot, int64_t stage) {
    int64_t per_stage = block_count(job) * job->rows * VECS;
    int64_t index = (slot * job->stage_count + stage) * per_stage + at.index;
    return (vec *)job->saved + index * job->saved_width;
}

/* These two address part `part` of an array [T, B, parts N]. */
INLINE vec get(const Job *job, Place at, const float *array, int64_t t, int64_t parts, int part) {
    return load(array + ((t * job->rows + at.row) * parts + part) * job->units + at.unit, at.count);
}

INLINE void put(const Job *job, Place at, float *array, int64_t t, int64_t parts, int part, vec x) {
    store(array + ((t * job->rows + at.row) * parts + part) * job->units + at.unit, at.count, x);
}

/* Starts to fetch what the element-wise work on a row will touch, while the product runs. */
INLINE void fetch_parts(const Job *job, Place at, const float *array, int64_t t, int64_t parts) {
    const float *first = array + (t * job->rows + at.row) * parts * job->units + at.unit;
    for (int64_t part = 0; part < parts; part++)
        for (int j = 0; j < BLOCK; j += LINE) __builtin_prefetch(first + part * job->units + j, 0, 2);
}

INLINE void fetch_saved(const Job *job, Place at, int64_t slot, int64_t stage) {
    for (int64_t i = 0; i < job->saved_width * BLOCK; i += LINE)
        __builtin_prefetch((float *)saved_at(job, at, slot, stage) + i, 0, 2);
}

INLINE vec dropped(const Job *job, Place at, vec x) {
    return job->keep ? x * get(job, at, job->keep, 0, 1, 0) : x;
}

/* Collects the rows from `first` on that are real at step t: padding is never multiplied.
 * Returns the row after the group; `matrix` is that step's [B, width]. */
INLINE int64_t next_group(const Job *job, int64_t t, int64_t first, const float *matrix,
                          int64_t width, const float **rows, int *count) {
    int64_t row = first;
    for (*count = 0; row < job->rows && *count < MAX_GROUP; row++)
        if (job->mask[t * job->rows + row]) rows[(*count)++] = matrix + row * width;
    return row;
}
