/* Dropout, with masks from Philox-4x32-10 (Salmon et al., 2011), with the bits that TensorFlow's
 * stateless_uniform draws. A task is a run of RUN values. */
#pragma once
#include "routine.h"

/* Only the low half of each lane counts. */
typedef uint64_t wide __attribute__((vector_size(4 * LANES)));
enum { WIDE = LANES / 2, GROUPS = 3, DRAWN = 4 * WIDE * GROUPS };

/* Compilers do not find the instruction that multiplies the low halves. */
INLINE wide low_product(wide x, uint64_t factor) {
#ifdef LOW_PRODUCT
    return LOW_PRODUCT(x, (wide){0} + factor);
#else
    return (x & 0xFFFFFFFF) * factor;
#endif
}

INLINE void philox(wide x[][4], const int groups, uint64_t low, uint64_t high) {
    for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85)
        for (int i = 0; i < groups; i++) {
            wide a = low_product(x[i][0], 0xD2511F53), b = low_product(x[i][2], 0xCD9E8D57);
            x[i][0] = b >> 32 ^ x[i][1] ^ low, x[i][1] = b;
            x[i][2] = a >> 32 ^ x[i][3] ^ high, x[i][3] = a;
        }
}

/* An endless mask. A number below `rate` gives 0, and any other `kept`. */
typedef struct {
    uint64_t key[2], counter[2]; /* `counter` is the upper half of Philox's. */
    float rate, kept;
} Stream;

static Stream stream_of(uint64_t seed, uint64_t step, float rate, float share) {
    wide x[1][4] = {{{seed}, {seed >> 32}, {step}, {step >> 32}}};
    philox(x, 1, 0x3EC8F720, 0x02461E29);
    return (Stream){{x[0][0][0], x[0][1][0]}, {x[0][2][0], x[0][3][0]}, rate, 1 / share};
}

/* Writes `count` values of the mask, from the one numbered `first` on. */
static void draw_mask(float *to, const Stream *stream, int64_t first, int64_t count) {
    const float rate = stream->rate, kept = stream->kept;
    wide lanes;
    for (int i = 0; i < WIDE; i++) lanes[i] = i;
    for (int64_t done = 0; done < count;) {
        uint64_t at = (uint64_t)first + done;
        wide x[GROUPS][4];
        for (int i = 0; i < GROUPS; i++) {
            x[i][0] = lanes + (at / 4 + i * WIDE);
            x[i][1] = x[i][0] >> 32;
            x[i][2] = (wide){0} + stream->counter[0];
            x[i][3] = (wide){0} + stream->counter[1];
        }
        philox(x, GROUPS, stream->key[0], stream->key[1]);
        uint64_t pairs[GROUPS][WIDE][2];
        for (int i = 0; i < GROUPS; i++)
            for (int j = 0; j < 2; j++) {
                wide bits = (x[i][2 * j] & 0x7FFFFF) | (x[i][2 * j + 1] & 0x7FFFFF) << 32;
                vec uniform = (vec)(bits | 0x3F8000003F800000) - 1.0f;
                wide values = (wide)choose(uniform >= rate, ZERO + kept, ZERO);
                for (int lane = 0; lane < WIDE; lane++) pairs[i][lane][j] = values[lane];
            }
        int64_t drawn = least(DRAWN - at % 4, count - done);
        copy(to + done, (float *)pairs + at % 4, drawn);
        done += drawn;
    }
}

/* The inputs and attributes that name a mask, as a MaskKey of kernels/masks.py does. `share` is
 * 1 - rate, rounded only once. */
#define MASK_CONSTANTS "step: int64", "first_row: int32"
#define MASK_ATTRIBUTES "seed: int", "rate: float", "share: float"

/* Returns the stream of an op's key, `later` steps on. */
static Stream stream_for(Call *call, uint64_t later) {
    uint64_t step = *(const int64_t *)input(call, "step", SCALAR);
    return stream_of(integer(call, "seed"), step + later, number(call, "rate"), number(call, "share"));
}

static int64_t first_row_for(Call *call) {
    return *(const int32_t *)input(call, "first_row", SCALAR);
}

/* result = x mask + residual, where x and the residual may be NULL. */
typedef struct {
    Stream stream;
    int64_t first, size;
    const float *x, *residual;
    float *result;
} Dropout;

static void dropout_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Dropout job = *(const Dropout *)context;
    int64_t begin = task * RUN, end = least(begin + RUN, job.size);
    draw_mask(job.result + begin, &job.stream, job.first + begin, end - begin);
    for (int64_t j = begin; job.x && j < end; j += LANES) {
        vec residual = job.residual ? load(job.residual + j, end - j) : ZERO;
        store(job.result + j, end - j, load(job.x + j, end - j) * load(job.result + j, end - j) + residual);
    }
}

static void run_dropout(Call *call, Shape shape, const float *x, const float *residual) {
    Dropout job = {.stream = stream_for(call, 0), .x = x, .residual = residual};
    job.result = output(call, "y", shape);
    job.size = element_count(shape);
    if (job.size) job.first = first_row_for(call) * (job.size / shape.sizes[0]);
    run_tasks(call, job.size, parts_for(job.size, RUN), dropout_task, &job);
}

static void dropout(Call *call) {
    Shape shape = shape_of(call, "x", ANY_RANK);
    run_dropout(call, shape, input(call, "x", shape), optional_input(call, "residual", shape));
}

static const Op DROPOUT = {
    "Dropout",
    dropout,
    .constants = {"x: float", "residual: float", MASK_CONSTANTS},
    .outputs = {"y: float"},
    .attributes = {MASK_ATTRIBUTES},
};

static void dropout_mask(Call *call) {
    int64_t rank = last_size(shape_of(call, "sizes", 1));
    if (rank < 1 || rank > MAX_RANK) refuse(call, "a mask cannot have %" PRId64 " axes", rank);
    const int32_t *sizes = input(call, "sizes", SHAPE(rank));
    Shape shape = {rank};
    for (int axis = 0; axis < rank; axis++) shape.sizes[axis] = sizes[axis];
    run_dropout(call, shape, NULL, NULL);
}

static const Op DROPOUT_MASK = {
    "DropoutMask",
    dropout_mask,
    .constants = {"sizes: int32", MASK_CONSTANTS},
    .outputs = {"y: float"},
    .attributes = {MASK_ATTRIBUTES},
};
