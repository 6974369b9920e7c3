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

#include "backward.h"
#include "forward.h"
#include "matmul.h"
#include "softmax.h"

int NAME(block)(void) { return BLOCK; }

void NAME(run)(int request, const void *details) {
    const Job *job = details;
    const Matmul *matmul = details;
    const Softmax *softmax = details;
    if (request == SOFTMAX)
        run_phases(softmax->threads, 1, softmax->rows, softmax_task, softmax);
    else if (request == MATMUL)
        run_phases(matmul->threads, 1, matmul->tasks, matmul_task, matmul);
    else
        run_phases(job->threads, 1 + job->steps * job->stage_count, block_count(job),
                   request == FORWARD ? forward_task : backward_task, job);
}

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
