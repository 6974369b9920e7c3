"""Muon (Jordan et al., 2024), scaled as by Liu et al. (2025) so that it takes Adam's rates."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import tensorflow as tf

from tfseq.core.options import NonNegative, Positive, Rate
from tfseq.core.structs import Tensor
from tfseq.network.model import Network

_TINY_NORM = 1e-7  # Keeps a zero matrix finite.
_GRAM_DECAY = 0.5  # At each refresh, the earlier Gram matrices count this much less.
# Rounding gives G tiny negative eigenvalues, and each step of a refresh makes them 12 times larger.
_MAX_REFRESH_NS_STEPS = 6


class Muon(keras.Optimizer):
    """Updates one weight: a `hidden` matrix [n, k] by the rule below, and any other by AdamW.

        m = momentum m + g        u = g + momentum m with `nesterov`, else m
        w = w - rate rms_rate sqrt(max(n, k)) orthogonalised(u)

    For n <= k, orthogonalised(u) is about (u u^T)^(-1/2) u. Finding that can cost more than the
    gradient did. So with `refresh_steps` above 1, the inverse root P is kept for so many updates:

        G = G / 2 + u u^T / |u|^2        P = G^(-1/2)          at a refresh
        orthogonalised(u) = sqrt(n) P u / |P u|                at every update

    The other options are those of Keras' class, which cannot serve here: it tells embeddings by the
    names of Keras' own layers. A convolution's filters count as one matrix [width * n_in, n_out].
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        hidden: bool = True,
        momentum: Rate = 0.95,
        nesterov: bool = True,
        ns_steps: Positive = 5,
        muon_a: float = 3.4445,
        muon_b: float = -4.7750,
        muon_c: float = 2.0315,
        rms_rate: NonNegative | None = 0.2,
        weight_decay: NonNegative | None = 0.004,
        adam_weight_decay: NonNegative | None = 0.004,
        adam_beta_1: Rate = 0.9,
        adam_beta_2: Rate = 0.999,
        adam_lr_ratio: NonNegative = 1.0,
        epsilon: NonNegative = 1e-7,
        refresh_steps: Positive = 1,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay if hidden else adam_weight_decay)
        if refresh_steps > 1 and ns_steps > _MAX_REFRESH_NS_STEPS:
            problem = f"ns_steps={ns_steps} can overflow with refresh_steps"
            raise ValueError(f"{problem}; use at most {_MAX_REFRESH_NS_STEPS}, or refresh_steps=1")
        self.hidden = hidden
        self.momentum = momentum
        self.nesterov = nesterov
        self.ns_steps = ns_steps
        self.coefficients = (muon_a, muon_b, muon_c)
        self.rms_rate = rms_rate
        self.adam_beta_1 = adam_beta_1
        self.adam_beta_2 = adam_beta_2
        self.adam_lr_ratio = adam_lr_ratio
        self.epsilon = epsilon
        self.refresh_steps = refresh_steps

    def build(self, variables: Any) -> None:
        super().build(variables)
        [weight] = variables
        self.first_moment: Any = self.add_variable(weight.shape)
        if not self.hidden:
            self.second_moment: Any = self.add_variable(weight.shape)
        elif self.refresh_steps > 1:
            shorter_side = min(math.prod(weight.shape[:-1]), weight.shape[-1])
            self.gram: Any = self.add_variable([shorter_side, shorter_side])
            self.inverse_root: Any = self.add_variable([shorter_side, shorter_side])

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if self.hidden:
            direction = self._muon_direction(gradient)
        else:
            direction = self._adam_direction(gradient)
        variable.assign_sub(tf.convert_to_tensor(learning_rate) * direction)

    def _muon_direction(self, gradient: Tensor) -> Tensor:
        update = self.momentum * self.first_moment.value + gradient
        self.first_moment.assign(update)
        if self.nesterov:
            update = gradient + self.momentum * update
        matrix = self._orthogonalised(tf.reshape(update, [-1, gradient.shape[-1]]))
        if self.rms_rate is not None:
            matrix *= self.rms_rate * math.sqrt(max(matrix.shape))
        return tf.reshape(matrix, gradient.shape)

    def _orthogonalised(self, matrix: Tensor) -> Tensor:
        """Moves all singular values near 1."""
        rows, columns = matrix.shape
        if rows > columns:  # The Gram matrix of the shorter side is cheaper.
            return tf.transpose(self._orthogonalised(tf.transpose(matrix)))
        if self.refresh_steps == 1:
            return self._newton_schulz(matrix)
        is_due = self.iterations % self.refresh_steps == 0
        tf.cond(is_due, lambda: self._refresh(matrix), lambda: None)
        whitened = tf.matmul(self.inverse_root.value, matrix)
        return whitened * (math.sqrt(rows) / _norm(whitened))

    def _newton_schulz(self, matrix: Tensor) -> Tensor:
        """Repeats X = (a + b G + c G^2) X, where G = X X^T."""
        a, b, c = self.coefficients
        matrix /= _norm(matrix)
        for _ in range(self.ns_steps):
            gram = tf.matmul(matrix, matrix, transpose_b=True)
            matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
        return matrix

    def _refresh(self, matrix: Tensor) -> None:
        """Adds a matrix to G, and finds P up to a factor.

        P is the product of the factors that `_newton_schulz` would apply, which need only G.
        """
        matrix /= _norm(matrix)
        gram = _GRAM_DECAY * self.gram.value + tf.matmul(matrix, matrix, transpose_b=True)
        self.gram.assign(gram)
        gram /= _norm(gram)
        factor = self._factor(gram)
        inverse_root = factor
        for _ in range(self.ns_steps - 1):
            gram = factor @ gram @ factor
            factor = self._factor(gram)
            inverse_root = factor @ inverse_root
        self.inverse_root.assign(inverse_root)

    def _factor(self, gram: Tensor) -> Tensor:
        a, b, c = self.coefficients
        return a * tf.eye(gram.shape[0]) + b * gram + c * gram @ gram

    def _adam_direction(self, gradient: Tensor) -> Tensor:
        beta_1 = self.adam_beta_1
        beta_2 = self.adam_beta_2
        mean = beta_1 * self.first_moment.value + (1 - beta_1) * gradient
        square = beta_2 * self.second_moment.value + (1 - beta_2) * tf.square(gradient)
        self.first_moment.assign(mean)
        self.second_moment.assign(square)
        step = tf.cast(self.iterations + 1, tf.float32)
        correction = tf.sqrt(1 - beta_2**step) / (1 - beta_1**step)
        return self.adam_lr_ratio * correction * mean / (tf.sqrt(square) + self.epsilon)


