"""The operations that the C kernel computes, for float32 on the CPU.

`stock.py` gives the shapes and the equation of each. Where the kernel cannot take a case, or would
be slower, a method falls back on the stock one. A graph with these ops cannot be exported.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.internals import custom_gradient
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels import attention, chain, scan_routines
from tfseq.kernels.attention import Drop, View
from tfseq.kernels.bridge import Bridge, all_shaped_like, shaped_like
from tfseq.kernels.fused_loop import FusedOps
from tfseq.kernels.library import Library
from tfseq.kernels.native_loop import NativeLoop
from tfseq.kernels.routines import Routines
from tfseq.kernels.scans import HEAD_EPSILON, Marks
from tfseq.kernels.stock import (
    AdamNumbers,
    AdamState,
    CrossEntropy,
    Draws,
    MaskKey,
    Ranking,
    smoothing_per_class,
)

# These three count the weights of a matrix.
# With fewer, TensorFlow has finished the product before a call into the kernel has begun.
_WORTH_A_CALL = 1 << 14
# With fewer, one call forms all gradients. With more, each gets its own call, so that TensorFlow
# can prune those that nothing uses.
_WORTH_TWO_CALLS = 1 << 17
_TOO_LARGE_TO_COPY = 1 << 26  # An eager call copies its inputs.

# The kernel's Adam writes new arrays, where Keras' works in place. So fewer weights than these do
# not repay a call, and more need too much memory.
_ADAM_SIZES = range(1 << 14, 1 << 23)
# From this size on, the new arrays fragment the heap. That is worth it only if the same pass also
# decays or averages the weights.
_ADAM_FRAGMENTS_HEAP = 1 << 20


class NativeOps(FusedOps):
    """Runs on `threads` threads. By default, the replicas share those of the process."""

    def __init__(
        self, library: Library, threads: int | None = None, only_in_training: bool = False
    ) -> None:
        self.bridge = Bridge(library, threads)
        super().__init__(NativeLoop(self.bridge), only_in_training)

    def flat_affine(
        self, x: Tensor, matrix: Tensor, bias: Tensor | None, transpose: bool
    ) -> Tensor:
        size = matrix.shape.num_elements()
        if size < _WORTH_A_CALL or (tf.executing_eagerly() and size >= _TOO_LARGE_TO_COPY):
            return super().flat_affine(x, matrix, bias, transpose)

        @custom_gradient
        def product(*inputs: Tensor) -> Any:
            # stop_gradient makes copies: the gradient of a `tf.cond` branch can read only tensors
            # that were made in that branch.
            x, matrix, *biases = map(tf.stop_gradient, inputs)

            def gradient(error: Tensor) -> list[Tensor]:
                error = tf.convert_to_tensor(error)
                gradients = self._affine_gradients(x, matrix, bool(biases), transpose, error)
                return all_shaped_like(gradients, inputs)

            bias = biases[0] if biases else None
            return self.bridge.matmul(x, matrix, transpose_b=transpose, bias=bias), gradient

        if bias is None:
            return product(x, matrix)
        return product(x, matrix, bias)

    def _affine_gradients(
        self, x: Tensor, matrix: Tensor, has_bias: bool, transpose: bool, error: Tensor
    ) -> list[Tensor]:
        if matrix.shape.num_elements() < _WORTH_TWO_CALLS:
            types = [tf.float32] * (3 if has_bias else 2)
            return self.bridge.call(
                Routines.affine_gradients, types, x, matrix, transpose, has_bias, error
            )
        d_x = self.bridge.matmul(error, matrix, transpose_b=not transpose)
        if transpose:
            d_matrix = self.bridge.matmul(error, x, transpose_a=True)
        else:
            d_matrix = self.bridge.matmul(x, error, transpose_a=True)
        if not has_bias:
            return [d_x, d_matrix]
        return [d_x, d_matrix, tf.raw_ops.BiasAddGrad(out_backprop=error)]

    def layer_norm(self, x: Tensor, scale: Tensor, bias: Tensor, epsilon: float) -> Tensor:
        return shaped_like(self.bridge.differentiable(Routines.norm, [x, scale, bias], epsilon), x)

    def rms_norm(self, x: Tensor, scale: Tensor, epsilon: float) -> Tensor:
        y = self.bridge.differentiable(scan_routines.rms_norm, [x, scale], epsilon)
        return shaped_like(y, x)

    def swiglu(self, x: Tensor) -> Tensor:
        y = self.bridge.differentiable(scan_routines.swiglu, [x])
        return tf.ensure_shape(y, [*x.shape[:-1], x.shape[-1] // 2])

    def gelu(self, x: Tensor, approximate: bool) -> Tensor:
        return shaped_like(self.bridge.differentiable(Routines.gelu, [x], approximate), x)

    def cross_entropy(
        self, logits: Tensor, targets: Tensor, smoothing: float = 0.0
    ) -> CrossEntropy:
        spread = smoothing_per_class(smoothing, logits.shape[1])
        arguments = [tf.stop_gradient(logits), targets, spread]
        types = [tf.float32, tf.float32, tf.int32, tf.float32, tf.float32]
        results = self.bridge.call(Routines.softmax, types, *arguments)
        smoothed, plain, likeliest, tops, totals = [shaped_like(x, targets) for x in results]

        @custom_gradient
        def with_gradient(logits: Tensor) -> Any:
            def gradient(error: Tensor) -> Tensor:
                # This forms the softmax again, since storing it would cost more.
                d_logits = self.bridge.call(
                    Routines.softmax_gradient, tf.float32, *arguments, tops, totals, error
                )
                return shaped_like(d_logits, logits)

            return tf.identity(smoothed), gradient

        return CrossEntropy(with_gradient(logits), plain, likeliest)

    def dropout_mask(self, key: MaskKey, shape: Sequence[Tensor], rate: float) -> Tensor:
        sizes = [key.rows, *shape]
        mask = self.bridge.call(
            Routines.mask, tf.float32, tf.stack(sizes), key.first_row, key.seed, key.step, rate
        )
        mask.set_shape([size if isinstance(size, int) else None for size in sizes])
        return mask

    def attention(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        view: View,
        drop: Drop | None = None,
        span: int | None = None,
    ) -> Tensor:
        # The kernel knows no spans, and needs the whole dropout mask, whose size is the square of
        # the length. So with either it takes only sequences of one span or one block.
        step_limits = []
        if drop:
            step_limits.append(attention.BLOCK)
        if span:
            step_limits.append(span)
        if step_limits:
            y = tf.cond(
                tf.shape(queries)[1] <= min(step_limits),
                lambda: self._attend(queries, keys, values, view, drop),
                lambda: attention.attend(queries, keys, values, view, drop, span),
            )
        else:
            y = self._attend(queries, keys, values, view, drop)
        return tf.ensure_shape(y, [*queries.shape[:3], values.shape[3]])

    def _attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None
    ) -> Tensor:
        keep = None
        if drop:
            sizes = tf.shape(queries)
            keep = drop.mask(
                [sizes[0], queries.shape[2], sizes[1], tf.shape(keys)[1]], 0, *drop.keys
            )
        masks = attention.copied_into_branch([view.real, view.back, keep])
        return self.bridge.differentiable(Routines.attention, [queries, keys, values], *masks)

    def split_rotated(
        self, heads: Tensor, sizes: list[int], sines: Tensor, cosines: Tensor
    ) -> list[Tensor]:
        rotated = self.bridge.differentiable(Routines.rotary, [heads], sines, cosines)
        return tf.split(shaped_like(rotated, heads), sizes, -1)

    def additive_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, vector: Tensor, mask: Tensor
    ) -> Pair:
        # The kernel gives no weights. A graph computes these only if something reads them.
        stock_y, weights = super().additive_attention(queries, keys, values, vector, mask)
        y = self.bridge.differentiable(Routines.additive, [queries, keys, values, vector], mask)
        return shaped_like(y, stock_y), weights

    def max_of_convolution(
        self, x: Tensor, mask: Tensor | None, filters: Tensor, bias: Tensor | None, offsets: range
    ) -> Tensor:
        """Only the windows with a maximum have a gradient, and the kernel visits only those."""
        if mask is None or bias is None:
            return super().max_of_convolution(x, mask, filters, bias, offsets)
        convolved = tf.stop_gradient(self.convolution(x, mask, filters, bias, offsets))
        maxima, is_maximum = self.bridge.call(
            Routines.maxima, [tf.float32, tf.bool], convolved, mask
        )
        maxima.set_shape([x.shape[0], filters.shape[-1]])

        @custom_gradient
        def with_gradient(x: Tensor, filters: Tensor, bias: Tensor) -> Any:
            def gradient(error: Tensor) -> list[Tensor]:
                arguments = [x, filters, mask, is_maximum, offsets[0], tf.convert_to_tensor(error)]
                gradients = self.bridge.call(Routines.pooled, [tf.float32] * 3, *arguments)
                return all_shaped_like(gradients, [x, filters, bias])

            return tf.identity(maxima), gradient

        return with_gradient(x, filters, bias)

    def min_gru(self, projected: Tensor, state: Tensor, marks: Marks) -> Pair:
        return self._scan(scan_routines.min_gru, projected, state, *marks)

    def linear_attention(
        self, heads: Tensor, state: Tensor, marks: Marks, temperature: float
    ) -> Pair:
        constants = [*marks, temperature, HEAD_EPSILON]
        return self._scan(scan_routines.linear_attention, heads, state, *constants)

    def _scan(self, routine: Callable[..., Any], x: Tensor, state: Tensor, *constants: Any) -> Pair:
        y, last = self.bridge.differentiable(routine, [x, state], *constants, results=2)
        return tf.ensure_shape(y, [*x.shape[:-1], state.shape[-1]]), shaped_like(last, state)

    def short_convolution(self, x: Tensor, filters: Tensor, back: Tensor) -> Tensor:
        y = self.bridge.differentiable(scan_routines.short_convolution, [x, filters], back)
        return tf.ensure_shape(y, [x.shape[0], None, x.shape[2]])

    def prefers_adam_step(self, size: int | None, has_extra_work: bool) -> bool:
        if not size:  # The gradient of some rows of a table has no fixed size.
            return True
        return size in _ADAM_SIZES and (size < _ADAM_FRAGMENTS_HEAP or has_extra_work)

    def adam_step(
        self, gradient: Tensor, numbers: AdamNumbers, state: AdamState, totals: Tensor
    ) -> AdamState:
        before = [state.weight, state.first_moment, state.second_moment, *state.sums]
        types = [gradient.dtype] * len(before)
        stacked = tf.stack(list(numbers))
        after = self.bridge.call(Routines.adam, types, gradient, stacked, totals, *before)
        weight, first_moment, second_moment, *sums = all_shaped_like(after, before)
        return AdamState(weight, first_moment, second_moment, sums)

    def beam_ranking(self, num_logits: int, num_symbols: int) -> Ranking:
        if num_logits != num_symbols:  # The kernel ranks all logits, and could pick a spare one.
            return super().beam_ranking(num_logits, num_symbols)

        def best(logits: Tensor, count: int) -> Pair:
            return self.bridge.call(Routines.likeliest, [tf.float32, tf.int32], logits, count)

        return Ranking(lambda logits: logits, best)

    def sample_chain(
        self, describe: Callable[[], tuple[list[chain.Step], Draws] | None], num_symbols: int
    ) -> Tensor | None:
        description = describe()
        if description is None:
            return None
        steps, draws = description
        *by_row, states = draws
        ids = self.bridge.call(chain.sample, tf.int32, steps, num_symbols, *by_row, *states)
        return tf.ensure_shape(ids, [None])
