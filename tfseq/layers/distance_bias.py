"""A learned bias of attention for each distance between steps (Raffel et al., 2020)."""

from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.options import Range, Size
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer, Shape, register_layer


@register_layer("distance_bias")
class DistanceBias(Layer):
    """[B, ...] -> [B, H (2 D + 1)], for the `bias` of attention layers. Only B counts of the input.

    Each head has its biases for the keys from D steps before a query to D steps after it. Each
    direction has half of the buckets. Of those, the first half hold one distance each, and the
    others grow geometrically up to D.

    Args:
        num_heads: H.
        num_buckets: The rows of the table W [num_buckets, H].
        max_distance: D. All distances from this one on share the last bucket of their direction.
        attention_left_only: The keys before a query get all buckets.
    """

    stepwise = False

    def __init__(
        self,
        num_heads: Size,
        num_buckets: Annotated[int, Range(4)] = 32,
        max_distance: Size = 128,
        attention_left_only: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.attention_left_only = attention_left_only
        self._per_direction = num_buckets if attention_left_only else num_buckets // 2
        num_exact = self._per_direction // 2
        if max_distance <= num_exact:
            raise ConfigError("max_distance", f"is {max_distance}; exceed {num_exact}")
        self.num_heads = num_heads
        self.num_buckets = num_buckets
        self.max_distance = max_distance

    def build(self, input_shape: Shape) -> None:
        self.W = self.add_weight((self.num_buckets, self.num_heads), "zeros", name="W")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape[0], self.num_heads * (2 * self.max_distance + 1)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def call(self, inputs: Tensor) -> Tensor:
        # A product has a dense gradient, which every optimizer treats alike.
        chosen = tf.one_hot(self._buckets(), self.num_buckets, dtype=self.compute_dtype)
        biases = tf.matmul(tf.convert_to_tensor(self.W), chosen, transpose_a=True, transpose_b=True)
        return tf.tile(tf.reshape(biases, [1, -1]), [tf.shape(inputs)[0], 1])

    def _buckets(self) -> np.ndarray:
        """Returns int32 [2 D + 1]: the bucket of each distance from -D to D."""
        per_direction = self._per_direction
        num_exact = per_direction // 2
        distances = np.arange(self.max_distance + 1)
        ratios = np.maximum(distances / num_exact, 1)
        shares = np.log2(ratios) / np.log2(self.max_distance / num_exact)
        coarse = num_exact + (shares * (per_direction - num_exact)).astype(int)
        backwards = np.where(distances < num_exact, distances, coarse).clip(max=per_direction - 1)
        forwards = backwards[1:] + per_direction
        if self.attention_left_only:
            forwards = np.zeros_like(forwards)
        return np.concatenate([backwards[::-1], forwards]).astype(np.int32)
