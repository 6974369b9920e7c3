/* Repeats a program over time. kernels/traced/program.py defines the operations.
 *
 * An instruction reads and writes columns of buffers [T or 1, B or 1, width]. A product is a phase
 * of its own, whose tasks share its columns. The instructions between two products form one phase,
 * whose tasks share the rows. */
#pragma once
#include "additive.h"
#include "product.h"
#include "routine.h"

/* kernels/traced/native.py lists these in the same order. */
enum Operation {
    DO_SPREAD, DO_ADD, DO_SUB, DO_MUL, DO_DIV, DO_GREATER, DO_GREATER_EQUAL, DO_SELECT, DO_SIGMOID,
    DO_TANH, DO_EXP, DO_LOG, DO_SQRT, DO_SOFTPLUS, DO_ERF, DO_SIGMOID_GRADIENT, DO_TANH_GRADIENT,
    DO_SUM, DO_MAX, DO_PRODUCT, DO_TRANSPOSED_PRODUCT, DO_ATTENTION, DO_ATTENTION_GRADIENT,
    OPERATION_COUNT
};

enum {
    MAX_OPERANDS = 3,
    ROWS_AT_ONCE = 4, /* So few rows of each value stay in the first cache. */
};

/* One row of the op's `code`. */
typedef struct {
    int32_t operation;
    int32_t table; /* The first that it reads. */
    struct {
        int32_t buffer, column, width;
    } spans[1 + MAX_OPERANDS]; /* The result and the operands. */
} Code;

/* Some columns of a buffer. A stride is zero if all steps or rows share their values. */
typedef struct {
    float *first;
    int64_t step_stride, row_stride, width;
} Span;

typedef struct {
    enum Operation operation;
    Span result, a, b, c;
    const float *matrix;
    float *packed;
    Additive attention;
} Instruction;

typedef struct {
    int64_t steps, rows, tasks, count, phase_count;
    bool reverse;
    Instruction *instructions;
    int64_t *phase_starts; /* The first instruction of each phase, and then `count`. */
} Program;

INLINE float *row_at(Span span, int64_t t, int64_t row) {
    return span.first + t * span.step_stride + row * span.row_stride;
}

INLINE bool is_product(const Instruction *in) {
    return in->operation == DO_PRODUCT || in->operation == DO_TRANSPOSED_PRODUCT;
}

/* Reads a vector of an operand. One of width 1 counts for every column. */
INLINE vec operand(const float *x, int64_t width, int64_t j) {
    return width == 1 ? x[0] - ZERO : load(x + j, width - j);
}

#define BY_LANE(function, x)                                             \
    ({                                                                   \
        vec lanes = x;                                                   \
        for (int i = 0; i < LANES; i++) lanes[i] = function(lanes[i]);   \
        lanes;                                                           \
    })

/* `exponential` clamps its argument, but a user's exp must still overflow and reach zero. */
INLINE vec full_exponential(vec x) {
    return any(clamp(x, 80.0f) != x) ? BY_LANE(expf, x) : exponential(x);
}

INLINE float softplus(float x) { return x > 0 ? x + log1pf(expf(-x)) : log1pf(expf(x)); }

static void run_elementwise(const Instruction *in, int64_t t, int64_t row) {
    const float *a = row_at(in->a, t, row), *b = row_at(in->b, t, row), *c = row_at(in->c, t, row);
    const int64_t a_width = in->a.width, b_width = in->b.width, c_width = in->c.width;
    const int64_t n = in->result.width;
    float *result = row_at(in->result, t, row);
#define A operand(a, a_width, j)
#define B operand(b, b_width, j)
#define C operand(c, c_width, j)
#define CASE(operation, value)                       \
    case operation:                                  \
        EACH(j, n) store(result + j, n - j, value);  \
        break;
    switch (in->operation) {
        CASE(DO_SPREAD, A)
        CASE(DO_ADD, A + B)
        CASE(DO_SUB, A - B)
        CASE(DO_MUL, A * B)
        CASE(DO_DIV, A / B)
        CASE(DO_GREATER, choose(A > B, ZERO + 1.0f, ZERO))
        CASE(DO_GREATER_EQUAL, choose(A >= B, ZERO + 1.0f, ZERO))
        CASE(DO_SELECT, choose(A > ZERO, B, C))
        CASE(DO_SIGMOID, sigmoid(A))
        CASE(DO_TANH, hyperbolic_tangent(A))
        CASE(DO_EXP, full_exponential(A))
        CASE(DO_LOG, BY_LANE(logf, A))
        CASE(DO_SQRT, BY_LANE(sqrtf, A))
        CASE(DO_SOFTPLUS, BY_LANE(softplus, A))
        CASE(DO_ERF, BY_LANE(erff, A))
        CASE(DO_SIGMOID_GRADIENT, B * A * (1.0f - A))
        CASE(DO_TANH_GRADIENT, B * (1.0f - A * A))
        default: break;
    }
#undef CASE
#undef C
#undef B
#undef A
}

