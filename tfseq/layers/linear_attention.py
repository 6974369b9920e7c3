"""Gated linear attention (Yang et al., 2024), a linear recurrence with matrices as its state."""

from typing import Annotated, Any

import tensorflow as tf

from tfseq.core.options import Range, Size
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import Marks
from tfseq.layers.base import Shape, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.multi_head import check_heads
from tfseq.layers.scanning import Scanning


@register_layer("gated_linear_attention")
class GatedLinearAttention(Scanning):
    """[B, T, F] -> [B, T, n_out]. Each head has a state S [K, N], whose rows decay.

        [q | k | a | v | r] = x_t W + b, for one head after another
        S_t = diag(sigmoid(a) ^ (1 / decay_temperature)) S_(t-1) + k^T v
        o = q S_t / sqrt(K)
        y_t = join_heads(o / rms(o) * swish(r)) W_out

    The paper forms `a` by a matrix of low rank. Here it has full rank, so that one product gives
    all five parts. The norm has no scale, which W_out would absorb.

    Args:
        num_heads: H.
        total_key_dim: H K, the width of all heads' q together, and of their k and a.
        n_out: H N, the same for v and r, and the width of the output.
        decay_temperature: With a higher one, the layer forgets more slowly.
        forward_weights_init: The initialiser of W and W_out.
    """

    def __init__(
        self,
        num_heads: Size,
        total_key_dim: Size,
        n_out: Size,
        decay_temperature: Annotated[float, Range(1)] = 16.0,
        forward_weights_init: Init = "glorot_uniform",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_heads(num_heads, total_key_dim, "total_key_dim")
        check_heads(num_heads, n_out, "n_out")
        self.num_heads = num_heads
        self.n_out = n_out
        self.decay_temperature = decay_temperature
        self.forward_weights_init = forward_weights_init
        self._key_dim = total_key_dim // num_heads
        self._value_dim = n_out // num_heads
        self._head_dim = 3 * self._key_dim + 2 * self._value_dim

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        width = self.num_heads * self._head_dim
        init = self.forward_weights_init
        self.W = self.add_weight((input_shape[-1], width), initializer(init), name="W")
        self.b = self.add_weight((width,), "zeros", name="b")
        self.W_out = self.add_weight((self.n_out, self.n_out), initializer(init), name="W_out")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.num_heads, self._key_dim, self._value_dim])

    def scan(self, x: Tensor, state: Tensor, marks: Marks) -> Pair:
        heads = self._project(x, marks.real)
        y, state = self.ops.linear_attention(heads, state, marks, self.decay_temperature)
        matrix = tf.convert_to_tensor(self.W_out)
        return self.ops.affine(_joined(y), matrix, None, needed=marks.real), state

    def gates(self, x: Tensor) -> dict[str, Tensor]:
        a = self._project(x)[..., 2 * self._key_dim : 3 * self._key_dim]
        return {"forget_gate": tf.exp(tf.math.log_sigmoid(_joined(a)) / self.decay_temperature)}

    def _project(self, x: Tensor, needed: Tensor | None = None) -> Tensor:
        """Maps [B, T, F] to [B, T, H, q | k | a | v | r]."""
        matrix = tf.convert_to_tensor(self.W)
        heads = self.ops.affine(x, matrix, tf.convert_to_tensor(self.b), needed=needed)
        heads = tf.reshape(heads, [tf.shape(x)[0], tf.shape(x)[1], self.num_heads, self._head_dim])
        return tf.ensure_shape(heads, [*x.shape[:2], self.num_heads, self._head_dim])


def _joined(heads: Tensor) -> Tensor:
    """Maps [B, T, H, N] to [B, T, H N]."""
    width = heads.shape[2] * heads.shape[3]
    joined = tf.reshape(heads, [tf.shape(heads)[0], tf.shape(heads)[1], width])
    return tf.ensure_shape(joined, [*heads.shape[:2], width])
