"""Adafactor (Shazeer and Stern, 2018)."""

from typing import Annotated, Any

import keras
import tensorflow as tf

from tfseq.core.options import NonNegative, Range
from tfseq.core.structs import Tensor


class Adafactor(keras.Optimizer):
    """Updates one weight. With r and c the running means of g^2 along its last two axes:

        u = g / sqrt(r c / mean(r))
        w = w - rate max(epsilon_2, rms(w)) u / max(1, rms(u) / clip_threshold)

    At step t the means keep a share of 1 - t^beta_2_decay, and `relative_step` caps the rate at
    1 / sqrt(t). A vector has a running mean for each entry.

    The options are those of Keras' class, which cannot serve here: it fails on a replica's
    variable, and its product r c underflows where both a row and a column have no gradient.
    """

    def __init__(
        self,
        learning_rate: Any = 0.001,
        beta_2_decay: Annotated[float, Range(-100, 0)] = -0.8,
        epsilon_1: Annotated[float, Range(1e-37)] = 1e-30,
        epsilon_2: NonNegative = 1e-3,
        clip_threshold: Annotated[float, Range(1e-6)] = 1.0,
        relative_step: bool = True,
        weight_decay: NonNegative | None = None,
    ) -> None:
        super().__init__(learning_rate, weight_decay=weight_decay)
        self.beta_2_decay = beta_2_decay
        self.epsilon_1 = epsilon_1
        self.epsilon_2 = epsilon_2
        self.clip_threshold = clip_threshold
        self.relative_step = relative_step

    def build(self, variables: Any) -> None:
        super().build(variables)
        [weight] = variables
        if weight.shape.rank < 2:
            self.entries: Any = self.add_variable(weight.shape)
            return
        *outer, rows, columns = weight.shape
        self.rows: Any = self.add_variable([*outer, rows, 1])
        self.columns: Any = self.add_variable([*outer, 1, columns])

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        step = tf.cast(self.iterations + 1, tf.float32)
        beta_2 = 1 - step**self.beta_2_decay

        def running_mean(mean: Any, latest: Tensor) -> Tensor:
            updated = beta_2 * mean.value + (1 - beta_2) * latest
            mean.assign(updated)
            return updated

        squares = tf.square(gradient) + self.epsilon_1
        if gradient.shape.rank < 2:
            update = gradient * tf.math.rsqrt(running_mean(self.entries, squares))
        else:
            rows = running_mean(self.rows, tf.reduce_mean(squares, -1, keepdims=True))
            columns = running_mean(self.columns, tf.reduce_mean(squares, -2, keepdims=True))
            update = gradient * tf.math.rsqrt(rows) * tf.math.rsqrt(columns)
            update *= tf.sqrt(tf.reduce_mean(rows, -2, keepdims=True))
        update /= tf.maximum(1.0, _rms(update) / self.clip_threshold)

        rate = tf.convert_to_tensor(learning_rate)
        if self.relative_step:
            rate = tf.minimum(rate, tf.math.rsqrt(step))
        variable.assign_sub(rate * tf.maximum(self.epsilon_2, _rms(variable)) * update)


def _rms(x: Tensor) -> Tensor:
    return tf.sqrt(tf.reduce_mean(tf.square(x)))
