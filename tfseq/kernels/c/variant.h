/* Compiles both passes for one instruction set. The includer defines ENTRY, LANES and TILE,
 * and TARGET if the set is not the compiler's default. */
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

void ENTRY(const Job *job, int backward) {
    Work *work = backward ? backward_task : forward_task;
    run_phases(job->threads, 1 + job->steps * job->stage_count, block_count(job), work, job);
}

#if defined(TARGET) && defined(__clang__)
#pragma clang attribute pop
#endif
