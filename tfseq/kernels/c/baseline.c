/* What every CPU of the architecture has: SSE2 with 16 registers, or NEON with 32. */
#define NAME(x) tfseq_##x##_baseline
#define LANES 4
#define BLOCK 16
#ifdef __aarch64__
#define TILE 5
#else
#define TILE 3
#endif
#include "variant.h"

/* Returns 2 if the CPU can run tfseq_run_avx512, 1 for tfseq_run_avx2, and else 0. */
int tfseq_cpu_level(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return __builtin_cpu_supports("avx512f") ? 2 : 1;
#endif
    return 0;
}

/* Lets the caller notice a library that was built from other sources. */
int tfseq_struct_bytes(void) {
    return sizeof(Job) + sizeof(Matmul) + sizeof(Softmax) + sizeof(Norm) + sizeof(Gelu) +
           sizeof(Mask) + sizeof(Attention) + sizeof(Additive) + sizeof(Pooled) + sizeof(Adam) +
           sizeof(Sample) + sizeof(Rotary) + sizeof(Swiglu) + sizeof(ShortConv) + sizeof(Scan);
}
