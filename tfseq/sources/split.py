"""Chooses the examples of a corpus that are held out as dev, and those that are trained on.

Both data sets read the same cached corpus, and each yields its own Part of it.
"""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np

from tfseq.core.errors import Place
from tfseq.core.options import Count, Rate
from tfseq.core.seeds import permute
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import words_of
from tfseq.data.dataset import Batching
from tfseq.data.fingerprints import Fingerprinted, fingerprint_sentences
from tfseq.data.holdout import USUAL_SHARE, Labels, choose_held_out, without_trained

HELD_OUT_NOTE = "; held out from the training data"

_EXAMPLES_PER_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Part:
    """The examples of a corpus that one data set yields.

    Attributes:
        chosen: A bool [N] that says which of the corpus's N examples belong to it.
        suffix: Follows the corpus's digest, to tell its parts apart. It is empty for the whole.
        note: Follows the data set's description in the log.
    """

    chosen: np.ndarray
    suffix: str = ""
    note: str = ""

    @classmethod
    def whole(cls, num_examples: int) -> "Part":
        return cls(np.ones(num_examples, bool))

    @classmethod
    def of(cls, chosen: np.ndarray, note: str = "") -> "Part":
        """Returns the part whose suffix is a hash of `chosen`."""
        digest = hashlib.sha256(np.packbits(chosen).tobytes()).hexdigest()
        return cls(chosen, f":{digest[:16]}", note)

    def lengths(self, lengths: np.ndarray) -> np.ndarray:
        """Returns the `lengths` [N] with -1 outside this part. Buckets leaves those out."""
        return np.where(self.chosen, lengths, -1)

    def blocks(self, values: np.ndarray, starts: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the values of its examples. Example n has values[starts[n]:starts[n + 1]]."""
        for first in range(0, len(self.chosen), _EXAMPLES_PER_BLOCK):
            last = first + _EXAMPLES_PER_BLOCK
            bounds = starts[first : last + 1]
            block = values[bounds[0] : bounds[-1]]
            mask = np.repeat(self.chosen[first:last], np.diff(bounds))
            yield block[mask]

    def count(self, numbers: np.ndarray, starts: np.ndarray, highest: int) -> np.ndarray:
        """Returns how often its examples have each of the numbers from 1 to `highest`."""
        counts = np.zeros(1 + highest, np.int64)
        for block in self.blocks(numbers, starts):
            np.add.at(counts, block, 1)
        return counts[1:]

    def word_counts(
        self, entry: Entry, cache: Cache, names: tuple[str, str, str] = ("ids", "starts", "counts")
    ) -> np.ndarray:
        """Returns how often its examples have each word of a cached corpus.

        `names` are those of three arrays of the entry: the word numbers, where each example starts
        among them, and how often the whole corpus has each word.
        """
        numbers, starts, corpus_counts = (entry.arrays[name] for name in names)
        if not self.suffix:
            return corpus_counts

        def write(writer: Writer) -> dict[str, Any]:
            writer.append("counts", self.count(numbers, starts, len(corpus_counts)))
            return {}

        return cache.get([], ["counts", entry.digest, self.suffix, names], write).arrays["counts"]


@dataclasses.dataclass(eq=False, kw_only=True)
class Split:
    """The options of a source whose examples are held out by their content."""

    # By default, dev gets at most so many examples. More would only make evaluation slow.
    most_held_out: ClassVar[int] = 10_000

    held_out: Rate | None = None  # The share of the training data that becomes dev.
    split_seed: Count = 0  # Chooses that share.
    subset: Literal["training", "validation"] | None = None  # None is all of the data.

    def held_out_share(self, num_examples: int) -> float:
        if self.held_out is None:
            return min(USUAL_SHARE, self.most_held_out / num_examples)
        return self.held_out

    def part(
        self,
        num_examples: int,
        read_fingerprints: Callable[[], np.ndarray],
        place: Place,
        batching: Batching | None = None,
        read_labels: Callable[[], Labels | None] = lambda: None,
    ) -> Part:
        """Returns the examples of its `subset`. The functions are called only if there is one.

        Args:
            num_examples: The size N of the corpus.
            read_fingerprints: Returns a hash of each example, uint64 [N]. Copies have the same
                hash, and so land on the same side.
            place: What messages call the data.
            batching: Says what loaded weights were trained on, which dev omits.
            read_labels: Returns the examples' labels, if they have any. Training keeps each label.
        """
        if not self.subset or (self.subset == "training" and self.held_out == 0):
            return Part.whole(num_examples)
        fingerprints = read_fingerprints()
        share = self.held_out_share(num_examples)
        is_held = choose_held_out(fingerprints, share, self.split_seed, place, read_labels())
        if self.subset == "training":
            return Part.of(~is_held)

        trained_on = batching.trained_on if batching else None
        is_unseen = without_trained(is_held, fingerprints, trained_on, place)
        note = HELD_OUT_NOTE
        num_seen = np.count_nonzero(is_held & ~is_unseen)
        if num_seen:
            note += f", without {num_seen:,} that the loaded weights were trained on"
        return Part.of(is_unseen, note)


def split_by_row(num_examples: int, subset: str, share: float, seed: int) -> Part:
    """Returns a subset of the examples that is drawn without regard to their content."""
    size = held_out_size(num_examples, share)
    is_held = np.zeros(num_examples, bool)
    is_held[permute(np.arange(size), num_examples, seed)] = True
    suffix = f":{subset}:{share}:{seed}"
    if subset == "training":
        return Part(~is_held, suffix)
    return Part(is_held, suffix, HELD_OUT_NOTE)


def held_out_size(num_examples: int, share: float) -> int:
    """Returns how many examples a share has. Each side gets at least one, if there are two."""
    size = max(1, round(num_examples * share))
    return min(size, num_examples - 1)


def sentence_fingerprints(
    entry: Entry, cache: Cache, numbers: str = "ids", starts: str = "starts"
) -> Fingerprinted:
    """Returns the fingerprints of a cached corpus's sentences.

    `numbers` names the entry's array of word numbers, and `starts` that of the sentences' starts.
    """

    def write(writer: Writer) -> dict[str, Any]:
        hashed = fingerprint_sentences(words_of(entry), entry.arrays[numbers], entry.arrays[starts])
        writer.append("fingerprints", hashed.fingerprints)
        writer.append("lengths", hashed.lengths)
        return {}

    arrays = cache.get([], ["fingerprints", entry.digest, numbers], write).arrays
    return Fingerprinted(arrays["fingerprints"], arrays["lengths"])
