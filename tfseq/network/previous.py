"""What `prev:` means."""

from typing import Any

import tensorflow as tf

from tfseq.layers.base import Layer, Link, Offered, Shape
from tfseq.structs import Tensor


class Previous(Layer):
    """y_t = x_(t-1), for floats [B, T, F] or ids [B, T]. Its state is the last x, as float32.

    Args:
        initial_output: y at the start of a sequence, unless a layer gives it.
    """

    links = {"initial_output": Link("start")}
    passes_ids = True
    carries_state = False

    def __init__(self, initial_output: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.initial_output = initial_output

    def build(self, input_shape: Shape) -> None:
        self._of_ids = len(input_shape) == 2
        self._width = 1 if self._of_ids else input_shape[-1]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self._width])

    def start_state(self, rows: Tensor) -> Tensor:
        return tf.fill([rows, self._width], float(self.initial_output))

    def call(
        self, inputs: Tensor, state: Tensor, mask: Tensor, reset: Tensor, start: Tensor
    ) -> tuple[Tensor, Tensor]:
        joined = tf.concat([state[:, None], self.as_state(inputs)], 1)
        y = tf.where(reset[..., None], start[:, None], joined[:, :-1])
        return self._as_output(y), tf.gather(joined, tf.math.count_nonzero(mask, 1), batch_dims=1)

    def step_in_network(self, x: None, offered: Offered, t: Tensor) -> tuple[Tensor, Tensor]:
        """This step's x does not exist yet; the caller stores it, through `as_state`, later."""
        return self._as_output(offered["state"]), offered["state"]

    def as_state(self, x: Tensor) -> Tensor:
        return tf.cast(x[..., None] if self._of_ids else x, tf.float32)

    def _as_output(self, state: Tensor) -> Tensor:
        return tf.cast(state[..., 0], tf.int32) if self._of_ids else state
