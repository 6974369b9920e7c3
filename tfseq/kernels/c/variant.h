/* Compiles the kernel for one instruction set. The includer defines NAME, LANES, BLOCK and
 * TILE, and TARGET if the set is not the compiler's default. */
#include <string.h>

#include "job.h"
#include "team.h"

#define PRAGMA_TEXT(text) _Pragma(#text)
#define PRAGMA(text) PRAGMA_TEXT(text)
#if defined(TARGET) && defined(__clang__)
PRAGMA(clang attribute push(__attribute__((target(TARGET))), apply_to = function))
#elif defined(TARGET)
PRAGMA(GCC target(TARGET))
#endif

#include "adam.h"
#include "additive.h"
#include "attention.h"
#include "backward.h"
#include "forward.h"
#include "gelu.h"
#include "linear_attention.h"
#include "mask.h"
#include "matmul.h"
#include "min_gru.h"
#include "norm.h"
#include "pooled.h"
#include "rms_norm.h"
#include "rotary.h"
#include "sample.h"
#include "short_conv.h"
#include "softmax.h"
#include "swiglu.h"

int NAME(block)(void) { return BLOCK; }

void NAME(run)(int request, const void *details) {
    const Job *job = details;
    const Routine *routine = details;
    const Sample *sample = details;
    static Work *const tasks[] = {
        [MATMUL] = matmul_task, [SOFTMAX] = softmax_task, [NORM] = norm_task,
        [GELU] = gelu_task,     [MASK] = mask_task,       [ATTENTION] = attention_task,
        [ADAM] = adam_task,     [POOLED] = pooled_task,   [ADDITIVE] = additive_task,
        [ROTARY] = rotary_task, [RMS_NORM] = rms_norm_task, [SHORT_CONV] = short_conv_task,
        [SWIGLU] = swiglu_task, [MIN_GRU] = min_gru_task,   [LINEAR_ATTENTION] = linear_attention_task,
    };
    if (request == SAMPLE)
        run_phases(sample->threads, 1 + 2 * sample->steps * sample->link_count, sample->tasks,
                   sample_task, sample);
    else if (request >= MATMUL)
        run_phases(routine->threads, 1, routine->tasks, tasks[request], details);
    else
        run_phases(job->threads, 1 + job->steps * job->stage_count, block_count(job),
                   request == FORWARD ? forward_task : backward_task, job);
}

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
