#ifdef __x86_64__
#define NAME(x) tfseq_##x##_avx2
#define TARGET "avx2,fma"
#define LANES 8
#define BLOCK 16
#define TILE 6
#include "variant.h"
#endif
