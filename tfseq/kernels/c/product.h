/* Products of a few rows with weights that are packed in panels of BLOCK columns.
 *
 * The includer defines TILE, the number of rows whose sums fit in registers (at most 12). */
#pragma once
#include "routine.h"

enum { VECS = BLOCK / LANES, MAX_GROUP = 4 * TILE };

#define EACH_TILE \
    CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)

/* Transposes 4 x 4 values. Compilers turn the lists into shuffles. */
INLINE void turn(float *to, int64_t to_stride, const float *from, int64_t from_stride) {
    quad a = *(const quad *)from, b = *(const quad *)(from + from_stride);
    quad c = *(const quad *)(from + 2 * from_stride), d = *(const quad *)(from + 3 * from_stride);
    quad ab = {a[0], b[0], a[1], b[1]}, AB = {a[2], b[2], a[3], b[3]};
    quad cd = {c[0], d[0], c[1], d[1]}, CD = {c[2], d[2], c[3], d[3]};
    *(quad *)to = (quad){ab[0], ab[1], cd[0], cd[1]};
    *(quad *)(to + to_stride) = (quad){ab[2], ab[3], cd[2], cd[3]};
    *(quad *)(to + 2 * to_stride) = (quad){AB[0], AB[1], CD[0], CD[1]};
    *(quad *)(to + 3 * to_stride) = (quad){AB[2], AB[3], CD[2], CD[3]};
}

/* panel[k][j] = from[k * k_stride + j * j_stride] for j < width, and zero after that. */
INLINE void pack(float *panel, const float *from, int64_t depth, int64_t width, int64_t k_stride,
                 int64_t j_stride) {
    int64_t k = 0;
    if (width >= BLOCK && j_stride == 1) {
        for (; k < depth; k++) {
            for (int j = LINE - 1; j < BLOCK; j += LINE) __builtin_prefetch(from + (k + 16) * k_stride + j);
            memcpy(panel + k * BLOCK, from + k * k_stride, sizeof(float) * BLOCK);
        }
        return;
    }
    if (width < BLOCK) memset(panel, 0, depth * BLOCK * sizeof(float));
    int64_t j = 0;
    for (width = least(width, BLOCK); k_stride == 1 && j + 4 <= width; j += 4)
        for (k = 0; k + 4 <= depth; k += 4)
            turn(panel + k * BLOCK + j, BLOCK, from + j * j_stride + k, j_stride);
    for (int64_t i = j < width ? 0 : k; i < depth; i++)
        for (int64_t at = i < k ? j : 0; at < width; at++)
            panel[i * BLOCK + at] = from[i * k_stride + at * j_stride];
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
        for (int line = 0; ahead_stride && line < BLOCK / LINE; line++)
            __builtin_prefetch(ahead + k * ahead_stride + line * LINE * sizeof(float), 0, 2);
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
        switch (size) { EACH_TILE }
#undef CASE
    }
}

/* Packs a matrix [depth, columns] as panels, and returns the place after them. */
static float *pack_all(float *to, const float *from, int64_t depth, int64_t columns, int64_t k_stride,
                       int64_t j_stride) {
    for (int64_t j = 0; j < columns; j += BLOCK, to += depth * BLOCK)
        pack(to, from + j * j_stride, depth, columns - j, k_stride, j_stride);
    return to;
}

typedef struct {
    float *at;
    int64_t down, across;
} Strided;

/* c [rows, columns] = a [rows, depth] . panels, or +=. The panels lie `height` rows apart. */
static void panel_product(Strided c, int add, Strided a, const float *panels, int64_t height,
                          int64_t rows, int64_t depth, int64_t columns) {
    for (int64_t j = 0; j < columns; j += BLOCK, panels += height * BLOCK)
        for (int64_t first = 0; first < rows; first += TILE) {
            const float *x[TILE];
            vec sums[TILE][VECS];
            int count = (int)least(TILE, rows - first);
            for (int r = 0; r < count; r++) x[r] = a.at + (first + r) * a.down;
#define CASE(n)                                                                            \
    case n:                                                                                \
        if (n <= TILE) tile(n, x, (int)a.across, (const vec *)panels, depth, sums, NULL, 0); \
        break;
            switch (count) { EACH_TILE }
#undef CASE
            for (int r = 0; r < count; r++)
                for (int v = 0; v < VECS && j + v * LANES < columns; v++) {
                    float *to = c.at + (first + r) * c.down + j + v * LANES;
                    int64_t left = columns - j - v * LANES;
                    store(to, left, add ? sums[r][v] + load(to, left) : sums[r][v]);
                }
        }
}

/* to[j][i] = from[i][j], for `rows` values of i and `columns` values of j. */
static void transpose(float *to, int64_t to_stride, const float *from, int64_t from_stride,
                      int64_t rows, int64_t columns) {
    int64_t whole_rows = rows - rows % 4, whole_columns = columns - columns % 4;
    for (int64_t i = 0; i < whole_rows; i += 4)
        for (int64_t j = 0; j < whole_columns; j += 4)
            turn(to + j * to_stride + i, to_stride, from + i * from_stride + j, from_stride);
    for (int64_t i = 0; i < rows; i++)
        for (int64_t j = i < whole_rows ? whole_columns : 0; j < columns; j++)
            to[j * to_stride + i] = from[i * from_stride + j];
}
