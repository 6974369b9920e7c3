/* How a routine becomes a TensorFlow op, and how it gets at its tensors and attributes.
 *
 * A routine names the shape that it expects of each input. If that is wrong, or memory runs out,
 * the function here does not return, and the op fails with a TensorFlow error. */
#pragma once
#include <stdbool.h>
#include <stdint.h>

enum { MAX_SPECS = 12, MAX_RANK = 8, ANY_RANK = -1 };

/* One run of an op. */
typedef struct Call Call;

/* The lists hold specs as TensorFlow writes them: "x: float", or "xs: count * float" for a list.
 *
 * With `inputs`, a second op, NAME + "Gradient", gives their gradients. The same routine runs it.
 *
 *     NAME:          inputs, constants                     -> outputs, records
 *     NAMEGradient:  inputs, constants, records, d_outputs -> d_inputs
 */
typedef struct {
    const char *name;
    void (*run)(Call *call);
    const char *inputs[MAX_SPECS];
    const char *constants[MAX_SPECS]; /* Inputs without a gradient. */
    const char *outputs[MAX_SPECS];
    const char *records[MAX_SPECS]; /* Outputs without a gradient. */
    const char *attributes[MAX_SPECS];
} Op;

typedef struct {
    int rank;
    int64_t sizes[MAX_RANK];
} Shape;

#define SHAPE(...) ((Shape){sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), {__VA_ARGS__}})
#define SCALAR ((Shape){0})

static inline int64_t element_count(Shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= shape.sizes[axis];
    return count;
}

static inline int64_t last_size(Shape shape) { return shape.sizes[shape.rank - 1]; }

static inline Shape with_last_size(Shape shape, int64_t size) {
    shape.sizes[shape.rank - 1] = size;
    return shape;
}

static inline Shape without_last_axis(Shape shape) {
    shape.rank--;
    return shape;
}

#pragma GCC visibility push(hidden)

bool is_gradient(const Call *call);

/* These read attributes. A bool counts as an integer. */
int64_t integer(Call *call, const char *name);
float number(Call *call, const char *name);
const char *text(Call *call, const char *name);

/* Returns how many threads repay waking them, for so many simple operations. */
int64_t threads_for(Call *call, int64_t work);

/* Returns the shape of an input. ANY_RANK accepts all but a scalar. */
Shape shape_of(Call *call, const char *name, int rank);
const void *input(Call *call, const char *name, Shape shape);
void *output(Call *call, const char *name, Shape shape);

/* An optional input is left out by giving a scalar. It then reads as NULL. */
bool is_given(Call *call, const char *name);
const void *optional_input(Call *call, const char *name, Shape shape);

/* These are the same for one item of a list. */
Shape shape_at(Call *call, const char *name, int item, int rank);
const void *input_at(Call *call, const char *name, int item, Shape shape);
const void *optional_input_at(Call *call, const char *name, int item, Shape shape);
void *output_at(Call *call, const char *name, int item, Shape shape);

/* Returns the values of a float32 variable, to be changed in place, and sets its shape. */
float *variable(Call *call, const char *name, bool by_rows, Shape *shape);

/* Returns uninitialised memory that starts on a cache line, and lasts until the call ends. */
void *scratch(Call *call, int64_t bytes);

/* Returns memory for something made from an input, which lasts for as long as this node gets the
 * same tensor, or NULL. With `is_new`, the routine has to fill it. A node has only one such. */
void *kept_with(Call *call, const char *name, int64_t bytes, bool *is_new);

void expect_shape(Call *call, const char *name, Shape found, Shape expected);
__attribute__((noreturn, format(printf, 2, 3))) void refuse(Call *call, const char *format, ...);

#pragma GCC visibility pop

static inline float *scratch_floats(Call *call, int64_t count) {
    return scratch(call, count * sizeof(float));
}
