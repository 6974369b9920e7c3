"""Batches whole sequences as RETURNN does: it orders them, takes a part, and fills greedily."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

import numpy as np

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.logs import log
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Batch
from tfseq.data.dataset import Batching, Dataset

_ORDERS = r"default|random|sorted(_reverse)?|(laplace|sort_bin_shuffle)(:\.?N)?|default_every_n:N"
_SURVEYED = 256

_COMPARED = 1000  # The sequences by which a corpus is found to be grouped.
_LEAST_COMPARED = 24  # Fewer could be grouped by chance.
_GROUPED = 0.25  # Neighbours then differ by less than this share of what any two sequences do.


def check_order(name: str) -> None:
    if not re.fullmatch(_ORDERS.replace("N", r"[1-9]\d{0,17}"), name):
        known = "default, random, sorted, sorted_reverse, laplace:N, sort_bin_shuffle:N"
        raise ValueError(f"unknown order {show(name)}; choose from {known}, default_every_n:N")


def ordered(name: str, sizes: np.ndarray, seed: int) -> np.ndarray:
    """Returns the numbers of the sequences, whose lengths are `sizes`, in the order `name`."""
    (kind, _, given), count = name.partition(":"), len(sizes)
    if kind.startswith("default"):
        rows = int(given or 1)
        return np.arange(count - count % rows).reshape(rows, -1).T.ravel()
    if kind.startswith("sorted"):
        return np.argsort(sizes if kind == "sorted" else -sizes, kind="stable")
    generator = np.random.RandomState(seed)
    order = generator.permutation(count)
    if kind == "random":
        return order
    bins = max(count // int(given[1:]), 2) if given.startswith(".") else int(given or 2)
    if bins > 1 << 28:
        raise ConfigError("seq_ordering", f"{name!r} asks for too many bins; use fewer")
    # Bin i starts at place i * count // bins.
    bin_of = (np.arange(1, count + 1) * bins - 1) // count
    if kind == "laplace":
        return order[np.lexsort((np.where(bin_of % 2, -1, 1) * sizes[order], bin_of))]
    order = order[np.argsort(sizes[order], kind="stable")]
    return order[np.argsort(np.argsort(generator.permutation(bins))[bin_of], kind="stable")]


class Corpus(NamedTuple):
    """N sequences."""

    lengths: dict[str, np.ndarray]  # By data key, [N].
    read: Callable[[str, int], np.ndarray]  # (data key, n) -> its steps [T, ...]
    name: Callable[[int], str]  # For messages.
    sizes: np.ndarray  # [N], what the orders sort by.

    def subset(self, numbers: np.ndarray) -> "Corpus":
        return Corpus(
            {key: lengths[numbers] for key, lengths in self.lengths.items()},
            lambda key, n: self.read(key, int(numbers[n])),
            lambda n: self.name(int(numbers[n])),
            self.sizes[numbers],
        )

    def is_grouped_by(self, key: str) -> bool:
        """Whether neighbours are much alike in `key`, as they are in a file sorted by class.

        It compares the middle steps of evenly spaced sequences.
        """
        filled = np.flatnonzero(self.lengths[key])
        if len(filled) < _LEAST_COMPARED:
            return False
        numbers = filled[:: math.ceil(len(filled) / _COMPARED)].tolist()
        steps = np.array([self.read(key, n)[self.lengths[key][n] // 2] for n in numbers])
        if steps.dtype.kind == "i":
            _, counts = np.unique(steps, return_counts=True)
            of_neighbours = np.mean(steps[1:] != steps[:-1])
            of_any_two = 1 - np.sum(np.square(counts / len(steps)))
        else:
            steps = steps.astype(np.float64)
            of_neighbours = np.mean(np.square(np.diff(steps, axis=0)))
            of_any_two = 2 * np.mean(np.var(steps, axis=0))
        return bool(of_neighbours < _GROUPED * of_any_two)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a corpus becomes epochs."""

    order: str
    parts: int = 1  # So many epochs make one pass.
    seed: int | None = None  # In place of the number of the pass.
    chunking: tuple[int, int] | None = None  # Size and step.
    single: Collection[str] = ()  # The data keys without a time axis.
    resets: Collection[str] = ()  # The time axes on which batches mark the epoch's start.
    shuffles: bool = False  # The run's seed enters a random order, and chunks are shuffled too.

    def streams(self, batching: Batching) -> int | None:
        """Returns the number of rows, if each row continues that of the batch before."""
        rows = 1 if batching.one_row else batching.max_seqs
        in_turn = self.order == f"default_every_n:{rows}" or rows == 1
        return rows if in_turn and not self.chunking else None


class _Epoch(NamedTuple):
    corpus: Corpus
    pieces: np.ndarray  # [3, P]: The sequence, first step and most steps of each row.
    edges: list[int]  # Batch n has the pieces from edges[n] to edges[n + 1].


