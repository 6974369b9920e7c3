"""Softmax attention in stock ops, with memory that is linear in the length, except under XLA.

`Ops.attention` calls `attend`. Inside this file, tensors have the heads first: queries are
[B, H, T, K], keys [B, H, S, K] and values [B, H, S, N].
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.internals import custom_gradient, under_xla
from tfseq.core.structs import Tensor
from tfseq.kernels.masks import Drop, dropout_mask

BLOCK = 128  # Weights are formed for this many queries at a time, which bounds the memory.
HIDDEN = -1e30  # The energy of a key that is not seen. Minus infinity could give NaN.


class View(NamedTuple):
    """Which of S keys each of T queries sees. By default that is all of them.

    Attributes:
        real: bool [B, S], or [B, H, S]. A query sees only the keys that are true here.
        back: int32 [B, T]. The queries belong to the last T keys, and each sees only its own
            and this many before it.
        window: An upper bound on `back` + 1.
    """

    real: Tensor | None = None
    back: Tensor | None = None
    window: int | None = None


class _Block(NamedTuple):
    """Some consecutive queries, with the keys that they can see."""

    number: Tensor
    queries: slice
    keys: slice
    view: View


def attend(
    queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None, span: int | None
) -> Tensor:
    """Computes `Ops.attention`. Its arguments and result have the steps first: [B, T, H, ...]."""
    queries = _swap_heads_and_steps(queries * queries.shape[3] ** -0.5)
    keys = _swap_heads_and_steps(keys)
    values = _swap_heads_and_steps(values)
    if span:
        y = _attend_within_spans(queries, keys, values, view, drop, span)
    else:
        y = _attend(queries, keys, values, view, drop)
    return _swap_heads_and_steps(y)


def first_weights(queries: Tensor, keys: Tensor, view: View, count: int) -> Tensor:
    """Returns the weights [B, count, S] of the first queries, averaged over the heads.

    The queries are [B, T, H, K], as for `attend`. Keys that none of them can see may be left out.
    """
    num_queries = tf.shape(queries)[1]
    first_queries = slice(0, tf.minimum(num_queries, count))
    block = _block(0, first_queries, view, num_queries, tf.shape(keys)[1])
    queries = _swap_heads_and_steps(queries[:, :count] * queries.shape[3] ** -0.5)
    keys = _swap_heads_and_steps(keys[:, block.keys])
    return tf.reduce_mean(_weights(queries, keys, block.view), 1)


def _copied_into_branch(nest: Any) -> Any:
    """Returns `nest` with a copy of each tensor.

    The gradient of a `tf.cond` branch can read only tensors that were made in that branch.
    """
    return tf.nest.map_structure(lambda x: tf.identity(x) if tf.is_tensor(x) else x, nest)


def _weights(queries: Tensor, keys: Tensor, view: View) -> Tensor:
    """Returns softmax(q . k) as float32 [B, H, T, S]."""
    energies = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    if view.back is not None:
        num_queries = tf.shape(queries)[2]
        num_keys = tf.shape(keys)[2]
        distance = tf.range(num_keys - num_queries, num_keys)[:, None] - tf.range(num_keys)
        is_seen = (distance >= 0) & (distance <= view.back[:, None, :, None])
        energies += tf.where(is_seen, 0.0, HIDDEN)
    if view.real is not None:
        is_real = view.real
        if is_real.shape.rank == 2:
            is_real = is_real[:, None]
        energies += tf.where(is_real[:, :, None], 0.0, HIDDEN)
    return tf.nn.softmax(energies)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None) -> Tensor:
    """Returns softmax(q . k) v as [B, H, T, N]."""
    is_short = queries.shape[2] is not None and queries.shape[2] <= BLOCK
    if is_short or under_xla():  # XLA cannot compile a loop whose blocks differ in size.
        return _attend_at_once(queries, keys, values, view, drop)
    y = tf.cond(
        tf.shape(queries)[2] <= BLOCK,
        lambda: _attend_at_once(queries, keys, values, view, drop),
        lambda: _attend_in_blocks(queries, keys, values, view, drop),
    )
    return tf.ensure_shape(y, [*queries.shape[:3], values.shape[3]])


def _attend_within_spans(
    queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None, span: int
) -> Tensor:
    """Is `_attend` along one sequence, where each run of `span` steps sees only itself."""
    rows = tf.shape(queries)[0]
    num_heads = queries.shape[1]
    steps = tf.shape(queries)[2]
    span_size = tf.clip_by_value(steps, 1, span)
    num_spans = (steps + span_size - 1) // span_size
    padding = [0, -steps % span_size]  # This fills up the last span.

    def spans_as_heads(x: Tensor) -> Tensor:
        """The spans become further heads, so that a row stays a row for dropout."""
        x = tf.pad(x, [[0, 0], [0, 0], padding, [0, 0]])
        return tf.reshape(x, [rows, num_heads * num_spans, span_size, x.shape[3]])

    mask = tf.ones([rows, steps], tf.bool) if view.real is None else view.real
    mask = tf.reshape(tf.pad(mask, [[0, 0], padding]), [rows, num_spans, span_size])
    view = View(real=tf.tile(mask, [1, num_heads, 1]))
    y = _attend(spans_as_heads(queries), spans_as_heads(keys), spans_as_heads(values), view, drop)
    y = tf.reshape(y, [rows, num_heads, num_spans * span_size, values.shape[3]])
    return y[:, :, :steps]


def _attend_at_once(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    view: View,
    drop: Drop | None,
    block_number: Tensor = 0,
) -> Tensor:
    weights = _weights(queries, keys, view)
    if drop:
        block_drop = drop._replace(key=drop.key.at(block_number))
        weights *= dropout_mask(block_drop, tf.unstack(tf.shape(weights)))
    return tf.matmul(tf.cast(weights, values.dtype), values)


def _attend_in_blocks(
    queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None
) -> Tensor:
    """Is `_attend`, for BLOCK queries at a time.

    Each block reads only the keys that it sees. The backward pass forms its weights again, so that
    they need not be kept.
    """
    view = _copied_into_branch(view)
    drop = _copied_into_branch(drop)

    @custom_gradient
    def run(*inputs: Tensor) -> Any:
        blocks = _Blocks(_copied_into_branch(inputs), view, drop)
        return blocks.forward(), blocks.backward

    return run(queries, keys, values)


class _Blocks:
    """The two loops of `_attend_in_blocks`. Results are joined time-major, as TensorArrays do."""

    def __init__(self, inputs: tuple[Tensor, ...], view: View, drop: Drop | None) -> None:
        self._queries, self._keys, self._values = inputs
        self._view = view
        self._drop = drop
        self._num_queries = tf.shape(self._queries)[2]
        self._num_keys = tf.shape(self._keys)[2]

    def forward(self) -> Tensor:
        def output_of(block: _Block, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            return self._attend(block, self._inputs_of(block)), sums

        return self._loop(output_of, [])[0]

    def backward(self, error: Tensor) -> list[Tensor]:
        """Returns the gradients of queries, keys and values, given that of the output.

        Several blocks may see one key, so the gradients of keys and values are sums over blocks.
        """

        def gradients_of(block: _Block, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            inputs = self._inputs_of(block)
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                y = self._attend(block, inputs)
            d_queries, d_keys, d_values = tape.gradient(y, inputs, error[:, :, block.queries])
            key_steps = tf.range(block.keys.start, block.keys.stop)[:, None]
            new_sums = []
            for total, gradient in zip(sums, (d_keys, d_values), strict=True):
                term = tf.cast(_time_first(gradient), tf.float32)
                new_sum = tf.tensor_scatter_nd_add(total, key_steps, term)
                new_sums.append(tf.ensure_shape(new_sum, total.shape))
            return d_queries, new_sums

        # The sums are in float32, since GPUs have no kernel that scatters bfloat16.
        zeros = [_time_first(tf.zeros_like(x, tf.float32)) for x in (self._keys, self._values)]
        gradients = self._loop(gradients_of, zeros)
        inputs = (self._queries, self._keys, self._values)
        return [
            tf.ensure_shape(tf.cast(gradient, x.dtype), x.shape)
            for gradient, x in zip(gradients, inputs, strict=True)
        ]

    def _inputs_of(self, block: _Block) -> list[Tensor]:
        return [
            self._queries[:, :, block.queries],
            self._keys[:, :, block.keys],
            self._values[:, :, block.keys],
        ]

    def _attend(self, block: _Block, inputs: list[Tensor]) -> Tensor:
        queries, keys, values = inputs
        return _attend_at_once(queries, keys, values, block.view, self._drop, block.number)

    def _loop(self, work: Callable[..., Any], sums: list[Tensor]) -> list[Tensor]:
        """Calls work(block, sums) -> (result, sums). Returns the joined results, then the sums."""
        num_blocks = (self._num_queries + (BLOCK - 1)) // BLOCK

        def body(number: Tensor, results: tf.TensorArray, sums: list[Tensor]) -> Any:
            queries = slice(number * BLOCK, tf.minimum((number + 1) * BLOCK, self._num_queries))
            block = _block(number, queries, self._view, self._num_queries, self._num_keys)
            result, sums = work(block, sums)
            return number + 1, results.write(number, _time_first(result)), sums

        results = tf.TensorArray(self._values.dtype, num_blocks, infer_shape=False)
        _, results, sums = tf.while_loop(
            lambda number, *_: number < num_blocks, body, (0, results, sums), parallel_iterations=1
        )
        return [_time_third(x) for x in (results.concat(), *sums)]


def _block(
    number: Tensor, queries: slice, view: View, num_queries: Tensor, num_keys: Tensor
) -> _Block:
    """Finds the keys that these queries can see."""
    if view.back is None:
        return _Block(number, queries, slice(0, num_keys), view)
    num_cached = num_keys - num_queries
    first_key = 0
    if view.window:
        first_key = tf.maximum(num_cached + queries.start + 1 - view.window, 0)
    keys = slice(first_key, num_cached + queries.stop)
    return _Block(number, queries, keys, view._replace(back=view.back[:, queries]))


def _swap_heads_and_steps(x: Tensor) -> Tensor:
    """[B, T, H, N] <-> [B, H, T, N]"""
    return tf.transpose(x, [0, 2, 1, 3])


def _time_first(x: Tensor) -> Tensor:
    """[B, H, T, N] -> [T, B, H, N]"""
    return tf.transpose(x, [2, 0, 1, 3])


def _time_third(x: Tensor) -> Tensor:
    """[T, B, H, N] -> [B, H, T, N]"""
    return tf.transpose(x, [1, 2, 0, 3])
