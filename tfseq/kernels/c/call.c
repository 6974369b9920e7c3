/* Runs a node once, and gives its routine the functions of op.h. */
#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "node.h"

enum { LINE_BYTES = 64, MAX_MESSAGE = 512, MAX_SHAPE_TEXT = 24 * MAX_RANK };

/* A thread gets at least this many operations. With fewer, waiting for it costs more. */
enum { WORK_PER_THREAD = 40000 };

/* A tensor or a block of scratch memory, which is let go when the call ends. */
typedef struct Held {
    struct Held *next;
    TF_Tensor *tensor;
    void *memory;
} Held;

struct Call {
    Node *node;
    TF_OpKernelContext *context;
    TF_Status *status;
    Held *held;
    bool uses_kept;
    jmp_buf failed;
};

static __attribute__((noreturn)) void fail(Call *call, int code, const char *message) {
    tf.SetStatus(call->status, code, message);
    longjmp(call->failed, 1);
}

void refuse(Call *call, const char *format, ...) {
    char message[MAX_MESSAGE];
    va_list values;
    va_start(values, format);
    vsnprintf(message, sizeof message, format, values);
    va_end(values);
    fail(call, TF_INVALID_ARGUMENT, message);
}

static void check_status(Call *call) {
    if (tf.GetCode(call->status) != TF_OK) longjmp(call->failed, 1);
}

static Held *new_holder(Call *call) {
    Held *held = calloc(1, sizeof(Held));
    if (!held) fail(call, TF_RESOURCE_EXHAUSTED, "OOM in the native kernel");
    held->next = call->held;
    call->held = held;
    return held;
}

void *scratch(Call *call, int64_t bytes) {
    Held *held = new_holder(call);
    if (posix_memalign(&held->memory, LINE_BYTES, bytes))
        fail(call, TF_RESOURCE_EXHAUSTED, "OOM when allocating the native kernel's scratch memory");
    return held->memory;
}

const Field *find_field(const Fields *fields, const char *name) {
    for (int i = 0; i < fields->count; i++)
        if (!strcmp(fields->fields[i].name, name)) return &fields->fields[i];
    return NULL;
}

static const Field *field(Call *call, const Fields *fields, const char *name) {
    const Field *found = find_field(fields, name);
    if (!found) refuse(call, "the op %s has no `%s`", call->node->op->name, name);
    return found;
}

bool is_gradient(const Call *call) { return call->node->is_gradient; }

int64_t integer(Call *call, const char *name) {
    return field(call, &call->node->attributes, name)->integer;
}

float number(Call *call, const char *name) {
    return field(call, &call->node->attributes, name)->number;
}

const char *text(Call *call, const char *name) {
    return field(call, &call->node->attributes, name)->text;
}

int64_t threads_for(Call *call, int64_t work) {
    int64_t threads = integer(call, "threads");
    if (threads > work / WORK_PER_THREAD) threads = work / WORK_PER_THREAD;
    return threads > 1 ? threads : 1;
}

static TF_Tensor *input_tensor(Call *call, const char *name, int item) {
    int index = field(call, &call->node->inputs, name)->integer + item;
    Held *held = new_holder(call);
    tf.GetInput(call->context, index, &held->tensor, call->status);
    check_status(call);
    return held->tensor;
}

static Shape tensor_shape(Call *call, const char *name, const TF_Tensor *tensor) {
    Shape shape = {tf.NumDims(tensor)};
    if (shape.rank > MAX_RANK)
        refuse(call, "`%s` has %d axes, and the kernel takes %d", name, shape.rank, MAX_RANK);
    for (int axis = 0; axis < shape.rank; axis++) shape.sizes[axis] = tf.Dim(tensor, axis);
    return shape;
}

static const char *shape_text(char *text, Shape shape) {
    char *end = text;
    *end = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape.sizes[axis]);
    return text;
}

void expect_shape(Call *call, const char *name, Shape found, Shape expected) {
    size_t bytes = found.rank * sizeof(int64_t);
    if (found.rank == expected.rank && !memcmp(found.sizes, expected.sizes, bytes)) return;
    char expected_text[MAX_SHAPE_TEXT], found_text[MAX_SHAPE_TEXT];
    refuse(call, "the kernel expected shape [%s] for `%s`, got [%s]",
           shape_text(expected_text, expected), name, shape_text(found_text, found));
}

