"""Softmax attention in stock ops, with memory that is linear in the length."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfseq.structs import Tensor

BLOCK = 128  # The queries whose weights exist at one time.

Drop = Callable[[Tensor, Tensor], Tensor]  # (weights, the number of their block) -> weights


class View(NamedTuple):
    """Which of S keys each of T queries sees. By default that is all of them.

    Attributes:
        real: bool [B, S]. It sees only the keys that are true here.
        back: int32 [B, T]. The queries belong to the last T keys, and each sees only its own
            and this many before it.
        window: An upper bound on `back` + 1.
    """

    real: Tensor | None = None
    back: Tensor | None = None
    window: int | None = None


def attention_weights(queries: Tensor, keys: Tensor, view: View) -> Tensor:
    """[B, H, T, K], [B, H, S, K] -> softmax(q . k), as float32 [B, H, T, S]."""
    energies = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    if view.back is not None:
        steps, size = tf.shape(queries)[2], tf.shape(keys)[2]
        distance = tf.range(size - steps, size)[:, None] - tf.range(size)
        seen = (distance >= 0) & (distance <= view.back[:, None, :, None])
        energies += tf.where(seen, 0.0, -1e30)
    if view.real is not None:
        energies += tf.where(view.real[:, None, None], 0.0, -1e30)
    return tf.nn.softmax(energies)


def span_of(
    view: View, steps: Tensor, size: Tensor, first: Tensor, end: Tensor
) -> tuple[View, slice]:
    """Returns the view of the queries from `first` to before `end`, and the keys that it is of."""
    if view.back is None:
        return view, slice(None)
    before = size - steps
    low = tf.maximum(before + first + 1 - view.window, 0) if view.window else 0
    return view._replace(back=view.back[:, first:end]), slice(low, before + end)


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None = None
) -> Tensor:
    """Returns softmax(q . k) v as [B, H, T, V], for values [B, H, S, V].

    Many queries go in blocks. Each reads only the keys that it can see, and forms its weights
    again in the backward pass.
    """
    steps, size = tf.shape(queries)[2], tf.shape(keys)[2]

    def weighted(q: Tensor, k: Tensor, v: Tensor, view: View, number: Tensor = 0) -> Tensor:
        weights = attention_weights(q, k, view)
        return tf.matmul(tf.cast(drop(weights, number) if drop else weights, v.dtype), v)

    def block(number: Tensor, done: tf.TensorArray) -> tuple[Tensor, tf.TensorArray]:
        first, end = number * BLOCK, tf.minimum((number + 1) * BLOCK, steps)
        own, span = span_of(view, steps, size, first, end)
        again = tf.recompute_grad(lambda q, k, v: weighted(q, k, v, own, number))
        y = again(queries[:, :, first:end], keys[:, :, span], values[:, :, span])
        return number + 1, done.write(number, tf.transpose(y, [2, 0, 1, 3]))

    def in_blocks() -> Tensor:
        count = -(-steps // BLOCK)
        loop = 0, tf.TensorArray(values.dtype, count, infer_shape=False)
        done = tf.while_loop(lambda n, _: n < count, block, loop, parallel_iterations=1)[1]
        return tf.transpose(done.concat(), [1, 2, 0, 3])

    if queries.shape[2] is not None and queries.shape[2] <= BLOCK:
        return weighted(queries, keys, values, view)
    y = tf.cond(steps <= BLOCK, lambda: weighted(queries, keys, values, view), in_blocks)
    return tf.ensure_shape(y, [*queries.shape[:3], values.shape[3]])
