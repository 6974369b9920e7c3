"""Batches whole examples of similar length."""

import bisect
import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from tfseq.core.errors import ConfigError, show
from tfseq.core.logs import log
from tfseq.core.seeds import derive_seed, permute
from tfseq.core.structs import Batch
from tfseq.data.cache import Cache, Writer
from tfseq.data.dataset import Batching, Dataset

_SPREAD = 1.1  # A bucket's longest example is about this much longer than its shortest.


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Sequence n is values[starts[n]:starts[n + 1]], mapped through `table` if there is one."""

    values: np.ndarray
    starts: np.ndarray
    table: np.ndarray | None = None

    def at(self, places: np.ndarray) -> np.ndarray:
        return self.values[places] if self.table is None else self.table[self.values[places]]

    def padded(self, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns [B, T, ...] with zeros at padding and T >= 1, and the lengths [B]."""
        starts = self.starts[chosen]
        lengths = self.starts[chosen + 1] - starts
        steps = np.arange(max(1, lengths.max()))
        real = steps < lengths[:, None]
        found = self.at((starts[:, None] + steps)[real])
        padded = np.zeros((*real.shape, *found.shape[1:]), found.dtype)
        padded[real] = found
        return padded, lengths.astype(np.int32)


class Buckets(Dataset):
    """Cuts the examples, sorted by length, into buckets that hold whole batches.

    Each training epoch shuffles the examples within every bucket, and then all batches. With the
    order "random", all but the longest hundredth share a bucket. The sorted order lies in the
    cache, so memory does not grow with the corpus.

    Args:
        lengths: Returns every example's length, or -1 for those that belong to another subset.
        make: Makes the batch of the examples with the given numbers.
        digest: See Dataset; it must stand for the result of `lengths` too.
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
        def sort(writer: Writer) -> dict[str, list[int]]:
            sizes = lengths()
            writer.append("order", np.argsort(sizes, kind="stable")[np.sum(sizes < 0) :])
            values, counts = np.unique(sizes[sizes >= 0], return_counts=True)
            return {"lengths": values.tolist(), "ends": np.cumsum(counts).tolist()}

        entry = cache.get([], ["order", digest], sort)
        self._order, self._make, self.digest = entry.arrays["order"], make, digest
        self._lengths, self._ends = entry.facts["lengths"], entry.facts["ends"]
        self._key, self._seed = batching.key, batching.seed if batching.training else None
        self.examples = self._up_to(batching.max_length or np.inf)
        self.skipped = len(self._order) - self.examples
        if self.skipped and not self.examples:
            raise ConfigError("max_seq_length", f"{batching.max_length} leaves nothing; raise it")

        self._buckets: list[tuple[int, int, int]] = []  # (first place, size, rows)
        self._first_batches, first = [0], 0
        mixed = batching.training and batching.order == "random"
        while first < self.examples:
            longest = _SPREAD * self._length_at(first)
            if mixed and first == 0:
                longest = self._length_at(self.examples * 99 // 100)
            end = min(self._up_to(longest), self.examples)
            rows = batching.rows(max(1, self._length_at(end - 1)))
            if end < self.examples and end - first >= rows:
                end -= (end - first) % rows  # Whole batches only; the rest joins the next bucket.
            full = min(first + rows, self.examples)
            while end < full and self._fits(end + 1 - first, end + 1, batching):
                end += 1
            self._buckets.append((first, end - first, rows))
            self._first_batches.append(self._first_batches[-1] - (first - end) // rows)
            first = end
        self.num_batches = self._first_batches[-1]

    def batch(self, epoch: int, index: int) -> Batch:
        return self._make(self.chosen(epoch, index))

    def fingerprints(self) -> np.ndarray:
        """Here `read_fingerprints` gives those of all examples, whichever subset they are in."""
        if self.read_fingerprints is None:
            return super().fingerprints()
        return self.read_fingerprints()[np.sort(self._order[: self.examples])]

    def quote(self, index: int, row: int) -> str:
        return self.quote_example(self.chosen(0, index)[row]) if self.quote_example else ""

    def chosen(self, epoch: int, index: int) -> np.ndarray:
        """Returns the numbers of a batch's examples."""
        if self._seed is not None:
            seed = derive_seed(self._seed, epoch)
            index = int(permute(np.array([index]), self.num_batches, seed)[0])
        bucket = bisect.bisect_right(self._first_batches, index) - 1
        first, size, rows = self._buckets[bucket]
        start = (index - self._first_batches[bucket]) * rows
        places = np.arange(start, min(start + rows, size))
        if self._seed is not None:
            places = permute(places, size, derive_seed(self._seed, epoch, bucket))
        return self._order[first + places]

    def describe(self, unit: str, details: str = "") -> None:
        """Sets the description, and warns of skipped examples, which are called `unit`."""
        self.description = f"{self.examples:,} {unit}{details}"
        if self.skipped:
            log.warning("max_seq_length leaves out %s training %s", f"{self.skipped:,}", unit)

    def number_labels(self, ids: np.ndarray, counts: Mapping[str, int], unit: str) -> np.ndarray:
        """Takes the ids of the labels in `counts`. Gives those that are -1 the ids -1, -2, ..."""
        lacking, labels = np.flatnonzero(ids < 0), list(counts)
        self.unseen_labels = unseen = [labels[n] for n in lacking.tolist()]
        ids[lacking], self.label_counts = -1 - np.arange(len(unseen)), counts
        affected, key = f"{sum(counts[label] for label in unseen):,} {unit}", self._key
        problem = f"{affected} have {len(unseen):,} labels that training has not seen"
        if unseen and self._seed is not None:
            raise ConfigError("train", f"{problem}: {show(unseen)}; train in a new `model`")
        if unseen:
            log.warning("%s: %s, and count as errors: %s", key, problem, show(unseen, 200))
        return ids

    def _fits(self, rows: int, end: int, batching: Batching) -> bool:
        """Whether `rows` examples may share a batch with the one before place `end`."""
        length = self._length_at(end - 1)
        # One outlier must not make a whole batch pay for its length, even without a set limit.
        return rows * length <= (batching.max_steps or max(1 << 16, rows * 1024))

    def _length_at(self, place: int) -> int:
        return self._lengths[bisect.bisect_right(self._ends, place)]

    def _up_to(self, length: float) -> int:
        """Returns the number of examples that are at most `length` long."""
        return [0, *self._ends][bisect.bisect_right(self._lengths, length)]
