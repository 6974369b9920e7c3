"""Chooses the examples of a corpus that are held out as dev, and those that are trained on."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np

from tfseq.core.errors import Place
from tfseq.core.options import Count, Rate
from tfseq.core.seeds import permute
from tfseq.data.cache import Cache, Entry, Writer, words_of
from tfseq.data.dataset import Batching
from tfseq.data.fingerprints import Fingerprinted, fingerprint_sentences
from tfseq.data.holdout import USUAL_SHARE, Labels, choose_held_out, without_trained

_BLOCK = 4096  # Examples that are gone through at a time.


@dataclasses.dataclass(frozen=True)
class Part:
    """The examples of a corpus that one data set yields."""

    chosen: np.ndarray  # bool [N]
    suffix: str = ""  # For the corpus's digest. It is empty if the corpus is not split.
    note: str = ""  # For the data set's description.

    @classmethod
    def whole(cls, count: int) -> "Part":
        return cls(np.ones(count, bool))

    @classmethod
    def of(cls, chosen: np.ndarray, note: str = "") -> "Part":
        digest = hashlib.sha256(np.packbits(chosen).tobytes()).hexdigest()
        return cls(chosen, f":{digest[:16]}", note)

    def lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Marks the other examples as Buckets wants it."""
        return np.where(self.chosen, lengths, -1)

    def blocks(self, values: np.ndarray, starts: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the values of its examples. Example n has values[starts[n]:starts[n + 1]]."""
        for first in range(0, len(self.chosen), _BLOCK):
            bounds = starts[first : first + _BLOCK + 1]
            inside = np.repeat(self.chosen[first : first + _BLOCK], np.diff(bounds))
            yield values[bounds[0] : bounds[-1]][inside]

    def count(self, numbers: np.ndarray, starts: np.ndarray, highest: int) -> np.ndarray:
        """Returns how often its examples have each of the numbers from 1 to `highest`."""
        counts = np.zeros(1 + highest, np.int64)
        for block in self.blocks(numbers, starts):
            np.add.at(counts, block, 1)
        return counts[1:]

    def word_counts(
        self, entry: Entry, cache: Cache, names: tuple[str, str, str] = ("ids", "starts", "counts")
    ) -> np.ndarray:
        """`names` are the entry's arrays of word numbers, their starts, and all words' counts."""
        numbers, starts, totals = (entry.arrays[name] for name in names)
        if not self.suffix:
            return totals

        def count(writer: Writer) -> dict[str, Any]:
            writer.append("counts", self.count(numbers, starts, len(totals)))
            return {}

        return cache.get([], ["counts", entry.digest, self.suffix, names], count).arrays["counts"]


def sentence_fingerprints(
    entry: Entry, cache: Cache, numbers: str = "ids", starts: str = "starts"
) -> Fingerprinted:
    """Returns those of the entry's sentences, which the arrays of the given names hold."""

    def encode(writer: Writer) -> dict[str, Any]:
        hashed = fingerprint_sentences(words_of(entry), entry.arrays[numbers], entry.arrays[starts])
        writer.append("fingerprints", hashed.fingerprints)
        writer.append("lengths", hashed.lengths)
        return {}

    return Fingerprinted(**cache.get([], ["fingerprints", entry.digest, numbers], encode).arrays)


@dataclasses.dataclass(eq=False, kw_only=True)
class Split:
    """The options of a source whose examples are held out by their content."""

    most_held_out: ClassVar[int] = 10_000  # By default. More would only make evaluation slow.

    held_out: Rate | None = None  # The share of the training data that becomes dev.
    split_seed: Count = 0  # Chooses that share.
    subset: Literal["training", "validation"] | None = None  # None is all of the data.

    def held_out_share(self, count: int) -> float:
        if self.held_out is None:
            return min(USUAL_SHARE, self.most_held_out / count)
        return self.held_out

    def part(
        self,
        count: int,
        fingerprints: Callable[[], np.ndarray],
        place: Place,
        batching: Batching | None = None,
        labels: Callable[[], Labels | None] = lambda: None,
    ) -> Part:
        """Returns the subset of `count` examples. See `choose_held_out` for the arguments."""
        if not self.subset or (self.subset == "training" and self.held_out == 0):
            return Part.whole(count)
        inputs = fingerprints()
        held = choose_held_out(inputs, self.held_out_share(count), self.split_seed, place, labels())
        if self.subset == "training":
            return Part.of(~held)
        fresh = without_trained(held, inputs, batching.trained_on if batching else None, place)
        note = "; held out from the training data"
        if trained := np.count_nonzero(held & ~fresh):
            note += f", without {trained:,} that the loaded weights were trained on"
        return Part.of(fresh, note)


def split_by_row(count: int, subset: str, share: float, seed: int) -> Part:
    """Returns a subset of `count` examples that is drawn without regard to their content."""
    size = min(max(1, round(count * share)), count - 1)
    held = np.zeros(count, bool)
    held[permute(np.arange(size), count, seed)] = True
    suffix = f":{subset}:{share}:{seed}"
    if subset == "training":
        return Part(~held, suffix)
    return Part(held, suffix, "; held out from the training data")
