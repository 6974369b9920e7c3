/* Continues one text with a chain of products and cells. tfseq/network/sampling.py defines the draw. */
#pragma once
#include "cells.h"
#include "matmul.h"

enum { WEIGHTS_PER_THREAD = 1 << 17 }; /* Fewer fit one core's cache, and need no second thread. */

/* A product of one row. With a `carry`, it is a stage of a cell. */
typedef struct {
    int64_t kind, stage, units, projected_gates;
    Matmul product;
    const float *projected;
    float *carry, *operand; /* [MAX_CARRY, N] and [N] */
    const float *states;    /* [B, S] in a cell's first stage: what each text starts from */
} Link;

/* `last` is the symbol before the first. */
typedef struct {
    int64_t tasks, last, width, link_count, symbols, limit;
    double factor, share;
    const float *table, *bias, *uniform;
    Link *links;
    float *input;   /* scratch [width], which the first link reads */
    uint64_t *keys; /* scratch [symbols] */
    int32_t *ids;
} Sample;

/* Does the element-wise work after a stage's product, and leaves the next operand. */
static void finish_stage(const Link *link) {
    int64_t n = link->units;
    EACH(j, n) {
        vec a[MAX_GATES] = {0}, p[MAX_GATES] = {0}, carry[MAX_CARRY], unused[MAX_SAVED];
        for (int g = 0; g < link->product.columns / n; g++) a[g] = load(link->product.c + g * n + j, n - j);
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
        for (; task < link->product.tasks; task += job->tasks) matmul_task(&link->product, 0, task);
    else if (task == 0 && link->carry)
        finish_stage(link);
    else if (task == 0 && number == job->link_count - 1)
        embed(job, job->ids[t] = draw(job, link->product.c, job->uniform[t]));
}

/* Makes `link` the next stage of a cell, which begins here if the link before is a plain product. */
static void join_cell(Call *call, Link *link, const Link *before, int *cell_count, int64_t rows) {
    Layout layout = LAYOUTS[link->kind];
    if (before->carry) {
        if (link->kind != before->kind || before->stage + 1 == layout.stage_count)
            refuse(call, "a cell must follow a product");
        *link = *before;
        link->stage++;
        link->states = NULL;
        return;
    }
    if (*cell_count == integer(call, "cell_count")) refuse(call, "a cell has no state");
    link->projected = before->product.c;
    link->projected_gates = layout.projected_gates;
    link->units = before->product.columns / layout.projected_gates;
    if (link->units == 0) refuse(call, "a cell has no units");
    link->carry = scratch_floats(call, MAX_CARRY * link->units);
    link->operand = scratch_floats(call, link->units);
    link->states = input_at(call, "states", (*cell_count)++, SHAPE(rows, layout.parts * link->units));
}

/* Fills the links. `kinds` has a word for each: "product", "transposed" or a kind of cell. */
static void read_links(Call *call, Sample *job, int64_t rows) {
    const char *word = text(call, "kinds");
    const float *x = job->input;
    int64_t width = job->width;
    int cell_count = 0;
    for (int i = 0; i < job->link_count; i++) {
        Link *link = &job->links[i];
        size_t length = strcspn(word, " ");
        bool transposed = !strncmp(word, "transposed", strlen("transposed"));
        bool is_product = transposed || !strncmp(word, "product", strlen("product"));
        int64_t columns = shape_at(call, "matrices", i, 2).sizes[transposed ? 0 : 1];
        *link = (Link){0};
        if (!is_product) {
            if (i == 0) refuse(call, "a cell must follow a product");
            link->kind = kind_named(call, word, length);
            join_cell(call, link, link - 1, &cell_count, rows);
            x = link->operand;
            width = link->units;
            columns = stage_gates(link->kind, link->stage) * width;
        }
        Shape matrix_shape = transposed ? SHAPE(columns, width) : SHAPE(width, columns);
        link->product = (Matmul){
            .rows = 1,
            .depth = width,
            .columns = columns,
            .transpose_b = transposed,
            .a = x,
            .b = input_at(call, "matrices", i, matrix_shape),
            .bias = optional_input_at(call, "biases", i, SHAPE(columns)),
            .c = scratch_floats(call, columns),
        };
        if (is_product) {
            x = link->product.c;
            width = columns;
        }
        word += length + strspn(word + length, " ");
    }
    if (job->links[job->link_count - 1].carry) refuse(call, "a chain must end in a product");
}

/* Gives each thread its own columns of each product. */
static void share_links(Call *call, Sample *job) {
    int64_t weights = 0;
    for (int i = 0; i < job->link_count; i++)
        weights += job->links[i].product.depth * job->links[i].product.columns;
    job->tasks = most(1, least(integer(call, "threads"), weights / WEIGHTS_PER_THREAD));
    for (int i = 0; i < job->link_count; i++) plan_product(&job->links[i].product, job->tasks);
}

static void enter_text(const Sample *job, int64_t row) {
    for (const Link *link = job->links; link < job->links + job->link_count; link++) {
        if (!link->states) continue;
        int64_t size = LAYOUTS[link->kind].parts * link->units;
        clear(link->carry, MAX_CARRY * link->units);
        copy(link->carry, link->states + row * size, size);
        copy(link->operand, link->carry, link->units);
    }
}

/* Returns the ids of all texts, one after the other. kernels/records.py explains `Draws`. */
static void sample_chain(Call *call) {
    Shape table_shape = shape_of(call, "table", 2);
    Shape uniform_shape = shape_of(call, "uniform", 2);
    int64_t vocabulary = table_shape.sizes[0];
    int64_t rows = uniform_shape.sizes[0], max_length = uniform_shape.sizes[1];
    Sample job = {
        .width = table_shape.sizes[1],
        .link_count = integer(call, "link_count"),
        .symbols = integer(call, "symbols"),
        .table = input(call, "table", table_shape),
    };
    job.bias = optional_input(call, "table_bias", SHAPE(job.width));
    job.input = scratch_floats(call, job.width);
    job.links = scratch(call, job.link_count * sizeof(Link));
    read_links(call, &job, rows);
    share_links(call, &job);
    int64_t logits = job.links[job.link_count - 1].product.columns;
    if (job.symbols < 1 || job.symbols > least(logits, vocabulary))
        refuse(call, "an id lies outside the embedding or the output");
    job.keys = scratch(call, job.symbols * sizeof(uint64_t));

    const int32_t *last_ids = input(call, "last_ids", SHAPE(rows));
    const int32_t *lengths = input(call, "lengths", SHAPE(rows));
    const int32_t *limits = input(call, "limits", SHAPE(rows));
    const float *uniform = input(call, "uniform", uniform_shape);
    const float *factors = input(call, "factors", SHAPE(rows));
    const float *top_p = input(call, "top_p", SHAPE(rows));
    int64_t id_count = 0;
    for (int64_t row = 0; row < rows; row++) {
        if (last_ids[row] < 0 || last_ids[row] >= vocabulary)
            refuse(call, "an id lies outside the embedding or the output");
        if (lengths[row] < 0 || lengths[row] > max_length)
            refuse(call, "%d draws need as many uniform numbers", lengths[row]);
        id_count += lengths[row];
    }
    job.ids = output(call, "ids", SHAPE(id_count));
    for (int64_t row = 0; row < rows; row++) {
        enter_text(&job, row);
        job.last = last_ids[row];
        job.limit = limits[row];
        job.factor = factors[row];
        job.share = top_p[row];
        job.uniform = uniform + row * max_length;
        run_phases(job.tasks, 1 + 2 * job.link_count * lengths[row], job.tasks, sample_task, &job);
        job.ids += lengths[row];
    }
}

static const Op SAMPLE_CHAIN = {
    "SampleChain",
    sample_chain,
    .constants = {"table: float", "table_bias: float", "matrices: link_count * float",
                  "biases: link_count * float", "last_ids: int32", "lengths: int32",
                  "uniform: float", "limits: int32", "factors: float", "top_p: float",
                  "states: cell_count * float"},
    .outputs = {"ids: int32"},
    .attributes = {"link_count: int >= 1", "cell_count: int >= 0", "kinds: string", "symbols: int"},
};
