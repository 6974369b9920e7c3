"""States each numerical operation once, in stock TensorFlow ops.

These run on any device and in any float type, and can be exported. The subclasses in
`fused_loop.py`, `native.py` and `block_lstm.py` compute some of them faster, and that in `lite.py`
states some anew for LiteRT.

In the shapes, B counts rows, T and S steps, H heads, and V classes. A `mask` is bool, and true at
real steps.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.internals import own_copy
from tfseq.core.rows import Rows, read_rows, write_rows
from tfseq.core.structs import Nest, Pair, Tensor
from tfseq.kernels import attention, masks, scans
from tfseq.kernels.attention import HIDDEN, View
from tfseq.kernels.chain import Step
from tfseq.kernels.masks import Drop
from tfseq.kernels.records import (
    AdamGradient,
    AdamNumbers,
    AdamState,
    CrossEntropy,
    Draws,
    PoolMode,
    Ranking,
    SparseMatrix,
)
from tfseq.kernels.recurrence import CellRun, Chunk, Loop
from tfseq.kernels.scans import Marks


class Ops:
    """The operations that have a faster form somewhere, and the few that those are made of."""

    loop_name = "the cell's own step function"  # Tells the log what `recurrence` runs.
    prefers_adam_step = False  # Whether `adam_step` beats the optimizer's own update.
    scans_any_loop = False  # Whether `scan` never declines, and must replace TensorArrays.
    decodes_in_graph = True  # Whether a graph can hold strings, and the search of CTC.
    max_steps: int | None = None  # The most steps of a sequence, if that is known.
    widest_float = tf.float64  # The type for sums that float32 would round too much.

    def affine(
        self,
        x: Tensor,
        matrix: Tensor,
        bias: Tensor | None,
        transpose: bool = False,
        needed: Tensor | None = None,
    ) -> Tensor:
        """Returns x . matrix + bias as one product: [..., F] . [F, N] + [N] -> [..., N].

        With `transpose`, the matrix is given as [N, F]. Where `needed`, bool [...], is false, the
        result may be zero instead. Skipping those rows would not repay stock ops.
        """
        y = tf.matmul(as_matrix(x), matrix, transpose_b=transpose)
        if bias is not None:
            y = tf.nn.bias_add(unfused(y), bias)
        if x.shape.rank == 2:
            return y
        leading = x.shape[:-1].as_list()
        width = y.shape[1]
        # A constant shape saves some ops in each step of a loop. Its -1 can stand for only one
        # unknown size, and cannot be inferred beside a size of 0.
        if leading.count(None) == 1 and 0 not in x.shape:
            sizes = [-1 if size is None else size for size in leading]
            return tf.reshape(y, [*sizes, width])
        y = tf.reshape(y, tf.concat([tf.shape(x)[:-1], [width]], 0))
        y.set_shape([*leading, width])
        return y

    def lookup(self, table: Any, ids: Tensor) -> Tensor:
        """Returns the rows `ids` [...] of a weight [V, N], as [..., N]."""
        return tf.gather(own_copy(table), ids)  # Reading a mirrored variable would copy all of it.

    def bag(self, table: Any, ids: Tensor, values: Tensor, mask: Tensor) -> Tensor:
        """Returns sum_t values_t table[ids_t] over the real steps: [B, T] -> float32 [B, N]."""
        real_steps = tf.where(mask)
        distinct_ids, columns = tf.unique(tf.gather_nd(ids, real_steps), tf.int64)
        # This matrix has a row for each text, and a column for each distinct id.
        bags = SparseMatrix(
            values=tf.cast(tf.gather_nd(values, real_steps), tf.float32),
            rows=real_steps[:, 0],
            columns=columns,
            row_count=tf.shape(ids)[0],
        )
        return self.sparse_product(bags, self.lookup(table, distinct_ids))

    def distinct_rows(self, x: Tensor) -> Pair:
        """Returns the rows [U, L] of x [N, L] to compute with, and the place [N] of each of x's."""
        rows, places = tf.raw_ops.UniqueV2(x=x, axis=[0])
        return tf.ensure_shape(rows, [None, None]), places

    def sinusoids(self, positions: Tensor, frequencies: np.ndarray, dtype: Any) -> Pair:
        """Returns sin and cos of positions [B, T] times frequencies [M], as [B, T, M]."""
        distinct, indices = tf.unique(tf.reshape(positions, [-1]))
        indices = tf.reshape(indices, tf.shape(positions))
        # At a large position, float32 would lose the angle. So whole turns are removed in float64.
        turns = tf.cast(distinct, tf.float64)[:, None] * (frequencies / (2 * np.pi))
        angles = tf.cast(turns - tf.floor(turns), tf.float32) * (2 * np.pi)
        sines = tf.gather(tf.cast(tf.sin(angles), dtype), indices)
        cosines = tf.gather(tf.cast(tf.cos(angles), dtype), indices)
        return sines, cosines

    def sparse_product(self, matrix: SparseMatrix, x: Tensor) -> Tensor:
        """Returns matrix . x for a float32 x [U, N] -> [matrix.row_count, N]."""
        indices = tf.stack([matrix.rows, matrix.columns], 1)
        shape = tf.cast([matrix.row_count, tf.shape(x)[0]], tf.int64)
        y = tf.sparse.sparse_dense_matmul(tf.SparseTensor(indices, matrix.values, shape), x)
        return tf.ensure_shape(y, [None, x.shape[1]])

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        """Returns (x - mean(x)) / sqrt(variance(x) + epsilon) * scale + bias, on the last axis."""
        precise = tf.cast(x, scale.dtype)  # A variance needs more bits than bfloat16 has.
        mean, variance = tf.nn.moments(precise, axes=[-1], keepdims=True)
        normalized = (precise - mean) * tf.math.rsqrt(variance + epsilon)
        return tf.cast(normalized * scale + bias, x.dtype)

    def rms_norm(self, x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
        """Returns x / sqrt(mean(x^2) + epsilon) * scale, on the last axis."""
        return tf.cast(scans.unit_rms(tf.cast(x, scale.dtype), epsilon) * scale, x.dtype)

    def swiglu(self, x: Tensor) -> Tensor:
        """Returns g sigmoid(g) u for x = [g | u]: [..., 2 N] -> [..., N]."""
        gates, values = tf.split(x, 2, -1)
        return scans.swish(gates) * values

    def gelu(self, x: Tensor, approximate: bool) -> Tensor:
        """Returns x P(X <= x) for a standard normal X, or its approximation by tanh."""
        return tf.nn.gelu(x, approximate)

    def cross_entropy(
        self, logits: Tensor, targets: Tensor, smoothing: float = 0.0
    ) -> CrossEntropy:
        """Scores float32 logits [N, V] against int32 targets [N].

        Label smoothing moves the probability `smoothing` from the target to the other classes.
        """
        num_classes = logits.shape[1]
        spread = smoothing_per_class(smoothing, num_classes)
        plain = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        smoothed = plain
        if spread:
            # -ln p(k) = -ln p(target) + logit(target) - logit(k)
            factors = tf.one_hot(targets, num_classes, on_value=smoothing, off_value=-spread)
            smoothed += tf.reduce_sum(logits * factors, 1)
        return CrossEntropy(smoothed, tf.stop_gradient(plain), tf.argmax(logits, 1, tf.int32))

    def dropout_mask(self, drop: Drop, shape: Sequence[Tensor]) -> Tensor:
        """Draws float32 from Bernoulli(1 - rate) / (1 - rate). The first axis counts rows."""
        return masks.dropout_mask(drop, shape)

    def dropout(self, x: Tensor, drop: Drop, residual: Tensor | None = None) -> Tensor:
        """Returns x mask + residual, with a `dropout_mask` in the shape of x."""
        y = x * tf.cast(self.dropout_mask(drop, tf.unstack(tf.shape(x))), x.dtype)
        if residual is not None:
            y += residual
        return tf.ensure_shape(y, x.shape)

    def attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        view: View,
        drop: Drop | None = None,
    ) -> Tensor:
        """Returns softmax(q . k / sqrt(K)) v: [B, T, H, K], [B, S, G, K], [B, S, G, N] -> y.

        y is [B, T, H, N]. Each run of H / G heads shares one of the G heads of keys and values.
        The `view` hides keys, and may add a bias to the energies.
        """
        y = attention.attend(queries, keys, values, view, drop)
        return tf.ensure_shape(y, [*queries.shape[:3], values.shape[3]])

    def self_attention(
        self,
        heads: Tensor,
        sizes: list[int],
        turns: Pair | None,
        view: View,
        drop: Drop | None = None,
    ) -> Tensor:
        """Is `attention` for [B, T, H, q | k | v]. `turns` are the sinusoids of `rotate`."""
        queries, keys, values = tf.split(heads, sizes, -1)
        if turns:
            queries = self.rotate(queries, *turns)
            keys = self.rotate(keys, *turns)
        return self.attention(queries, keys, values, view, drop)

    def attention_picture(self, queries: Tensor, keys: Tensor, view: View, count: int) -> Tensor:
        """Returns the weights of `attention` for the first `count` queries, averaged over heads."""
        return attention.first_weights(queries, keys, view, count)

    def rotate(self, heads: Tensor, sines: Tensor, cosines: Tensor) -> Tensor:
        """Gives queries or keys [B, T, H, K] their rotary positions (Su et al., 2021).

        The pair of features j and j + K/2 turns by the angle whose sine and cosine stand at place
        j of [B, T, K/2].
        """
        straight = tf.concat([cosines, cosines], -1)[:, :, None]
        crossed = tf.concat([-sines, sines], -1)[:, :, None]
        first_half, second_half = tf.split(heads, 2, -1)
        return heads * straight + tf.concat([second_half, first_half], -1) * crossed

    def weighted_sum(self, energies: Tensor, values: Tensor, mask: Tensor) -> Pair:
        """Returns softmax(energies) . values and that softmax, over the real steps [B, S].

        [B, T, S], [B, S, F] -> [B, T, F], [B, T, S]. A row without real steps gives zeros.
        """
        energies = tf.cast(energies, tf.float32)
        mask = mask[:, None]
        weights = tf.nn.softmax(tf.where(mask, energies, HIDDEN)) * tf.cast(mask, tf.float32)
        return tf.matmul(tf.cast(weights, values.dtype), values), weights

    def additive_energies(self, queries: Tensor, keys: Tensor, vector: Tensor) -> Tensor:
        """Returns vector . tanh(query + key): [B, T, A], [B, S, A], [A, 1] -> [B, T, S]."""
        # Indexing with None would be a slice, whose gradient is slow.
        hidden = tf.tanh(tf.expand_dims(queries, 2) + tf.expand_dims(keys, 1))
        energies = tf.matmul(tf.reshape(hidden, [-1, keys.shape[-1]]), vector)
        return tf.reshape(energies, tf.shape(hidden)[:3])

    def additive_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, vector: Tensor, mask: Tensor
    ) -> Pair:
        """Returns the `weighted_sum` for `additive_energies`."""
        return self.weighted_sum(self.additive_energies(queries, keys, vector), values, mask)

    def select_rows(self, is_chosen: Tensor, x: Tensor, otherwise: Tensor) -> Tensor:
        """Takes the rows of x [B, N] where `is_chosen` [B, 1], and else those of [B, N] or []."""
        return tf.where(is_chosen, x, otherwise)

    def pool(self, x: Tensor, mask: Tensor | None, mode: PoolMode) -> Tensor:
        """Reduces [B, T, F] to [B, F] over the real steps. A row without any gives zeros."""
        if mask is None:
            is_real = tf.ones_like(x[:, :, :1], tf.bool)
        else:
            is_real = tf.cast(mask, tf.bool)[..., None]
        zero = tf.zeros([], x.dtype)
        if mode == "first":
            return tf.reduce_sum(tf.where(is_real[:, :1], x[:, :1], zero), 1)
        if mode == "max":
            highest = tf.reduce_max(tf.where(is_real, x, tf.constant(x.dtype.min, x.dtype)), 1)
            return tf.where(tf.reduce_any(is_real, 1), highest, zero)
        if mode == "min":
            lowest = tf.reduce_min(tf.where(is_real, x, tf.constant(x.dtype.max, x.dtype)), 1)
            return tf.where(tf.reduce_any(is_real, 1), lowest, zero)
        total = tf.reduce_sum(tf.where(is_real, tf.cast(x, tf.float32), 0.0), 1)
        if mode == "mean":
            total /= tf.maximum(tf.reduce_sum(tf.cast(is_real, tf.float32), 1), 1)
        return tf.cast(total, x.dtype)

    def convolution(
        self,
        x: Tensor,
        mask: Tensor | None,
        filters: Tensor,
        bias: Tensor | None,
        offsets: range,
        starts: Tensor | None = None,
    ) -> Tensor:
        """Returns a_t = sum_k x_(t + offsets[k]) filters[k] + bias: [B, T, F] -> [B, S, N].

        The filters are [len(offsets), F, N]. For the other arguments, see `windows`.
        """
        windows = self.windows(x, mask, offsets, starts)
        rows, steps = tf.unstack(tf.shape(windows)[:2], 2)
        windows = tf.reshape(windows, [rows, steps, len(offsets) * x.shape[2]])
        return self.affine(windows, tf.reshape(filters, [-1, filters.shape[-1]]), bias)

    def windows(
        self, x: Tensor, mask: Tensor | None, offsets: range, starts: Tensor | None = None
    ) -> Tensor:
        """Returns x_(t + offsets[k]) as [B, S, K, F], with zeros beyond the real steps.

        `starts` [S] has the steps t, which are by default all of them.
        """
        rows = tf.shape(x)[0]
        steps = tf.shape(x)[1]
        width = x.shape[2]
        if mask is None:
            mask = tf.ones([rows, steps], tf.bool)
        # One lookup builds all windows. Its table has zeros in row 0, and then every step of x.
        table = tf.pad(tf.reshape(x, [1, -1, width]), [[0, 0], [1, 0], [0, 0]])
        table = tf.reshape(table, [-1, width])
        step_ids = 1 + tf.reshape(tf.range(rows * steps), [rows, steps])
        step_ids = tf.where(tf.cast(mask, tf.bool), step_ids, 0)
        left = max(0, -offsets[0])
        right = max(0, offsets[-1])
        step_ids = tf.pad(step_ids, [[0, 0], [left, right]])
        if starts is None:
            starts = tf.range(steps)
        window_steps = starts[:, None] + [left + offset for offset in offsets]
        return tf.gather(table, tf.gather(step_ids, window_steps, axis=1))

    def max_of_convolution(
        self, x: Tensor, mask: Tensor | None, filters: Tensor, bias: Tensor | None, offsets: range
    ) -> Tensor:
        """Returns the maxima [B, N] of `convolution` over the real steps."""
        return self.pool(self.convolution(x, mask, filters, bias, offsets), mask, "max")

    def recurrence(self, run: CellRun, chunk: Chunk) -> Pair:
        """Runs a cell over time. At padding the state stands still and the output is zero.

        Returns:
            The outputs [T, B, N], and the state [B, S] after each row's last real step.
        """
        return run.step_by_step(chunk)

    def scan(self, loop: Loop) -> tuple[Nest, Nest] | None:
        """Returns the last state of a loop and its results [T, B, ...], or None if it cannot.

        Stock ops cannot, so the caller then runs the step in a `tf.while_loop`.
        """
        return None

    def min_gru(self, projected: Tensor, state: Tensor, marks: Marks) -> Pair:
        """Returns h_t = (1 - sigmoid(z)) h_(t-1) + sigmoid(z) c as [B, T, N], and the last h.

        `projected` is [B, T, z | c], and the state is float32 [B, N].
        """
        return scans.min_gru(projected, state, marks)

    def linear_attention(
        self, heads: Tensor, state: Tensor, marks: Marks, temperature: float
    ) -> Pair:
        """Maps [B, T, H, q | k | a | v | r] to y [B, T, H, N], and the last float32 S [B, H, K, N].

        S_t = diag(sigmoid(a) ^ (1 / temperature)) S_(t-1) + k^T v
        y_t = unit_rms(q S_t / sqrt(K)) swish(r), and zero at padding
        """
        return scans.linear_attention(heads, state, marks, temperature)

    def short_convolution(self, x: Tensor, filters: Tensor, back: Tensor) -> Tensor:
        """Returns y_t = sum_k filters[k] * x_(t + k): [B, n - 1 + T, F], [n, F] -> [B, T, F].

        Each sum has only its last term, and the `back` [B, T] terms before that.
        """
        return scans.short_convolution(x, filters, back)

    def adam_step(
        self, gradient: AdamGradient, numbers: AdamNumbers, state: AdamState, totals: Tensor
    ) -> list[Tensor]:
        """Updates the state's variables, and returns new sums. `totals` has a factor for each."""
        ids = gradient.ids
        g = gradient.values
        if gradient.factor is not None:
            g *= gradient.factor
        weight = read_rows(state.weight, ids)
        m = numbers.beta_1 * read_rows(state.first_moment, ids) + (1 - numbers.beta_1) * g
        v = numbers.beta_2 * read_rows(state.second_moment, ids) + (1 - numbers.beta_2) * g * g
        step = tf.cast(numbers.updates + 1, tf.float32)
        correction = tf.sqrt(1 - numbers.beta_2**step) / (1 - numbers.beta_1**step)
        direction = correction * m / (tf.sqrt(v) + numbers.epsilon)
        decrease = numbers.rate * (numbers.weight_decay * weight + direction)
        write_rows(state.weight, ids, weight - decrease)
        write_rows(state.first_moment, ids, m)
        write_rows(state.second_moment, ids, v)
        return [old_sum + totals[index] * decrease for index, old_sum in enumerate(state.sums)]

    def row_adagrad_step(
        self,
        weight: tf.Variable,
        sums: tf.Variable,
        g: Tensor,
        ids: Rows,
        rate: Tensor,
        scale: float,
    ) -> None:
        """Updates the rows `ids`: s = s + mean(g^2), and w = w - rate g / sqrt(1 + s / scale)."""
        squares = tf.reduce_mean(tf.square(g), list(range(1, g.shape.rank)), keepdims=True)
        new_sums = read_rows(sums, ids) + squares
        write_rows(sums, ids, new_sums)
        change = g * (rate * tf.math.rsqrt(1 + new_sums / scale))
        if ids is None:
            weight.assign_sub(change)
        else:
            weight.scatter_sub(tf.IndexedSlices(change, ids))

    def beam_ranking(self, num_logits: int, num_symbols: int) -> Ranking:
        """Says how to rank by log_softmax(logits). Only the first `num_symbols` may be chosen."""
        return Ranking(lambda logits: tf.nn.log_softmax(logits)[:, :num_symbols], best=None)

    def sample_chain(
        self, describe: Callable[[], tuple[list[Step], Draws] | None], num_symbols: int
    ) -> Tensor | None:
        """Returns, flat, all symbols that a chain of layers draws, or None if these ops cannot.

        Stock ops cannot, so the caller then loops over single steps. `describe` is called only if
        needed, since it adds ops to the graph. It returns None for a network that is no chain.
        """
        return None


STOCK = Ops()


def as_matrix(x: Tensor) -> Tensor:
    """Joins all axes but the last."""
    if x.shape.rank == 2:
        return x
    return tf.reshape(x, [-1, x.shape[-1]])


def unfused(product: Tensor) -> Tensor:
    """Returns `product`, behind an op that keeps oneDNN from joining it with its bias.

    oneDNN is TensorFlow's CPU library, and its joined op makes a small product twice as slow.
    """
    return tf.ensure_shape(product, product.shape)


def smoothing_per_class(smoothing: float, num_classes: int) -> float:
    """Returns the probability that label smoothing gives to each wrong class."""
    if num_classes < 2:
        return 0.0
    return smoothing / (num_classes - 1)
