/* Softmax attention and its gradient. A task is a run of groups, counted through all rows. The
 * heads of a group share their keys and values.
 *
 * Only the weights of QUERIES queries exist at a time, and the backward pass forms them again.
 * Dropout has the masks that kernels/attention.py draws, one for each `block` of queries. */
#pragma once
#include "dropout.h"
#include "product.h"

enum { QUERIES = 48 };

/* Vectors [B, steps, H, ...] that lie `stride` floats apart, and the place of their gradient. */
typedef struct {
    const float *values;
    float *gradient;
    int64_t stride;
} Vectors;

/* T queries, S keys and H heads. `View` in kernels/attention.py explains the fields that it has. */
typedef struct {
    int64_t tasks, rows, heads, groups, queries, keys, key_width, value_width;
    float scale;
    Vectors q, k, v;
    const uint8_t *real;         /* [B, S], or NULL */
    const int32_t *back, *ahead; /* [B, T], or NULL */
    int64_t window, max_distance;
    const float *bias; /* [B, H, 2 max_distance + 1], or NULL */
    float *d_bias;
    const Stream *masks; /* One for each block of queries, or NULL. */
    int64_t block, first_row;
    const float *error;
    float *y;
    float *scratch;
    int64_t scratch_size;
} Attention;

/* One head of one row. */
typedef struct {
    const Attention *job;
    int64_t row, head;
    int64_t size; /* The number of keys, rounded up to whole blocks. */
} Head;

/* Returns the place of the head's step t, in an array of `steps` steps. */
INLINE int64_t offset(Head h, int64_t steps, int64_t t, int64_t stride) {
    return ((h.row * steps + t) * h.job->heads + h.head) * stride;
}

/* The same for the first key or value of the head's group. */
INLINE int64_t group_offset(Head h, int64_t stride) {
    return (h.row * h.job->keys * h.job->groups + h.head * h.job->groups / h.job->heads) * stride;
}

INLINE int64_t own_key(const Attention *job, int64_t t) { return job->keys - job->queries + t; }

/* Query t sees no key before the first of these, and none from the second on. */
INLINE int64_t first_seen(Head h, int64_t t) {
    if (!h.job->back) return 0;
    return most(own_key(h.job, t) - most(h.job->back[h.row * h.job->queries + t], 0), 0);
}

INLINE int64_t end_seen(Head h, int64_t t) {
    if (!h.job->back) return h.job->keys;
    int64_t ahead = h.job->ahead ? most(h.job->ahead[h.row * h.job->queries + t], 0) : 0;
    return least(own_key(h.job, t) + 1 + ahead, h.job->keys);
}

/* A head's biases are laid out as one line, which has that of query t and key j at T - t + j. */
INLINE int64_t line_length(const Attention *job) { return job->queries + whole_blocks(job->keys); }

/* Returns the place in `bias` that a place in the line stands for. */
INLINE int64_t bias_place(Head h, int64_t place) {
    int64_t limit = h.job->max_distance, distance = place - h.job->keys;
    return (h.row * h.job->heads + h.head) * (2 * limit + 1) + limit + most(-limit, least(distance, limit));
}

/* Turns query t's energies from `low` to `high` into weights. `places` has each real key's
 * number, and -1 for the others. */
INLINE void weigh(Head h, int64_t t, float *x, const float *places, int64_t low, int64_t high) {
    int32_t first = first_seen(h, t), end = end_seen(h, t);
    vec tops = ZERO - 1e30f, sum = ZERO;
#define SEEN(j) (((ivec)load(places + j, LANES) >= first) & ((ivec)load(places + j, LANES) < end))
    for (int64_t j = low; j < high; j += LANES) {
        vec value = load(x + j, LANES);
        tops = choose(SEEN(j) & (value > tops), value, tops);
    }
    float top = highest(tops), scale = h.job->scale;
    for (int64_t j = low; j < high; j += LANES) {
        vec weight = choose(SEEN(j), exponential((load(x + j, LANES) - top) * scale), ZERO);
        store(x + j, LANES, weight);
        sum += weight;
    }
#undef SEEN
    float all = total(sum), factor = all == 0 ? 0 : 1 / all;
    for (int64_t j = low; j < high; j += LANES) store(x + j, LANES, load(x + j, LANES) * factor);
}

