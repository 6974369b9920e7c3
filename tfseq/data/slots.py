"""Lays sentences out in slots: the rows of consecutive batches, with their state carried."""

import functools
from collections.abc import Iterator

import numpy as np

from tfseq.data.buckets import Sequences
from tfseq.data.dataset import Dataset
from tfseq.data.shuffle import permute
from tfseq.data.streams import language_batch
from tfseq.seeds import derive_seed
from tfseq.structs import Batch

_BLOCK = 1024  # A slot's index has one number per this many sentences.


class Slots(Dataset):
    """Each slot runs through its sentences, and starts each from a fresh state.

    The sentences are dealt to the slots once, at random and in equal shares of work, and each
    slot shuffles its own in every epoch. So all epochs have the same number of batches.

    Args:
        sentences: Each starts with a sentence end, and one more follows the last.
        rows: The number of slots.
        length: The chunk length.
        digest: See Dataset.
        packed: A sentence starts at the very next step, not at the next chunk.
        seed: None keeps the corpus's order.
        max_length: Sentences with more targets are left out.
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
                places[slot, real], within[slot, real] = (
                    (starts[which] + offset)[real],
                    offset[real],
                )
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
