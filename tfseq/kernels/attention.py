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
    """Which of S keys each of T queries sees, and what it adds to their energies.

    By default it sees all. With `back` or `bias`, the queries belong to the last T keys.

    Attributes:
        real: bool [B, S]. A query sees only the keys that are true here.
        back: int32 [B, T]. A query sees only its own key, and this many before it.
        ahead: int32 [B, T], only with `back`. It also sees this many after its own.
        window: An upper bound on `back` + 1 and on `ahead` + 1.
        bias: [B, H, 2 D + 1], for keys from D steps before the query to D steps after it. A key
            that is further away gets the first or the last.
    """

    real: Tensor | None = None
    back: Tensor | None = None
    ahead: Tensor | None = None
    window: int | None = None
    bias: Tensor | None = None


class Block(NamedTuple):
    """Some consecutive queries, with the keys that they can see."""

    number: Tensor
    queries: slice
    keys: slice
    own_key: Tensor  # The place of the first query's own key, among these keys.
    view: View


def attend(queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None) -> Tensor:
    """Computes `Ops.attention`. Its arguments and result have the steps first: [B, T, H, ...]."""
    return _swap_heads_and_steps(_attend(*heads_first(queries, keys, values), view, drop))


def heads_first(queries: Tensor, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Turns the arguments of `attend` into those of `attend_at_once`, and scales the queries."""
    queries = _swap_heads_and_steps(queries * queries.shape[3] ** -0.5)
    keys = _for_each_head(_swap_heads_and_steps(keys), queries.shape[1])
    values = _for_each_head(_swap_heads_and_steps(values), queries.shape[1])
    return queries, keys, values


def whole_block(queries: Tensor, keys: Tensor, view: View) -> Block:
    """Returns the block of all queries [B, H, T, K]."""
    own_key = tf.shape(keys)[2] - tf.shape(queries)[2]
    return Block(0, slice(None), slice(None), own_key, view)


def first_weights(queries: Tensor, keys: Tensor, view: View, count: int) -> Tensor:
    """Returns the weights [B, count, S] of the first queries, averaged over the heads.

    The queries are [B, T, H, K], as for `attend`. Keys that none of them can see may be left out.
    """
    num_queries = tf.shape(queries)[1]
    first_queries = slice(0, tf.minimum(num_queries, count))
    block = block_of(0, first_queries, view, num_queries, tf.shape(keys)[1])
    queries = _swap_heads_and_steps(queries[:, :count] * queries.shape[3] ** -0.5)
    keys = _for_each_head(_swap_heads_and_steps(keys[:, block.keys]), queries.shape[1])
    return tf.reduce_mean(_weights(queries, keys, block), 1)


def _copied_into_branch(nest: Any) -> Any:
    """Returns `nest` with a copy of each tensor.

    The gradient of a `tf.cond` branch can read only tensors that were made in that branch.
    """
    return tf.nest.map_structure(lambda x: tf.identity(x) if tf.is_tensor(x) else x, nest)


def _weights(queries: Tensor, keys: Tensor, block: Block) -> Tensor:
    """Returns softmax(q . k + bias) as float32 [B, H, T, S]."""
    view = block.view
    energies = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    own_keys = block.own_key + tf.range(tf.shape(queries)[2])
    distances = tf.range(tf.shape(keys)[2]) - own_keys[:, None]
    if view.bias is not None:
        limit = view.bias.shape[2] // 2
        places = limit + tf.clip_by_value(distances, -limit, limit)
        energies += tf.gather(tf.cast(view.bias, tf.float32), places, axis=2)
    if view.back is not None:
        ahead = 0 if view.ahead is None else view.ahead[:, None, :, None]
        is_seen = (distances >= -view.back[:, None, :, None]) & (distances <= ahead)
        energies += tf.where(is_seen, 0.0, HIDDEN)
    if view.real is not None:
        energies += tf.where(view.real[:, None, None], 0.0, HIDDEN)
    return tf.nn.softmax(energies)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None) -> Tensor:
    """Returns softmax(q . k + bias) v as [B, H, T, N]."""
    whole = whole_block(queries, keys, view)
    is_short = queries.shape[2] is not None and queries.shape[2] <= BLOCK
    if is_short or under_xla():  # XLA cannot compile a loop whose blocks differ in size.
        return attend_at_once(queries, keys, values, whole, drop)
    y = tf.cond(
        tf.shape(queries)[2] <= BLOCK,
        lambda: attend_at_once(queries, keys, values, whole, drop),
        lambda: _attend_in_blocks(queries, keys, values, view, drop),
    )
    return tf.ensure_shape(y, [*queries.shape[:3], values.shape[3]])


def attend_at_once(
    queries: Tensor, keys: Tensor, values: Tensor, block: Block, drop: Drop | None
) -> Tensor:
    weights = _weights(queries, keys, block)
    if drop:
        block_drop = drop._replace(key=drop.key.at(block.number))
        weights *= dropout_mask(block_drop, tf.unstack(tf.shape(weights)))
    return tf.matmul(tf.cast(weights, values.dtype), values)


def _attend_in_blocks(
    queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None
) -> Tensor:
    """Is `_attend`, for BLOCK queries at a time.

    Each block reads only the keys that it sees. The backward pass forms its weights again, so that
    they need not be kept.
    """
    biases = [] if view.bias is None else [view.bias]
    view = _copied_into_branch(view._replace(bias=None))
    drop = _copied_into_branch(drop)

    @custom_gradient
    def run(*inputs: Tensor) -> Any:
        blocks = _Blocks(_copied_into_branch(inputs), view, drop)
        return blocks.forward(), blocks.backward

    return run(queries, keys, values, *biases)


class _Blocks:
    """The two loops of `_attend_in_blocks`. Results are joined time-major, as TensorArrays do.

    The `inputs` are the queries, the keys, the values, and the bias if there is one.
    """

    def __init__(self, inputs: tuple[Tensor, ...], view: View, drop: Drop | None) -> None:
        self._inputs = inputs
        self._queries, self._keys, self._values, *self._biases = inputs
        self._view = view
        self._drop = drop
        self._num_queries = tf.shape(self._queries)[2]
        self._num_keys = tf.shape(self._keys)[2]

    def forward(self) -> Tensor:
        def output_of(block: Block, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            return self._attend(block, self._inputs_of(block)), sums

        y, _ = self._loop(output_of, [])
        return y

    def backward(self, error: Tensor) -> list[Tensor]:
        """Returns the gradients of the inputs, given that of the output.

        Several blocks may see one key, so all gradients but the queries' are sums over blocks.
        """

        def gradients_of(block: Block, sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
            inputs = self._inputs_of(block)
            with tf.GradientTape() as tape:
                tape.watch(inputs)
                y = self._attend(block, inputs)
            d_queries, *terms = tape.gradient(y, inputs, error[:, :, block.queries])
            terms = [tf.cast(term, tf.float32) for term in terms]
            key_steps = tf.range(block.keys.start, block.keys.stop)[:, None]
            new_sums = []
            for index, (total, term) in enumerate(zip(sums, terms, strict=True)):
                if index < 2:  # Keys and values.
                    new_sum = tf.tensor_scatter_nd_add(total, key_steps, _time_first(term))
                else:
                    new_sum = total + term
                new_sums.append(tf.ensure_shape(new_sum, total.shape))
            return d_queries, new_sums

        # The sums are in float32, since GPUs have no kernel that scatters bfloat16.
        zeros = [_time_first(tf.zeros_like(x, tf.float32)) for x in (self._keys, self._values)]
        zeros += [tf.zeros_like(bias, tf.float32) for bias in self._biases]
        d_queries, (d_keys, d_values, *d_biases) = self._loop(gradients_of, zeros)
        gradients = [d_queries, _time_third(d_keys), _time_third(d_values), *d_biases]
        return [
            tf.ensure_shape(tf.cast(gradient, x.dtype), x.shape)
            for gradient, x in zip(gradients, self._inputs, strict=True)
        ]

    def _inputs_of(self, block: Block) -> list[Tensor]:
        return [
            self._queries[:, :, block.queries],
            self._keys[:, :, block.keys],
            self._values[:, :, block.keys],
            *map(tf.identity, self._biases),
        ]

    def _attend(self, block: Block, inputs: list[Tensor]) -> Tensor:
        queries, keys, values, *biases = inputs
        if biases:
            block = block._replace(view=block.view._replace(bias=biases[0]))
        return attend_at_once(queries, keys, values, block, self._drop)

    def _loop(self, work: Callable[..., Any], sums: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Calls work(block, sums) -> (result, sums). Returns the joined results, and the sums."""
        num_blocks = (self._num_queries + (BLOCK - 1)) // BLOCK

        def body(number: Tensor, results: tf.TensorArray, sums: list[Tensor]) -> Any:
            queries = slice(number * BLOCK, tf.minimum((number + 1) * BLOCK, self._num_queries))
            block = block_of(number, queries, self._view, self._num_queries, self._num_keys)
            result, sums = work(block, sums)
            return number + 1, results.write(number, _time_first(result)), sums

        results = tf.TensorArray(self._values.dtype, num_blocks, infer_shape=False)
        _, results, sums = tf.while_loop(
            lambda number, *_: number < num_blocks, body, (0, results, sums), parallel_iterations=1
        )
        return _time_third(results.concat()), sums


def block_of(
    number: Tensor, queries: slice, view: View, num_queries: Tensor, num_keys: Tensor
) -> Block:
    """Finds the keys that these queries can see."""
    num_cached = num_keys - num_queries
    own_key = num_cached + queries.start
    if view.back is None:
        return Block(number, queries, slice(0, num_keys), own_key, view)
    reach = view.window - 1 if view.window else num_keys
    first_key = tf.maximum(own_key - reach, 0)
    end_key = num_cached + queries.stop
    view = view._replace(back=view.back[:, queries])
    if view.ahead is not None:
        end_key = tf.minimum(end_key + reach, num_keys)
        view = view._replace(ahead=view.ahead[:, queries])
    if view.real is not None:
        view = view._replace(real=view.real[:, first_key:end_key])
    return Block(number, queries, slice(first_key, end_key), own_key - first_key, view)


def _for_each_head(groups: Tensor, num_heads: int) -> Tensor:
    """[B, G, S, N] -> [B, H, S, N]"""
    if groups.shape[1] == num_heads:
        return groups
    group_size = num_heads // groups.shape[1]
    return tf.gather(groups, [head // group_size for head in range(num_heads)], axis=1)


def _swap_heads_and_steps(x: Tensor) -> Tensor:
    """[B, T, H, N] <-> [B, H, T, N]"""
    return tf.transpose(x, [0, 2, 1, 3])


def _time_first(x: Tensor) -> Tensor:
    """[B, H, T, N] -> [T, B, H, N]"""
    return tf.transpose(x, [2, 0, 1, 3])


def _time_third(x: Tensor) -> Tensor:
    """[T, B, H, N] -> [B, H, T, N]"""
    return tf.transpose(x, [1, 2, 0, 3])