Shape shape_at(Call *call, const char *name, int item, int rank) {
    Shape shape = tensor_shape(call, name, input_tensor(call, name, item));
    if (rank == ANY_RANK && shape.rank == 0)
        refuse(call, "the kernel expected shape [..., F] for `%s`, got a scalar", name);
    if (rank != ANY_RANK && shape.rank != rank)
        refuse(call, "the kernel expected %d axes for `%s`, got %d", rank, name, shape.rank);
    return shape;
}

/* TensorFlow gives NULL for an empty tensor, which routines would take for one left out. */
static void *data_of(const TF_Tensor *tensor) {
    static _Alignas(LINE_BYTES) char nothing[1];
    return tf.TensorByteSize(tensor) ? tf.TensorData(tensor) : nothing;
}

const void *input_at(Call *call, const char *name, int item, Shape shape) {
    TF_Tensor *tensor = input_tensor(call, name, item);
    expect_shape(call, name, tensor_shape(call, name, tensor), shape);
    return data_of(tensor);
}

const void *optional_input_at(Call *call, const char *name, int item, Shape shape) {
    if (tf.NumDims(input_tensor(call, name, item)) == 0) return NULL;
    return input_at(call, name, item, shape);
}

void *output_at(Call *call, const char *name, int item, Shape shape) {
    int index = field(call, &call->node->outputs, name)->integer + item;
    int type = tf.ExpectedOutputDataType(call->context, index);
    int64_t bytes = tf.DataTypeSize(type);
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] < 0 || __builtin_mul_overflow(bytes, shape.sizes[axis], &bytes))
            refuse(call, "`%s` cannot have %" PRId64 " entries on an axis", name, shape.sizes[axis]);
    Held *held = new_holder(call);
    held->tensor = tf.AllocateOutput(call->context, index, type, shape.sizes, shape.rank, bytes,
                                     call->status);
    check_status(call);
    return data_of(held->tensor);
}

Shape shape_of(Call *call, const char *name, int rank) { return shape_at(call, name, 0, rank); }

bool is_given(Call *call, const char *name) { return tf.NumDims(input_tensor(call, name, 0)) > 0; }

const void *input(Call *call, const char *name, Shape shape) {
    return input_at(call, name, 0, shape);
}

const void *optional_input(Call *call, const char *name, Shape shape) {
    return optional_input_at(call, name, 0, shape);
}

void *output(Call *call, const char *name, Shape shape) { return output_at(call, name, 0, shape); }

void *kept_with(Call *call, const char *name, int64_t bytes, bool *is_new) {
    Kept *kept = &call->node->kept;
    input_tensor(call, name, 0);
    if (atomic_flag_test_and_set(&kept->in_use)) return NULL; /* Another thread runs this node. */
    call->uses_kept = true;
    return recall(kept, &call->held->tensor, bytes, is_new);
}

/* TensorFlow calls this if someone still reads a variable's old values. */
static void copy_values(TF_OpKernelContext *context, TF_Tensor *from, TF_Tensor *to) {
    (void)context;
    memcpy(data_of(to), data_of(from), tf.TensorByteSize(from));
    tf.DeleteTensor(from);
    tf.DeleteTensor(to);
}

float *variable(Call *call, const char *name, bool by_rows, Shape *shape) {
    int index = field(call, &call->node->inputs, name)->integer;
    Held *held = new_holder(call);
    tf.GetInputTensorFromVariable(call->context, index, false, false, by_rows, copy_values,
                                  &held->tensor, call->status);
    check_status(call);
    if (tf.TensorType(held->tensor) != TF_FLOAT) refuse(call, "`%s` is not float32", name);
    *shape = tensor_shape(call, name, held->tensor);
    return data_of(held->tensor);
}

/* This is a function of its own, since a jump would lose the changes to its local variables. */
static __attribute__((noinline)) void run_or_fail(Call *call) {
    if (setjmp(call->failed))
        tf.OpKernelContext_Failure(call->context, call->status);
    else
        call->node->op->run(call);
}

void run_node(void *node, TF_OpKernelContext *context) {
    Call call = {node, context, tf.NewStatus()};
    run_or_fail(&call);
    if (call.uses_kept) atomic_flag_clear(&call.node->kept.in_use);
    while (call.held) {
        Held *held = call.held;
        call.held = held->next;
        if (held->tensor) tf.DeleteTensor(held->tensor);
        free(held->memory);
        free(held);
    }
    tf.DeleteStatus(call.status);
}
