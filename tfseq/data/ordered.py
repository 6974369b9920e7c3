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
_DEFAULT_BINS = 2
_MAX_BINS = 1 << 28
_SURVEY_ROWS = 256  # The rows of each batch of `survey`.

# For `Corpus.is_grouped_by`.
_COMPARED = 1000  # It compares at most this many sequences.
_MIN_COMPARED = 24  # Fewer could be grouped by chance.
_GROUPED = 0.25  # Grouped neighbours differ by less than this share of what any two do.

# A piece is what one row of a batch holds: a sequence, or a chunk of it. One of length 0 is empty.
_PIECE = np.dtype([("sequence", np.int64), ("start", np.int64), ("length", np.int64)])


def check_order(name: str) -> None:
    """Raises ValueError unless `name` is one of `_ORDERS`, with a positive number for its N."""
    if not re.fullmatch(_ORDERS.replace("N", r"[1-9]\d{0,17}"), name):
        known = "default, random, sorted, sorted_reverse, laplace:N, sort_bin_shuffle:N"
        raise ValueError(f"unknown order {show(name)}; choose from {known}, default_every_n:N")


def ordered(name: str, sizes: np.ndarray, seed: int) -> np.ndarray:
    """Returns the numbers of the sequences, whose lengths are `sizes`, in the order `name`."""
    kind, _, argument = name.partition(":")
    count = len(sizes)
    if kind == "default":
        return np.arange(count)
    if kind == "default_every_n":  # It takes turns among n equal parts, and drops the rest.
        num_parts = int(argument)
        parts = np.arange(count - count % num_parts).reshape(num_parts, -1)
        return parts.T.ravel()
    if kind == "sorted":
        return np.argsort(sizes, kind="stable")
    if kind == "sorted_reverse":
        return np.argsort(-sizes, kind="stable")

    generator = np.random.RandomState(seed)
    order = generator.permutation(count)
    if kind == "random":
        return order
    num_bins = _num_bins(argument, count)
    if num_bins > _MAX_BINS:
        raise ConfigError("seq_ordering", f"{name!r} asks for too many bins; use fewer")
    # Bin i starts at place i * count // num_bins.
    bin_of_place = (np.arange(1, count + 1) * num_bins - 1) // count
    if kind == "laplace":  # The lengths rise in one bin, and fall in the next.
        direction = np.where(bin_of_place % 2, -1, 1)
        return order[np.lexsort((direction * sizes[order], bin_of_place))]
    # "sort_bin_shuffle" sorts all sequences, and shuffles the bins.
    order = order[np.argsort(sizes[order], kind="stable")]
    rank_of_bin = np.argsort(generator.permutation(num_bins))
    return order[np.argsort(rank_of_bin[bin_of_place], kind="stable")]


