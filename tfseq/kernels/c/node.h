/* What registry.c, which makes the nodes of a graph, shares with call.c, which runs them. */
#pragma once
#include "kept.h"
#include "op.h"
#include "tensorflow.h"

enum { MAX_NAME = 32, MAX_FIELDS = 4 * MAX_SPECS };

/* An attribute with its value, or an input or output with the index of its first tensor. */
typedef struct {
    char name[MAX_NAME];
    int64_t integer;
    float number;
    char *text;
} Field;

typedef struct {
    int count;
    Field fields[MAX_FIELDS];
} Fields;

typedef struct {
    const Op *op;
    bool is_gradient;
    Fields attributes, inputs, outputs;
    Kept kept;
} Node;

#pragma GCC visibility push(hidden)

const Field *find_field(const Fields *fields, const char *name);
void run_node(void *node, TF_OpKernelContext *context);

#pragma GCC visibility pop
