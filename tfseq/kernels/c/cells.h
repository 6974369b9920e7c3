/* The element-wise work of each cell, on one vector of units. equations.py has the same.
 *
 * `carry` starts with the state (forward) or its gradient (backward); the rest of it passes
 * values from one stage to the next. `saved` belongs to one stage of one step. */
#pragma once
#include "routine.h"

enum Kind { RHN, LSTM, GRU, GRU_RESET_AFTER, KINDS };
enum { MAX_GATES = 4, MAX_CARRY = 4, MAX_SAVED = 6 };

/* The widths of a kind of cell, as multiples of the number of units. */
typedef struct {
    const char *name;
    int parts;           /* of the state */
    int projected_gates; /* of the projected input */
    int saved_width;     /* of what a stage saves for the backward pass */
    int stage_count;     /* This is no width, and is 0 if the cell may have any number. */
} Layout;

static const Layout LAYOUTS[KINDS] = {
    [RHN] = {"rhn", .parts = 1, .projected_gates = 2, .saved_width = 3},
    [LSTM] = {"lstm", .parts = 2, .projected_gates = 4, .saved_width = 6, .stage_count = 1},
    [GRU] = {"gru", .parts = 1, .projected_gates = 3, .saved_width = 4, .stage_count = 2},
    [GRU_RESET_AFTER] = {"gru_reset_after", .parts = 1, .projected_gates = 3, .saved_width = 5,
                         .stage_count = 1},
};

/* Returns the kind whose name is the first `length` characters. */
static enum Kind kind_named(Call *call, const char *name, size_t length) {
    for (int kind = 0; kind < KINDS; kind++)
        if (strlen(LAYOUTS[kind].name) == length && !strncmp(name, LAYOUTS[kind].name, length))
            return kind;
    refuse(call, "the kernel has no cell \"%.*s\"", (int)length, name);
}

/* A GRU's stages are first [u | r], and then c. Other cells' stages each have all gates. */
INLINE int stage_gates(enum Kind kind, int64_t stage) {
    if (kind == GRU) return stage == 0 ? 2 : 1;
    return LAYOUTS[kind].projected_gates;
}

/* Clamps an error to +-limit, if there is one, and counts the lanes that it changes. */
INLINE vec clip(vec error, float limit, ivec *clamped) {
    if (limit == 0) return error;
    *clamped -= (error > limit) | (error < -limit);
    return clamp(error, limit);
}

/* Takes the stage's product `a`, and in stage 0 the projected input `p`. Returns what the next
 * stage multiplies, before dropout; after the last stage that is the output. */
INLINE vec cell_forward(const int kind, int64_t stage, const vec *a, const vec *p, vec *carry,
                        vec *saved) {
    vec h = carry[0];
    if (kind == RHN) {
        vec candidate = saved[0] = hyperbolic_tangent(stage ? a[0] : a[0] + p[0]);
        vec gate = saved[1] = sigmoid(stage ? a[1] : a[1] + p[1]);
        saved[2] = candidate - h;
        return carry[0] = h + gate * (candidate - h);
    }
    if (kind == LSTM) {
        vec g = saved[0] = hyperbolic_tangent(a[0] + p[0]), i = saved[1] = sigmoid(a[1] + p[1]);
        vec f = saved[2] = sigmoid(a[2] + p[2]), o = saved[3] = sigmoid(a[3] + p[3]);
        saved[4] = carry[1];
        carry[1] = f * carry[1] + i * g;
        saved[5] = hyperbolic_tangent(carry[1]);
        return carry[0] = o * saved[5];
    }
    vec u = saved[0] = stage ? carry[1] : sigmoid(a[0] + p[0]);
    vec r = saved[1] = stage ? carry[2] : sigmoid(a[1] + p[1]);
    if (kind == GRU && stage == 0) {
        carry[1] = u, carry[2] = r, carry[3] = p[2];
        return r * h;
    }
    vec c = saved[2] = hyperbolic_tangent(kind == GRU ? a[0] + carry[3] : p[2] + r * a[2]);
    saved[3] = h;
    if (kind == GRU_RESET_AFTER) saved[4] = a[2];
    return carry[0] = h + u * (c - h);
}

/* Forms the gradients of the stage's product, `da`, and in a GRU's stage 0 those of the projected
 * input, `dp`. Leaves in `carry` the part of the state's gradient that bypasses the product. */
INLINE void cell_errors(const int kind, int64_t stage, const vec *saved, vec *carry, vec *da,
                        vec *dp, float limit, ivec *clamped) {
    vec dh = carry[0];
    if (kind == RHN) {
        vec candidate = saved[0], gate = saved[1];
        da[0] = dh * gate * (1.0f - candidate * candidate);
        da[1] = dh * saved[2] * gate * (1.0f - gate);
        carry[0] = dh * (1.0f - gate);
        return;
    }
    if (kind == LSTM) {
        vec g = saved[0], i = saved[1], f = saved[2], o = saved[3], squashed = saved[5];
        vec dc = carry[1] + dh * o * (1.0f - squashed * squashed);
        da[0] = dc * i * (1.0f - g * g);
        da[1] = dc * g * i * (1.0f - i);
        da[2] = dc * saved[4] * f * (1.0f - f);
        da[3] = dh * squashed * o * (1.0f - o);
        carry[0] = ZERO, carry[1] = dc * f;
        return;
    }
    vec u = saved[0], r = saved[1];
    if (kind == GRU_RESET_AFTER || stage == 1) {
        vec c = saved[2];
        carry[0] = dh * (1.0f - u);
        carry[1] = clip(dh * (c - saved[3]), limit, clamped);
        carry[3] = clip(dh * u, limit, clamped) * (1.0f - c * c);
        if (kind == GRU) {
            da[0] = carry[3];
            return;
        }
        carry[2] = carry[3] * saved[4];
        da[2] = carry[3] * r;
    }
    da[0] = dp[0] = carry[1] * u * (1.0f - u);
    da[1] = dp[1] = clip(carry[2], limit, clamped) * r * (1.0f - r);
    dp[2] = carry[3];
}

/* Adds `dx`, the gradient of what the stage multiplied, to `carry`. */
INLINE void cell_absorb(const int kind, int64_t stage, const vec *saved, vec *carry, vec dx) {
    if (kind == GRU && stage == 1) {
        carry[0] += dx * saved[1];
        carry[2] = dx * saved[3];
    } else {
        carry[0] += dx;
    }
}
