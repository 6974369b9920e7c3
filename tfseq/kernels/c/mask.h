/* Dropout masks from Philox-4x32-10 (Salmon et al., 2011), with the bits that TensorFlow's
 * stateless_uniform draws. A task is a run of RUN values. */
#pragma once
#include "job.h"
#include "vector.h"

/* Only the low half of each lane counts. */
typedef uint64_t wide __attribute__((vector_size(4 * LANES)));
enum { WIDE = LANES / 2, GROUPS = 3, DRAWN = 4 * WIDE * GROUPS };

/* Compilers do not find the instruction that multiplies the low halves. */
INLINE wide low_product(wide x, uint64_t factor) {
#ifdef LOW_PRODUCT
    return LOW_PRODUCT(x, (wide){0} + factor);
#else
    return (x & 0xFFFFFFFF) * factor;
#endif
}

INLINE void philox(wide x[][4], const int groups, uint64_t low, uint64_t high) {
    for (int round = 0; round < 10; round++, low += 0x9E3779B9, high += 0xBB67AE85)
        for (int i = 0; i < groups; i++) {
            wide a = low_product(x[i][0], 0xD2511F53), b = low_product(x[i][2], 0xCD9E8D57);
            x[i][0] = b >> 32 ^ x[i][1] ^ low, x[i][1] = b;
            x[i][2] = a >> 32 ^ x[i][3] ^ high, x[i][3] = a;
        }
}

static void mask_task(const void *context, int64_t phase, int64_t task) {
    (void)phase;
    const Mask *job = context;
    const uint64_t seed = job->seed, step = job->step;
    wide key[1][4] = {{{seed}, {seed >> 32}, {step}, {step >> 32}}}, lanes;
    philox(key, 1, 0x3EC8F720, 0x02461E29); /* This gives the key, and the counter's upper half. */
    for (int i = 0; i < WIDE; i++) lanes[i] = i;
    const float rate = (float)job->rate, kept = (float)job->kept;
    int64_t end = job->skip + least((task + 1) * RUN, job->size);
    for (int64_t at = job->skip + task * RUN; at < end;) {
        wide x[GROUPS][4];
        for (int i = 0; i < GROUPS; i++) {
            x[i][0] = lanes + (uint64_t)(at / 4 + i * WIDE), x[i][1] = x[i][0] >> 32;
            x[i][2] = (wide){0} + key[0][2][0], x[i][3] = (wide){0} + key[0][3][0];
        }
        philox(x, GROUPS, key[0][0][0], key[0][1][0]);
        uint64_t pairs[GROUPS][WIDE][2];
        for (int i = 0; i < GROUPS; i++)
            for (int j = 0; j < 2; j++) {
                wide bits = (x[i][2 * j] & 0x7FFFFF) | (x[i][2 * j + 1] & 0x7FFFFF) << 32;
                vec uniform = (vec)(bits | 0x3F8000003F800000) - 1.0f;
                wide values = (wide)choose(uniform >= rate, ZERO + kept, ZERO);
                for (int lane = 0; lane < WIDE; lane++) pairs[i][lane][j] = values[lane];
            }
        int64_t count = least(DRAWN - at % 4, end - at);
        memcpy(job->result + (at - job->skip), (char *)pairs + at % 4 * 4, count * 4);
        at += count;
    }
}
