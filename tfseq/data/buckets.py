"""Batches whole examples of similar length, so that little of a batch is padding."""

import bisect
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from tfseq.core.errors import ConfigError, show
from tfseq.core.logs import log
from tfseq.core.seeds import derive_seed, permute
from tfseq.core.structs import Batch
from tfseq.data.cache import Cache, Writer
from tfseq.data.dataset import Batching, Dataset

_SPREAD = 1.1  # A bucket's longest example is about this much longer than its shortest.
# In the order "random", this percentage of the examples shares one bucket. The longest stay out of
# it, since one outlier would shrink all of its batches.
_PERCENT_MIXED = 99
# Even without `batch_size`, a batch takes in a longer example only while it stays within the
# larger of these limits. So one outlier does not make a whole batch pay for its length.
_FREE_STEPS = 1 << 16
_FREE_STEPS_PER_ROW = 1024


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Sequence n is values[starts[n]:starts[n + 1]], mapped through `table` if there is one."""

    values: np.ndarray
    starts: np.ndarray
    table: np.ndarray | None = None

    def at(self, positions: np.ndarray) -> np.ndarray:
        values = self.values[positions]
        return values if self.table is None else self.table[values]

    def padded(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the chosen sequences as [B, T, ...], with zeros as padding, and lengths [B].

        T is at least 1.
        """
        starts = self.starts[chosen]
        lengths = self.starts[chosen + 1] - starts
        steps = np.arange(max(1, lengths.max()))
        mask = steps < lengths[:, None]
        values = self.at((starts[:, None] + steps)[mask])
        padded = np.zeros((*mask.shape, *values.shape[1:]), values.dtype)
        padded[mask] = values
        return padded, lengths.astype(np.int32)


class _Bucket(NamedTuple):
    first: int  # The place of its first example in the order by length.
    size: int  # The number of its examples.
    rows: int  # The rows of each of its batches.


