"""Convolutions over time, which see zeros beyond the real steps."""

from typing import Annotated, Any

import tensorflow as tf

from tfseq.core.internals import under_xla
from tfseq.core.options import Range, Size
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import PoolMode, ops_for
from tfseq.layers.base import Layer, Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.pointwise import ActivationName, activation_function
from tfseq.layers.reduce import Pooling
from tfseq.layers.windowed import Padding, Width, Widths, Windowed, only_width

_STEPS_PER_BLOCK = 4096  # Outside training, a longer text is pooled in parts of this length.
# These activations never fall and keep 0 at 0, so they can be applied after the maximum.
_MONOTONIC = ("tanh", "relu")


class _Convolution(Layer):
    """Holds the weights of a_t = sum_k x_(t + offsets[k]) W_k + bias, where W is [K, F, n_out]."""

    stepwise = False
    offsets: range

    def __init__(
        self,
        n_out: Size,
        activation: ActivationName,
        with_bias: bool = True,
        forward_weights_init: Init = "glorot_uniform",
        bias_init: Init = 0.0,
        kernel: str = "plain",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_out = n_out
        self.activation = activation
        self.with_bias = with_bias
        self.forward_weights_init = forward_weights_init
        self.bias_init = bias_init
        self.ops = ops_for(kernel, self.compute_dtype)

    def idle_options(self) -> dict[str, str]:
        return {} if self.with_bias else {"bias_init": "with_bias is False"}

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        shape = (len(self.offsets), input_shape[-1], self.n_out)
        init = initializer(self.forward_weights_init)
        self.W = self.add_weight(name="W", shape=shape, initializer=init)
        if self.with_bias:
            init = initializer(self.bias_init)
            self.bias = self.add_weight(name="bias", shape=(self.n_out,), initializer=init)

    def _read_weights(self) -> tuple[Tensor, Tensor | None]:
        filters = tf.convert_to_tensor(self.W)
        bias = tf.convert_to_tensor(self.bias) if self.with_bias else None
        return filters, bias


@register_layer("conv")
class Conv(_Convolution, Windowed):
    """[B, T, F] -> [B, S, n_out]. Windowed explains the window's options."""

    def __init__(
        self,
        n_out: Size,
        filter_size: Widths,
        padding: Padding = "same",
        dilation_rate: Width = 1,
        activation: ActivationName = None,
        strides: Widths = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, activation, **kwargs)
        size = only_width(filter_size, "filter_size")
        self.set_window(size, padding, dilation_rate, only_width(strides, "strides"))

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.windowed_shape(input_shape, self.n_out)

    def call(self, inputs: Tensor, mask: Tensor | None = None, logits: bool = False) -> Tensor:
        filters, bias = self._read_weights()
        a = self.ops.convolution(inputs, mask, filters, bias, self.offsets, self.starts(inputs))
        return a if logits else activation_function(self.activation)(a)


@register_layer("sequence_conv_pool")
class SequenceConvPool(_Convolution, Pooling):
    """y = pool over t of activation(a_t): [B, T, F] -> [B, n_out], as in PaddlePaddle.

    Args:
        context_len: The window's width n.
        context_start: The offset of its first step. The default is -(n // 2).
        pool_type: Over the real steps; a text without any gives zeros.
    """

    def __init__(
        self,
        n_out: Size,
        context_len: Width,
        context_start: Annotated[int, Range(-1024, 1025)] | None = None,
        pool_type: PoolMode = "max",
        activation: ActivationName = "tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, activation, **kwargs)
        first = -(context_len // 2) if context_start is None else context_start
        self.offsets = range(first, first + context_len)
        self.pool_type = pool_type

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.n_out

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        if training and self._pools_before_activation():
            # In one op, the native kernel's backward pass visits only the windows with a maximum.
            filters, bias = self._read_weights()
            maxima = self.ops.max_of_convolution(inputs, mask, filters, bias, self.offsets)
            return activation_function(self.activation)(maxima)
        # Blocks are for inference only. Plain Keras may leave `training` as None and still want
        # a gradient, so only False counts.
        may_be_long = not self.ops.max_steps or self.ops.max_steps > _STEPS_PER_BLOCK
        if training is False and mask is not None and may_be_long and not under_xla():
            return self._pool_in_blocks(inputs, mask)
        return self._activate_and_pool(self._convolve(inputs, mask), mask, self.pool_type)

    def _convolve(self, x: Tensor, mask: Tensor | None) -> Tensor:
        filters, bias = self._read_weights()
        return self.ops.convolution(x, mask, filters, bias, self.offsets)

    def _pools_before_activation(self) -> bool:
        return self.pool_type == "max" and self.activation in _MONOTONIC

    def _activate_and_pool(self, convolved: Tensor, mask: Tensor | None, mode: PoolMode) -> Tensor:
        activation = activation_function(self.activation)
        if self._pools_before_activation():
            return activation(self.ops.pool(convolved, mask, mode))
        return self.ops.pool(activation(convolved), mask, mode)

    def _pool_in_blocks(self, inputs: Tensor, mask: Tensor) -> Tensor:
        """Returns y [B, n_out], which it pools block by block to save memory.

        The windows of a whole text would take several times the memory of the text itself.
        """
        steps = tf.shape(inputs)[1]
        reach = max(abs(offset) for offset in self.offsets)
        mode: PoolMode = "sum" if self.pool_type == "mean" else self.pool_type

        def add_block(start: Tensor, so_far: Tensor, num_real: Tensor) -> tuple[Tensor, ...]:
            end = start + _STEPS_PER_BLOCK
            # The windows at the block's edges also read the steps beside it.
            context = slice(tf.maximum(start - reach, 0), end + reach)
            convolved = self._convolve(inputs[:, context], mask[:, context])
            convolved = convolved[:, start - context.start : end - context.start]
            block_mask = tf.cast(mask[:, start:end], tf.bool)
            pooled = tf.cast(self._activate_and_pool(convolved, block_mask, mode), tf.float32)
            # The result so far and that of this block are pooled like two steps.
            has_steps = tf.stack([num_real > 0, tf.reduce_any(block_mask, 1)], 1)
            combined = self.ops.pool(tf.stack([so_far, pooled], 1), has_steps, mode)
            num_real += tf.math.count_nonzero(block_mask, 1, dtype=tf.float32)
            return end, tf.ensure_shape(combined, so_far.shape), num_real

        num_real = tf.zeros(tf.shape(inputs)[:1])
        y = num_real[:, None] + tf.zeros([self.n_out])  # Zeros [B, n_out].
        _, y, num_real = tf.while_loop(
            lambda start, *_: start < steps, add_block, (0, y, num_real), parallel_iterations=1
        )
        if self.pool_type == "mean":
            y /= tf.maximum(num_real, 1)[:, None]
        return tf.cast(y, self.compute_dtype)