def _norm(matrix: Tensor) -> Tensor:
    return tf.norm(matrix) + _TINY_NORM


def hidden_matrices(network: Network) -> set[str]:
    """Returns the names of all weights but vectors, tables and those of output layers."""
    left_out = list(_output_weights(network))
    for node in network.nodes:
        layer = network.layers[node.name]
        if node.is_embedding:
            left_out.extend(layer.weights)
        else:
            left_out.extend(_tables(layer))
    left_out_ids = {id(weight) for weight in left_out}
    return {
        name
        for name, weight in network.parameters().items()
        if _is_matrix(weight) and id(weight) not in left_out_ids
    }


def _is_matrix(weight: keras.Variable) -> bool:
    """Says whether a weight has two axes longer than 1. So the shape [N, 1] counts as a vector."""
    long_axes = [size for size in weight.shape if size > 1]
    return len(long_axes) > 1


def _output_weights(network: Network) -> Iterator[keras.Variable]:
    """Yields the weights of each layer with a loss, or else of the nearest layers before it."""
    sources = {node.name: node.sources for node in network.nodes}
    waiting = list(network.objective.terms)
    while waiting:
        name = waiting.pop()
        if name not in sources:  # A data key, or a layer that was visited.
            continue
        earlier = sources.pop(name)
        weights = network.layers[name].weights
        yield from weights
        if not weights:
            waiting.extend(earlier)


def _tables(layer: keras.layers.Layer) -> Iterator[keras.Variable]:
    """Yields the matrices W, of a layer or its parts, that have a row per id or per position."""
    for part in (layer, *vars(layer).values()):
        has_rows = getattr(part, "vocab_size", None) or getattr(part, "max_length", None)
        if has_rows and hasattr(part, "W"):
            yield part.W