/* Draws the mask of `count` queries of one block, from t on. Key j of query t + r is at
 * `to`[r stride + j], where the stride is returned. Keys that the block cannot see get any value. */
static int64_t draw_keep(Head h, int64_t t, int64_t count, float *to) {
    const Attention *job = h.job;
    int64_t T = job->queries, S = job->keys;
    int64_t block_start = t - t % job->block, block_size = least(job->block, T - block_start);
    int64_t first_key = 0, end_key = S;
    if (job->back && T > job->block) {
        int64_t reach = job->window ? job->window - 1 : S;
        first_key = most(own_key(job, block_start) - reach, 0);
        end_key = least(own_key(job, block_start + block_size) + (job->ahead ? reach : 0), S);
    }
    int64_t stride = end_key - first_key;
    int64_t head = (job->first_row + h.row) * job->heads + h.head;
    int64_t first = (head * block_size + t - block_start) * stride;
    clear(to, first_key);
    draw_mask(to + first_key, &job->masks[t / job->block], first, count * stride);
    clear(to + first_key + count * stride, LANES);
    return stride;
}

/* Applies dropout to a query's weights. With `d`, turns their gradient into the energies'. */
INLINE void drop_and_derive(float *weights, float *d, const float *keep, float scale, int64_t low,
                            int64_t high) {
#define KEEP(j) (keep ? load(keep + j, LANES) : ZERO + 1)
    vec sum = ZERO;
    for (int64_t j = low; d && j < high; j += LANES)
        sum += load(weights + j, LANES) * load(d + j, LANES) * KEEP(j);
    float mean = total(sum);
    for (int64_t j = low; j < high; j += LANES) {
        vec weight = load(weights + j, LANES), kept = KEEP(j);
        if (d) store(d + j, LANES, weight * (load(d + j, LANES) * kept - mean) * scale);
        store(weights + j, LANES, weight * kept);
    }
#undef KEEP
}

/* Returns the floats that `attend_head` lays out in its scratch space. */
static int64_t attention_scratch_size(const Attention *job) {
    int64_t keys = whole_blocks(job->keys);
    int64_t width = whole_blocks(most(job->key_width, job->value_width));
    return keys * (2 + 3 * QUERIES + 3 * width) + QUERIES * width + BLOCK +
           2 * whole_blocks(line_length(job));
}

