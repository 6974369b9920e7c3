/* Memory that a node keeps from call to call, for as long as one of its inputs stays the same.
 *
 * The node holds on to that tensor. TensorFlow writes to no tensor that someone else holds, but
 * gives a variable a new one. So the same address means the same values. */
#pragma once
#include <stdatomic.h>

#include "tensorflow.h"

typedef struct {
    atomic_flag in_use;
    TF_Tensor *source;
    void *memory; /* It is made when `source` comes for the second time. */
    int64_t bytes;
    bool has_given_up;
} Kept;

#pragma GCC visibility push(hidden)

/* Is `kept_with` of op.h. It may take `source` over, and then sets that to NULL. */
void *recall(Kept *kept, TF_Tensor **source, int64_t bytes, bool *is_new);
void forget(Kept *kept);

#pragma GCC visibility pop