static void run_reduction(const Instruction *in, int64_t t, int64_t row) {
    const float *x = row_at(in->a, t, row);
    float *result = row_at(in->result, t, row);
    int64_t n = in->a.width;
    if (in->operation == DO_SUM) {
        vec sum = ZERO;
        EACH(j, n) sum += load(x + j, n - j);
        *result = total(sum);
        return;
    }
    float top = x[0];
    for (int64_t j = 1; j < n; j++) top = x[j] > top ? x[j] : top;
    *result = top;
}

INLINE float dot_product(const float *a, const float *b, int64_t n) {
    vec sum = ZERO;
    EACH(i, n) sum += load(a + i, n - i) * load(b + i, n - i);
    return total(sum);
}

/* Is `additive_weights` for the energies query . key_j. */
static void dot_weights(const Additive *job, int64_t row, const float *query, float *weights) {
    int64_t n = job->key_width, size = job->keys;
    const uint8_t *real = job->real + row * size;
    float top = -__builtin_inff(), sum = 0;
    for (int64_t j = 0; j < size; j++) {
        weights[j] = real[j] ? dot_product(query, job->k + (row * size + j) * n, n) : 0;
        if (real[j] && weights[j] > top) top = weights[j];
    }
    EACH(j, size) store(weights + j, size - j, exponential(load(weights + j, size - j) - top));
    for (int64_t j = 0; j < size; j++) sum += real[j] ? weights[j] : 0;
    for (int64_t j = 0; j < size; j++) weights[j] = real[j] ? weights[j] / sum : 0;
}

/* Is `additive_task` for one query. The gradients of the tables are formed after the loop. */
static void run_attention(const Instruction *in, int64_t t, int64_t row) {
    const Additive *job = &in->attention;
    int64_t n = job->key_width, f = job->value_width, size = job->keys, first = row * size;
    const float *query = row_at(in->a, t, row), *error = row_at(in->b, t, row);
    const float *keys = job->k + first * n, *values = job->v + first * f;
    const uint8_t *real = job->real + first;
    float *weights = job->scratch + 2 * first, *slopes = weights + size;
    float *result = row_at(in->result, t, row);
    if (job->vector)
        additive_weights(job, row, query, weights);
    else
        dot_weights(job, row, query, weights);
    clear(result, in->result.width);
    if (in->operation == DO_ATTENTION) {
        for (int64_t j = 0; j < size; j++)
            if (real[j]) add_scaled(result, weights[j], values + j * f, f);
        return;
    }
    float mean = 0;
    for (int64_t j = 0; j < size; j++) {
        slopes[j] = real[j] ? dot_product(error, values + j * f, f) : 0;
        mean += weights[j] * slopes[j];
    }
    for (int64_t j = 0; j < size; j++) {
        if (!real[j]) continue;
        float d_energy = weights[j] * (slopes[j] - mean);
        if (!job->vector) {
            add_scaled(result, d_energy, keys + j * n, n);
            continue;
        }
        EACH(i, n) {
            vec h = hidden(query, keys + j * n, i, n);
            add(result + i, n - i, d_energy * load(job->vector + i, n - i) * (1.0f - h * h));
        }
    }
}

static void run_rows(const Instruction *in, int64_t t, int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; row++) {
        if (in->operation < DO_SUM)
            run_elementwise(in, t, row);
        else if (in->operation <= DO_MAX)
            run_reduction(in, t, row);
        else
            run_attention(in, t, row);
    }
}

/* Returns the first column of a task's share of a product, or the end of the share before it. */
INLINE int64_t share_start(const Program *program, const Instruction *in, int64_t task) {
    return parts_for(in->result.width, BLOCK) * task / program->tasks * BLOCK;
}

static void pack_share(const Program *program, const Instruction *in, int64_t task) {
    int64_t depth = in->a.width, width = in->result.width, end = share_start(program, in, task + 1);
    for (int64_t column = share_start(program, in, task); column < end; column += BLOCK) {
        float *panel = in->packed + column * depth;
        if (in->operation == DO_PRODUCT)
            pack(panel, in->matrix + column, depth, width - column, width, 1);
        else
            pack(panel, in->matrix + column * depth, depth, width - column, 1, depth);
    }
}

