#ifdef __x86_64__
#define NAME(x) tfseq_##x##_avx512
#ifndef TFSEQ_EMULATE_AVX512 /* The tests run this layout on CPUs that lack the instructions. */
#include <immintrin.h>
#define TARGET "avx512f,fma"
#define LOW_PRODUCT(a, b) (wide) _mm512_mul_epu32((__m512i)(a), (__m512i)(b))
#endif
#define LANES 16
#define BLOCK 32 /* With one vector per row, the loads would be the limit. */
#define TILE 12
#include "variant.h"
#endif