class Ordered(Dataset):
    """`corpus` returns the sequences of an epoch, counted from 0."""

    def __init__(
        self, corpus: Callable[[int], Corpus], plan: Plan, batching: Batching, digest: str
    ) -> None:
        self._corpus, self._plan, self._batching, self.digest = corpus, plan, batching, digest
        self._epoch = functools.lru_cache(2)(self._make_epoch)
        self.rows = plan.streams(batching) if plan.resets else None
        first = corpus(0)
        longest, self.examples = _longest(first), len(first.sizes)
        if skipped := np.sum(longest > (batching.max_length or np.inf)) * (not plan.chunking):
            log.warning(f"{batching.key}: max_seq_length leaves out {skipped:,} sequences")
        dropped = self.examples - len(self._order(first, 0))
        if dropped and batching.training:
            log.warning(f"{batching.key}: the order {plan.order} drops {dropped:,} sequences")
        self.num_batches = self.batches_in(0)
        self.description = f"{self.examples:,} sequences with {longest.sum():,} steps"
        self.description += f", in the order {plan.order}"
        self.description += f", of which an epoch takes 1/{plan.parts}" * (plan.parts > 1)

    def batches_in(self, epoch: int) -> int:
        return len(self._epoch(epoch).edges) - 1

    def batch(self, epoch: int, index: int) -> Batch:
        corpus, pieces, edges = self._epoch(epoch)
        batch = self._made(corpus, pieces[:, edges[index] : edges[index + 1]], corpus.lengths)
        starts = index == 0 or not self.rows
        for axis in self._plan.resets:
            batch.reset[axis] = np.zeros(batch.values[axis].shape[:2], bool)
            batch.reset[axis][:, 0] = starts & (batch.lengths[axis] > 0)
        return batch

    def survey(self, keys: Collection[str]) -> Iterator[tuple[Batch, Callable[[int], str]]]:
        corpus = self._corpus(0)
        pieces = self._pieces(corpus, np.arange(len(corpus.sizes)))
        for first in range(0, pieces.shape[1], _SURVEYED):
            own = pieces[:, first : first + _SURVEYED]
            yield self._made(corpus, own, keys), functools.partial(_name, corpus, own[0])

    def _order(self, corpus: Corpus, number: int) -> np.ndarray:
        return ordered(self._plan.order, corpus.sizes, self._seed(number))

    def _seed(self, number: int) -> int:
        """Returns the seed of a pass over the corpus, counted from 0."""
        seed = self._plan.seed or number + 1
        if self._plan.shuffles:
            return derive_seed(self._batching.seed, seed) % (1 << 32)
        return seed

    def _make_epoch(self, epoch: int) -> _Epoch:
        corpus, batching, parts = self._corpus(epoch), self._batching, self._plan.parts
        order = np.array_split(self._order(corpus, epoch // parts), parts)[epoch % parts]
        pieces = self._pieces(corpus, order)
        if not batching.training:
            pieces = np.concatenate([pieces, self._remainder(corpus, len(order))], 1)
        if self._plan.shuffles and self._plan.chunking:
            pieces = np.random.default_rng(self._seed(epoch // parts)).permutation(pieces, axis=1)
        if not pieces[2].any():
            fix = "raise max_seq_length, lower partition_epoch, or give more data"
            raise DataError(batching.key, f"has no sequence for epoch {epoch + 1}; {fix}")
        if self.rows:
            batching.rows(int(pieces[2].max()), self.rows)
            pieces = np.pad(pieces, [(0, 0), (0, -pieces.shape[1] % self.rows)])
            return _Epoch(corpus, pieces, list(range(0, pieces.shape[1] + 1, self.rows)))
        edges, longest, room = [0], 0, functools.cache(batching.rows)
        for place, length in enumerate(pieces[2].tolist()):
            longest = max(longest, length)
            if place - edges[-1] >= room(longest):
                edges.append(place)
                longest = length
        return _Epoch(corpus, pieces, [*edges, pieces.shape[1]])

    def _remainder(self, corpus: Corpus, ordered_count: int) -> np.ndarray:
        """Returns the pieces that `default_every_n` drops. They continue the last stream."""
        pieces = self._pieces(corpus, np.arange(ordered_count, len(corpus.sizes)))
        rows = self.rows or 1
        in_last_row = np.zeros((3, rows * pieces.shape[1]), pieces.dtype)
        in_last_row[:, rows - 1 :: rows] = pieces
        return in_last_row

    def _pieces(self, corpus: Corpus, order: np.ndarray) -> np.ndarray:
        """Among streams, a sequence that is left out keeps its row, which is empty."""
        lengths, starts = _longest(corpus)[order], np.zeros_like(order)
        if self._plan.chunking:
            size, step = self._plan.chunking
            counts = -(-lengths // step)
            order, lengths = np.repeat(order, counts), np.repeat(lengths, counts)
            starts = step * (np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts))
            lengths = np.minimum(size, lengths - starts)
        lengths = np.where(lengths > (self._batching.max_length or np.inf), 0, lengths)
        return np.stack([order, starts, lengths])[:, (lengths > 0) | bool(self.rows)]

    def _made(self, corpus: Corpus, pieces: np.ndarray, keys: Collection[str]) -> Batch:
        batch, (numbers, starts, most) = Batch({}, {}, {}), pieces
        for key, known in corpus.lengths.items():
            first = starts * (key not in self._plan.single)
            lengths = np.minimum(known[numbers] - first, most).astype(np.int32)
            batch.lengths[key] = lengths
            if key not in keys:
                continue
            spans = zip(numbers.tolist(), first.tolist(), lengths.tolist(), strict=True)
            rows = [corpus.read(key, n)[start : start + size] for n, start, size in spans]
            padded = np.zeros((len(rows), max(1, lengths.max()), *rows[0].shape[1:]), rows[0].dtype)
            for place, row in zip(padded, rows, strict=True):
                place[: len(row)] = row
            batch.values[key] = padded[:, 0] if key in self._plan.single else padded
        return batch


def _longest(corpus: Corpus) -> np.ndarray:
    return functools.reduce(np.maximum, corpus.lengths.values())


def _name(corpus: Corpus, numbers: np.ndarray, row: int) -> str:
    return corpus.name(int(numbers[row]))