static void multiply_share(const Program *program, const Instruction *in, int64_t t, int64_t task) {
    int64_t depth = in->a.width, width = in->result.width, end = share_start(program, in, task + 1);
    int64_t groups = parts_for(program->rows, MAX_GROUP);
    const float *rows[MAX_GROUP];
    vec sums[MAX_GROUP][VECS];
    for (int64_t column = share_start(program, in, task); column < end; column += BLOCK)
        for (int64_t group = 0; group < groups; group++) {
            int64_t first = program->rows * group / groups;
            int64_t count = program->rows * (group + 1) / groups - first;
            for (int r = 0; r < count; r++) rows[r] = row_at(in->a, t, first + r);
            multiply(count, rows, in->packed + column * depth, depth, sums);
            for (int r = 0; r < count; r++)
                for (int64_t v = 0, j = column; v < VECS; v++, j += LANES)
                    store(row_at(in->result, t, first + r) + j, width - j, sums[r][v]);
        }
}

/* Phase 0 packs the matrices. */
static void program_task(const void *context, int64_t phase, int64_t task) {
    const Program *program = context;
    if (phase == 0) {
        for (int64_t i = 0; i < program->count; i++)
            if (is_product(&program->instructions[i]))
                pack_share(program, &program->instructions[i], task);
        return;
    }
    int64_t done = (phase - 1) / program->phase_count, part = (phase - 1) % program->phase_count;
    int64_t t = program->reverse ? program->steps - 1 - done : done;
    const Instruction *first = program->instructions + program->phase_starts[part];
    const Instruction *last = program->instructions + program->phase_starts[part + 1] - 1;
    if (is_product(first)) return multiply_share(program, first, t, task);
    int64_t end = program->rows * (task + 1) / program->tasks;
    for (int64_t row = program->rows * task / program->tasks; row < end; row += ROWS_AT_ONCE)
        for (const Instruction *in = first; in <= last; in++)
            run_rows(in, t, row, least(row + ROWS_AT_ONCE, end));
}

/* The buffers are the op's `given` tensors, its state, its results, and then scratch memory. */
typedef struct {
    int64_t count, given_count;
    Span *spans;
} Buffers;

static Span given_buffer(Call *call, const Program *program, int item) {
    Shape shape = shape_at(call, "given", item, 3);
    int64_t width = shape.sizes[2];
    int64_t steps = shape.sizes[0] == 1 ? 1 : program->steps;
    int64_t rows = shape.sizes[1] == 1 ? 1 : program->rows;
    float *first = (float *)input_at(call, "given", item, SHAPE(steps, rows, width));
    return (Span){first, steps == 1 ? 0 : rows * width, rows == 1 ? 0 : width, width};
}

static Buffers buffers_of(Call *call, const Program *program) {
    int64_t steps = program->steps, rows = program->rows;
    int64_t given_count = integer(call, "given_count"), state_count = integer(call, "state_count");
    int64_t result_count = integer(call, "result_count");
    int64_t width_count = most(shape_of(call, "widths", 1).sizes[0], result_count);
    const int32_t *widths = input(call, "widths", SHAPE(width_count));
    Buffers buffers = {given_count + state_count + width_count, given_count};
    Span *next = buffers.spans = scratch(call, buffers.count * sizeof(Span));
    for (int i = 0; i < given_count; i++) *next++ = given_buffer(call, program, i);
    for (int i = 0; i < state_count; i++) {
        int64_t width = shape_at(call, "state", i, 2).sizes[1];
        const float *state = input_at(call, "state", i, SHAPE(rows, width));
        float *last = output_at(call, "last", i, SHAPE(rows, width));
        copy(last, state, rows * width);
        *next++ = (Span){last, 0, width, width};
    }
    for (int i = 0; i < width_count; i++) {
        int64_t width = widths[i], stride = rounded_up(width, LINE);
        if (width < 1) refuse(call, "`widths` must be positive");
        if (i < result_count) {
            float *result = output_at(call, "results", i, SHAPE(steps, rows, width));
            *next++ = (Span){result, rows * width, width, width};
        } else {
            *next++ = (Span){scratch_floats(call, rows * stride), 0, stride, width};
        }
    }
    return buffers;
}

static Span span_of(Call *call, const Buffers *buffers, const Code *code, int index) {
    int64_t buffer = code->spans[index].buffer, column = code->spans[index].column;
    int64_t width = code->spans[index].width, lowest = index == 0 ? buffers->given_count : 0;
    if (buffer < lowest || buffer >= buffers->count) refuse(call, "`code` names a wrong buffer");
    Span span = buffers->spans[buffer];
    if (column < 0 || width < 1 || column + width > span.width)
        refuse(call, "`code` names columns beyond the %" PRId64 " of a buffer", span.width);
    span.first += column;
    span.width = width;
    return span;
}

