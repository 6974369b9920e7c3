"""Random numbers and dropout masks in stock ops, as pure functions of a key."""

from collections.abc import Sequence
from typing import NamedTuple

import tensorflow as tf

from tfseq.core.structs import Tensor

# `MaskKey.at` adds multiples of this to the step, so that no two batches share a key.
MAX_BATCHES = 1 << 40


class MaskKey(NamedTuple):
    """Names the rows, from `first_row` on, of the random tensor that `seed` and `step` fix."""

    seed: int
    step: Tensor
    first_row: Tensor

    def at(self, t: Tensor) -> "MaskKey":
        """Returns an independent key for the number t."""
        return self._replace(step=self.step + (tf.cast(t, tf.int64) + 1) * MAX_BATCHES)


class Drop(NamedTuple):
    """Dropout with this rate, and the mask that the key names."""

    key: MaskKey
    rate: float


def uniform(key: MaskKey, shape: Sequence[Tensor]) -> Tensor:
    """Draws float32 from [0, 1). The first axis counts rows."""
    rows, *row_shape = shape
    seed = tf.stack([tf.constant(key.seed, tf.int64), tf.cast(key.step, tf.int64)])
    # Drawing the earlier rows too gives a row the same numbers on any number of replicas.
    numbers = tf.random.stateless_uniform([key.first_row + rows, *row_shape], seed, alg="philox")
    return numbers[key.first_row :]


def dropout_mask(drop: Drop, shape: Sequence[Tensor]) -> Tensor:
    """Draws float32 from Bernoulli(1 - rate) / (1 - rate)."""
    return tf.cast(uniform(drop.key, shape) >= drop.rate, tf.float32) / (1 - drop.rate)
