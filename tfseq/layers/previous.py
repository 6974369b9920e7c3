"""What `prev:` means."""

from typing import Any

import tensorflow as tf

from tfseq.layers.base import Layer, Shape
from tfseq.structs import Tensor


class Previous(Layer):
    """y_t = x_(t-1), for [B, T, F] with padding at the end. Its state is the last x.

    It computes in float32, which also holds ids, as [B, T, 1].

    Args:
        initial_output: y at the start of a sequence, unless `call` is given a `start`.
    """

    backend = None

    def __init__(self, initial_output: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**{**kwargs, "dtype": "float32"})
        self.initial_output = initial_output

    def build(self, input_shape: Shape) -> None:
        self.state_size = input_shape[-1]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape

    def start_state(self, rows: Tensor) -> Tensor:
        return tf.fill([rows, self.state_size], float(self.initial_output))

    def call(
        self,
        inputs: Tensor,
        state: Tensor | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        start: Tensor | None = None,
        return_state: bool = False,
    ) -> Tensor:
        """The arguments are those of Rec."""
        start = self.start_state(tf.shape(inputs)[0]) if start is None else start
        joined = tf.concat([(start if state is None else state)[:, None], inputs], 1)
        y = (
            joined[:, :-1]
            if reset is None
            else tf.where(reset[..., None], start[:, None], joined[:, :-1])
        )
        if not return_state:
            return y
        return y, tf.gather(joined, tf.math.count_nonzero(mask, 1), batch_dims=1)
