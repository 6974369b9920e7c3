"""How a source holds out a share of its training data as dev, when dev has no data of its own."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Literal

import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.options import Count, Rate, parameters
from tfseq.data.cache import Cache, Entry, Writer, words_of
from tfseq.data.dataset import Batching
from tfseq.data.fingerprints import Fingerprinted, fingerprint_sentences
from tfseq.data.holdout import USUAL_SHARE, Labels, choose_held_out, without_trained
from tfseq.sources.base import SOURCES, Datasets, Source

_BLOCK = 4096  # Examples that are gone through at a time.
_SPLIT_OPTIONS = ("held_out", "split_seed")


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


@dataclasses.dataclass(frozen=True, kw_only=True)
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
        place: object,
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


class Splittable(Source):
    """A source with the options `held_out` and `subset`. Unless dev has data, it gets a share."""

    holds_out = True
    data_options: ClassVar[tuple[str, ...]] = ("path",)  # They say where the examples are.
    batch_options: ClassVar[tuple[str, ...]] = ()  # A held-out dev may set these for itself.
    splits_since: ClassVar[int] = 3  # The first edition in which it holds out.

    @classmethod
    def complete(cls, datasets: Datasets, edition: int) -> Datasets:
        completed = super().complete(datasets, edition)
        train = completed["train"]
        if edition < cls.splits_since or not cls.can_split(train):
            return completed
        if edition >= 3:
            completed = {key: cls._split_as_train(key, completed) for key in completed}
        dev = datasets.get("dev", {})
        others = {key: options for key, options in completed.items() if key != "dev"}
        if dev and cls.has_own_data(dev, train):
            is_empty = dev.get("subset") == "validation" and completed["dev"].get("held_out") == 0
            return others if is_empty and edition >= 3 else completed
        is_asked_for = dev.get("subset") == "validation" and train.get("subset") == "training"
        if train.get("held_out") == 0 or (train.get("subset") and not is_asked_for):
            return others
        return {**others, "train": {**train, "subset": "training"}, "dev": cls._dev(train, dev)}

    @classmethod
    def can_split(cls, train: dict[str, Any]) -> bool:
        """Whether training data with these options gives a share to a dev without data."""
        return True

    @classmethod
    def has_own_data(cls, dev: dict[str, Any], train: dict[str, Any]) -> bool:
        dev_class = SOURCES.get(dev["class"], "dev.class")
        names = getattr(dev_class, "data_options", ())
        if names and parameters(dev_class).keys() >= set(names):
            return any(dev.get(name) for name in names)
        # Its examples are generated, as its options say.
        return dev != {"class": train["class"]}

    @classmethod
    def _split_as_train(cls, key: str, datasets: Datasets) -> dict[str, Any]:
        """A subset of the training file must be cut where the training data was."""
        train, options = datasets["train"], datasets[key]
        if key == "train" or options["class"] != train["class"]:
            return options
        has_same_data = all(options.get(name) == train.get(name) for name in cls.data_options)
        is_other_part = has_same_data and options.get("subset") and train.get("subset")
        for name in _SPLIT_OPTIONS:
            differs = options.get(name) not in (None, train.get(name, getattr(cls, name, None)))
            if differs and (is_other_part or not options.get("subset")):
                raise ConfigError(f"{key}.{name}", "says how train is split; set it only there")
        if not is_other_part:
            return options
        return options | {name: train[name] for name in _SPLIT_OPTIONS if name in train}

    @classmethod
    def _dev(cls, train: dict[str, Any], dev: dict[str, Any]) -> dict[str, Any]:
        """Returns the options of the held-out share. `dev` has those that the config gave it."""
        options = {name: x for name, x in train.items() if name not in cls.training_options}
        options["subset"] = "validation"
        for name, value in dev.items():
            if name in cls.batch_options:
                options[name] = value
            elif name != "class" and value not in (None, options.get(name)):
                raise ConfigError("dev.path", f"is missing, but dev.{name} is set; give the file")
        return options

    def all_of(self, path: str) -> dict[str, Any]:
        return super().all_of(path) | {"subset": None}

    def with_held_out(self, dev: Source) -> Source | None:
        same = (*self.data_options, *_SPLIT_OPTIONS)
        if type(dev) is not type(self) or any(
            dev.options.get(x) != self.options.get(x) for x in same
        ):
            return None
        if (self.options.get("subset"), dev.options.get("subset")) != ("training", "validation"):
            return None
        return type(self)(**self.options | {"subset": None}).in_edition(self.edition)
