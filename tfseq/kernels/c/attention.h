/* Softmax attention and its gradient. A task is a run of heads, counted through all rows.
 *
 * Only the weights of QUERIES queries exist at a time, and the backward pass forms them again. */
#pragma once
#include "product.h"

/* One head of one row. Its steps lie `heads` vectors apart in every array. */
typedef struct {
    const Attention *job;
    int64_t row, number, size; /* `size` is the number of keys, rounded up to whole blocks. */
} Head;

INLINE int64_t whole_blocks(int64_t n) { return (n + BLOCK - 1) / BLOCK * BLOCK; }

INLINE int64_t offset(Head h, int64_t steps, int64_t t, int64_t width) {
    return ((h.row * steps + t) * h.job->heads + h.number % h.job->heads) * width;
}

/* Packs a matrix [depth, columns] as panels, and returns the place after them. */
static float *pack_all(float *to, const float *from, int64_t depth, int64_t columns, int64_t k_stride,
                       int64_t j_stride) {
    for (int64_t j = 0; j < columns; j += BLOCK, to += depth * BLOCK)
        pack(to, from + j * j_stride, depth, columns - j, k_stride, j_stride);
    return to;
}

typedef struct {
    float *at;
    int64_t down, across;
} Strided;

/* c [rows, columns] = a [rows, depth] . panels, or +=. The panels lie `height` rows apart. */
static void panel_product(Strided c, int add, Strided a, const float *panels, int64_t height,
                          int64_t rows, int64_t depth, int64_t columns) {
    for (int64_t j = 0; j < columns; j += BLOCK, panels += height * BLOCK)
        for (int64_t first = 0; first < rows; first += TILE) {
            const float *x[TILE];
            vec sums[TILE][VECS];
            int count = (int)least(TILE, rows - first);
            for (int r = 0; r < count; r++) x[r] = a.at + (first + r) * a.down;
#define CASE(n)                                                                            \
    case n:                                                                                \
        if (n <= TILE) tile(n, x, (int)a.across, (const vec *)panels, depth, sums, NULL, 0); \
        break;
            switch (count) { EACH_TILE }
#undef CASE
            for (int r = 0; r < count; r++)
                for (int v = 0; v < VECS && j + v * LANES < columns; v++) {
                    float *to = c.at + (first + r) * c.down + j + v * LANES;
                    int64_t left = columns - j - v * LANES;
                    store(to, left, add ? sums[r][v] + load(to, left) : sums[r][v]);
                }
        }
}

/* Query t sees no key before the first of these, and none from the second on. */
INLINE int64_t end_seen(const Attention *job, int64_t t) {
    return job->back ? job->keys - job->queries + t + 1 : job->keys;
}

INLINE int64_t first_seen(Head h, int64_t t) {
    if (!h.job->back) return 0;
    int64_t back = h.job->back[h.row * h.job->queries + t], own = end_seen(h.job, t) - 1;
    return back < 0 ? own : own - least(back, own);
}

/* Turns query t's energies from `low` to `high` into weights. `real` is 1 or 0 for each key. */
INLINE void weigh(Head h, int64_t t, float *x, const float *real, int64_t low, int64_t high) {
    int64_t first = first_seen(h, t), end = end_seen(h.job, t);
    vec tops = ZERO - 1e30f, sum = ZERO;
#define SEEN(j) (lanes_before(end - j) & ~lanes_before(first - j) & (load(real + j, LANES) > 0))
    for (int64_t j = low; j < high; j += LANES) {
        vec value = load(x + j, LANES);
        tops = choose(SEEN(j) & (value > tops), value, tops);
    }
    float top = highest(tops), scale = (float)h.job->scale;
    for (int64_t j = low; j < high; j += LANES) {
        vec weight = choose(SEEN(j), exponential((load(x + j, LANES) - top) * scale), ZERO);
        store(x + j, LANES, weight);
        sum += weight;
    }
#undef SEEN
    float all = total(sum), factor = all == 0 ? 0 : 1 / all;
    for (int64_t j = low; j < high; j += LANES) store(x + j, LANES, load(x + j, LANES) * factor);
}

