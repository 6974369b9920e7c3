#ifdef __x86_64__
#define OPS tfseq_ops_avx512
#ifndef TFSEQ_EMULATE_AVX512 /* The tests run this layout on CPUs that lack the instructions. */
#include <immintrin.h>
#define TARGET "avx512f,fma"
#define LOW_PRODUCT(a, b) (wide) _mm512_mul_epu32((__m512i)(a), (__m512i)(b))
#define FIRST(count) (__mmask16)((count) > 0 ? (1 << (count)) - 1 : 0)
#define ANY(where) _mm512_test_epi32_mask((__m512i)(where), (__m512i)(where))
#define CLAMP(x, low, high) _mm512_min_ps(high, _mm512_max_ps(low, x))
#endif
#define LANES 16
#define BLOCK 32 /* With one vector per row, the loads would be the limit. */
#define TILE 12
#include "variant.h"
#endif
