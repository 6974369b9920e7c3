#pragma once
#include <stdint.h>

typedef void Work(const void *context, int64_t phase, int64_t task);

/* Calls `work` for every task of every phase. A phase starts when the one before is done. */
__attribute__((visibility("hidden")))
void run_phases(int64_t threads, int64_t phases, int64_t tasks, Work *work, const void *context);
