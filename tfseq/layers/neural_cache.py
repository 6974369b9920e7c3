"""A cache of recent text (after Grave et al., 2017), as a layer that trains with its network."""

from typing import Any

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Size
from tfseq.core.structs import Nest, Tensor
from tfseq.kernels.ops import View, ops_for
from tfseq.layers.base import Layer, Shape, ShowGate, check_sequence, register_layer
from tfseq.layers.initializers import Init, initializer
from tfseq.layers.multi_head import zero_padding
from tfseq.layers.positions import positions_of

_NORM_EPSILON = 1e-6


@register_layer("neural_cache")
class NeuralCache(Layer):
    """Recalls what followed earlier contexts like the present one.

    Its two sources are contexts h [B, T, F] and values v [B, T, N], and its output is [B, T, N]:

        q_t = layer_norm(h_t Q)
        y_t = (h_t G + b) * sum_j softmax_j(q_t . q_(j-1) / sqrt(key_dim)) v_j

    j runs over the last `window` steps up to t, apart from a sequence's first. Equal contexts match
    before any training, so a network learns to copy far sooner than through `self_attention`. In a
    language model, v is the embedding, and y is added to the input of a softmax that is tied to it.
    The state holds the past q and v.

    Args:
        window: How many steps it can recall.
        key_dim: The width of q.
        forward_weights_init: The initialiser of Q. G starts at 0, and b at 1.
        kernel: As for Linear.
    """

    takes_list = True

    def __init__(
        self,
        window: Size,
        key_dim: Size = 64,
        forward_weights_init: Init = "glorot_uniform",
        kernel: str = "plain",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.window = window
        self.key_dim = key_dim
        self.forward_weights_init = forward_weights_init
        self.max_state_steps = window
        self.ops = ops_for(kernel, self.compute_dtype)

    def build(self, input_shape: list[Shape]) -> None:
        if len(input_shape) != 2:
            fix = 'name the contexts and then the values, as in ["lstm", "embed"]'
            raise ConfigError("from", f"needs two sources, got {len(input_shape)}; {fix}")
        for shape in input_shape:
            check_sequence(shape)
        n_in = input_shape[0][-1]
        self.n_out = input_shape[1][-1]
        query_init = initializer(self.forward_weights_init)
        self.Q = self.add_weight((n_in, self.key_dim), query_init, name="Q")
        self.scale = self.add_weight((self.key_dim,), "ones", name="scale", autocast=False)
        self.bias = self.add_weight((self.key_dim,), "zeros", name="bias", autocast=False)
        self.G = self.add_weight((n_in, self.n_out), "zeros", name="G")
        self.b = self.add_weight((self.n_out,), "ones", name="b")

    def compute_output_shape(self, input_shape: list[Shape]) -> Shape:
        return input_shape[1]

    def state_spec(self) -> Nest:
        return {
            "queries": tf.TensorSpec([None, None, self.key_dim]),
            "values": tf.TensorSpec([None, None, self.n_out]),
        }

    def call(
        self,
        inputs: list[Tensor],
        state: Nest = None,
        mask: Tensor | None = None,
        positions: Tensor | None = None,
        show_gate: ShowGate | None = None,
    ) -> Any:
        """Returns y, and if there is a `state`, also that with this chunk appended."""
        if state is not None and positions is None:
            raise ValueError("a `state` needs `positions`, which say how much of it is real")
        if isinstance(mask, list):  # Keras gives one mask for each source.
            mask = mask[0]
        contexts = zero_padding(inputs[0], mask)
        values = zero_padding(inputs[1], mask)
        positions = positions_of(contexts, positions)
        queries = self._queries(contexts)
        all_queries = queries
        if state is not None:
            all_queries = tf.concat([state["queries"], queries], 1)
            values = tf.concat([state["values"], values], 1)

        gate = self.ops.affine(contexts, tf.convert_to_tensor(self.G), tf.convert_to_tensor(self.b))
        if show_gate:
            show_gate("output_gate", gate)
        y = gate * self._recall(queries, all_queries, values, positions)
        if state is None:
            return y
        return y, {"queries": all_queries, "values": values}

    def _queries(self, contexts: Tensor) -> Tensor:
        projected = self.ops.affine(contexts, tf.convert_to_tensor(self.Q), None)
        scale = tf.convert_to_tensor(self.scale)
        bias = tf.convert_to_tensor(self.bias)
        return self.ops.layer_norm(projected, scale, bias, _NORM_EPSILON)

    def _recall(
        self, queries: Tensor, all_queries: Tensor, values: Tensor, positions: Tensor
    ) -> Tensor:
        """Returns the sum over j for the queries [B, T, K], which are the last of `all_queries`."""
        keys = tf.pad(all_queries[:, :-1], [[0, 0], [1, 0], [0, 0]])  # A value's key is q_(j-1).
        back = tf.clip_by_value(positions - 1, 0, self.window - 1)
        view = View(back=back, window=self.window)
        # Attention wants an axis for the heads, of which there is one.
        y = self.ops.attention(queries[:, :, None], keys[:, :, None], values[:, :, None], view)
        is_first = positions == 0  # It has no context before it, and so nothing to recall.
        return tf.where(is_first[:, :, None], tf.zeros([], y.dtype), y[:, :, 0])
