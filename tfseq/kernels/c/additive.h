/* y = sum_j softmax(e)_j value_j with e_j = v . tanh(query + key_j). A task is one row. */
#pragma once
#include "routine.h"

typedef struct {
    int64_t queries, keys, key_width, value_width;
    const float *q, *k, *v; /* [B, T or S, width] */
    const float *vector, *error;
    const uint8_t *real; /* [B, S] */
    float *result, *d_k, *d_v;
    float *d_vector; /* [B, key_width]: each row's share */
    float *scratch;  /* [B, 2 S] */
} Additive;

INLINE vec hidden(const float *query, const float *key, int64_t i, int64_t n) {
    return hyperbolic_tangent(load(query + i, n - i) + load(key + i, n - i));
}

/* Padding gets the weight 0, and is never read. */
static void additive_weights(const Additive *job, int64_t row, const float *query, float *weights) {
    int64_t n = job->key_width, size = job->keys;
    const uint8_t *real = job->real + row * size;
    float top = -__builtin_inff(), sum = 0;
    for (int64_t j = 0; j < size; j++) {
        vec energy = ZERO;
        const float *key = job->k + (row * size + j) * n;
        if (real[j]) EACH(i, n) energy += load(job->vector + i, n - i) * hidden(query, key, i, n);
        weights[j] = total(energy);
        if (real[j] && weights[j] > top) top = weights[j];
    }
    EACH(j, size) store(weights + j, size - j, exponential(load(weights + j, size - j) - top));
    for (int64_t j = 0; j < size; j++) sum += real[j] ? weights[j] : 0;
    for (int64_t j = 0; j < size; j++) weights[j] = real[j] ? weights[j] / sum : 0;
}

static void additive_task(const void *context, int64_t phase, int64_t row) {
    (void)phase;
    const Additive *job = context;
    int64_t n = job->key_width, f = job->value_width, size = job->keys, first = row * size;
    float *weights = job->scratch + 2 * first, *slopes = weights + size;
    const uint8_t *real = job->real + first;
    if (job->error) {
        memset(job->d_k + first * n, 0, size * n * sizeof(float));
        memset(job->d_v + first * f, 0, size * f * sizeof(float));
        memset(job->d_vector + row * n, 0, n * sizeof(float));
    }
    for (int64_t t = row * job->queries; t < (row + 1) * job->queries; t++) {
        const float *query = job->q + t * n, *values = job->v + first * f;
        additive_weights(job, row, query, weights);
        if (!job->error) {
            memset(job->result + t * f, 0, f * sizeof(float));
            for (int64_t j = 0; j < size; j++)
                if (real[j]) add_scaled(job->result + t * f, weights[j], values + j * f, f);
            continue;
        }
        /* With s_j = error . value_j, the gradient of e_j is weight_j (s_j - sum weight s). */
        const float *error = job->error + t * f;
        float mean = 0, *d_query = job->result + t * n;
        memset(d_query, 0, n * sizeof(float));
        for (int64_t j = 0; j < size; j++) {
            if (!real[j]) continue;
            vec slope = ZERO;
            EACH(i, f) slope += load(error + i, f - i) * load(values + j * f + i, f - i);
            mean += weights[j] * (slopes[j] = total(slope));
            add_scaled(job->d_v + (first + j) * f, weights[j], error, f);
        }
        for (int64_t j = 0; j < size; j++) {
            if (!real[j]) continue;
            float d_energy = weights[j] * (slopes[j] - mean);
            EACH(i, n) {
                vec h = hidden(query, job->k + (first + j) * n, i, n);
                vec d = d_energy * load(job->vector + i, n - i) * (1.0f - h * h);
                add(d_query + i, n - i, d);
                add(job->d_k + (first + j) * n + i, n - i, d);
                add(job->d_vector + row * n + i, n - i, d_energy * h);
            }
        }
    }
}

static void additive_attention(Call *call) {
    Shape q_shape = shape_of(call, "queries", 3);
    Shape given_values = shape_of(call, "values", 3);
    int64_t rows = q_shape.sizes[0];
    Additive job = {
        .queries = q_shape.sizes[1],
        .keys = given_values.sizes[1],
        .key_width = q_shape.sizes[2],
        .value_width = given_values.sizes[2],
    };
    Shape k_shape = SHAPE(rows, job.keys, job.key_width);
    Shape v_shape = SHAPE(rows, job.keys, job.value_width);
    Shape y_shape = SHAPE(rows, job.queries, job.value_width);
    Shape vector_shape = SHAPE(job.key_width, 1);
    job.q = input(call, "queries", q_shape);
    job.k = input(call, "keys", k_shape);
    job.v = input(call, "values", v_shape);
    job.vector = input(call, "vector", vector_shape);
    job.real = input(call, "real", SHAPE(rows, job.keys));
    job.scratch = scratch_floats(call, rows * 2 * job.keys);
    if (is_gradient(call)) {
        job.error = input(call, "d_y", y_shape);
        job.result = output(call, "d_queries", q_shape);
        job.d_k = output(call, "d_keys", k_shape);
        job.d_v = output(call, "d_values", v_shape);
        job.d_vector = scratch_floats(call, rows * job.key_width);
    } else {
        job.result = output(call, "y", y_shape);
    }
    run_tasks(call, job.queries * element_count(k_shape), rows, additive_task, &job);
    if (is_gradient(call)) {
        float *d_vector = output(call, "d_vector", vector_shape);
        sum_shares(d_vector, job.key_width, job.d_vector, rows, job.key_width);
    }
}

static const Op ADDITIVE_ATTENTION = {
    "AdditiveAttention",
    additive_attention,
    .inputs = {"queries: float", "keys: float", "values: float", "vector: float"},
    .constants = {"real: bool"},
    .outputs = {"y: float"},
};
