"""Stateless dropout masks."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Tensor
from tfseq.kernels.native import Native
from tfseq.kernels.routines import Routines


@dataclasses.dataclass(frozen=True)
class Noise:
    """The key to one batch's random numbers."""

    seed: int  # Stands for the run and the place in the network.
    step: Tensor  # An int64 scalar that numbers the batch.
    first_row: Tensor = 0  # The index of this replica's first row in the global batch.
    backend: Native | None = None  # Draws the same masks, faster.

    @classmethod
    def fresh(cls) -> "Noise":
        """Returns a new key on every call, for layers that run outside tfseq's train loop."""
        return cls(0, tf.random.uniform([], maxval=1 << 62, dtype=tf.int64))

    def fork(self, name: str) -> "Noise":
        """Returns an independent key."""
        return dataclasses.replace(self, seed=derive_seed(self.seed, name))

    def at(self, t: Tensor) -> "Noise":
        """Returns an independent key for time step t."""
        return dataclasses.replace(self, step=self.step + (tf.cast(t, tf.int64) + 1) * (1 << 40))

    def mask(self, rate: float, rows: Tensor | None, shape: Sequence[Tensor]) -> Tensor:
        """Draws Bernoulli(1 - rate) / (1 - rate) as float32 [rows, *shape].

        With `rows` None the result is [1, *shape], shared by the whole global batch.
        """
        if not self.backend:
            return tf.cast(self.uniform(rows, shape) >= rate, tf.float32) / (1 - rate)
        first, count = (0, 1) if rows is None else (self.first_row, rows)
        whole = tf.stack([count, *shape])
        mask = self.backend.routine(
            Routines.mask, tf.float32, whole, first, self.seed, self.step, rate
        )
        mask.set_shape([n if isinstance(n, int) else None for n in (count, *shape)])
        return mask

    def mask_by_id(self, rate: float, ids: Tensor) -> Tensor:
        """As `mask`, for ids [B, ...]: equal ids in a row share a draw, which is a hash."""
        keys = self.uniform(tf.shape(ids)[0], [1] * (ids.shape.rank - 1)) * (1 << 23)
        x = tf.cast(keys, tf.uint64) * (1 << 32) + tf.cast(ids, tf.uint64)
        for factor in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            x *= tf.constant(factor, tf.uint64)
            x = tf.bitwise.bitwise_xor(x, tf.bitwise.right_shift(x, 32))
        return tf.cast(tf.cast(x, tf.float32) >= rate * 2.0**64, tf.float32) / (1 - rate)

    def uniform(self, rows: Tensor | None, shape: Sequence[Tensor]) -> Tensor:
        """As `mask`, but draws from [0, 1)."""
        first, count = (0, 1) if rows is None else (self.first_row, rows)
        key = tf.stack([tf.constant(self.seed, tf.int64), tf.cast(self.step, tf.int64)])
        # Drawing the earlier rows too gives a row the same mask on any number of replicas.
        return tf.random.stateless_uniform([first + count, *shape], key, alg="philox")[first:]
