"""Low-rank adapters, LoRA (Hu et al., 2021): a small change to a matrix that does not train."""

from typing import Any, NamedTuple

import keras
import tensorflow as tf

from tfseq.core.options import Size
from tfseq.core.structs import Tensor
from tfseq.layers.base import Layer

_SUFFIXES = ("_lora_A", "_lora_B")  # An adapter's weights have these after their matrix's name.


def is_adapter(name: str) -> bool:
    """Says whether the weight of this name belongs to an adapter."""
    return name.endswith(_SUFFIXES)


def adapter_names(matrix: str) -> list[str]:
    """Returns the names that A and B have, if the matrix of this name has an adapter."""
    return [matrix + suffix for suffix in _SUFFIXES]


class _Adapter(NamedTuple):
    """With A [n_in, rank] and B [rank, n_out], the matrix acts as matrix + A B."""

    matrix: keras.Variable
    A: keras.Variable
    B: keras.Variable


class Adaptable(Layer):
    """A layer whose matrices can get adapters. With those, its other weights do not train.

    Args:
        lora: The rank of the adapters.
    """

    def __init__(self, lora: Size | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.lora = lora
        self._adapters: list[_Adapter] = []

    def add_adapter(self, matrix: keras.Variable) -> None:
        """Call it in `build`. B starts at zero, so that at first nothing changes."""
        if not self.lora:
            return
        n_in, n_out = matrix.shape
        limit = n_in**-0.5
        uniform = keras.initializers.RandomUniform(-limit, limit)
        a_name, b_name = adapter_names(matrix.name)
        A = self.add_weight((n_in, self.lora), uniform, name=a_name)
        B = self.add_weight((self.lora, n_out), "zeros", name=b_name)
        self._adapters.append(_Adapter(matrix, A, B))

    def adapted(
        self, y: Tensor, x: Tensor, matrix: keras.Variable, needed: Tensor | None
    ) -> Tensor:
        """Takes y = x matrix + bias, and adds x A B. `needed` is that of `Ops.affine`."""
        for adapter in self._adapters:
            if adapter.matrix is matrix:
                narrow = self.ops.affine(x, tf.convert_to_tensor(adapter.A), None, needed=needed)
                y += self.ops.affine(narrow, tf.convert_to_tensor(adapter.B), None, needed=needed)
        return y

    def frozen_weights(self) -> list[keras.Variable]:
        if not self.lora:
            return []
        return [weight for weight in self.weights if not is_adapter(weight.name)]

    def finish_for_export(self) -> None:
        """Merges the adapters into their matrices, so that they cost nothing."""
        for adapter in self._adapters:
            adapter.matrix.assign_add(tf.matmul(adapter.A.value, adapter.B.value))
        self._adapters = []
