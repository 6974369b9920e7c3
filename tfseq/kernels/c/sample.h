/* Continues one text with a chain of products and cells. tfseq/network/sampling.py defines the draw. */
#pragma once
#include "cells.h"
#include "matmul.h"

/* Does the element-wise work after a stage's product, and leaves the next operand. */
static void finish_stage(const Link *link) {
    int64_t n = link->units;
    EACH(j, n) {
        vec a[MAX_GATES] = {0}, p[MAX_GATES] = {0}, carry[MAX_CARRY], unused[6];
        for (int g = 0; g < link->product->columns / n; g++) a[g] = load(link->product->c + g * n + j, n - j);
        for (int g = 0; g < link->projected_gates; g++) p[g] = load(link->projected + g * n + j, n - j);
        for (int i = 0; i < MAX_CARRY; i++) carry[i] = load(link->carry + i * n + j, n - j);
        store(link->operand + j, n - j, cell_forward((int)link->kind, link->stage, a, p, carry, unused));
        for (int i = 0; i < MAX_CARRY; i++) store(link->carry + i * n + j, n - j, carry[i]);
    }
}

/* Keys rise with the logit and fall with the id, which is their low half. */
INLINE uint64_t key_of(float logit, uint32_t id) {
    uint32_t bits;
    logit += 0.0f; /* Makes the two zeros one. */
    memcpy(&bits, &logit, sizeof bits);
    return (uint64_t)(bits >> 31 ? ~bits : bits | 1u << 31) << 32 | ~id;
}

/* Finds, from the top, the first key at which the weights add up to more than `point`. It moves
 * the higher keys before it, and returns its place. Without weights, each counts as 1. */
static int64_t crossing(uint64_t *keys, int64_t end, const float *weights, double point) {
    for (int64_t first = 0; ; ) {
        if (end - first <= 1) return end - 1;
        /* The pivot's place follows no order that logits are likely to have. */
        int64_t place = first + (int64_t)(keys[first] * 0x9E3779B97F4A7C15u >> 33) % (end - first);
        uint64_t pivot = keys[place];
        int64_t split = first;
        double above = 0;
        keys[place] = keys[end - 1];
        for (int64_t i = first; i < end - 1; i++) {
            uint64_t key = keys[i];
            keys[i] = keys[split], keys[split] = key;
            split += key > pivot;
        }
        keys[end - 1] = keys[split], keys[split] = pivot;
        for (int64_t i = first; i < split; i++) above += weights ? weights[~(uint32_t)keys[i]] : 1;
        double through = above + (weights ? weights[~(uint32_t)pivot] : 1);
        if (point < above)
            end = split;
        else if (point < through)
            return split;
        else
            first = split + 1, point -= through;
    }
}

static double mass(const uint64_t *keys, int64_t count, const float *weights) {
    double sum = 0;
    for (int64_t i = 0; i < count; i++) sum += weights[~(uint32_t)keys[i]];
    return sum;
}

/* Overwrites the logits with their weights. */
static int32_t draw(const Sample *job, float *x, double u) {
    int64_t n = job->symbols, kept = n;
    float top = x[0], factor = (float)job->factor;
    for (int64_t j = 0; j < n; j++) job->keys[j] = key_of(x[j], (uint32_t)j), top = x[j] > top ? x[j] : top;
    EACH(j, n) store(x + j, n - j, exponential((load(x + j, n - j) - top) * factor));
    if (job->limit < n) kept = 1 + crossing(job->keys, n, NULL, job->limit - 0.5);
    if (job->share < 1) kept = 1 + crossing(job->keys, kept, x, job->share * mass(job->keys, kept, x) * (1 - 1e-12));
    return (int32_t)~(uint32_t)job->keys[crossing(job->keys, kept, x, u * mass(job->keys, kept, x))];
}

static void embed(const Sample *job, int64_t id) {
    for (int64_t j = 0; j < job->width; j++)
        job->input[j] = job->table[id * job->width + j] + (job->bias ? job->bias[j] : 0);
}

/* After phase 0, each link of each step has two phases: its product, in which every thread keeps
 * its own columns in its cache, and then the rest, which the first task does alone. */
static void sample_task(const void *context, int64_t phase, int64_t task) {
    const Sample *job = context;
    if (phase == 0) return task ? (void)0 : embed(job, job->last);
    int64_t t = (phase - 1) / 2 / job->link_count, number = (phase - 1) / 2 % job->link_count;
    const Link *link = job->links + number;
    if (phase % 2)
        for (; task < link->product->tasks; task += job->tasks) matmul_task(link->product, 0, task);
    else if (task == 0 && link->carry)
        finish_stage(link);
    else if (task == 0 && number == job->link_count - 1)
        embed(job, job->ids[t] = draw(job, link->product->c, job->uniform[t]));
}
