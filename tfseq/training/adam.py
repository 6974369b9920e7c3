"""Adam in one pass over memory, and a lazy form of it for large tables."""

from typing import Any

import keras
import tensorflow as tf

from tfseq.core.internals import OwnWeightDecay, adam_moments
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import AdamGradient, AdamNumbers, AdamState, Ops


class Adam(keras.optimizers.Adam):
    """Keras' Adam, with the update in one pass over memory."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if self.amsgrad:
            return super().update_step(gradient, variable, learning_rate)
        m, v = adam_moments(self, variable)
        beta_1_power, beta_2_power = self._beta_powers()
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=m.handle,
            v=v.handle,
            beta1_power=beta_1_power,
            beta2_power=beta_2_power,
            lr=tf.convert_to_tensor(learning_rate),
            beta1=float(self.beta_1),
            beta2=float(self.beta_2),
            epsilon=float(self.epsilon),
            grad=gradient,
        )

    def fused_step(
        self,
        ops: Ops,
        weight: tf.Variable,
        gradient: AdamGradient,
        rate: Tensor,
        sums: list[Tensor],
        totals: Tensor,
    ) -> list[Tensor]:
        """Does the work of `apply`, and that of a weight average, in one `Ops.adam_step`.

        `sums` and `totals` are the D and C of averaging.py, and are empty if the weights are not
        averaged. The new sums are returned.
        """
        m, v = adam_moments(self, weight)
        numbers = AdamNumbers(
            rate=rate,
            updates=tf.convert_to_tensor(self.iterations),
            weight_decay=float(self.weight_decay or 0.0),
            beta_1=float(self.beta_1),
            beta_2=float(self.beta_2),
            epsilon=float(self.epsilon),
        )
        new_sums = ops.adam_step(gradient, numbers, AdamState(weight, m, v, sums), totals)
        self.iterations.assign_add(1)
        return new_sums

    def _beta_powers(self) -> Pair:
        """Returns each beta to the power of the step."""
        step = tf.cast(self.iterations + 1, tf.float32)
        return tf.pow(float(self.beta_1), step), tf.pow(float(self.beta_2), step)

    def _corrected(self, rate: Tensor) -> Tensor:
        """Returns the rate with the correction for moments that start at zero."""
        beta_1_power, beta_2_power = self._beta_powers()
        return rate * tf.sqrt(1 - beta_2_power) / (1 - beta_1_power)


@keras.saving.register_keras_serializable(package="tfseq")
class LazyAdam(OwnWeightDecay, Adam):
    """For a sparse gradient, only its rows and their moments change, weight decay included.

    With g the sum over a row's repeats, and t the number of updates of the whole table:

        m = b1 m + (1 - b1) g        v = b2 v + (1 - b2) g^2
        w = w - rate weight_decay w - rate sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + epsilon)
    """

    # Whether each id occurs only once in a sparse gradient. tfseq's train loop sets this, since it
    # has summed the repeats already.
    rows_differ = False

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
        if not self.rows_differ:
            gradient = sum_repeats(gradient)
        ids = gradient.indices
        g = gradient.values
        m, v = adam_moments(self, variable)
        m_rows = self.beta_1 * m.sparse_read(ids) + (1 - self.beta_1) * g
        v_rows = self.beta_2 * v.sparse_read(ids) + (1 - self.beta_2) * tf.square(g)
        decrease = self._corrected(rate) * m_rows / (tf.sqrt(v_rows) + self.epsilon)
        if decay:
            decrease += rate * decay * variable.sparse_read(ids)
        m.scatter_update(tf.IndexedSlices(m_rows, ids))
        v.scatter_update(tf.IndexedSlices(v_rows, ids))
        variable.scatter_sub(tf.IndexedSlices(decrease, ids))


def has_fused_step(optimizer: Any) -> bool:
    """Says whether `fused_step` computes what this optimizer's `apply` does."""
    return type(optimizer) in (Adam, LazyAdam) and not optimizer.amsgrad


def sum_repeats(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """Returns the same gradient with each id once."""
    ids, id_numbers = tf.unique(gradient.indices)
    values = tf.cond(
        tf.size(ids) < tf.size(id_numbers),
        lambda: tf.math.unsorted_segment_sum(gradient.values, id_numbers, tf.size(ids)),
        lambda: gradient.values,
    )
    return tf.IndexedSlices(values, ids, gradient.dense_shape)
