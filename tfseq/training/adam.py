"""Adam, dense and lazy."""

from typing import Any

import keras
import tensorflow as tf

from tfseq.compat import OwnWeightDecay, adam_moments
from tfseq.structs import Tensor


class Adam(keras.optimizers.Adam):
    """Keras' Adam, with the update in one pass over memory."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if self.amsgrad:
            return super().update_step(gradient, variable, learning_rate)
        m, v, powers = self._slots(variable)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=m.handle,
            v=v.handle,
            beta1_power=powers[0],
            beta2_power=powers[1],
            lr=tf.convert_to_tensor(learning_rate),
            beta1=float(self.beta_1),
            beta2=float(self.beta_2),
            epsilon=float(self.epsilon),
            grad=gradient,
        )

    def _slots(self, variable: Any) -> tuple[Any, Any, list[Tensor]]:
        """Returns the two moments, and each beta to the power of the step."""
        step = tf.cast(self.iterations + 1, tf.float32)
        powers = [tf.pow(float(beta), step) for beta in (self.beta_1, self.beta_2)]
        return *adam_moments(self, variable), powers


@keras.saving.register_keras_serializable(package="tfseq")
class LazyAdam(OwnWeightDecay, Adam):
    """For a sparse gradient, only its rows and their moments change, weight decay included.

    With g the sum over a row's repeats, and t the number of updates of the whole table:

        m = b1 m + (1 - b1) g        v = b2 v + (1 - b2) g^2
        w = w - rate weight_decay w - rate sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + epsilon)
    """

    def __init__(self, learning_rate: Any = 0.001, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        if self.amsgrad:
            raise ValueError("lazy_adam has no amsgrad form; remove that option")

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        rate = tf.convert_to_tensor(learning_rate)
        decay = self.weight_decay if self.decays(variable) else 0
        if not isinstance(gradient, tf.IndexedSlices):
            if decay:
                variable.assign_sub(rate * decay * variable)
            return super().update_step(gradient, variable, rate)
        gradient = sum_repeats(gradient)
        ids, g, (m, v, powers) = gradient.indices, gradient.values, self._slots(variable)
        m_rows = self.beta_1 * m.sparse_read(ids) + (1 - self.beta_1) * g
        v_rows = self.beta_2 * v.sparse_read(ids) + (1 - self.beta_2) * tf.square(g)
        size = rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
        change = size * m_rows / (tf.sqrt(v_rows) + self.epsilon)
        if decay:
            change += rate * decay * variable.sparse_read(ids)
        m.scatter_update(tf.IndexedSlices(m_rows, ids))
        v.scatter_update(tf.IndexedSlices(v_rows, ids))
        variable.scatter_sub(tf.IndexedSlices(change, ids))


def sum_repeats(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """Returns the same gradient with each id once."""
    ids, places = tf.unique(gradient.indices)
    values = tf.math.unsorted_segment_sum(gradient.values, places, tf.size(ids))
    return tf.IndexedSlices(values, ids, gradient.dense_shape)
