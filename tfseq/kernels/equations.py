"""The element-wise work of each cell and its derivative, in TensorFlow. c/cells.h has the same."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.structs import Tensor

# Going forward, product(k, x) is stage k's product of x, after dropout and with its bias.
# Going back, product(k, error) is the gradient of that x.
Product = Callable[[int, Tensor], Tensor]
Clip = Callable[[Tensor], Tensor]


def rhn_forward(p: Tensor, s: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    """Every forward function returns the new state, and what its backward function needs."""
    saved = []
    for k in range(stages):
        h, t = tf.split(product(k, s) + p if k == 0 else product(k, s), 2, axis=1)
        h, t = tf.tanh(h), tf.sigmoid(t)
        saved.append((h, t, h - s))
        s += t * saved[-1][2]
    return s, saved


def rhn_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> tuple[Tensor, Tensor]:
    """Every backward function returns the gradients of the old state and of p."""
    for k, (h, t, gap) in reversed(list(enumerate(saved))):
        through = ds * t
        da = tf.concat([_tanh_grad(h, through), _sigmoid_grad(t, ds * gap)], 1)
        ds += product(k, da) - through
    return ds, da


def lstm_forward(p: Tensor, state: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    h, before = tf.split(state, 2, axis=1)
    g, i, f, o = tf.split(product(0, h) + p, 4, axis=1)
    g, i, f, o = tf.tanh(g), tf.sigmoid(i), tf.sigmoid(f), tf.sigmoid(o)
    c = f * before + i * g
    squashed = tf.tanh(c)
    return tf.concat([o * squashed, c], 1), (g, i, f, o, before, squashed)


def lstm_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> tuple[Tensor, Tensor]:
    g, i, f, o, before, squashed = saved
    dh, dc = tf.split(ds, 2, axis=1)
    dc += _tanh_grad(squashed, dh * o)
    gates = [(i, dc * g), (f, dc * before), (o, dh * squashed)]
    da = tf.concat([_tanh_grad(g, dc * i), *(_sigmoid_grad(*pair) for pair in gates)], 1)
    return tf.concat([product(0, da), dc * f], 1), da


def gru_forward(p: Tensor, h: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    n = h.shape[1]
    u, r = tf.split(tf.sigmoid(product(0, h) + p[:, : 2 * n]), 2, axis=1)
    c = tf.tanh(product(1, r * h) + p[:, 2 * n :])
    return h + u * (c - h), (u, r, c, h)


def gru_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> tuple[Tensor, Tensor]:
    u, r, c, h = saved
    da_c = _tanh_grad(c, clip(ds * u))
    dx = product(1, da_c)
    da = tf.concat([_sigmoid_grad(u, clip(ds * (c - h))), _sigmoid_grad(r, clip(dx * h))], 1)
    return ds * (1 - u) + dx * r + product(0, da), tf.concat([da, da_c], 1)


def gru_after_forward(p: Tensor, h: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    (a_u, a_r, a_c), (p_u, p_r, p_c) = tf.split(product(0, h), 3, 1), tf.split(p, 3, 1)
    u, r = tf.sigmoid(a_u + p_u), tf.sigmoid(a_r + p_r)
    c = tf.tanh(p_c + r * a_c)
    return h + u * (c - h), (u, r, c, h, a_c)


def gru_after_backward(
    saved: Any, ds: Tensor, product: Product, clip: Clip
) -> tuple[Tensor, Tensor]:
    u, r, c, h, a_c = saved
    dp_c = _tanh_grad(c, clip(ds * u))
    gates = [_sigmoid_grad(u, clip(ds * (c - h))), _sigmoid_grad(r, clip(dp_c * a_c))]
    dx = product(0, tf.concat([*gates, dp_c * r], 1))
    return ds * (1 - u) + dx, tf.concat([*gates, dp_c], 1)


def _tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    return tf.raw_ops.TanhGrad(y=y, dy=dy)


def _sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    return tf.raw_ops.SigmoidGrad(y=y, dy=dy)


EQUATIONS = {
    "rhn": (rhn_forward, rhn_backward),
    "lstm": (lstm_forward, lstm_backward),
    "gru": (gru_forward, gru_backward),
    "gru_reset_after": (gru_after_forward, gru_after_backward),
}