static void check_tables(Call *call, int64_t first, int64_t count) {
    if (first < 0 || first + count > integer(call, "table_count"))
        refuse(call, "`code` names a wrong table");
}

/* The tables are the keys, the values, the vector and the mask. Dot attention has no vector. */
static Additive attention_of(Call *call, const Instruction *in, int64_t rows, int table) {
    check_tables(call, table, 4);
    Additive job = {.keys = shape_at(call, "tables", table, 3).sizes[1], .key_width = in->a.width};
    job.value_width = in->operation == DO_ATTENTION ? in->result.width : in->b.width;
    if (in->operation == DO_ATTENTION_GRADIENT && in->result.width != job.key_width)
        refuse(call, "`code` gives a query's gradient another width than the query");
    job.k = input_at(call, "tables", table, SHAPE(rows, job.keys, job.key_width));
    job.v = input_at(call, "tables", table + 1, SHAPE(rows, job.keys, job.value_width));
    job.vector = optional_input_at(call, "tables", table + 2, SHAPE(job.key_width, 1));
    const float *mask = input_at(call, "tables", table + 3, SHAPE(rows, job.keys));
    uint8_t *real = scratch(call, rows * job.keys);
    for (int64_t i = 0; i < rows * job.keys; i++) real[i] = mask[i] > 0;
    job.real = real;
    job.scratch = scratch_floats(call, rows * 2 * job.keys);
    return job;
}

static Instruction instruction_of(Call *call, const Buffers *buffers, const Code *code, int64_t rows) {
    if (code->operation < 0 || code->operation >= OPERATION_COUNT)
        refuse(call, "`code` names a wrong operation");
    Instruction in = {code->operation};
    Span *spans[] = {&in.result, &in.a, &in.b, &in.c};
    for (int i = 0; i <= MAX_OPERANDS; i++) {
        *spans[i] = span_of(call, buffers, code, i);
        if (in.operation < DO_SUM && spans[i]->width != 1 && spans[i]->width != in.result.width)
            refuse(call, "`code` joins the widths %" PRId64 " and %" PRId64,
                   spans[i]->width, in.result.width);
    }
    if (is_product(&in)) {
        int64_t depth = in.a.width, width = in.result.width;
        Shape shape = in.operation == DO_PRODUCT ? SHAPE(depth, width) : SHAPE(width, depth);
        check_tables(call, code->table, 1);
        in.matrix = input_at(call, "tables", code->table, shape);
        in.packed = scratch_floats(call, depth * whole_blocks(width));
    } else if (in.operation >= DO_ATTENTION) {
        in.attention = attention_of(call, &in, rows, code->table);
    }
    return in;
}

static void run_program(Call *call) {
    Shape mask_shape = shape_of(call, "mask", 2);
    Program program = {
        .steps = mask_shape.sizes[0],
        .rows = mask_shape.sizes[1],
        .count = shape_of(call, "code", 2).sizes[0],
        .reverse = integer(call, "reverse"),
    };
    const Code *code = input(call, "code", SHAPE(program.count, sizeof(Code) / sizeof(int32_t)));
    Buffers buffers = buffers_of(call, &program);
    program.instructions = scratch(call, program.count * sizeof(Instruction));
    program.phase_starts = scratch(call, (program.count + 1) * sizeof(int64_t));
    int64_t work = 0; /* For each row and step. */
    for (int64_t i = 0; i < program.count; i++) {
        Instruction *in = &program.instructions[i];
        *in = instruction_of(call, &buffers, &code[i], program.rows);
        if (i == 0 || is_product(in) || is_product(in - 1))
            program.phase_starts[program.phase_count++] = i;
        work += in->result.width * (is_product(in) ? in->a.width / SMALL_PRODUCTS_SPEEDUP : 1);
    }
    program.phase_starts[program.phase_count] = program.count;
    int64_t threads = threads_for(call, work * program.rows / most(program.phase_count, 1));
    program.tasks = threads * TASKS_PER_THREAD;
    run_phases(threads, 1 + program.steps * program.phase_count, program.tasks, program_task, &program);
}

static const Op PROGRAM = {
    "Program",
    run_program,
    .constants = {"code: int32", "widths: int32", "mask: bool", "given: given_count * float",
                  "state: state_count * float", "tables: table_count * float"},
    .outputs = {"last: state_count * float", "results: result_count * float"},
    .attributes = {"given_count: int >= 0", "state_count: int >= 0", "table_count: int >= 0",
                   "result_count: int >= 0", "reverse: bool"},
};
