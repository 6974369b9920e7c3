/* Products of a few rows with weights that are packed in panels of BLOCK columns.
 *
 * The includer defines TILE, the number of rows whose sums fit in registers (at most 12). */
#pragma once
#include "routine.h"

enum { VECS = BLOCK / LANES, MAX_GROUP = 4 * TILE };

#define EACH_TILE \
    CASE(1) CASE(2) CASE(3) CASE(4) CASE(5) CASE(6) CASE(7) CASE(8) CASE(9) CASE(10) CASE(11) CASE(12)

#if LANES == 16
#define ZIP(a, b, half) SHUFFLE(a, b, PAIRS_4(half * 8), PAIRS_4(half * 8 + 4))
#elif LANES == 8
#define ZIP(a, b, half) SHUFFLE(a, b, PAIRS_4(half * 4))
#else
#define ZIP(a, b, half) SHUFFLE(a, b, PAIRS_2(half * 2))
#endif
#define PAIRS_2(i) i, i + LANES, i + 1, i + 1 + LANES
#define PAIRS_4(i) PAIRS_2(i), PAIRS_2(i + 2)
#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (ivec){__VA_ARGS__})
#endif

/* Transposes LANES x LANES values. Each round interleaves the first half with the second. */
INLINE void turn(vec *x) {
#pragma GCC unroll 4
    for (int round = 1; round < LANES; round *= 2) {
        vec zipped[LANES];
#pragma GCC unroll 8
        for (int i = 0; i < LANES / 2; i++) {
            zipped[2 * i] = ZIP(x[i], x[i + LANES / 2], 0);
            zipped[2 * i + 1] = ZIP(x[i], x[i + LANES / 2], 1);
        }
#pragma GCC unroll 16
        for (int i = 0; i < LANES; i++) x[i] = zipped[i];
    }
}

/* to[j][i] = from[i][j] for i < rows and j < columns. Zeros fill each row of `to` up to `width`. */
static void transpose(float *to, int64_t to_stride, int64_t width, const float *from,
                      int64_t from_stride, int64_t rows, int64_t columns) {
    EACH(i, width) EACH(j, columns) {
        vec x[LANES];
        const float *corner = from + i * from_stride + j;
        bool is_whole = i + LANES <= rows && j + LANES <= columns;
        if (is_whole) {
#pragma GCC unroll 16
            for (int r = 0; r < LANES; r++) x[r] = load(corner + r * from_stride, LANES);
            turn(x);
#pragma GCC unroll 16
            for (int r = 0; r < LANES; r++) store(to + (j + r) * to_stride + i, LANES, x[r]);
            continue;
        }
        for (int r = 0; r < LANES; r++)
            x[r] = i + r < rows ? load(corner + r * from_stride, columns - j) : ZERO;
        turn(x);
        for (int r = 0; r < LANES && j + r < columns; r++)
            store(to + (j + r) * to_stride + i, width - i, x[r]);
    }
}

/* panel[k][j] = from[k * k_stride + j * j_stride] for j < width, and zero after that. One of the
 * strides is 1. */
INLINE void pack(float *panel, const float *from, int64_t depth, int64_t width, int64_t k_stride,
                 int64_t j_stride) {
    if (j_stride != 1)
        return transpose(panel, BLOCK, BLOCK, from, j_stride, least(width, BLOCK), depth);
    for (int64_t k = 0; k < depth; k++) {
        for (int j = LINE - 1; j < BLOCK; j += LINE) __builtin_prefetch(from + (k + 16) * k_stride + j);
        EACH(j, BLOCK) store(panel + k * BLOCK + j, LANES, load(from + k * k_stride + j, width - j));
    }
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

/* Writes sums + what is there if `adds`, and else sums + bias. */
INLINE void store_tile(float *const *results, const int count, vec (*sums)[VECS], int64_t width,
                       bool adds, const float *bias) {
#pragma GCC unroll 4
    for (int v = 0; v < VECS; v++) {
        int64_t left = width - v * LANES;
        vec start = bias ? load(bias + v * LANES, left) : ZERO;
#pragma GCC unroll 12
        for (int r = 0; r < count; r++) {
            float *to = results[r] + v * LANES;
            store(to, left, sums[r][v] + (adds ? load(to, left) : start));
        }
    }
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

/* Packs a matrix [depth, columns] as panels. */
static void pack_all(float *to, const float *from, int64_t depth, int64_t columns, int64_t k_stride,
                     int64_t j_stride) {
    for (int64_t j = 0; j < columns; j += BLOCK, to += depth * BLOCK)
        pack(to, from + j * j_stride, depth, columns - j, k_stride, j_stride);
}

typedef struct {
    float *at;
    int64_t down, across;
} Strided;

/* One tile of `panel_product`. `count` is a constant at each call. */
INLINE void panel_tile(const int count, Strided c, bool adds, Strided a, const float *panel,
                       int64_t depth, int64_t width) {
    const float *rows[TILE];
    float *results[TILE];
    vec sums[TILE][VECS];
#pragma GCC unroll 12
    for (int r = 0; r < count; r++) {
        rows[r] = a.at + r * a.down;
        results[r] = c.at + r * c.down;
    }
    tile(count, rows, (int)a.across, (const vec *)panel, depth, sums, NULL, 0);
    if (width >= BLOCK)
        store_tile(results, count, sums, BLOCK, adds, NULL);
    else
        store_tile(results, count, sums, width, adds, NULL);
}

INLINE void tiled_product(Strided c, bool adds, Strided a, const float *panels, int64_t height,
                          int64_t rows, int64_t depth, int64_t columns) {
    for (int64_t j = 0; j < columns; j += BLOCK, panels += height * BLOCK)
        for (int64_t first = 0; first < rows; first += TILE) {
            Strided c_tile = {c.at + first * c.down + j, c.down, 1};
            Strided a_tile = {a.at + first * a.down, a.down, a.across};
#define CASE(n)                                                                        \
    case n:                                                                            \
        if (n <= TILE) panel_tile(n, c_tile, adds, a_tile, panels, depth, columns - j); \
        break;
            switch (least(TILE, rows - first)) { EACH_TILE }
#undef CASE
        }
}

/* c [rows, columns] = a [rows, depth] . panels. The panels lie `height` rows apart. */
static __attribute__((noinline)) void panel_product(Strided c, Strided a, const float *panels,
                                                    int64_t height, int64_t rows, int64_t depth,
                                                    int64_t columns) {
    tiled_product(c, false, (Strided){a.at, a.down, 1}, panels, height, rows, depth, columns);
}

/* c [rows, columns] += transpose(a [depth, rows]) . panels, which are `depth` rows high. */
static __attribute__((noinline)) void add_turned_product(Strided c, Strided a, const float *panels,
                                                         int64_t rows, int64_t depth, int64_t columns) {
    tiled_product(c, true, (Strided){a.at, 1, a.down}, panels, depth, rows, depth, columns);
}
