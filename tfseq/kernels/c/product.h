/* Products of a few rows with weights that are packed in panels of BLOCK columns.
 *
 * The includer defines TILE, the number of rows whose sums fit in registers (at most 12). */
#pragma once
#include "job.h"
#include "vector.h"

enum { VECS = BLOCK / LANES, MAX_GROUP = 4 * TILE };

/* panel[k][j] = from[k * k_stride + j * j_stride] for j < width, and zero after that. */
INLINE void pack(float *panel, const float *from, int64_t depth, int64_t width, int64_t k_stride,
                 int64_t j_stride) {
    if (width >= BLOCK) {
        for (int64_t k = 0; k < depth; k++) {
            if (j_stride == 1) __builtin_prefetch(from + (k + 16) * k_stride + BLOCK - 1);
            for (int j = 0; j < BLOCK; j++) panel[k * BLOCK + j] = from[k * k_stride + j * j_stride];
        }
        return;
    }
    for (int64_t k = 0; k < depth; k++)
        for (int j = 0; j < BLOCK; j++)
            panel[k * BLOCK + j] = j < width ? from[k * k_stride + j * j_stride] : 0.0f;
}

/* `count` is a constant at each call, so the loops unroll and the sums stay in registers. */
INLINE void tile(const int count, const float *const *rows, const int stride, const vec *panel,
                 int64_t depth, vec (*result)[VECS], const char *ahead, int64_t ahead_stride) {
    vec sums[TILE][VECS];
    const float *x[TILE];
#pragma GCC unroll 12
    for (int r = 0; r < count; r++) {
        x[r] = rows[r];
#pragma GCC unroll 4
        for (int v = 0; v < VECS; v++) sums[r][v] = ZERO;
    }
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; k++, panel += VECS) {
        if (ahead_stride) __builtin_prefetch(ahead + k * ahead_stride, 0, 2);
#pragma GCC unroll 12
        for (int r = 0; r < count; r++)
#pragma GCC unroll 4
            for (int v = 0; v < VECS; v++) sums[r][v] += x[r][k * stride] * panel[v];
    }
#pragma GCC unroll 12
    for (int r = 0; r < count; r++)
#pragma GCC unroll 4
        for (int v = 0; v < VECS; v++) result[r][v] = sums[r][v];
}

/* result[r] = rows[r] . panel, for up to MAX_GROUP rows of `depth` values.
 *
 * With few rows, memory is the limit. So the tiles take turns to fetch the next panel. */
static __attribute__((noinline)) void multiply(int count, const float *const *rows,
                                               const float *panel, int64_t depth,
                                               vec (*result)[VECS]) {
    int tiles = (count + TILE - 1) / TILE;
    for (int i = 0; i < tiles; i++) {
        int first = count * i / tiles, size = count * (i + 1) / tiles - first;
        int64_t stride = sizeof(float) * BLOCK / tiles;
        const char *ahead = (const char *)(panel + depth * BLOCK) + i * stride * depth;
        const vec *weights = (const vec *)panel;
        if (stride < 1) __builtin_unreachable();
#define CASE(n)                                                                                \
    case n:                                                                                    \
        if (n <= TILE) tile(n, rows + first, 1, weights, depth, result + first, ahead, stride); \
        break;
        switch (size) {
            CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6)
            CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)
        }
#undef CASE
    }
}
