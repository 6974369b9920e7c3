/* Arithmetic on LANES floats, in the compiler's vector types. The includer defines LANES, and may
 * name instructions that compilers do not find: FIRST, ANY and CLAMP. */
#pragma once
#include <stdint.h>
#include <string.h>

#define INLINE static inline __attribute__((always_inline))

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));

static const vec ZERO;

/* Reads the first `count` lanes, which may be none or more than all. The rest are zero. */
INLINE vec load(const float *from, int64_t count) {
    vec value;
    if (__builtin_expect(count >= LANES, 1)) {
        memcpy(&value, from, sizeof value);
        return value;
    }
#ifdef FIRST
    return _mm512_maskz_loadu_ps(FIRST(count), from);
#else
    float lanes[LANES] = {0};
    for (int64_t i = 0; i < count; i++) lanes[i] = from[i];
    memcpy(&value, lanes, sizeof value);
    return value;
#endif
}

INLINE void store(float *to, int64_t count, vec value) {
    if (__builtin_expect(count >= LANES, 1)) {
        memcpy(to, &value, sizeof value);
        return;
    }
#ifdef FIRST
    _mm512_mask_storeu_ps(to, FIRST(count), value);
#else
    float lanes[LANES];
    memcpy(lanes, &value, sizeof value);
    for (int64_t i = 0; i < count; i++) to[i] = lanes[i];
#endif
}

INLINE vec choose(ivec where, vec yes, vec no) {
    return (vec)((where & (ivec)yes) | (~where & (ivec)no));
}

/* Goes through n values, a vector at a time. */
#define EACH(j, n) for (int64_t j = 0; j < (n); j += LANES)

INLINE void add(float *to, int64_t count, vec value) { store(to, count, load(to, count) + value); }

INLINE void add_scaled(float *to, float factor, const float *from, int64_t n) {
    EACH(j, n) add(to + j, n - j, factor * load(from + j, n - j));
}

INLINE ivec lanes_before(int64_t count) {
    ivec lanes;
    for (int i = 0; i < LANES; i++) lanes[i] = i;
    return lanes < (int32_t)(count < 0 ? 0 : count < LANES ? count : LANES);
}

typedef float quad __attribute__((vector_size(16), aligned(4)));

INLINE float total(vec x) {
    quad parts[LANES / 4], sum = {0};
    memcpy(parts, &x, sizeof x);
    for (int i = 0; i < LANES / 4; i++) sum += parts[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

INLINE int any(ivec where) {
#ifdef ANY
    return ANY(where);
#else
    return total(choose(where, ZERO + 1.0f, ZERO)) > 0;
#endif
}

INLINE float highest(vec x) {
    typedef int32_t iquad __attribute__((vector_size(16)));
    quad parts[LANES / 4];
    memcpy(parts, &x, sizeof x);
    quad top = parts[0];
    for (int i = 1; i < LANES / 4; i++) {
        iquad is_higher = parts[i] > top;
        top = (quad)((is_higher & (iquad)parts[i]) | (~is_higher & (iquad)top));
    }
    float even = top[2] > top[0] ? top[2] : top[0];
    float odd = top[3] > top[1] ? top[3] : top[1];
    return odd > even ? odd : even;
}

/* NaN stays NaN, so that the train loop can see it. */
INLINE vec clamp(vec x, float limit) {
#ifdef CLAMP
    return CLAMP(x, ZERO - limit, ZERO + limit);
#else
    return choose(x > limit, ZERO + limit, choose(x < -limit, ZERO - limit, x));
#endif
}

/* Splits exp(x) into 2^n (1 + q), with x = n ln 2 + r and q = exp(r) - 1 by Taylor's series. */
INLINE vec exp_parts(vec x, vec *q) {
    const float rounder = 12582912.0f; /* 1.5 * 2^23: adding it leaves round(x) in the low bits. */
    typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
    x = clamp(x, 80.0f);
    vec shifted = x * 1.44269504f + rounder, n = shifted - rounder;
    vec r = x - n * 0.693359375f + n * 2.12194440e-4f;
    vec tail = 1 / 24.0f + r * (1 / 120.0f + r * (1 / 720.0f + r * (1 / 5040.0f)));
    *q = r + r * r * (0.5f + r * (1 / 6.0f + r * tail));
    return (vec)(((uvec)shifted + 127) << 23);
}

INLINE vec exponential(vec x) {
    vec q, power = exp_parts(x, &q);
    return power * q + power;
}

INLINE vec sigmoid(vec x) {
    vec q, power = exp_parts(-x, &q);
    return 1.0f / (power * q + power + 1.0f);
}

/* Through exp(2x) - 1, which keeps its relative precision near zero. */
INLINE vec hyperbolic_tangent(vec x) {
    vec q, power = exp_parts(x + x, &q), e = power * q + (power - 1.0f);
    return e / (e + 2.0f);
}