/* A group's later heads find its keys and values packed in the scratch space. */
static void attend_head(Head h, float *scratch, bool starts_group) {
    const Attention *job = h.job;
    int64_t K = job->key_width, V = job->value_width, filled = 0;
    int64_t q_step = job->heads * job->q.stride, k_step = job->groups * job->k.stride;
    int64_t v_step = job->groups * job->v.stride, y_step = job->heads * V;
    int64_t k_at = group_offset(h, job->k.stride), v_at = group_offset(h, job->v.stride);
    float *line = scratch;
    float *d_line = line + whole_blocks(line_length(job));
    float *places = d_line + whole_blocks(line_length(job));
    float *weights = places + h.size;
    float *d = weights + QUERIES * h.size;
    float *keep = d + QUERIES * h.size;
    float *turned_k = keep + (QUERIES + 1) * h.size + BLOCK;
    for (int64_t j = 0; j < h.size; j++) {
        bool is_real = j < job->keys && (!job->real || job->real[h.row * job->keys + j]);
        int32_t place = is_real ? j : -1;
        memcpy(places + j, &place, sizeof place);
        if (is_real) filled = j + 1;
    }
    /* The energies are scaled only after the bias has been added. */
    for (int64_t i = 0; job->bias && i < line_length(job); i++) {
        line[i] = job->bias[bias_place(h, i)] / job->scale;
        d_line[i] = 0;
    }
    float *v = turned_k + K * whole_blocks(filled);
    float *k = v + V * whole_blocks(filled), *own = k + filled * whole_blocks(K); /* For the gradient. */
    if (starts_group) pack_all(turned_k, job->k.values + k_at, K, filled, 1, k_step);
    if (starts_group && job->error) {
        pack_all(v, job->v.values + v_at, V, filled, 1, v_step);
        pack_all(k, job->k.values + k_at, filled, K, k_step, 1);
        for (int64_t j = 0; j < job->keys; j++) {
            EACH(i, K) store(job->k.gradient + k_at + j * k_step + i, K - i, ZERO);
            EACH(i, V) store(job->v.gradient + v_at + j * v_step + i, V - i, ZERO);
        }
    } else if (starts_group) {
        pack_all(v, job->v.values + v_at, filled, V, v_step, 1);
    }
    for (int64_t t = 0, count; t < job->queries; t += count) {
        count = least(least(QUERIES, job->queries - t), job->block - t % job->block);
        int64_t q_at = offset(h, job->queries, t, job->q.stride), y_at = offset(h, job->queries, t, V);
        int64_t high = 0;
        for (int64_t r = 0; r < count; r++) high = most(high, least(end_seen(h, t + r), filled));
        int64_t low = high;
        for (int64_t r = 0; r < count; r++) low = least(low, first_seen(h, t + r));
        low -= low % BLOCK;
        int64_t seen = high - low, wide = whole_blocks(seen);
        int64_t keep_stride = job->masks ? draw_keep(h, t, count, keep) : 0;
        Strided q = {(float *)job->q.values + q_at, q_step, 1}, w = {weights + low, h.size, 1};
        Strided dw = {d + low, h.size, 1};
        panel_product(w, q, turned_k + low * K, K, count, K, wide);
        if (job->error) {
            Strided error = {(float *)job->error + y_at, y_step, 1};
            panel_product(dw, error, v + low * V, V, count, V, wide);
        }
        for (int64_t r = 0; r < count; r++) {
            int64_t in_line = job->queries - (t + r) + low;
            if (job->bias) add_scaled(w.at + r * h.size, 1, line + in_line, seen);
            weigh(h, t + r, weights + r * h.size, places, low, high);
            float *errors = job->error ? d + r * h.size : NULL;
            const float *kept = job->masks ? keep + r * keep_stride : NULL;
            if (errors || kept) drop_and_derive(weights + r * h.size, errors, kept, job->scale, low, high);
            if (errors && job->bias) add_scaled(d_line + in_line, 1, errors + low, seen);
        }
        if (!job->error) {
            Strided y = {job->y + y_at, y_step, 1};
            panel_product(y, w, v + low * BLOCK, filled, count, seen, V);
            continue;
        }
        Strided d_q = {job->q.gradient + q_at, q_step, 1};
        Strided d_k = {job->k.gradient + k_at + low * k_step, k_step, 1};
        Strided d_v = {job->v.gradient + v_at + low * v_step, v_step, 1};
        panel_product(d_q, dw, k + low * BLOCK, filled, count, seen, K);
        pack_all(own, q.at, count, K, q_step, 1);
        add_turned_product(d_k, dw, own, seen, count, K);
        pack_all(own, job->error + y_at, count, V, y_step, 1);
        add_turned_product(d_v, w, own, seen, count, V);
    }
    for (int64_t i = 0; job->d_bias && i < line_length(job); i++)
        job->d_bias[bias_place(h, i)] += d_line[i] / job->scale;
}

static void attention_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Attention *job = context;
    int64_t all = job->rows * job->groups, group_size = job->heads / job->groups;
    for (int64_t n = all * task / job->tasks; n < all * (task + 1) / job->tasks; n++)
        for (int64_t i = 0; i < group_size; i++) {
            Head h = {job, n / job->groups, n % job->groups * group_size + i, whole_blocks(job->keys)};
            attend_head(h, job->scratch + task * job->scratch_size, i == 0);
        }
}

/* Reads one of the three inputs. If it is left out, it follows `before`, of `width`, in each head. */
static Vectors vectors_of(Call *call, const char *name, const char *d_name, Shape shape,
                          const Vectors *before, int64_t width) {
    Vectors vectors;
    if (before && !is_given(call, name)) {
        vectors = *before;
        vectors.values += width;
        if (!is_gradient(call)) return vectors;
        vectors.gradient += width;
        *(float *)output(call, d_name, SCALAR) = 0;
        return vectors;
    }
    vectors.values = input(call, name, shape);
    vectors.gradient = is_gradient(call) ? output(call, d_name, shape) : NULL;
    vectors.stride = last_size(shape);
    return vectors;
}

