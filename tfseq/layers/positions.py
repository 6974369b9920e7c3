"""Two ways to tell a network where a step lies: sinusoids, and a table. rotary.py has a third."""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.graphs import limited
from tfseq.core.internals import under_xla
from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Limit, Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.windows import OFFSETS_LINK

_WAVELENGTH_BASE = 10000.0  # The slowest sinusoid turns by about 1 / this at each step.


def positions_of(inputs: Tensor, positions: Tensor | None) -> Tensor:
    """Returns int32 [B, T]. Outside a network, every row of `inputs` starts a sequence."""
    if positions is not None:
        return positions
    return tf.broadcast_to(tf.range(tf.shape(inputs)[1]), tf.shape(inputs)[:2])


@register_layer("positional_encoding")
class PositionalEncoding(Layer):
    """[sin(a) | cos(a)], with a_j = t 10000^(-j / (m - 1)) for j < m = width // 2.

    A zero follows if the width is odd.

    Args:
        add_to_input: Adds the signal to the input [B, T, F]. Otherwise it is the output.
        n_out: The signal's width. The default is F.
    """

    def __init__(
        self, add_to_input: bool = False, n_out: Size | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.add_to_input = add_to_input
        self._n_out = n_out

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        self._width: Any = self._n_out or input_shape[-1]
        if self.add_to_input and self._width != input_shape[-1]:
            problem = f"is {self._width}, but the input is {input_shape[-1]} wide; remove it"
            raise ConfigError("n_out", problem)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self._n_out or input_shape[-1])

    def call(self, inputs: Tensor, positions: Tensor | None = None) -> Tensor:
        half = self._width // 2
        frequencies = _WAVELENGTH_BASE ** (-np.arange(half) / max(half - 1, 1))
        positions = positions_of(inputs, positions)
        sines, cosines = self.ops.sinusoids(positions, frequencies, inputs.dtype)
        signal = tf.concat([sines, cosines], -1)
        signal = tf.pad(signal, [[0, 0], [0, 0], [0, self._width % 2]])
        return inputs + signal if self.add_to_input else signal


@register_layer("learned_positions")
class LearnedPositions(Layer):
    """y_t = x_t + W[t], with shape [B, T, F], for sequences of up to `max_length` steps.

    With a `span`, t starts from 0 again after every so many steps, and there is no limit. With
    `offsets` too, it starts again with each window of up to so many steps; see windows.py.
    """

    links = {"offsets": OFFSETS_LINK}

    def __init__(
        self,
        max_length: Size,
        forward_weights_init: Init = "random_normal(0, 0.02)",
        span: Size | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if span and span > max_length:
            raise ConfigError("span", f"is {span}, but max_length is {max_length}; lower it")
        self.span = span
        self.max_length = max_length
        self.forward_weights_init = forward_weights_init

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        init = initializer(self.forward_weights_init)
        self.W = self.add_weight((self.max_length, input_shape[-1]), init, name="W")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def length_limit(self, carried: bool) -> Limit | None:
        if self.span:
            return None
        return Limit(self.max_length, fix="raise its max_length, or use `rotary` positions")

    def call(
        self, inputs: Tensor, positions: Tensor | None = None, offsets: Tensor | None = None
    ) -> Tensor:
        if offsets is not None:
            positions = offsets
        if self.span:
            return inputs + self._rows(positions_of(inputs, positions) % self.span)
        if positions is None:
            return inputs + self._rows(self._first_positions(inputs))

        # On a GPU and under XLA, a gather past the table would give some row, and not fail.
        fits = positions < self.max_length
        rows = self._rows(limited(positions, fits, self._too_long()))
        if under_xla():  # XLA drops the assertion of `limited`, so NaN must show the fault.
            rows = tf.where(fits[..., None], rows, tf.constant(np.nan, rows.dtype))
        return inputs + rows

    def _rows(self, positions: Tensor) -> Tensor:
        return tf.cast(self.ops.lookup(self.W, positions), self.compute_dtype)

    def _first_positions(self, inputs: Tensor) -> Tensor:
        """Returns 0 to T - 1 for inputs [B, T, F], and fails if the table is shorter."""
        if inputs.shape[1] is not None and inputs.shape[1] > self.max_length:
            raise ValueError(self._too_long())
        steps = tf.shape(inputs)[1]
        steps = limited(steps, steps <= self.max_length, self._too_long())
        # XLA drops that assertion, but refuses to compile a slice that passes the end.
        return tf.slice(tf.range(self.max_length), [0], [steps], name="steps_within_max_length")

    def _too_long(self) -> str:
        return f"a sequence has more steps than max_length, {self.max_length:,}; raise that"
