"""The layer behind `prev:NAME` in a sub-network."""

from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Link, Offered, Shape


class Previous(Layer):
    """Delays floats [B, T, F] or ids [B, T] by one step: y_t = x_(t-1).

    Its state is the last x, as float32 [B, F]. An id counts as one feature there.

    Args:
        initial_output: The value of y at the first step of a sequence.
    """

    links = {"initial_output": Link("start")}
    passes_ids = True
    carries_state = False  # Its state passes between steps, but never from one batch to the next.

    def __init__(self, initial_output: float = 0.0, **kwargs: Any) -> None:
        kwargs["dtype"] = "float32"  # Half precision would round large ids.
        super().__init__(**kwargs)
        self.initial_output = initial_output

    def build(self, input_shape: Shape) -> None:
        self._delays_ids = len(input_shape) == 2
        self._width = 1 if self._delays_ids else input_shape[-1]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self._width])

    def start_state(self, rows: Tensor) -> Tensor:
        return tf.fill([rows, self._width], float(self.initial_output))

    def call(
        self, inputs: Tensor, state: Tensor, mask: Tensor, reset: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the delayed inputs, and the last real input as the next state.

        Args:
            state: [B, F], the input just before these. In a search, it is that of the last step.
            mask: [B, T], true at the steps that are no padding.
            reset: [B, T], true where a new sequence begins.
            start: [B, F], the output at such a step. It is `initial_output`, or the layer it names.
        """
        history = tf.concat([state[:, None], self.as_state(inputs)], axis=1)  # [B, 1 + T, F]
        delayed = tf.where(reset[..., None], start[:, None], history[:, :-1])
        lengths = tf.math.count_nonzero(mask, axis=1)
        last_input = tf.gather(history, lengths, batch_dims=1)
        return self._as_output(delayed), last_input

    def step_in_network(self, x: None, offered: Offered, t: Tensor) -> tuple[Tensor, Tensor]:
        """Gives out the state. This step's x does not exist yet, and `Pass.shift` stores it."""
        state = offered["state"]
        return self._as_output(state), state

    def as_state(self, x: Tensor) -> Tensor:
        """Turns floats [..., F] or ids [...] into float32 with a feature axis."""
        if self._delays_ids:
            x = x[..., None]
        return tf.cast(x, tf.float32)

    def _as_output(self, state: Tensor) -> Tensor:
        if self._delays_ids:
            return tf.cast(state[..., 0], tf.int32)
        return state
