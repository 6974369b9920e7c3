"""Lays running text out in batches for next-symbol prediction: as streams, chunks or slots.

A *stream* is a row that continues one long text from batch to batch. A *slot* is a row that does so
with one sentence after another. *Chunks* are pieces of the text that each start afresh.
"""

import dataclasses
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfseq.core.seeds import derive_seed, permute
from tfseq.core.structs import Batch
from tfseq.data.buckets import Sequences
from tfseq.data.dataset import Dataset

_BLOCK = 1024  # The sentences in a `_Block`. For each, a slot remembers only where it ends.
_BLOCKS_PER_PASS = 64  # The sentences of so many blocks are measured at a time, to bound memory.


def language_batch(
    inputs: np.ndarray, targets: np.ndarray, lengths: np.ndarray, reset: np.ndarray
) -> Batch:
    """Makes a batch from [B, T] arrays, with zeros past the lengths [B]."""
    mask = np.arange(inputs.shape[1]) < lengths[:, None]
    values = {
        "data": np.where(mask, inputs, 0).astype(np.int32),
        "classes": np.where(mask, targets, 0).astype(np.int32),
    }
    return Batch(values, dict.fromkeys(values, lengths.astype(np.int32)), {"data": reset & mask})


@dataclasses.dataclass(eq=False)
class _Windows(Dataset):
    """Cuts one long sequence into windows. Each id but the first is a target once per epoch."""

    ids: np.ndarray
    height: int  # The rows of a batch.
    length: int  # The steps of a batch.
    digest: str
    table: np.ndarray | None = None  # Maps `ids` to the vocabulary's.

    @property
    def _num_targets(self) -> int:
        return len(self.ids) - 1

    def _cut(self, starts: np.ndarray, ends: np.ndarray, reset: bool) -> Batch:
        """Returns a batch whose rows begin at `starts` [B], and do not pass `ends` [B]."""
        last = self._num_targets
        lengths = np.clip(np.minimum(ends, last) - starts, 0, self.length)
        width = int(lengths.max())
        positions = starts[:, None] + np.arange(width + 1)
        ids = self.ids[np.minimum(positions, last)]
        if self.table is not None:
            ids = self.table[ids]
        resets = np.zeros((len(starts), width), bool)
        resets[:, 0] = reset
        return language_batch(ids[:, :-1], ids[:, 1:], lengths, resets)


@dataclasses.dataclass(eq=False)
class Streams(_Windows):
    """Contiguous rows: row r of a batch continues row r of the batch before.

    Row r starts at target r * ceil(targets / rows), whatever the chunk length.
    """

    def __post_init__(self) -> None:
        self.rows = self.height
        self.text_length = self._num_targets
        self._targets_per_row = math.ceil(self._num_targets / self.height)
        self.num_batches = math.ceil(self._targets_per_row / self.length)
        streams = "1 stream" if self.height == 1 else f"{self.height} streams"
        self.description = f"{self._num_targets:,} targets in {streams}, chunks of {self.length}"

    def batch(self, epoch: int, index: int) -> Batch:
        row_starts = np.arange(self.height) * self._targets_per_row
        row_ends = row_starts + self._targets_per_row
        return self._cut(row_starts + index * self.length, row_ends, reset=index == 0)


@dataclasses.dataclass(eq=False)
class Chunks(_Windows):
    """Independent chunks, each from a fresh state, in order or shuffled by `seed`."""

    seed: int | None = None
    reshuffle: bool = True  # Whether each epoch has another order.
    start_id: int | None = None  # Each chunk reads it in place of the id before its targets.

    def __post_init__(self) -> None:
        self.rows = None
        self.text_length = self._num_targets
        self._num_chunks = math.ceil(self._num_targets / self.length)
        self.num_batches = math.ceil(self._num_chunks / self.height)
        shape = f"{self.height} x {self.length}"
        self.description = f"{self._num_targets:,} targets in independent chunks, {shape}"

    def batch(self, epoch: int, index: int) -> Batch:
        first = index * self.height
        chunks = np.arange(first, min(first + self.height, self._num_chunks))
        if self.seed is not None:
            seed = derive_seed(self.seed, epoch if self.reshuffle else 0)
            chunks = permute(chunks, self._num_chunks, seed)
        batch = self._cut(chunks * self.length, (chunks + 1) * self.length, reset=True)
        if self.start_id is not None:
            batch.values["data"][:, 0] = self.start_id
        return batch


class _Sentences(NamedTuple):
    """Some sentences of the corpus. Each array is [N]."""

    starts: np.ndarray  # Where each starts in the corpus.
    lengths: np.ndarray  # Its targets, or 0 if it is left out.
    steps: np.ndarray  # The steps that it takes in its slot, with any padding after it.


class _Block(NamedTuple):
    """Sentences that follow each other in one slot."""

    starts: np.ndarray  # [N], as in `_Sentences`.
    lengths: np.ndarray  # [N]
    offsets: np.ndarray  # [N + 1]: The step in the block at which each begins, and the last ends.


