"""The gated feed-forward layer SwiGLU (Shazeer, 2020)."""

from typing import Any

import tensorflow as tf

from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import ops_for
from tfseq.layers.base import Layer, Shape, register_layer
from tfseq.layers.initializers import Init, initializer


@register_layer("gated_feed_forward")
class GatedFeedForward(Layer):
    """y = (swish(g) * u) W_out, where [g | u] = x W, with shape [..., F] -> [..., n_out].

    Args:
        n_out: The output width.
        ff_dim: The width of g, and of u.
        forward_weights_init: The initialiser of W and W_out.
        kernel: As for Linear.
    """

    def __init__(
        self,
        n_out: Size,
        ff_dim: Size,
        forward_weights_init: Init = "glorot_uniform",
        kernel: str = "plain",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.n_out = n_out
        self.ff_dim = ff_dim
        self.forward_weights_init = forward_weights_init
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: Shape) -> None:
        init = self.forward_weights_init
        self.W = self.add_weight((input_shape[-1], 2 * self.ff_dim), initializer(init), name="W")
        self.W_out = self.add_weight((self.ff_dim, self.n_out), initializer(init), name="W_out")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def call(self, inputs: Tensor, mask: Tensor | None = None) -> Tensor:
        needed = mask if inputs.shape.rank == 3 else None  # A single step has no such mask.
        projected = self.ops.affine(inputs, tf.convert_to_tensor(self.W), None, needed=needed)
        hidden = self.ops.swiglu(projected)
        return self.ops.affine(hidden, tf.convert_to_tensor(self.W_out), None, needed=needed)
