"""States anew those operations whose stock form LiteRT lacks, or runs slowly.

LiteRT has no TensorArrays, sparse tensors or float64. These ops serve only inference, in float32.
lowering.py mends the single ops that need no other algorithm.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Nest, Pair, Tensor
from tfseq.kernels import attention
from tfseq.kernels.attention import View
from tfseq.kernels.masks import Drop
from tfseq.kernels.recurrence import CellRun, Chunk, Loop
from tfseq.kernels.stock import Ops

# Maps a first step, the state and the inputs [t, ...] from there to the state and results [t, ...].
_Run = Callable[[Tensor, Nest, Nest], tuple[Nest, Nest]]

# A loop copies the results that it has so far in each of its rounds. So loops are nested, and each
# has few rounds. These are the steps that one round takes, from the innermost loop on.
_STEPS_PER_ROUND = (1, 16, 512)
_QUERIES_PER_ROUND = (attention.BLOCK, 16 * attention.BLOCK)
_MOST_QUERIES_AT_ONCE = 512
# A loop's results begin with so many zeros. LiteRT fails if a round leaves a single number in one.
_NUM_FILLERS = 2

_LARGEST_BYTE = 127
_LARGEST_CODE = 1 << 30
_SMALLEST_QUANTIZED = 1024  # The converter leaves a matrix with fewer weights in float32, too.
_DIGIT_BASE = 256  # `sinusoids` takes a position apart into digits of this base.
_NUM_DIGITS = 4


class LiteOps(Ops):
    """The ops of a graph that is traced for LiteRT. They fix the weights that they look up.

    Args:
        int8: Whether tables are stored in 8 bits. The converter sees to the matrices.
        max_steps: The most steps of a sequence, if that is known.

    Attributes:
        has_time_loop: Whether they have traced a loop over single steps.
    """

    scans_any_loop = True
    decodes_in_graph = False
    widest_float = tf.float32

    def __init__(self, int8: bool = False, max_steps: int | None = None) -> None:
        self._int8 = int8
        self.max_steps = max_steps
        self.has_time_loop = False

    def affine(
        self,
        x: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        transpose: bool = False,
        needed: Tensor | None = None,
    ) -> Tensor:
        """LiteRT multiplies all leading axes at once, so nothing is reshaped."""
        y = tf.matmul(x, matrix, transpose_b=transpose)
        return y if bias is None else y + bias

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        """Takes two passes over x, where the converter's tf.nn.moments takes three."""
        return self.rms_norm(x - tf.reduce_mean(x, -1, keepdims=True), scale, epsilon) + bias

    def lookup(self, table: Any, ids: Tensor) -> Tensor:
        """In 8 bits, each row has a scale of its own. The converter would give one to all rows."""
        if not self._int8 or np.prod(table.shape) < _SMALLEST_QUANTIZED:
            return super().lookup(table, ids)
        codes, scales = _quantized_rows(table)
        rows = tf.cast(tf.gather(codes, ids), tf.float32)
        return rows * _precise_rows(scales[:, None], ids)

    def bag(self, table: Any, ids: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        values = tf.where(mask, tf.cast(values, tf.float32), 0.0)
        return tf.squeeze(tf.matmul(tf.expand_dims(values, 1), self.lookup(table, ids)), 1)

    def distinct_rows(self, x: Tensor) -> Pair:
        """LiteRT cannot compare rows, so it computes with them all."""
        return x, tf.range(tf.shape(x)[0])

    def sinusoids(self, positions: Tensor, frequencies: np.ndarray, dtype: Any) -> Pair:
        """Sums the angles of a position's digits, from tables in which no whole turn is left."""
        turns_per_step = frequencies / (2 * np.pi)
        turns = []
        for place in _DIGIT_BASE ** np.arange(_NUM_DIGITS):
            table = np.outer(np.arange(_DIGIT_BASE) * place, turns_per_step)
            table -= np.round(table)
            turns.append(_precise_rows(table, positions // int(place) % _DIGIT_BASE))
        angles = sum(turns[1:], turns[0]) * (2 * np.pi)
        return tf.sin(angles), tf.cos(angles)

    def attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        view: View,
        drop: Drop | None = None,
    ) -> Tensor:
        """Takes the queries in blocks if there can be many, so that memory stays linear."""
        shape = [*queries.shape[:3], values.shape[3]]
        max_queries = queries.shape[1] or self.max_steps
        queries, keys, values = attention.heads_first(queries, keys, values)

        def at_once(queries: Tensor, view: View) -> Tensor:
            block = attention.whole_block(queries, keys, view)
            y = attention.attend_at_once(queries, keys, values, block, None)
            return tf.transpose(y, [0, 2, 1, 3])

        def if_short() -> Tensor:
            # LiteRT also allocates the branch that it does not take, so this one must stay small.
            first = slice(attention.BLOCK)
            back, ahead = (x if x is None else x[:, first] for x in (view.back, view.ahead))
            return at_once(queries[:, :, first], view._replace(back=back, ahead=ahead))

        if max_queries and max_queries <= _MOST_QUERIES_AT_ONCE:
            return tf.ensure_shape(at_once(queries, view), shape)
        is_short = tf.shape(queries)[2] <= attention.BLOCK
        y = tf.cond(is_short, if_short, lambda: _attend_in_blocks(queries, keys, values, view))
        return tf.ensure_shape(y, shape)

    def select_rows(self, is_chosen: Tensor, x: Tensor, otherwise: Tensor) -> Tensor:
        """LiteRT copies whole rows much faster than it broadcasts a condition."""
        if otherwise.shape.rank == 0:
            otherwise = tf.fill(tf.shape(x), otherwise)
        return tf.raw_ops.Select(condition=tf.squeeze(is_chosen, 1), x=x, y=otherwise)

    def recurrence(self, run: CellRun, chunk: Chunk) -> Pair:
        state, outputs = self.scan(run.as_loop(chunk))
        return outputs, state

    def scan(self, loop: Loop) -> tuple[Nest, Nest]:
        """The loop must have at least one step."""

        def one_step(t: Tensor, state: Nest, inputs: Nest) -> tuple[Nest, Nest]:
            current = tf.nest.map_structure(lambda x: tf.squeeze(x, 0), inputs)
            state, results = loop.step(t, state, current)
            return state, tf.nest.map_structure(lambda x: tf.expand_dims(x, 0), results)

        if loop.mask.shape[0] == 1:
            return one_step(tf.constant(0), loop.state, loop.inputs)
        self.has_time_loop = True
        return _in_rounds(one_step, loop.state, loop.inputs, _STEPS_PER_ROUND)


def _precise_rows(table: np.ndarray, ids: Tensor) -> Tensor:
    """Looks up floats that are stored as int32, since the converter would round them to 8 bits."""
    unit = float(np.abs(table).max()) / _LARGEST_CODE or 1.0
    codes = np.round(table.astype(np.float64) / unit).astype(np.int32)
    return tf.cast(tf.gather(codes, ids), tf.float32) * unit


def _quantized_rows(table: Any) -> tuple[np.ndarray, np.ndarray]:
    """Returns int8 [V, N], and the float32 scales [V] that give the rows back."""
    with tf.init_scope():
        weights = table.numpy()
    largest = np.abs(weights).max(axis=1)
    scales = largest / _LARGEST_BYTE
    codes = np.round(weights / np.where(scales > 0, scales, 1)[:, None])
    return codes.astype(np.int8), scales


def _attend_in_blocks(queries: Tensor, keys: Tensor, values: Tensor, view: View) -> Tensor:
    """Maps the results of `heads_first` to y [B, T, H, N]. A block reads only the keys it sees."""
    num_queries = tf.shape(queries)[2]
    num_keys = tf.shape(keys)[2]

    def attend(first: Tensor, state: Nest, steps: Tensor) -> tuple[Nest, Tensor]:
        chosen = slice(first, first + tf.size(steps))
        block = attention.block_of(0, chosen, view, num_queries, num_keys)
        seen_keys = keys[:, :, block.keys]
        seen_values = values[:, :, block.keys]
        y = attention.attend_at_once(queries[:, :, chosen], seen_keys, seen_values, block, None)
        y.set_shape([None, queries.shape[1], None, values.shape[3]])
        return state, tf.transpose(y, [2, 0, 1, 3])

    _, y = _in_rounds(attend, (), tf.range(num_queries), _QUERIES_PER_ROUND)
    return tf.transpose(y, [1, 0, 2, 3])


def _in_rounds(run: _Run, state: Nest, inputs: Nest, sizes: Sequence[int]) -> tuple[Nest, Nest]:
    """Calls `run` on sizes[0] steps of `inputs` [T, ...] at a time, and joins its results."""
    state_shapes = tf.nest.map_structure(lambda x: _any_rows(x.shape), state)
    state_specs = tf.nest.map_structure(lambda x: tf.TensorSpec(_any_rows(x.shape), x.dtype), state)
    first_size = 1 if sizes[0] == 1 else None
    input_specs = tf.nest.map_structure(
        lambda x: tf.TensorSpec([first_size, *x.shape[1:]], x.dtype), inputs
    )
    # The results must exist before the loop, so one trace finds their types.
    traced_run = tf.function(run, autograph=False)
    step_spec = tf.TensorSpec([], tf.int32)
    _, examples = traced_run.get_concrete_function(
        step_spec, state_specs, input_specs
    ).structured_outputs

    def with_same_shapes(first: Tensor, state: Nest, inputs: Nest) -> tuple[Nest, Nest]:
        state, results = run(first, state, inputs)
        return tf.nest.map_structure(tf.ensure_shape, state, state_shapes), results

    nested: _Run = with_same_shapes
    for size in sizes:
        nested = _Rounds(nested, size, examples)
    return nested(tf.constant(0), state, inputs)


class _Rounds:
    """A `_Run` that hands `size` steps at a time to another one, whose results are like `examples`.

    The loop keeps each result as a flat vector, so that it can begin before any result is known.
    """

    def __init__(self, run: _Run, size: int, examples: Nest) -> None:
        self._run = run
        self._size = size
        self._examples = examples

    def __call__(self, first: Tensor, state: Nest, inputs: Nest) -> tuple[Nest, Nest]:
        steps = tf.shape(tf.nest.flatten(inputs)[0])[0]
        examples = tf.nest.flatten(self._examples)

        def next_round(start: Tensor, state: Nest, flat: list[Tensor], _: Any) -> tuple[Any, ...]:
            part = tf.nest.map_structure(lambda x: self._part(x, start), inputs)
            state, results = self._run(first + start, state, part)
            results = tf.nest.flatten(results)
            pairs = zip(flat, results, strict=True)
            flat = [tf.concat([so_far, tf.reshape(x, [-1])], 0) for so_far, x in pairs]
            return start + self._size, state, flat, [tf.shape(x) for x in results]

        fillers = [tf.zeros([_NUM_FILLERS], x.dtype) for x in examples]
        shapes = [tf.zeros([x.shape.rank], tf.int32) for x in examples]
        invariants = (
            tf.TensorShape([]),
            tf.nest.map_structure(lambda x: _any_rows(x.shape), state),
            [tf.TensorShape([None]) for _ in examples],
            [x.shape for x in shapes],
        )
        _, state, flat, shapes = tf.while_loop(
            lambda start, *_: start < steps, next_round, (0, state, fillers, shapes), invariants
        )
        results = []
        for x, shape, example in zip(flat, shapes, examples, strict=True):
            joined = tf.reshape(x[_NUM_FILLERS:], tf.concat([[steps], shape[1:]], 0))
            results.append(tf.ensure_shape(joined, _any_rows(example.shape)))
        return state, tf.nest.pack_sequence_as(self._examples, results)

    def _part(self, x: Tensor, start: Tensor) -> Tensor:
        if self._size == 1:  # Unlike a slice, this has a shape that LiteRT knows beforehand.
            return tf.gather(x, tf.reshape(start, [1]))
        return x[start : start + self._size]


def _any_rows(shape: tf.TensorShape) -> tf.TensorShape:
    """Leaves the first axis of a shape open."""
    return tf.TensorShape([None, *shape[1:]])