class Slots(Dataset):
    """Each of `rows` slots runs through its sentences, and starts each from a fresh state.

    The sentences are dealt to the slots once, at random and in equal shares of work, and each
    slot shuffles its own in every epoch. So all epochs have the same number of batches. The order
    is never stored: it is computed a block at a time, so memory does not grow with the corpus.

    Args:
        sentences: Each starts with a sentence end, and one more follows the last.
        length: The steps of a batch.
        packed: Whether a sentence starts at the very next step, and not in the next batch.
        seed: Without one, the order is kept.
        max_length: Longer sentences are left out.

    Attributes:
        targets: The number of targets in an epoch.
        skipped: The number of sentences that are left out.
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
        self.rows = rows
        self.digest = digest
        self._corpus = sentences
        self._num_sentences = len(sentences.starts) - 1
        self._num_slots = rows
        self._length = length
        self._alignment = 1 if packed else length  # A sentence starts at a multiple of this.
        self._seed = seed
        self._max_length = max_length
        self._block_ends = functools.lru_cache(2 * rows)(self._make_block_ends)
        self._block = functools.lru_cache(3 * rows)(self._make_block)

        self.targets = 0
        self.skipped = 0
        total_steps = 0
        for some in self._all_sentences():
            self.targets += int(some.lengths.sum())
            self.skipped += int(np.sum(some.lengths == 0))
            total_steps += int(some.steps.sum())
        self.text_length = self.targets
        sentences_per_slot, steps_per_slot = self._deal(total_steps)
        self._slot_starts = np.concatenate([[0], np.cumsum(sentences_per_slot)])
        self.num_batches = math.ceil(steps_per_slot.max() / length)

        padding = 1 - self.targets / max(1, self.num_batches * rows * length)
        self.description = (
            f"{self.targets:,} targets in {self._num_sentences - self.skipped:,} sentences, "
            f"{rows} slots, chunks of {length}, {padding:.0%} padding"
        )

    def batch(self, epoch: int, index: int) -> Batch:
        shape = (self._num_slots, self._length)
        positions = np.zeros(shape, np.int64)  # In the corpus.
        step_in_sentence = np.full(shape, -1)  # It stays -1 at padding.
        steps = index * self._length + np.arange(self._length)
        for slot in range(self._num_slots):
            block_ends = self._block_ends(epoch, slot)
            first, last = np.searchsorted(block_ends, steps[[0, -1]], "right")
            for number in range(first, min(last + 1, len(block_ends))):
                block = self._block(epoch, slot, number)
                block_start = block_ends[number] - block.offsets[-1]
                step_in_block = steps - block_start
                sentence = np.searchsorted(block.offsets, step_in_block, "right") - 1
                sentence = np.clip(sentence, 0, len(block.starts) - 1)
                offset = step_in_block - block.offsets[sentence]
                mask = (offset >= 0) & (offset < block.lengths[sentence])
                positions[slot, mask] = (block.starts[sentence] + offset)[mask]
                step_in_sentence[slot, mask] = offset[mask]
        lengths = np.sum(step_in_sentence >= 0, axis=1)
        width = lengths.max()
        inputs = self._corpus.at(positions[:, :width])
        targets = self._corpus.at(positions[:, :width] + 1)
        return language_batch(inputs, targets, lengths, step_in_sentence[:, :width] == 0)

    def _deal(self, total_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns how many sentences and how many steps each slot gets.

        The shuffled sentences are laid end to end, and that line is cut into equal parts. A
        sentence goes to the part in which its middle lies.
        """
        num_slots = self._num_slots
        sentences_per_slot = np.zeros(num_slots, np.int64)
        steps_per_slot = np.zeros(num_slots, np.int64)
        steps_before = 0
        for some in self._all_sentences():
            middles = steps_before + np.cumsum(some.steps) - some.steps / 2
            slots = middles * num_slots // max(total_steps, 1)
            slots = np.minimum(slots, num_slots - 1).astype(np.int64)
            sentences_per_slot += np.bincount(slots, minlength=num_slots)
            np.add.at(steps_per_slot, slots, some.steps)
            steps_before += int(some.steps.sum())
        return sentences_per_slot, steps_per_slot

    def _sentences(self, places: np.ndarray) -> _Sentences:
        """Returns the sentences at these places of the order in which they are dealt."""
        numbers = places
        if self._seed is not None:
            numbers = permute(places, self._num_sentences, self._seed)
        starts = self._corpus.starts[numbers]
        lengths = self._corpus.starts[numbers + 1] - starts
        if self._max_length:
            lengths[lengths > self._max_length] = 0
        padding = -lengths % self._alignment
        return _Sentences(starts, lengths, lengths + padding)

    def _all_sentences(self) -> Iterator[_Sentences]:
        size = _BLOCKS_PER_PASS * _BLOCK
        for first in range(0, self._num_sentences, size):
            yield self._sentences(np.arange(first, min(first + size, self._num_sentences)))

    def _slot_size(self, slot: int) -> int:
        return int(self._slot_starts[slot + 1] - self._slot_starts[slot])

    def _make_block(self, epoch: int, slot: int, number: int) -> _Block:
        """Returns block `number` of a slot's sentences, in the order that they have in `epoch`."""
        slot_size = self._slot_size(slot)
        places = np.arange(number * _BLOCK, min((number + 1) * _BLOCK, slot_size))
        if self._seed is not None:
            places = permute(places, slot_size, derive_seed(self._seed, epoch, slot))
        sentences = self._sentences(self._slot_starts[slot] + places)
        offsets = np.concatenate([[0], np.cumsum(sentences.steps)])
        return _Block(sentences.starts, sentences.lengths, offsets)

    def _make_block_ends(self, epoch: int, slot: int) -> np.ndarray:
        """Returns the step at which each of a slot's blocks ends."""
        num_blocks = math.ceil(self._slot_size(slot) / _BLOCK)
        sizes = [self._make_block(epoch, slot, number).offsets[-1] for number in range(num_blocks)]
        return np.cumsum(sizes)