/* Applies dropout to query t's weights. With `d`, turns their gradient into the energies'. */
INLINE void drop_and_derive(Head h, int64_t t, float *weights, float *d, int64_t low, int64_t high) {
    const Attention *job = h.job;
    const float *keep = job->keep ? job->keep + (h.number * job->queries + t) * job->keys : NULL;
#define KEEP(j) (keep ? load(keep + j, job->keys - j) : ZERO + 1)
    vec sum = ZERO;
    for (int64_t j = low; d && j < high; j += LANES)
        sum += load(weights + j, LANES) * load(d + j, LANES) * KEEP(j);
    float mean = total(sum), scale = (float)job->scale;
    for (int64_t j = low; j < high; j += LANES) {
        vec weight = load(weights + j, LANES), kept = KEEP(j);
        if (d) store(d + j, LANES, weight * (load(d + j, LANES) * kept - mean) * scale);
        store(weights + j, LANES, weight * kept);
    }
#undef KEEP
}

static void attend_head(Head h, float *scratch) {
    const Attention *job = h.job;
    int64_t T = job->queries, S = job->keys, K = job->key_width, V = job->value_width;
    int64_t k_step = job->heads * K, v_step = job->heads * V, k_at = offset(h, S, 0, K);
    int64_t v_at = offset(h, S, 0, V), filled = 0;
    float *real = scratch, *weights = real + h.size, *d = weights + QUERIES * h.size;
    for (int64_t j = 0; j < h.size; j++) {
        real[j] = j < S && (!job->real || job->real[h.row * S + j]);
        if (real[j]) filled = j + 1;
    }
    float *turned_k = d + QUERIES * h.size, *own = NULL, *k = NULL;
    float *v = pack_all(turned_k, job->k + k_at, K, filled, 1, k_step);
    if (job->error) {
        k = pack_all(v, job->v + v_at, V, filled, 1, v_step);
        own = pack_all(k, job->k + k_at, filled, K, k_step, 1);
        for (int64_t j = 0; j < S; j++) {
            memset(job->d_k + k_at + j * k_step, 0, K * sizeof(float));
            memset(job->d_v + v_at + j * v_step, 0, V * sizeof(float));
        }
    } else {
        pack_all(v, job->v + v_at, filled, V, v_step, 1);
    }
    for (int64_t t = 0; t < T; t += QUERIES) {
        int64_t count = least(QUERIES, T - t), high = least(end_seen(job, t + count - 1), filled);
        int64_t low = high, q_at = offset(h, T, t, K), y_at = offset(h, T, t, V);
        for (int64_t r = 0; r < count; r++) low = least(low, first_seen(h, t + r));
        low -= low % BLOCK;
        int64_t seen = high - low, wide = whole_blocks(seen);
        Strided q = {(float *)job->q + q_at, k_step, 1}, w = {weights + low, h.size, 1};
        Strided dw = {d + low, h.size, 1};
        panel_product(w, 0, q, turned_k + low * K, K, count, K, wide);
        if (job->error) {
            Strided error = {(float *)job->error + y_at, v_step, 1};
            panel_product(dw, 0, error, v + low * V, V, count, V, wide);
        }
        for (int64_t r = 0; r < count; r++) {
            weigh(h, t + r, weights + r * h.size, real, low, high);
            float *errors = job->error ? d + r * h.size : NULL;
            if (errors || job->keep) drop_and_derive(h, t + r, weights + r * h.size, errors, low, high);
        }
        if (!job->error) {
            Strided y = {job->result + y_at, v_step, 1};
            panel_product(y, 0, w, v + low * BLOCK, filled, count, seen, V);
            continue;
        }
        Strided d_q = {job->result + q_at, k_step, 1};
        Strided d_k = {job->d_k + k_at + low * k_step, k_step, 1};
        Strided d_v = {job->d_v + v_at + low * v_step, v_step, 1};
        panel_product(d_q, 0, dw, k + low * BLOCK, filled, count, seen, K);
        pack_all(own, q.at, count, K, k_step, 1);
        panel_product(d_k, 1, (Strided){dw.at, 1, h.size}, own, count, seen, count, K);
        pack_all(own, job->error + y_at, count, V, v_step, 1);
        panel_product(d_v, 1, (Strided){w.at, 1, h.size}, own, count, seen, count, V);
    }
}

static void attention_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Attention *job = context;
    int64_t all = job->rows * job->heads;
    for (int64_t n = all * task / job->tasks; n < all * (task + 1) / job->tasks; n++) {
        Head head = {job, n / job->heads, n, whole_blocks(job->keys)};
        attend_head(head, job->scratch + task * job->scratch_size);
    }
}