static void read_vectors(Call *call, Attention *job) {
    int64_t K = job->key_width, V = job->value_width;
    int64_t k_stride = is_given(call, "values") ? K : K + V;
    int64_t q_stride = is_given(call, "keys") ? K : K + k_stride;
    Shape q_shape = SHAPE(job->rows, job->queries, job->heads, q_stride);
    Shape k_shape = SHAPE(job->rows, job->keys, job->groups, k_stride);
    job->q = vectors_of(call, "queries", "d_queries", q_shape, NULL, 0);
    job->k = vectors_of(call, "keys", "d_keys", k_shape, &job->q, K);
    job->v = vectors_of(call, "values", "d_values", with_last_size(k_shape, V), &job->k, K);
}

static void read_view(Call *call, Attention *job) {
    job->real = optional_input(call, "real", SHAPE(job->rows, job->keys));
    job->back = optional_input(call, "back", SHAPE(job->rows, job->queries));
    job->window = integer(call, "window");
    job->ahead = optional_input(call, "ahead", SHAPE(job->rows, job->queries));
    if (job->back && job->keys < job->queries)
        refuse(call, "%" PRId64 " queries have only %" PRId64 " keys", job->queries, job->keys);
}

static void read_bias(Call *call, Attention *job) {
    if (!is_given(call, "bias")) {
        if (is_gradient(call)) *(float *)output(call, "d_bias", SCALAR) = 0;
        return;
    }
    job->max_distance = last_size(shape_of(call, "bias", 3)) / 2;
    Shape shape = SHAPE(job->rows, job->heads, 2 * job->max_distance + 1);
    job->bias = input(call, "bias", shape);
    if (!is_gradient(call)) return;
    job->d_bias = output(call, "d_bias", shape);
    clear(job->d_bias, element_count(shape));
}

static void read_masks(Call *call, Attention *job) {
    job->block = integer(call, "block");
    if (number(call, "rate") == 0) return;
    int64_t blocks = parts_for(job->queries, job->block);
    Stream *masks = scratch(call, blocks * sizeof(Stream));
    for (int64_t block = 0; block < blocks; block++)
        masks[block] = stream_for(call, block * (uint64_t)integer(call, "steps_per_block"));
    job->masks = masks;
    job->first_row = first_row_for(call);
}

static void attention(Call *call) {
    Shape q_shape = shape_of(call, "queries", 4);
    Shape k_shape = is_given(call, "keys") ? shape_of(call, "keys", 4) : q_shape;
    Attention job = {
        .rows = q_shape.sizes[0],
        .queries = q_shape.sizes[1],
        .heads = q_shape.sizes[2],
        .groups = k_shape.sizes[2],
        .keys = k_shape.sizes[1],
        .key_width = integer(call, "key_width"),
        .value_width = integer(call, "value_width"),
    };
    if (job.groups < 1 || job.heads < job.groups || job.heads % job.groups)
        refuse(call, "%" PRId64 " heads cannot form %" PRId64 " groups", job.heads, job.groups);
    job.scale = 1 / sqrt(job.key_width);
    read_vectors(call, &job);
    read_view(call, &job);
    read_bias(call, &job);
    read_masks(call, &job);
    Shape y_shape = with_last_size(q_shape, job.value_width);
    if (is_gradient(call))
        job.error = input(call, "d_y", y_shape);
    else
        job.y = output(call, "y", y_shape);
    int64_t work = job.rows * job.heads * most(job.queries, MIN_COSTED_ROWS) * job.keys * job.key_width;
    int64_t threads = threads_for(call, work / SMALL_PRODUCTS_SPEEDUP);
    job.tasks = least(job.rows * job.groups, TASKS_PER_THREAD * threads);
    job.scratch_size = attention_scratch_size(&job);
    job.scratch = scratch_floats(call, job.tasks * job.scratch_size);
    run_phases(threads, 1, job.tasks, attention_task, &job);
}

static const Op ATTENTION = {
    "Attention",
    attention,
    .inputs = {"queries: float", "keys: float", "values: float", "bias: float"},
    .constants = {"real: bool", "back: int32", "ahead: int32", MASK_CONSTANTS},
    .outputs = {"y: float"},
    .attributes = {"key_width: int >= 1", "value_width: int >= 1", "window: int >= 0",
                   "block: int >= 1", "steps_per_block: int", MASK_ATTRIBUTES},
};
