#ifdef __x86_64__
#define ENTRY tfseq_run_avx2
#define TARGET "avx2,fma"
#define LANES 8
#define TILE 6
#include "variant.h"
#endif
