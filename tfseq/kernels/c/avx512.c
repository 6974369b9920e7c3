#ifdef __x86_64__
#define ENTRY tfseq_run_avx512
#ifndef TFSEQ_EMULATE_AVX512 /* The tests run this layout on CPUs that lack the instructions. */
#define TARGET "avx512f,fma"
#endif
#define LANES 16
#define TILE 12
#include "variant.h"
#endif
