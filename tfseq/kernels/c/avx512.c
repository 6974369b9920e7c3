#ifdef __x86_64__
#define NAME(x) tfseq_##x##_avx512
#ifndef TFSEQ_EMULATE_AVX512 /* The tests run this layout on CPUs that lack the instructions. */
#define TARGET "avx512f,fma"
#endif
#define LANES 16
#define BLOCK 32 /* With one vector per row, the loads would be the limit. */
#define TILE 12
#include "variant.h"
#endif
