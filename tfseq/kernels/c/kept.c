#include "kept.h"

#include <stdlib.h>

enum { LINE_BYTES = 64, MAX_KEPT_BYTES = 1 << 26 };

static _Atomic int64_t all_kept_bytes; /* Of all nodes together. */

void forget(Kept *kept) {
    if (!kept->source) return;
    tf.DeleteTensor(kept->source);
    free(kept->memory);
    atomic_fetch_sub(&all_kept_bytes, kept->bytes);
    kept->source = NULL;
    kept->memory = NULL;
}

static bool is_same(const Kept *kept, const TF_Tensor *source, int64_t bytes) {
    return bytes == kept->bytes && tf.TensorData(source) == tf.TensorData(kept->source) &&
           tf.TensorByteSize(source) == tf.TensorByteSize(kept->source) &&
           tf.Dim(source, 0) == tf.Dim(kept->source, 0);
}

void *recall(Kept *kept, TF_Tensor **source, int64_t bytes, bool *is_new) {
    if (kept->source && is_same(kept, *source, bytes)) {
        *is_new = !kept->memory;
        if (*is_new && posix_memalign(&kept->memory, LINE_BYTES, bytes)) kept->memory = NULL;
        return kept->memory;
    }
    /* Holding a weight that changes at every call would only make its optimizer copy it. */
    if (kept->source && !kept->memory) kept->has_given_up = true;
    forget(kept);
    if (kept->has_given_up) return NULL;
    if (atomic_fetch_add(&all_kept_bytes, bytes) + bytes > MAX_KEPT_BYTES) {
        atomic_fetch_sub(&all_kept_bytes, bytes);
        return NULL;
    }
    kept->source = *source;
    kept->bytes = bytes;
    *source = NULL;
    return NULL;
}