class Buckets(Dataset):
    """Cuts the examples, sorted by length, into buckets that hold whole batches.

    Each training epoch shuffles the examples within every bucket, and then all batches. With the
    order "random", all but the longest hundredth share a bucket. The sorted order lies in the
    cache, so memory does not grow with the corpus.

    Args:
        lengths: Returns every example's length, or -1 for those that belong to another subset,
            such as the held-out share of the same file.
        make: Makes the batch of the examples with the given numbers.
        digest: See Dataset; it must stand for the result of `lengths` too.

    Attributes:
        skipped: The number of examples that are over `max_seq_length`.
        make_batch: It starts as `make`. A source whose targets need `number_labels` replaces it.
    """

    rows = None
    examples: int
    quote_example: Callable[[int], str] | None = None  # For a source to set; see `quote`.

    def __init__(
        self,
        lengths: Callable[[], np.ndarray],
        make: Callable[[np.ndarray], Batch],
        digest: str,
        batching: Batching,
        cache: Cache,
    ) -> None:
        self.digest = digest
        self.make_batch = make
        self._batching = batching
        self._read_lengths = lengths
        self._cache = cache
        self._seed = batching.seed if batching.training else None
        entry = cache.get([], ["order", digest], functools.partial(_write_order, lengths))
        self._order = entry.arrays["order"]
        self._distinct_lengths = entry.facts["lengths"]
        self._ends = entry.facts["ends"]

        self.examples = self._count_up_to(batching.max_length or math.inf)
        self.skipped = len(self._order) - self.examples
        if self.skipped and not self.examples:
            raise ConfigError("max_seq_length", f"{batching.max_length} leaves nothing; raise it")

        self._buckets: list[_Bucket] = []
        self._first_batches = [0]  # The index of each bucket's first batch.
        first = 0
        while first < self.examples:
            bucket = self._bucket_from(first)
            self._buckets.append(bucket)
            num_batches = math.ceil(bucket.size / bucket.rows)
            self._first_batches.append(self._first_batches[-1] + num_batches)
            first += bucket.size
        self.num_batches = self._first_batches[-1]

    def batch(self, epoch: int, index: int) -> Batch:
        return self.make_batch(self.chosen(epoch, index))

    def fingerprints(self) -> np.ndarray:
        """Returns those of its own examples. `read_fingerprints` gives those of all subsets."""
        if self.read_fingerprints is None:
            return super().fingerprints()
        return self.read_fingerprints()[np.sort(self._order[: self.examples])]

    def quote(self, index: int, row: int) -> str:
        if self.quote_example is None:
            return ""
        return self.quote_example(self.chosen(0, index)[row])

    def chosen(self, epoch: int, index: int) -> np.ndarray:
        """Returns the numbers of a batch's examples."""
        if self._seed is not None:
            seed = derive_seed(self._seed, epoch)
            index = int(permute(np.array([index]), self.num_batches, seed)[0])
        number = bisect.bisect_right(self._first_batches, index) - 1
        bucket = self._buckets[number]
        start = (index - self._first_batches[number]) * bucket.rows
        places = np.arange(start, min(start + bucket.rows, bucket.size))
        if self._seed is not None:
            places = permute(places, bucket.size, derive_seed(self._seed, epoch, number))
        return self._order[bucket.first + places]

    def numbers(self) -> np.ndarray:
        """Returns the numbers of all its examples, in the order of the first epoch's batches."""
        return np.concatenate([self.chosen(0, index) for index in range(self.num_batches)])

    def part(self, numbers: np.ndarray, training: bool) -> "Buckets":
        """Returns the data set of some of its examples. Only one for `training` is shuffled."""

        def lengths() -> np.ndarray:
            all_lengths = self._read_lengths()
            return np.where(np.isin(np.arange(len(all_lengths)), numbers), all_lengths, -1)

        digest = f"{self.digest}:{hashlib.sha256(np.sort(numbers).tobytes()).hexdigest()[:16]}"
        batching = dataclasses.replace(self._batching, training=training)
        part = Buckets(lengths, self.make_batch, digest, batching, self._cache)
        part.read_fingerprints = self.read_fingerprints
        part.quote_example = self.quote_example
        return part

    def describe(self, unit: str, details: str = "") -> None:
        """Sets the description, and warns of skipped examples, which are called `unit`."""
        self.description = f"{self.examples:,} {unit}{details}"
        if self.skipped:
            log.warning("max_seq_length leaves out %s training %s", f"{self.skipped:,}", unit)

    def number_labels(self, ids: np.ndarray, counts: Mapping[str, int], unit: str) -> np.ndarray:
        """Gives the labels that the vocabulary lacks the ids -1, -2, ..., and returns all ids.

        `ids` has the vocabulary's id, or -1, for each label in `counts`. It is changed in place.
        `unit` is what messages call the things that have a label, such as "tokens".
        """
        labels = list(counts)
        lacking = np.flatnonzero(ids < 0)
        unseen = [labels[index] for index in lacking.tolist()]
        ids[lacking] = -1 - np.arange(len(unseen))
        self.label_counts = counts
        self.unseen_labels = unseen
        if unseen:
            affected = sum(counts[label] for label in unseen)
            problem = f"{affected:,} {unit} have {len(unseen):,} labels that training has not seen"
            if self._batching.training:
                raise ConfigError("train", f"{problem}: {show(unseen)}; train in a new `model`")
            key = self._batching.key
            log.warning("%s: %s, and count as errors: %s", key, problem, show(unseen, 200))
        return ids

    def _bucket_from(self, first: int) -> _Bucket:
        """Returns the bucket that starts at this place of the order by length."""
        longest = _SPREAD * self._length_at(first)
        if first == 0 and self._batching.training and self._batching.order == "random":
            longest = self._length_at(self.examples * _PERCENT_MIXED // 100)
        end = min(self._count_up_to(longest), self.examples)
        rows = self._batching.rows(max(1, self._length_at(end - 1)))
        if end < self.examples and end - first >= rows:
            end -= (end - first) % rows  # Whole batches only; the rest joins the next bucket.
        # A bucket that fills no batch takes in longer examples.
        end_of_one_batch = min(first + rows, self.examples)
        while end < end_of_one_batch and self._fits(end + 1 - first, self._length_at(end)):
            end += 1
        return _Bucket(first, end - first, rows)

    def _fits(self, rows: int, length: int) -> bool:
        """Says whether a batch of `rows` x `length` steps is small enough."""
        max_steps = self._batching.max_steps
        if not max_steps:
            max_steps = max(_FREE_STEPS, rows * _FREE_STEPS_PER_ROW)
        return rows * length <= max_steps

    def _length_at(self, place: int) -> int:
        return self._distinct_lengths[bisect.bisect_right(self._ends, place)]

    def _count_up_to(self, length: float) -> int:
        """Returns the number of examples that are at most `length` long."""
        num_lengths = bisect.bisect_right(self._distinct_lengths, length)
        return self._ends[num_lengths - 1] if num_lengths else 0


def _write_order(read_lengths: Callable[[], np.ndarray], writer: Writer) -> dict[str, list[int]]:
    """Stores the numbers of the subset's examples, sorted by length.

    Returns their distinct "lengths", and as "ends" the place in that order at which each ends.
    """
    lengths = read_lengths()
    num_outside = np.sum(lengths < 0)
    writer.append("order", np.argsort(lengths, kind="stable")[num_outside:])
    distinct, counts = np.unique(lengths[lengths >= 0], return_counts=True)
    return {"lengths": distinct.tolist(), "ends": np.cumsum(counts).tolist()}
