/* Gated linear attention and its gradient. A task is a run of rows.
 *
 * It goes step by step, since the heads' states stay in the first cache. No state is saved: the
 * backward pass goes forward once more, and then back with G, the gradient of the state S.
 *
 *     S_t = decay_t S_(t-1) + k^T v          o = q S_t        d_q = d_o S_t^T
 *     G_t = decay_(t+1) G_(t+1) + q^T d_o    d_v = k G_t      d_k = v G_t^T
 *
 * The gradient of log decay_t is that of log decay_(t+1), plus q d_q - k d_k (Yang et al., 2024).
 * To multiply by S^T and G^T without sums across lanes, it keeps those transposed copies too. */
#pragma once
#include "product.h"
#include "rms_norm.h"
#include "scan.h"
#include "swiglu.h"

/* x is [B, T, heads, q | k | a | v | r], and the state [B, heads, key_width, width]. */
typedef struct {
    Scan scan;
    int64_t tasks, heads, key_width, scratch_size;
    float temperature, epsilon;
    float *scratch; /* [tasks, heads, scratch_size] */
} LinearAttention;

/* A head's scratch space. The two matrices are in panels, and hold S or G. */
typedef struct {
    int64_t K, N;
    float *matrix, *turned; /* [K, N] and [N, K] */
    float *decay, *d_log;   /* [K]; d_log is the gradient of log decay. */
    float *o;               /* [N] */
} Carry;

/* One head's input at one step, or its gradient. */
typedef struct {
    float *q, *k, *a, *v, *r;
} Parts;

INLINE Carry carry_of(const LinearAttention *job, float *scratch, int64_t head) {
    int64_t K = job->key_width, N = job->scan.width;
    Carry c = {K, N, scratch + head * job->scratch_size};
    c.turned = c.matrix + K * whole_blocks(N);
    c.decay = c.turned + N * whole_blocks(K);
    c.d_log = c.decay + K;
    c.o = c.d_log + K;
    return c;
}

INLINE Parts parts_of(Carry c, const float *all, int64_t number) {
    float *q = (float *)all + number * (3 * c.K + 2 * c.N);
    return (Parts){q, q + c.K, q + 2 * c.K, q + 3 * c.K, q + 3 * c.K + c.N};
}

INLINE float entry(Carry c, int64_t i, int64_t j) {
    return c.matrix[(j / BLOCK * c.K + i) * BLOCK + j % BLOCK];
}

INLINE void fill_matrices(Carry c, const float *from) {
    pack_all(c.matrix, from, c.K, c.N, c.N, 1);
    pack_all(c.turned, from, c.N, c.K, 1, c.N);
}

INLINE void clear_matrices(Carry c) { memset(c.matrix, 0, (c.decay - c.matrix) * sizeof(float)); }

/* min(x, 0) - ln(1 + e) with e = exp(-|x|), by the series of 2 artanh(e / (2 + e)). */
INLINE vec log_sigmoid(vec x) {
    vec e = exponential(choose(x < 0, x, -x)), s = e / (2.0f + e), u = s * s;
    vec tail = 1 / 7.0f + u * (1 / 9.0f + u * (1 / 11.0f + u * (1 / 13.0f)));
    return choose(x < 0, x, ZERO) - 2.0f * s * (1.0f + u * (1 / 3.0f + u * (1 / 5.0f + u * tail)));
}

/* m = decay m + left^T right, and then out = probe . m. `out` may be `right`.
 *
 * There is a decay for each row, or if m is `turned` for each column. */
