"""The element-wise work of each built-in cell and its derivative. c/cells.h has the same.

`portable.py` loops over these functions. The letters are those of the equations in
layers/gated.py. Besides them, p is one step of the projected input x W + b, a is a gate's value
before its activation, and a leading d marks a gradient.

A forward function returns the new state, and what its backward function needs. A backward
function takes that and the gradient of the new state, and returns those of the old state and of p.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.structs import Pair, Tensor

# A stage is one product with a recurrent matrix, and the element-wise work that follows it.
# Going forward, product(k, x) is stage k's product of x, after dropout and with its bias.
# Going back, product(k, error) is the gradient of that x.
Product = Callable[[int, Tensor], Tensor]
Clip = Callable[[Tensor], Tensor]  # Clamps the error at a gate.


def rhn_forward(p: Tensor, s: Tensor, product: Product, num_stages: int) -> tuple[Tensor, Any]:
    saved = []
    for stage in range(num_stages):
        a = product(stage, s)
        if stage == 0:
            a += p
        a_h, a_t = tf.split(a, 2, axis=1)
        h = tf.tanh(a_h)
        t = tf.sigmoid(a_t)
        difference = h - s
        saved.append((h, t, difference))
        s += t * difference
    return s, saved


def rhn_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    for stage in reversed(range(len(saved))):
        h, t, difference = saved[stage]
        dh = ds * t
        da = tf.concat([_tanh_grad(h, dh), _sigmoid_grad(t, ds * difference)], 1)
        ds += product(stage, da) - dh
    return ds, da


def lstm_forward(p: Tensor, state: Tensor, product: Product, num_stages: int) -> tuple[Tensor, Any]:
    h, old_c = tf.split(state, 2, axis=1)
    a_g, a_i, a_f, a_o = tf.split(product(0, h) + p, 4, axis=1)
    g = tf.tanh(a_g)
    i = tf.sigmoid(a_i)
    f = tf.sigmoid(a_f)
    o = tf.sigmoid(a_o)
    c = f * old_c + i * g
    tanh_c = tf.tanh(c)
    return tf.concat([o * tanh_c, c], 1), (g, i, f, o, old_c, tanh_c)


def lstm_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    g, i, f, o, old_c, tanh_c = saved
    dh, dc = tf.split(ds, 2, axis=1)
    dc += _tanh_grad(tanh_c, dh * o)
    da_g = _tanh_grad(g, dc * i)
    da_i = _sigmoid_grad(i, dc * g)
    da_f = _sigmoid_grad(f, dc * old_c)
    da_o = _sigmoid_grad(o, dh * tanh_c)
    da = tf.concat([da_g, da_i, da_f, da_o], 1)
    return tf.concat([product(0, da), dc * f], 1), da


def gru_forward(p: Tensor, h: Tensor, product: Product, num_stages: int) -> tuple[Tensor, Any]:
    units = h.shape[1]
    u, r = tf.split(tf.sigmoid(product(0, h) + p[:, : 2 * units]), 2, axis=1)
    c = tf.tanh(product(1, r * h) + p[:, 2 * units :])
    return h + u * (c - h), (u, r, c, h)


def gru_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    u, r, c, h = saved
    da_c = _tanh_grad(c, clip(ds * u))
    d_reset_h = product(1, da_c)  # The gradient of r * h.
    da_u = _sigmoid_grad(u, clip(ds * (c - h)))
    da_r = _sigmoid_grad(r, clip(d_reset_h * h))
    da = tf.concat([da_u, da_r], 1)
    dh = ds * (1 - u) + d_reset_h * r + product(0, da)
    return dh, tf.concat([da, da_c], 1)


def gru_reset_after_forward(
    p: Tensor, h: Tensor, product: Product, num_stages: int
) -> tuple[Tensor, Any]:
    a_u, a_r, a_c = tf.split(product(0, h), 3, 1)
    p_u, p_r, p_c = tf.split(p, 3, 1)
    u = tf.sigmoid(a_u + p_u)
    r = tf.sigmoid(a_r + p_r)
    c = tf.tanh(p_c + r * a_c)
    return h + u * (c - h), (u, r, c, h, a_c)


def gru_reset_after_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    u, r, c, h, a_c = saved
    dp_c = _tanh_grad(c, clip(ds * u))
    da_u = _sigmoid_grad(u, clip(ds * (c - h)))
    da_r = _sigmoid_grad(r, clip(dp_c * a_c))
    through_gates = product(0, tf.concat([da_u, da_r, dp_c * r], 1))
    return ds * (1 - u) + through_gates, tf.concat([da_u, da_r, dp_c], 1)


def _tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    return tf.raw_ops.TanhGrad(y=y, dy=dy)


def _sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    return tf.raw_ops.SigmoidGrad(y=y, dy=dy)


class Equations(NamedTuple):
    forward: Callable[[Tensor, Tensor, Product, int], tuple[Tensor, Any]]
    backward: Callable[[Any, Tensor, Product, Clip], Pair]


EQUATIONS = {
    "rhn": Equations(rhn_forward, rhn_backward),
    "lstm": Equations(lstm_forward, lstm_backward),
    "gru": Equations(gru_forward, gru_backward),
    "gru_reset_after": Equations(gru_reset_after_forward, gru_reset_after_backward),
}
