#ifdef __x86_64__
#include <immintrin.h>
#define OPS tfseq_ops_avx2
#define TARGET "avx2,fma"
#define LOW_PRODUCT(a, b) (wide) _mm256_mul_epu32((__m256i)(a), (__m256i)(b))
#define ANY(where) _mm256_movemask_ps((__m256)(where))
#define CLAMP(x, low, high) _mm256_min_ps(high, _mm256_max_ps(low, x))
#define LANES 8
#define BLOCK 16
#define TILE 6
#include "variant.h"
#endif