INLINE void advance(float *m, const int turned, int64_t rows, int64_t columns, const float *decay,
                    const float *left, const float *right, const float *probe, float *out) {
    vec *panel = (vec *)m;
    for (int64_t j = 0; j < columns; j += BLOCK) {
        vec sums[VECS], across[VECS], decays[VECS];
#pragma GCC unroll 4
        for (int v = 0; v < VECS; v++) {
            int64_t at = j + v * LANES;
            sums[v] = ZERO;
            across[v] = load(right + at, columns - at);
            decays[v] = turned ? load(decay + at, columns - at) : ZERO;
        }
#pragma GCC unroll 2
        for (int64_t i = 0; i < rows; i++, panel += VECS) {
            float kept = turned ? 0 : decay[i], added = left[i], read = probe[i];
#pragma GCC unroll 4
            for (int v = 0; v < VECS; v++) {
                vec value = (turned ? decays[v] * panel[v] : kept * panel[v]) + added * across[v];
                panel[v] = value;
                sums[v] += read * value;
            }
        }
#pragma GCC unroll 4
        for (int v = 0; v < VECS; v++) store(out + j + v * LANES, columns - j - v * LANES, sums[v]);
    }
}

/* Runs a real step. Before a backward pass it forms d_q and d_r, and notes the decay in place of
 * d_a, and d_o in place of d_v. */
INLINE void step_forward(const LinearAttention *job, Carry c, int64_t number) {
    int64_t K = c.K, N = c.N;
    Parts x = parts_of(c, job->scan.x, number);
    float rate = 1 / job->temperature;
    EACH(j, K) store(c.decay + j, K - j, exponential(rate * log_sigmoid(load(x.a + j, K - j))));
    advance(c.matrix, 0, K, N, c.decay, x.k, x.v, x.q, c.o);
    /* Under the norm, dividing o by sqrt(K) is the same as multiplying epsilon by K. */
    float factor = inverse_rms(c.o, N, job->epsilon * K);
    vec slope;
    if (!job->scan.error) {
        EACH(j, N) {
            vec gate = swish(load(x.r + j, N - j), &slope);
            store(job->scan.result + number * N + j, N - j, factor * load(c.o + j, N - j) * gate);
        }
        return;
    }
    Parts d = parts_of(c, job->scan.result, number);
    EACH(j, N) {
        vec error = load(job->scan.error + number * N + j, N - j);
        store(d.v + j, N - j, error * swish(load(x.r + j, N - j), &slope));
        store(d.r + j, N - j, error * slope * factor * load(c.o + j, N - j));
    }
    through_rms(d.v, c.o, N, factor);
    advance(c.turned, 1, N, K, c.decay, x.v, x.k, d.v, d.q);
    EACH(j, K) store(d.a + j, K - j, load(c.decay + j, K - j));
}

/* Forms d_k, d_a and d_v of a real step. c.decay comes as the later step's, and leaves as its own. */
INLINE void step_backward(const LinearAttention *job, Carry c, int64_t number) {
    int64_t K = c.K, N = c.N;
    Parts x = parts_of(c, job->scan.x, number), d = parts_of(c, job->scan.result, number);
    float rate = 1 / job->temperature;
    advance(c.turned, 1, N, K, c.decay, d.v, x.q, x.v, d.k);
    advance(c.matrix, 0, K, N, c.decay, x.q, d.v, x.k, d.v);
    EACH(j, K) {
        vec read = load(x.q + j, K - j) * load(d.q + j, K - j);
        vec written = load(x.k + j, K - j) * load(d.k + j, K - j);
        vec d_log = load(c.d_log + j, K - j) + (read - written);
        store(c.d_log + j, K - j, d_log);
        store(c.decay + j, K - j, load(d.a + j, K - j));
        store(d.a + j, K - j, d_log * rate * sigmoid(-load(x.a + j, K - j)));
    }
}

static void linear_attention_forward(const LinearAttention *job, float *scratch, int64_t row) {
    int64_t H = job->heads, K = job->key_width, N = job->scan.width;
    int64_t result_width = job->scan.error ? 3 * K + 2 * N : N;
    for (int64_t h = 0; h < H; h++)
        fill_matrices(carry_of(job, scratch, h), job->scan.state + (row * H + h) * K * N);
    for (int64_t step = row * job->scan.steps; step < (row + 1) * job->scan.steps; step++) {
        if (!job->scan.real[step]) {
            memset(job->scan.result + step * H * result_width, 0, H * result_width * sizeof(float));
            continue;
        }
        for (int64_t h = 0; h < H; h++) {
            Carry c = carry_of(job, scratch, h);
            if (job->scan.reset[step]) clear_matrices(c);
            step_forward(job, c, step * H + h);
        }
    }
}

