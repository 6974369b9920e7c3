"""The minimal GRU (Feng et al., 2024), a linear recurrence with a vector as its state."""

from typing import Any

import tensorflow as tf

from tfseq.core.options import Size
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import Marks
from tfseq.layers.base import Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.scanning import Scanning


@register_layer("min_gru")
class MinGRU(Scanning):
    """[B, T, F] -> [B, T, n_out]. The output is the state h.

        [z | c] = x_t W + b
        h_t = (1 - sigmoid(z)) h_(t-1) + sigmoid(z) c

    This is the paper's plain form. Its form in log space also makes c positive.

    Args:
        n_out: The width of h.
        forward_weights_init: The initialiser of W.
    """

    def __init__(
        self, n_out: Size, forward_weights_init: Init = "glorot_uniform", **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.n_out = n_out
        self.forward_weights_init = forward_weights_init

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        init = initializer(self.forward_weights_init)
        self.W = self.add_weight((input_shape[-1], 2 * self.n_out), init, name="W")
        self.b = self.add_weight((2 * self.n_out,), "zeros", name="b")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.n_out])

    def scan(self, x: Tensor, state: Tensor, marks: Marks) -> Pair:
        return self.ops.min_gru(self._project(x, marks.real), state, marks)

    def gates(self, x: Tensor) -> dict[str, Tensor]:
        return {"update_gate": tf.sigmoid(self._project(x)[:, :, : self.n_out])}

    def _project(self, x: Tensor, needed: Tensor | None = None) -> Tensor:
        matrix = tf.convert_to_tensor(self.W)
        return self.ops.affine(x, matrix, tf.convert_to_tensor(self.b), needed=needed)
