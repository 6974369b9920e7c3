"""Lays one long run of ids out in batches for next-symbol prediction."""

import numpy as np

from tfseq.data.dataset import Dataset
from tfseq.data.shuffle import permute
from tfseq.seeds import derive_seed
from tfseq.structs import Batch


def language_batch(
    inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray, reset: np.ndarray
) -> Batch:
    """Makes a batch from [B, T] arrays, with zeros past the lengths [B]."""
    real = np.arange(inputs.shape[1]) < lengths[:, None]
    values = {"data": inputs, "classes": targets}
    return Batch(
        values={key: np.where(real, ids, 0).astype(np.int32) for key, ids in values.items()},
        lengths=dict.fromkeys(values, lengths.astype(np.int32)),
        reset={"data": reset & real},
    )


class _Windows(Dataset):
    """Every id but the first is a target exactly once per epoch."""

    def __init__(
        self, ids: np.ndarray, rows: int, length: int, digest: str, table: np.ndarray | None = None
    ) -> None:
        """`table`, if given, maps the stored `ids` to the vocabulary's."""
        self._ids, self._table, self._length = ids, table, length
        self._targets = len(ids) - 1
        self._rows, self.digest = rows, digest

    def _cut(self, starts: np.ndarray, ends: np.ndarray, reset: bool) -> Batch:
        lengths = np.clip(np.minimum(ends, self._targets) - starts, 0, self._length)
        width = int(lengths.max())
        ids = self._ids[np.minimum(starts[:, None] + np.arange(width + 1), self._targets)]
        if self._table is not None:
            ids = self._table[ids]
        flags = np.zeros((len(starts), width), bool)
        flags[:, 0] = reset
        return language_batch(ids[:, :-1], ids[:, 1:], lengths, flags)


class Streams(_Windows):
    """Contiguous rows: row r of a batch continues row r of the batch before.

    Row r starts at target r * ceil(targets / rows), whatever the chunk length.
    """

    def __init__(
        self, ids: np.ndarray, rows: int, length: int, digest: str, table: np.ndarray | None = None
    ) -> None:
        super().__init__(ids, rows, length, digest, table)
        self._per_row = -(-self._targets // rows)
        self.rows, self.num_batches = rows, -(-self._per_row // length)
        self.description = f"{self._targets:,} targets in {rows} streams, chunks of {length}"

    def batch(self, epoch: int, index: int) -> Batch:
        row_starts = np.arange(self._rows) * self._per_row
        return self._cut(row_starts + index * self._length, row_starts + self._per_row, index == 0)


class Chunks(_Windows):
    """Independent chunks, each from a fresh state, in order or shuffled by `seed`."""

    rows = None

    def __init__(
        self,
        ids: np.ndarray,
        rows: int,
        length: int,
        digest: str,
        table: np.ndarray | None = None,
        seed: int | None = None,
        reshuffle: bool = True,
    ) -> None:
        super().__init__(ids, rows, length, digest, table)
        self._seed, self._reshuffle = seed, reshuffle
        self._chunks = -(-self._targets // length)
        self.num_batches = -(-self._chunks // rows)
        self.description = f"{self._targets:,} targets in independent chunks, {rows} x {length}"

    def batch(self, epoch: int, index: int) -> Batch:
        chunks = np.arange(index * self._rows, min((index + 1) * self._rows, self._chunks))
        if self._seed is not None:
            seed = derive_seed(self._seed, epoch if self._reshuffle else 0)
            chunks = permute(chunks, self._chunks, seed)
        return self._cut(chunks * self._length, (chunks + 1) * self._length, True)
