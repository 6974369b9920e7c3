"""Draws dropout masks as pure functions of a key, so that they repeat after a restart."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import STOCK, Drop, MaskKey, Ops, uniform

_RANDOM_FLOAT_VALUES = 1 << 23  # A random float32 in [0, 1) is a multiple of 1 / this.
_HASH_FACTORS = (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # Those of SplitMix64.


@dataclasses.dataclass(frozen=True)
class Noise:
    """The key to one batch's random numbers."""

    seed: int  # Stands for the run and the place in the network.
    step: Tensor  # An int64 scalar that numbers the batch.
    first_row: Tensor = 0  # The index of this replica's first row in the global batch.
    ops: Ops = STOCK  # This affects only speed: stock and native ops draw the same masks.

    @classmethod
    def fresh(cls) -> "Noise":
        """Returns a new key on every call, for layers that run outside tfseq's train loop."""
        return cls(0, tf.random.uniform([], maxval=1 << 62, dtype=tf.int64))

    @classmethod
    def or_fresh(cls, noise: "Noise | None") -> "Noise":
        """Returns the network's key, or a fresh one if there is none."""
        return cls.fresh() if noise is None else noise

    def fork(self, name: str) -> "Noise":
        """Returns an independent key, which is the same for the same `name`."""
        return dataclasses.replace(self, seed=derive_seed(self.seed, name))

    def at(self, t: Tensor) -> "Noise":
        """Returns an independent key for time step t."""
        return dataclasses.replace(self, step=self._key().at(t).step)

    def drop(self, rate: float) -> Drop:
        """Returns what `Ops` needs to draw the mask that `mask` would."""
        return Drop(self._key(), rate)

    def mask(self, rate: float, rows: Tensor | None, shape: Sequence[Tensor]) -> Tensor:
        """Draws Bernoulli(1 - rate) / (1 - rate) as float32 [rows, *shape].

        With `rows` None the result is [1, *shape], shared by the whole global batch.
        """
        if rows is None:
            return self._shared().mask(rate, 1, shape)
        return self.ops.dropout_mask(self.drop(rate), [rows, *shape])

    def uniform(self, rows: Tensor | None, shape: Sequence[Tensor]) -> Tensor:
        """Draws from [0, 1), in the shape that `mask` has."""
        if rows is None:
            return self._shared().uniform(1, shape)
        return uniform(self._key(), [rows, *shape])

    def mask_by_id(self, rate: float, ids: Tensor) -> Tensor:
        """Draws a mask for ids [B, ...], in which equal ids of a row share their value.

        That value comes from a hash of the id and of a random number for the row.
        """
        row_keys = self.uniform(tf.shape(ids)[0], [1] * (ids.shape.rank - 1)) * _RANDOM_FLOAT_VALUES
        hashes = tf.cast(row_keys, tf.uint64) * (1 << 32) + tf.cast(ids, tf.uint64)
        for factor in _HASH_FACTORS:
            hashes *= tf.constant(factor, tf.uint64)
            hashes = tf.bitwise.bitwise_xor(hashes, tf.bitwise.right_shift(hashes, 32))
        is_kept = tf.cast(hashes, tf.float32) >= rate * 2.0**64
        return tf.cast(is_kept, tf.float32) / (1 - rate)

    def _key(self) -> MaskKey:
        return MaskKey(self.seed, self.step, self.first_row)

    def _shared(self) -> "Noise":
        """Returns the key that all replicas have in common."""
        return dataclasses.replace(self, first_row=0)
