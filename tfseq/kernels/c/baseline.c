/* What every CPU of the architecture has: SSE2 with 16 registers, or NEON with 32. */
#define OPS tfseq_ops_baseline
#define LANES 4
#define BLOCK 16
#ifdef __aarch64__
#define TILE 5
#else
#define TILE 3
#endif
#include "variant.h"
