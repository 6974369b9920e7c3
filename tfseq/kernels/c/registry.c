/* Registers the ops when TensorFlow loads this library, and makes a Node for each use of one. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "node.h"

enum { MAX_SPEC = 128 };

/* Each list comes from variant.h, has the same ops in the same order, and ends in NULL. */
extern const Op *const tfseq_ops_baseline[], *const tfseq_ops_avx2[], *const tfseq_ops_avx512[];

static const struct {
    const char *name;
    const Op *const *ops;
} VARIANTS[] = {
    {"baseline", tfseq_ops_baseline},
#ifdef __x86_64__
    {"avx2", tfseq_ops_avx2},
    {"avx512", tfseq_ops_avx512},
#endif
};

static const char *const SHARED_ATTRIBUTES[MAX_SPECS] = {"instruction_set: string", "threads: int"};

static int op_count;

/* Returns the name of each instruction set that the CPU has, from the oldest, and then NULL. */
const char *tfseq_instruction_set(int index) {
    int count = 1;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) count = 2;
#ifdef TFSEQ_EMULATE_AVX512
    if (count == 2) count = 3;
#else
    if (count == 2 && __builtin_cpu_supports("avx512f")) count = 3;
#endif
#endif
    return index < count ? VARIANTS[index].name : NULL;
}

/* The specs of an op's inputs, outputs or attributes, in their order. */
typedef struct {
    int count;
    char specs[MAX_FIELDS][MAX_SPEC];
} Specs;

static void append(Specs *to, const char *prefix, const char *const *specs) {
    for (int i = 0; i < MAX_SPECS && specs[i]; i++)
        snprintf(to->specs[to->count++], MAX_SPEC, "%s%s", prefix, specs[i]);
}

static Specs input_specs(const Op *op, bool is_gradient) {
    Specs specs = {0};
    append(&specs, "", op->inputs);
    append(&specs, "", op->constants);
    if (is_gradient) {
        append(&specs, "", op->records);
        append(&specs, "d_", op->outputs);
    }
    return specs;
}

static Specs output_specs(const Op *op, bool is_gradient) {
    Specs specs = {0};
    if (is_gradient) {
        append(&specs, "d_", op->inputs);
    } else {
        append(&specs, "", op->outputs);
        append(&specs, "", op->records);
    }
    return specs;
}

static Specs attribute_specs(const Op *op) {
    Specs specs = {0};
    append(&specs, "", op->attributes);
    append(&specs, "", SHARED_ATTRIBUTES);
    return specs;
}

static void read_attribute(TF_OpKernelConstruction *context, const char *spec, Field *field,
                           TF_Status *status) {
    char type[MAX_NAME];
    sscanf(spec, "%31[^:]: %31s", field->name, type);
    if (!strcmp(type, "int")) {
        tf.OpKernelConstruction_GetAttrInt64(context, field->name, &field->integer, status);
    } else if (!strcmp(type, "float")) {
        tf.OpKernelConstruction_GetAttrFloat(context, field->name, &field->number, status);
    } else if (!strcmp(type, "bool")) {
        unsigned char value = 0;
        tf.OpKernelConstruction_GetAttrBool(context, field->name, &value, status);
        field->integer = value;
    } else {
        int32_t list_size, length = 0;
        tf.OpKernelConstruction_GetAttrSize(context, field->name, &list_size, &length, status);
        field->text = calloc(length + 1, 1);
        tf.OpKernelConstruction_GetAttrString(context, field->name, field->text, length, status);
    }
}

/* TensorFlow numbers an op's tensors through, so each list moves those after it. */
static void number_tensors(Fields *tensors, Specs specs, const Fields *attributes) {
    int64_t index = 0;
    for (int i = 0; i < specs.count; i++) {
        Field *field = &tensors->fields[tensors->count++];
        char length[MAX_NAME];
        sscanf(specs.specs[i], "%31[^:]: %31s", field->name, length);
        field->integer = index;
        index += strchr(specs.specs[i], '*') ? find_field(attributes, length)->integer : 1;
    }
}