def _num_bins(argument: str, count: int) -> int:
    """Reads "N" as the number of bins, and ".N" as the number of sequences in each."""
    if not argument:
        return _DEFAULT_BINS
    if argument.startswith("."):
        return max(count // int(argument[1:]), _DEFAULT_BINS)
    return int(argument)


class Corpus(NamedTuple):
    """N sequences, which are read one at a time."""

    lengths: dict[str, np.ndarray]  # By data key, [N].
    read: Callable[[str, int], np.ndarray]  # (data key, n) -> its steps [T, ...]
    name: Callable[[int], str]  # Returns what messages call sequence n.
    sizes: np.ndarray  # [N], what the orders sort by.

    def subset(self, numbers: np.ndarray) -> "Corpus":
        return Corpus(
            lengths={key: lengths[numbers] for key, lengths in self.lengths.items()},
            read=lambda key, n: self.read(key, int(numbers[n])),
            name=lambda n: self.name(int(numbers[n])),
            sizes=self.sizes[numbers],
        )

    def longest(self) -> np.ndarray:
        """Returns each sequence's largest length among the data keys, [N]."""
        return functools.reduce(np.maximum, self.lengths.values())

    def is_grouped_by(self, key: str) -> bool:
        """Returns whether neighbours are much alike in `key`, as in a file sorted by class.

        It compares the middle steps of evenly spaced sequences.
        """
        filled = np.flatnonzero(self.lengths[key])
        if len(filled) < _MIN_COMPARED:
            return False
        numbers = filled[:: math.ceil(len(filled) / _COMPARED)].tolist()
        steps = np.array([self.read(key, n)[self.lengths[key][n] // 2] for n in numbers])
        # `mean_distance` is what two steps that are drawn at random differ by.
        if steps.dtype.kind == "i":
            _, counts = np.unique(steps, return_counts=True)
            neighbour_distance = np.mean(steps[1:] != steps[:-1])
            mean_distance = 1 - np.sum(np.square(counts / len(steps)))
        else:
            steps = steps.astype(np.float64)
            neighbour_distance = np.mean(np.square(np.diff(steps, axis=0)))
            mean_distance = 2 * np.mean(np.var(steps, axis=0))
        return bool(neighbour_distance < _GROUPED * mean_distance)


@dataclasses.dataclass(frozen=True)
class Plan:
    """How a corpus becomes epochs."""

    order: str
    parts: int = 1  # So many epochs make one pass over the corpus.
    seed: int | None = None  # It seeds the order in place of the number of the pass.
    chunking: tuple[int, int] | None = None  # The size of a chunk, and the step to the next.
    single: Collection[str] = ()  # The data keys without a time axis.
    resets: Collection[str] = ()  # The time axes on which batches mark the epoch's start.
    shuffles: bool = False  # The run's seed enters a random order, and chunks are shuffled too.

    def streams(self, batching: Batching) -> int | None:
        """Returns the number of rows, if each row continues that of the batch before."""
        rows = 1 if batching.one_row else batching.max_seqs
        rows_continue = rows == 1 or self.order == f"default_every_n:{rows}"
        if rows_continue and not self.chunking:
            return rows
        return None


class _Epoch(NamedTuple):
    corpus: Corpus
    pieces: np.ndarray  # Of the dtype _PIECE.
    edges: list[int]  # Batch n has the pieces from edges[n] to edges[n + 1].


class Ordered(Dataset):
    """Batches a corpus by a `Plan`. `corpus` returns the sequences of an epoch, counted from 0."""

    def __init__(
        self, corpus: Callable[[int], Corpus], plan: Plan, batching: Batching, digest: str
    ) -> None:
        self.digest = digest
        self.rows = plan.streams(batching) if plan.resets else None
        self._corpus = corpus
        self._plan = plan
        self._batching = batching
        self._epoch = functools.lru_cache(2)(self._make_epoch)

        first_corpus = corpus(0)
        self.examples = len(first_corpus.sizes)
        self._warn_of_unused(first_corpus)
        self.num_batches = self.batches_in(0)
        self.description = (
            f"{self.examples:,} sequences with {first_corpus.longest().sum():,} steps, "
            f"in the order {plan.order}"
        )
        if plan.parts > 1:
            self.description += f", of which an epoch takes 1/{plan.parts}"

    def batches_in(self, epoch: int) -> int:
        return len(self._epoch(epoch).edges) - 1

    def batch(self, epoch: int, index: int) -> Batch:
        corpus, pieces, edges = self._epoch(epoch)
        batch = self._read_batch(corpus, pieces[edges[index] : edges[index + 1]], corpus.lengths)
        starts_afresh = index == 0 or not self.rows
        for axis in self._plan.resets:
            batch.reset[axis] = np.zeros(batch.values[axis].shape[:2], bool)
            if starts_afresh:
                batch.reset[axis][:, 0] = batch.lengths[axis] > 0
        return batch

    def survey(self, keys: Collection[str]) -> Iterator[tuple[Batch, Callable[[int], str]]]:
        corpus = self._corpus(0)
        all_pieces = self._pieces(corpus, np.arange(len(corpus.sizes)))
        for first in range(0, len(all_pieces), _SURVEY_ROWS):
            pieces = all_pieces[first : first + _SURVEY_ROWS]
            name_row = functools.partial(_name_row, corpus, pieces)
            yield self._read_batch(corpus, pieces, keys), name_row

    def _warn_of_unused(self, corpus: Corpus) -> None:
        key = self._batching.key
        if self._batching.max_length and not self._plan.chunking:
            skipped = np.sum(corpus.longest() > self._batching.max_length)
            if skipped:
                log.warning(f"{key}: max_seq_length leaves out {skipped:,} sequences")
        dropped = len(corpus.sizes) - len(self._order(corpus, 0))
        if dropped and self._batching.training:
            log.warning(f"{key}: the order {self._plan.order} drops {dropped:,} sequences")

    def _order(self, corpus: Corpus, pass_number: int) -> np.ndarray:
        return ordered(self._plan.order, corpus.sizes, self._seed(pass_number))

    def _seed(self, pass_number: int) -> int:
        """Returns the seed of a pass over the corpus, counted from 0."""
        seed = self._plan.seed if self._plan.seed else pass_number + 1
        if self._plan.shuffles:
            return derive_seed(self._batching.seed, seed) % (1 << 32)  # RandomState takes 32 bits.
        return seed

    def _make_epoch(self, epoch: int) -> _Epoch:
        """Orders the pieces of an epoch, and decides where its batches start and end."""
        corpus = self._corpus(epoch)
        pass_number, part = divmod(epoch, self._plan.parts)
        order = np.array_split(self._order(corpus, pass_number), self._plan.parts)[part]
        pieces = self._pieces(corpus, order)
        # An evaluation must score every sequence, even those that the order drops.
        if not self._batching.training:
            pieces = np.concatenate([pieces, self._remainder(corpus, len(order))])
        if self._plan.shuffles and self._plan.chunking:
            generator = np.random.default_rng(self._seed(pass_number))
            pieces = pieces[generator.permutation(len(pieces))]
        if not pieces["length"].any():
            fix = "raise max_seq_length, lower partition_epoch, or give more data"
            raise DataError(self._batching.key, f"has no sequence for epoch {epoch + 1}; {fix}")
        if not self.rows:
            return _Epoch(corpus, pieces, self._greedy_edges(pieces["length"].tolist()))
        self._batching.rows(int(pieces["length"].max()), self.rows)  # It refuses too large a batch.
        empty_rows = np.zeros(-len(pieces) % self.rows, _PIECE)  # They fill the last batch.
        pieces = np.concatenate([pieces, empty_rows])
        return _Epoch(corpus, pieces, list(range(0, len(pieces) + 1, self.rows)))

    def _greedy_edges(self, lengths: list[int]) -> list[int]:
        """Returns where batches start and end, if each takes pieces for as long as they fit."""
        max_rows = functools.cache(self._batching.rows)
        edges = [0]
        longest = 0
        for index, length in enumerate(lengths):
            longest = max(longest, length)
            if index - edges[-1] >= max_rows(longest):
                edges.append(index)
                longest = length
        return [*edges, len(lengths)]

    def _remainder(self, corpus: Corpus, num_ordered: int) -> np.ndarray:
        """Returns the pieces that `default_every_n` drops. They continue the last stream."""
        pieces = self._pieces(corpus, np.arange(num_ordered, len(corpus.sizes)))
        batches = np.zeros((len(pieces), self.rows or 1), _PIECE)
        batches[:, -1] = pieces
        return batches.ravel()

    def _pieces(self, corpus: Corpus, order: np.ndarray) -> np.ndarray:
        """Returns the pieces of the sequences in `order`."""
        lengths = corpus.longest()[order]
        starts = np.zeros_like(order)
        if self._plan.chunking:
            size, step = self._plan.chunking
            num_chunks = (lengths + step - 1) // step
            first_chunks = np.cumsum(num_chunks) - num_chunks
            order = np.repeat(order, num_chunks)
            starts = step * (np.arange(len(order)) - np.repeat(first_chunks, num_chunks))
            lengths = np.minimum(size, np.repeat(lengths, num_chunks) - starts)
        if self._batching.max_length:
            lengths = np.where(lengths > self._batching.max_length, 0, lengths)
        pieces = np.zeros(len(order), _PIECE)
        pieces["sequence"] = order
        pieces["start"] = starts
        pieces["length"] = lengths
        if self.rows:  # Among streams, a sequence that is left out keeps its row, which is empty.
            return pieces
        return pieces[lengths > 0]

    def _read_batch(self, corpus: Corpus, pieces: np.ndarray, keys: Collection[str]) -> Batch:
        """Returns a batch with the lengths of all data keys, and the values of `keys`."""
        batch = Batch({}, {}, {})
        numbers = pieces["sequence"]
        for key, whole_lengths in corpus.lengths.items():
            has_time_axis = key not in self._plan.single
            starts = pieces["start"] if has_time_axis else np.zeros_like(numbers)
            lengths = np.minimum(whole_lengths[numbers] - starts, pieces["length"])
            batch.lengths[key] = lengths.astype(np.int32)
            if key in keys:
                spans = zip(numbers.tolist(), starts.tolist(), lengths.tolist(), strict=True)
                rows = [corpus.read(key, n)[start : start + length] for n, start, length in spans]
                padded = _padded(rows, max(1, lengths.max()))
                batch.values[key] = padded if has_time_axis else padded[:, 0]
        return batch


def _padded(rows: list[np.ndarray], width: int) -> np.ndarray:
    padded = np.zeros((len(rows), width, *rows[0].shape[1:]), rows[0].dtype)
    for index, row in enumerate(rows):
        padded[index, : len(row)] = row
    return padded


def _name_row(corpus: Corpus, pieces: np.ndarray, row: int) -> str:
    return corpus.name(int(pieces["sequence"][row]))
