"""Convolutions over time, which see zeros beyond the real steps."""

from typing import Annotated, Any, Literal

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import under_xla
from tfseq.core.options import Range, Size
from tfseq.core.structs import Tensor
from tfseq.kernels.fused import affine, native_if
from tfseq.kernels.native import shaped
from tfseq.kernels.routines import Routines
from tfseq.layers.base import Layer, Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.pointwise import ActivationName, activation_function
from tfseq.layers.reduce import Mode, Pooling, pool

Width = Annotated[int, Range(1, 1025)]
_BLOCK = 4096
_RISING = ("tanh", "relu")  # They also keep 0 at 0, and so may follow the maximum.


class _Windows(Layer):
    """a_t = sum_k x_(t + offsets[k]) W_k + bias, with W [len(offsets), F, n_out]."""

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
        self.n_out, self.activation, self.with_bias = n_out, activation, with_bias
        self.forward_weights_init, self.bias_init = forward_weights_init, bias_init
        self.backend = native_if(kernel, self.compute_dtype)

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

    def _convolve(self, x: Tensor, mask: Tensor | None) -> Tensor:
        rows, steps, width = tf.shape(x)[0], tf.shape(x)[1], x.shape[2]
        real = tf.ones([rows, steps], tf.bool) if mask is None else tf.cast(mask, tf.bool)
        # One lookup builds all windows. Place 0 holds zeros, for padding and beyond the ends.
        before, after = max(0, -self.offsets[0]), max(0, self.offsets[-1])
        places = tf.where(real, 1 + tf.reshape(tf.range(rows * steps), [rows, steps]), 0)
        spans = tf.range(steps)[:, None] + [before + offset for offset in self.offsets]
        places = tf.gather(tf.pad(places, [[0, 0], [before, after]]), spans, axis=1)
        flat = tf.pad(tf.reshape(x, [1, -1, width]), [[0, 0], [1, 0], [0, 0]])
        windows = tf.gather(tf.reshape(flat, [-1, width]), places)
        windows = tf.reshape(windows, [rows, steps, len(self.offsets) * width])
        matrix = tf.reshape(tf.convert_to_tensor(self.W), [-1, self.n_out])
        bias = tf.convert_to_tensor(self.bias) if self.with_bias else None
        return affine(self.backend, windows, matrix, bias)


@register_layer("conv")
class Conv(_Windows):
    """[B, T, F] -> [B, T, n_out]. An even window has its extra step on the right."""

    def __init__(
        self,
        n_out: Size,
        filter_size: Width | list[Width],
        padding: Literal["same", "SAME"] = "same",
        dilation_rate: Width = 1,
        activation: ActivationName = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, activation, **kwargs)
        sizes = [filter_size] if isinstance(filter_size, int) else filter_size
        if len(sizes) != 1:
            raise ConfigError("filter_size", f"is {filter_size}; give one width, for time")
        span = (sizes[0] - 1) * dilation_rate
        self.offsets = range(-(span // 2), span - span // 2 + 1, dilation_rate)
        self.causal = span == 0

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def call(self, inputs: Tensor, mask: Tensor | None = None, logits: bool = False) -> Tensor:
        a = self._convolve(inputs, mask)
        return a if logits else activation_function(self.activation)(a)


@register_layer("sequence_conv_pool")
class SequenceConvPool(_Windows, Pooling):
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
        pool_type: Mode = "max",
        activation: ActivationName = "tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(n_out, activation, **kwargs)
        first = -(context_len // 2) if context_start is None else context_start
        self.offsets, self.pool_type = range(first, first + context_len), pool_type

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.n_out

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        rising = self.pool_type == "max" and self.activation in _RISING
        if training and self.backend and rising and self.with_bias and mask is not None:
            return activation_function(self.activation)(self._native_maxima(inputs, mask))
        if training is not False or mask is None or under_xla():
            return self._pooled(self._convolve(inputs, mask), mask, self.pool_type)
        # A long text goes block by block, since its windows are several times its own size.
        steps, reach = tf.shape(inputs)[1], max(map(abs, self.offsets))
        mode: Mode = "sum" if self.pool_type == "mean" else self.pool_type

        def add(first: Tensor, before: Tensor, count: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            low, end = tf.maximum(first - reach, 0), first + _BLOCK
            a = self._convolve(inputs[:, low : end + reach], mask[:, low : end + reach])
            real = tf.cast(mask[:, first:end], tf.bool)
            own = tf.cast(self._pooled(a[:, first - low : end - low], real, mode), tf.float32)
            filled = tf.stack([count > 0, tf.reduce_any(real, 1)], 1)
            after = tf.ensure_shape(pool(tf.stack([before, own], 1), filled, mode), before.shape)
            return end, after, count + tf.math.count_nonzero(real, 1, dtype=tf.float32)

        count = tf.zeros(tf.shape(inputs)[:1])
        start = 0, count[:, None] + tf.zeros([self.n_out]), count
        _, y, count = tf.while_loop(
            lambda first, *_: first < steps, add, start, parallel_iterations=1
        )
        y = y / tf.maximum(count, 1)[:, None] if self.pool_type == "mean" else y
        return tf.cast(y, self.compute_dtype)

    def _native_maxima(self, inputs: Tensor, mask: Tensor) -> Tensor:
        a = tf.stop_gradient(self._convolve(inputs, mask))
        top, won = self.backend.routine(Routines.maxima, [tf.float32, tf.bool], a, mask)
        top.set_shape([inputs.shape[0], self.n_out])

        @tf.custom_gradient
        def pooled(*given: Tensor) -> Any:
            def gradient(error: Tensor) -> list[Tensor]:
                arguments = *given[:2], mask, won, self.offsets[0], tf.convert_to_tensor(error)
                found = self.backend.routine(Routines.pooled, [tf.float32] * 3, *arguments)
                return list(map(shaped, found, given))

            return tf.identity(top), gradient

        return pooled(inputs, *map(tf.convert_to_tensor, (self.W, self.bias)))

    def _pooled(self, a: Tensor, mask: Tensor | None, mode: Mode) -> Tensor:
        activation = activation_function(self.activation)
        if mode == "max" and self.activation in _RISING:
            return activation(pool(a, mask, "max"))
        return pool(activation(a), mask, mode)
