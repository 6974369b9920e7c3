/* What Python asks of the kernel. library.py mirrors these structs field by field.
 *
 * T steps, B rows, N units, S state width. Arrays are dense and time-major. */
#pragma once
#include <stdint.h>

enum Kind { RHN, LSTM, GRU, GRU_RESET_AFTER };

/* Units are handled in blocks of whole cache lines. The includer defines BLOCK. */
enum { LINE = 16, MAX_GATES = 4, MAX_CARRY = 4, SLICE = 256 };
enum { RUN = 8192, NORM_ROWS = 64, QUERIES = 48 };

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
    int64_t kind, steps, rows, units, stage_count, threads;
    int64_t parts;           /* S / N */
    int64_t projected_gates; /* P */
    int64_t saved_width;     /* V */
    int64_t kept;            /* T, or 2 if no backward pass will follow */
    double state_clip, gate_clip;
    const Stage *stages;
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

/* The routines below have one phase, and their structs start alike. Those that take an `error`,
 * the gradient of their output, put the gradient of their first input into `result`. */
typedef struct {
    int64_t threads, tasks;
} Routine;

/* c [rows, columns] = a [rows, depth] . b [depth, columns] + bias; a and b may be transposed. */
typedef struct {
    int64_t threads, tasks, rows, depth, columns, transpose_a, transpose_b;
    int64_t task_rows, task_columns; /* task_columns is a multiple of BLOCK. */
    const float *a, *b, *bias;
    float *c, *scratch; /* scratch is [tasks, task_rows + BLOCK, SLICE] if a is transposed */
} Matmul;

/* With `factors`, it reads `tops` and `totals`, and writes only the gradient. */
typedef struct {
    int64_t threads, tasks, classes, count;
    double spread;          /* the target probability of each wrong class */
    const float *logits;    /* [rows, classes] */
    const int32_t *targets; /* [rows] */
    const float *factors;   /* [rows] */
    float *gradient;        /* factor (softmax(logits) - the target probabilities) */
    float *tops;            /* the highest logit */
    float *totals;          /* the sum of exp(logit - the highest) */
    float *sums;            /* the sum of (logit - the highest) */
    int32_t *likeliest;     /* [rows, count] */
} Softmax;

/* An RMS norm has no bias, and so its sums are [tasks, width]. */
typedef struct {
    int64_t threads, tasks, rows, width;
    double epsilon;
    const float *x, *scale, *bias, *error;
    float *result, *sums; /* sums [tasks, 2, width]: of the gradients of scale and bias */
} Norm;

typedef struct {
    int64_t threads, tasks, size, approximate;
    const float *x, *error;
    float *result;
} Gelu;

/* Draws numbers `skip` to `skip + size`, and gives 0 for those below `rate` and else `kept`. */
typedef struct {
    int64_t threads, tasks, size, skip, seed, step;
    double rate, kept;
    float *result;
} Mask;

/* T queries, S keys and H heads. kernels/attention.py explains `real` and `back`. */
typedef struct {
    int64_t threads, tasks, rows, heads, queries, keys, key_width, value_width, scratch_size;
    double scale;
    const float *q, *k, *v; /* [B, T or S, H, width] */
    const uint8_t *real;    /* [B, S], or NULL */
    const int32_t *back;    /* [B, T], or NULL */
    const float *keep;      /* [B, H, T, S], or NULL */
    const float *error;
    float *result, *d_k, *d_v, *scratch;
} Attention;

typedef struct {
    int64_t threads, tasks, queries, keys, key_width, value_width;
    const float *q, *k, *v; /* [B, T or S, width] */
    const float *vector, *error;
    const uint8_t *real; /* [B, S] */
    float *result, *d_k, *d_v;
    float *d_vector, *scratch; /* [B, key_width] and [B, 2 S] */
} Additive;

/* Each head is [q | k | v], and q and k are two halves each. */
typedef struct {
    int64_t threads, tasks, rows, heads, width, half;
    const float *x, *sines, *cosines; /* [rows, heads, width], and [rows, half] twice */
    float *result;
} Rotary;

/* A window has `span` steps, of which the first lies `first` steps after its own. */
typedef struct {
    int64_t threads, tasks, rows, steps, width, outputs, span, first;
    const float *x, *matrix; /* [B, T, width] and [outputs, span, width] */
    const uint8_t *real;     /* [B, T] */
    const uint8_t *won;      /* [B, T, outputs]: where the maxima are */
    const float *shares;     /* [B, outputs]: the error that each of them gets */
    float *d_x, *d_matrix;
} Pooled;

typedef struct {
    int64_t threads, tasks, size, sums;
    double factor, rate, decay, beta_1, beta_2, epsilon;
    const float *gradient, *totals; /* training/averaging.py explains `totals` and the sums. */
    const float *const *before;     /* the weight, its two moments, and the sums */
    float *const *after;
} Adam;

/* A product of one row. With a `carry`, it is a stage of a cell. */
typedef struct {
    int64_t kind, stage, units, projected_gates;
    const Matmul *product;
    const float *projected;
    float *carry, *operand; /* [MAX_CARRY, N] and [N] */
} Link;

/* `last` is the symbol before the first. */
typedef struct {
    int64_t threads, tasks, steps, last, width, link_count, symbols, limit;
    double factor, share;
    const float *table, *bias, *uniform;
    const Link *links;
    float *input;   /* scratch [width], which the first link reads */
    uint64_t *keys; /* scratch [symbols] */
    int32_t *ids;
} Sample;

typedef struct {
    int64_t threads, tasks, rows, width;
    const float *x, *error; /* [rows, g | u] and [rows, width] */
    float *result;
} Swiglu;

typedef struct {
    int64_t threads, tasks, steps, taps, width;
    const float *x, *filters; /* [B, taps - 1 + T, width] and [taps, width] */
    const int32_t *back;      /* [B, T]: how many earlier steps each one sees */
    const float *error;
    float *result, *d_filters; /* d_filters is [B, taps, width] */
} ShortConv;

/* A linear recurrence. With an `error`, `last` receives the gradient of `state`. */
typedef struct {
    int64_t threads, tasks, steps, width;
    int64_t rows, heads, key_width, scratch_size; /* These and the doubles are for attention. */
    double temperature, epsilon;
    const float *x;              /* [B, T, z | c], or [B, T, heads, q | k | a | v | r] */
    const float *state;          /* [B, width], or [B, heads, key_width, width] */
    const uint8_t *real, *reset; /* [B, T]; only real steps are reset */
    const float *error, *d_last;
    float *result, *last, *scratch; /* scratch is [tasks, heads, scratch_size] */
} Scan;

enum Request {
    FORWARD, BACKWARD, MATMUL, SOFTMAX, NORM, GELU, MASK, ATTENTION, ADDITIVE, POOLED, ADAM, SAMPLE,
    ROTARY, RMS_NORM, SWIGLU, SHORT_CONV, MIN_GRU, LINEAR_ATTENTION
};

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }

static inline int64_t block_count(const Job *job) { return (job->units + BLOCK - 1) / BLOCK; }
