"""Lays running text out in batches for next-symbol prediction: as streams, chunks or slots."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np

from tfseq.core.seeds import derive_seed, permute
from tfseq.core.structs import Batch
from tfseq.data.buckets import Sequences
from tfseq.data.dataset import Dataset

_BLOCK = 1024  # A slot's index has one number per this many sentences.


def language_batch(
    inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray, reset: np.ndarray
) -> Batch:
    """Makes a batch from [B, T] arrays, with zeros past the lengths [B]."""
    real = np.arange(inputs.shape[1]) < lengths[:, None]
    values = {"data": inputs, "classes": targets}
    values = {key: np.where(real, ids, 0).astype(np.int32) for key, ids in values.items()}
    return Batch(values, dict.fromkeys(values, lengths.astype(np.int32)), {"data": reset & real})


@dataclasses.dataclass(eq=False)
class _Windows(Dataset):
    """Every id but the first is a target exactly once per epoch."""

    ids: np.ndarray
    height: int  # The rows of a batch.
    length: int
    digest: str
    table: np.ndarray | None = None  # Maps `ids` to the vocabulary's.

    def _cut(self, starts: np.ndarray, ends: np.ndarray, reset: bool) -> Batch:
        lengths = np.clip(np.minimum(ends, len(self.ids) - 1) - starts, 0, self.length)
        width = int(lengths.max())
        ids = self.ids[np.minimum(starts[:, None] + np.arange(width + 1), len(self.ids) - 1)]
        if self.table is not None:
            ids = self.table[ids]
        flags = np.zeros((len(starts), width), bool)
        flags[:, 0] = reset
        return language_batch(ids[:, :-1], ids[:, 1:], lengths, flags)


@dataclasses.dataclass(eq=False)
class Streams(_Windows):
    """Contiguous rows: row r of a batch continues row r of the batch before.

    Row r starts at target r * ceil(targets / rows), whatever the chunk length.
    """

    def __post_init__(self) -> None:
        rows, length = self.height, self.length
        self._per_row = -((1 - len(self.ids)) // rows)
        self.rows, self.num_batches = rows, -(-self._per_row // length)
        streams = f"{rows} stream{'s' * (rows > 1)}"
        self.description = f"{len(self.ids) - 1:,} targets in {streams}, chunks of {length}"

    def batch(self, epoch: int, index: int) -> Batch:
        row_starts = np.arange(self.height) * self._per_row
        return self._cut(row_starts + index * self.length, row_starts + self._per_row, index == 0)


@dataclasses.dataclass(eq=False)
class Chunks(_Windows):
    """Independent chunks, each from a fresh state, in order or shuffled by `seed`."""

    seed: int | None = None
    reshuffle: bool = True

    def __post_init__(self) -> None:
        rows, length, self.rows = self.height, self.length, None
        self._chunks = -((1 - len(self.ids)) // length)
        self.num_batches = -(-self._chunks // rows)
        self.description = f"{len(self.ids) - 1:,} targets in independent chunks, {rows} x {length}"

    def batch(self, epoch: int, index: int) -> Batch:
        chunks = np.arange(index * self.height, min((index + 1) * self.height, self._chunks))
        if self.seed is not None:
            seed = derive_seed(self.seed, epoch if self.reshuffle else 0)
            chunks = permute(chunks, self._chunks, seed)
        return self._cut(chunks * self.length, (chunks + 1) * self.length, True)


class Slots(Dataset):
    """Each of `rows` slots runs through its sentences, and starts each from a fresh state.

    The sentences are dealt to the slots once, at random and in equal shares of work, and each
    slot shuffles its own in every epoch. So all epochs have the same number of batches.

    Each of `sentences` starts with a sentence end, and one more follows the last. If `packed`, one
    starts at the very next step, not at the next chunk. Without a `seed`, the order is kept.
    """

    def __init__(
        self,
        sentences: Sequences,
        rows: int,
        length: int,
        digest: str,
        packed: bool,
        seed: int | None = None,
        max_length: int | None = None,
    ) -> None:
        self._all, self._starts, self._length = sentences, sentences.starts, length
        self._grain, self._seed, self._max_length = 1 if packed else length, seed, max_length
        self.rows, self.digest, self._count = rows, digest, len(self._starts) - 1
        self._index = functools.lru_cache(2 * rows)(self._make_index)
        self._block = functools.lru_cache(3 * rows)(self._make_block)

        total = self.targets = self.skipped = 0
        for lengths, sizes in self._survey():
            total, self.targets = total + int(sizes.sum()), self.targets + int(lengths.sum())
            self.skipped += int(np.sum(lengths == 0))
        counts, loads, before = np.zeros(rows, np.int64), np.zeros(rows, np.int64), 0
        for _, sizes in self._survey():
            middles = before + np.cumsum(sizes) - sizes / 2
            slots = np.minimum(middles * rows // max(total, 1), rows - 1).astype(np.int64)
            counts += np.bincount(slots, minlength=rows)
            np.add.at(loads, slots, sizes)
            before += int(sizes.sum())
        self._firsts = np.concatenate([[0], np.cumsum(counts)])
        self.num_batches = -(-int(loads.max()) // length)
        padding = 1 - self.targets / max(1, self.num_batches * rows * length)
        self.description = (
            f"{self.targets:,} targets in {self._count - self.skipped:,} sentences, {rows} slots, "
            f"chunks of {length}, {padding:.0%} padding"
        )

    def batch(self, epoch: int, index: int) -> Batch:
        shape = (len(self._firsts) - 1, self._length)
        places, within = np.zeros(shape, np.int64), np.full(shape, -1)
        steps = index * self._length + np.arange(self._length)
        for slot in range(shape[0]):
            ends = self._index(epoch, slot)
            first, last = np.searchsorted(ends, steps[[0, -1]], "right")
            for block in range(first, min(last + 1, len(ends))):
                starts, lengths, offsets = self._block(epoch, slot, block)
                local = steps - (ends[block] - offsets[-1])
                which = np.clip(np.searchsorted(offsets, local, "right") - 1, 0, len(starts) - 1)
                offset = local - offsets[which]
                real = (offset >= 0) & (offset < lengths[which])
                places[slot, real] = (starts[which] + offset)[real]
                within[slot, real] = offset[real]
        lengths = np.sum(within >= 0, axis=1)
        places, within = places[:, : lengths.max()], within[:, : lengths.max()]
        inputs, targets = self._all.at(places), self._all.at(places + 1)
        return language_batch(inputs, targets, lengths, within == 0)

    def _sentences(self, places: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Returns the starts, targets and steps taken of the sentences at `places` of the deal."""
        chosen = places if self._seed is None else permute(places, self._count, self._seed)
        starts = self._starts[chosen]
        lengths = self._starts[chosen + 1] - starts
        if self._max_length:
            lengths[lengths > self._max_length] = 0
        return starts, lengths, -(-lengths // self._grain) * self._grain

    def _survey(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for first in range(0, self._count, 64 * _BLOCK):
            yield self._sentences(np.arange(first, min(first + 64 * _BLOCK, self._count)))[1:]

    def _make_block(self, epoch: int, slot: int, block: int) -> tuple[np.ndarray, ...]:
        """Returns starts, targets, and the offsets at which the sentences begin and end."""
        first, count = self._firsts[slot], int(self._firsts[slot + 1] - self._firsts[slot])
        places = np.arange(block * _BLOCK, min((block + 1) * _BLOCK, count))
        if self._seed is not None:
            places = permute(places, count, derive_seed(self._seed, epoch, slot))
        starts, lengths, sizes = self._sentences(first + places)
        return starts, lengths, np.concatenate([[0], np.cumsum(sizes)])

    def _make_index(self, epoch: int, slot: int) -> np.ndarray:
        """Returns the step at which each of a slot's blocks ends."""
        blocks = range(-(-(self._firsts[slot + 1] - self._firsts[slot]) // _BLOCK))
        return np.cumsum([self._make_block(epoch, slot, block)[2][-1] for block in blocks])