/* The scratch space comes with the last S, and leaves with the first real step's G and decay. */
static void linear_attention_backward(const LinearAttention *job, float *scratch, int64_t row) {
    int64_t H = job->heads, K = job->key_width, N = job->scan.width;
    for (int64_t h = 0; h < H; h++) {
        Carry c = carry_of(job, scratch, h);
        const float *d_last = job->scan.d_last + (row * H + h) * K * N;
        for (int64_t i = 0; i < K; i++) {
            float sum = 0;
            for (int64_t j = 0; j < N; j++) sum += entry(c, i, j) * d_last[i * N + j];
            c.d_log[i] = sum;
            c.decay[i] = 1;
        }
        fill_matrices(c, d_last);
    }
    for (int64_t step = (row + 1) * job->scan.steps - 1; step >= row * job->scan.steps; step--)
        for (int64_t h = 0; job->scan.real[step] && h < H; h++) {
            Carry c = carry_of(job, scratch, h);
            step_backward(job, c, step * H + h);
            if (job->scan.reset[step]) {
                clear_matrices(c);
                memset(c.d_log, 0, K * sizeof(float));
                memset(parts_of(c, job->scan.result, step * H + h).a, 0, K * sizeof(float));
            }
        }
}

static void linear_attention_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const LinearAttention *job = context;
    int64_t H = job->heads, K = job->key_width, N = job->scan.width;
    float *scratch = job->scratch + task * H * job->scratch_size;
    int64_t end = job->scan.rows * (task + 1) / job->tasks;
    for (int64_t row = job->scan.rows * task / job->tasks; row < end; row++) {
        linear_attention_forward(job, scratch, row);
        if (job->scan.error) linear_attention_backward(job, scratch, row);
        for (int64_t h = 0; h < H; h++) {
            Carry c = carry_of(job, scratch, h);
            float *last = job->scan.last + (row * H + h) * K * N;
            for (int64_t i = 0; i < K; i++) {
                float kept = job->scan.error ? c.decay[i] : 1;
                for (int64_t j = 0; j < N; j++) last[i * N + j] = kept * entry(c, i, j);
            }
        }
    }
}

static void linear_attention(Call *call) {
    Shape state_shape = shape_of(call, "state", 4);
    int64_t rows = state_shape.sizes[0], heads = state_shape.sizes[1];
    int64_t K = state_shape.sizes[2], N = state_shape.sizes[3];
    int64_t steps = shape_of(call, "x", 4).sizes[1];
    Shape x_shape = SHAPE(rows, steps, heads, 3 * K + 2 * N);
    int64_t threads = threads_for(call, element_count(x_shape));
    int64_t matrices = K * whole_blocks(N) + N * whole_blocks(K);
    LinearAttention job = {
        .scan = scan_of(call, x_shape, state_shape),
        .tasks = least(rows, TASKS_PER_THREAD * threads),
        .heads = heads,
        .key_width = K,
        .scratch_size = rounded_up(matrices + 2 * K + N, LINE),
        .temperature = number(call, "temperature"),
        .epsilon = number(call, "epsilon"),
    };
    job.scratch = scratch_floats(call, job.tasks * heads * job.scratch_size);
    run_phases(threads, 1, job.tasks, linear_attention_task, &job);
}

static const Op LINEAR_ATTENTION = {
    "LinearAttention",
    linear_attention,
    .inputs = {"x: float", "state: float"},
    .constants = {"real: bool", "reset: bool"},
    .outputs = {"y: float", "last: float"},
    .attributes = {"temperature: float", "epsilon: float"},
};