static void fill_node(Node *node, TF_OpKernelConstruction *context, TF_Status *status) {
    int64_t routine = -1;
    tf.OpKernelConstruction_GetAttrInt64(context, "routine", &routine, status);
    if (routine < 0 || routine >= 2 * op_count)
        return tf.SetStatus(status, TF_INVALID_ARGUMENT, "leave `routine` at its default");
    node->is_gradient = routine % 2;
    Specs attributes = attribute_specs(tfseq_ops_baseline[routine / 2]);
    for (int i = 0; i < attributes.count; i++) {
        Field *field = &node->attributes.fields[node->attributes.count++];
        read_attribute(context, attributes.specs[i], field, status);
        if (tf.GetCode(status) != TF_OK) return;
    }
    const char *wanted = find_field(&node->attributes, "instruction_set")->text;
    for (int i = 0; tfseq_instruction_set(i); i++)
        if (!strcmp(wanted, VARIANTS[i].name)) node->op = VARIANTS[i].ops[routine / 2];
    if (!node->op)
        return tf.SetStatus(status, TF_INVALID_ARGUMENT, "this CPU lacks the `instruction_set`");
    number_tensors(&node->inputs, input_specs(node->op, node->is_gradient), &node->attributes);
    number_tensors(&node->outputs, output_specs(node->op, node->is_gradient), &node->attributes);
}

static void *create_node(TF_OpKernelConstruction *context) {
    Node *node = calloc(1, sizeof(Node));
    TF_Status *status = tf.NewStatus();
    fill_node(node, context, status);
    if (tf.GetCode(status) != TF_OK) tf.OpKernelConstruction_Failure(context, status);
    tf.DeleteStatus(status);
    return node;
}

static void destroy_node(void *state) {
    Node *node = state;
    for (int i = 0; i < node->attributes.count; i++) free(node->attributes.fields[i].text);
    forget(&node->kept);
    free(node);
}

static void register_op(int index, bool is_gradient) {
    const Op *op = tfseq_ops_baseline[index];
    char name[MAX_SPEC];
    snprintf(name, sizeof name, "Tfseq%s%s", op->name, is_gradient ? "Gradient" : "");
    TF_OpDefinitionBuilder *builder = tf.NewOpDefinitionBuilder(name);
    Specs specs = input_specs(op, is_gradient);
    for (int i = 0; i < specs.count; i++) tf.OpDefinitionBuilderAddInput(builder, specs.specs[i]);
    specs = output_specs(op, is_gradient);
    for (int i = 0; i < specs.count; i++) tf.OpDefinitionBuilderAddOutput(builder, specs.specs[i]);
    specs = attribute_specs(op);
    for (int i = 0; i < specs.count; i++) tf.OpDefinitionBuilderAddAttr(builder, specs.specs[i]);

    /* TensorFlow does not tell `create_node` which op it is for, so an attribute does. */
    char routine[MAX_SPEC];
    snprintf(routine, sizeof routine, "routine: int = %d", 2 * index + is_gradient);
    tf.OpDefinitionBuilderAddAttr(builder, routine);

    /* The C API's shape functions cannot read attributes, so Python sets the static shapes. */
    tf.OpDefinitionBuilderSetShapeInferenceFunction(builder, tf.ShapeInferenceContextSetUnknownShape);
    TF_Status *status = tf.NewStatus();
    tf.RegisterOpDefinition(builder, status);
    TF_KernelBuilder *kernel = tf.NewKernelBuilder(name, "CPU", create_node, run_node, destroy_node);
    tf.RegisterKernelBuilder(name, kernel, status);
    tf.DeleteStatus(status);
}

__attribute__((constructor)) static void register_ops(void) {
    if (!find_tensorflow()) return;
    for (; tfseq_ops_baseline[op_count]; op_count++) {
        register_op(op_count, false);
        if (tfseq_ops_baseline[op_count]->inputs[0]) register_op(op_count, true);
    }
}
