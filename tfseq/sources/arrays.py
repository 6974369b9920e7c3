"""Sequences of features or ids, from HDF or .npz files."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.structs import Field
from tfseq.data.cache import Cache, Entry, SequenceWriter, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.fingerprints import fingerprint_arrays
from tfseq.data.holdout import Labels
from tfseq.data.moments import Moments
from tfseq.data.ordered import Corpus
from tfseq.formats.arrays import ArrayFile, objects_as_arrays
from tfseq.formats.files import find_files
from tfseq.preprocess.base import Preprocessor
from tfseq.sources.base import DataDicts, OptionRoles, Start, register_source
from tfseq.sources.held_out import HoldsOut
from tfseq.sources.ordered import OrderedSource
from tfseq.sources.split import Part, Split
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import FeatureScale

_BLOCK = 1 << 20  # Numbers that are checked at a time.
_OPEN_FILES = 128


@register_source("Arrays")
@dataclasses.dataclass(eq=False, kw_only=True)
class Arrays(Split, HoldsOut, OrderedSource):
    """The first training file gives the fields. The cache holds no features."""

    task = "generic"
    path_options = ("files",)
    option_roles = OptionRoles(
        training=("normalize", "labels"),
        location=("files",),
        batching=("seq_ordering", "partition_epoch", "fixed_random_seed", "chunking"),
    )
    limits_dev = False

    files: str | list[str] | None = None
    normalize: bool | None = None  # Gives each float feature mean 0 and variance 1.
    labels: list[str] | None = None  # The names of the ids of "classes".

    @classmethod
    def complete(cls, dicts: DataDicts) -> DataDicts:
        """A held-out share is scored whole, however training goes through its own part."""
        completed = super().complete(dicts)
        for name in cls.option_roles.batching:
            if name not in dicts.get("dev", {}):
                completed.get("dev", {}).pop(name, None)
        return completed

    def adopt_fields(self, fields: dict[str, Field]) -> None:
        self._fields = fields

    def fields(self) -> dict[str, Field]:
        return self._fields

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        vocabularies = self._scales(cache, start.vocabularies)
        for key, names in self._labels(ArrayFile(self.paths()[0])).items():
            if key in self._fields and len(set(names)) == len(names) == self._fields[key].classes:
                vocabularies[key] = LabelVocabulary(names)
            elif self.labels and key == "classes":
                problem = f"must be a distinct name for each id of 'classes', got {show(names)}"
                raise ConfigError("train.labels", problem)
        return Preprocessor(vocabularies=vocabularies)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        vocabularies = preprocessor.vocabularies
        entry = self._entry(cache, batching.key)
        for path, named in zip(self.paths(), entry.facts["labels"], strict=True):
            for key in named.keys() & vocabularies.keys() - ({"classes"} if self.labels else set()):
                _check_names(path, key, named[key], vocabularies[key].names())

        part = self._part(entry, cache, batching)
        corpus = self._corpus(entry, preprocessor)
        if part.suffix:
            corpus = corpus.subset(np.flatnonzero(part.chosen))
        shuffle = self.is_order_open(batching) and self.shuffles(corpus)
        dataset = self.laid_out(lambda _: corpus, batching, entry.digest + part.suffix, shuffle)
        dataset.description += part.note
        dataset.read_fingerprints = lambda: self._fingerprints(entry, cache)[part.chosen]
        return dataset

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        return {**options, "files": path}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        yield objects_as_arrays(objects, place)

    def options_for_file(self, path: str) -> dict[str, Any]:
        return {"files": path, "subset": None, "chunking": None}

    def shuffles(self, corpus: Corpus) -> bool:
        """Whether training shuffles where the config names no order."""
        return True

    def paths(self, key: str = "train") -> list[Path]:
        if not (patterns := [self.files] if isinstance(self.files, str) else self.files):
            raise ConfigError(f"{key}.files", "is missing; name HDF or .npz files")
        return [path for pattern in patterns for path in find_files(pattern)]

    def _labels(self, file: ArrayFile) -> dict[str, list[str]]:
        return file.labels | ({"classes": self.labels} if self.labels else {})

    @functools.cached_property
    def _fields(self) -> dict[str, Field]:
        """A key shares the input's time axis if most of its sequences are as long as those."""
        file, fields = ArrayFile(self.paths()[0]), {}
        for key, array in file.arrays.items():
            lengths, time = file.lengths[key], key if np.any(file.lengths[key] != 1) else None
            time = "data" if time and np.mean(lengths == file.lengths["data"]) > 0.5 else time
            if array.ndim > 1 or array.dtype.kind == "f":
                fields[key] = Field("float32", time, array.shape[1:])
                continue
            named = len(self._labels(file).get(key, ()))
            size = file.sizes.get(key) or named or self._id_count(key)
            fields[key] = Field("int32", time, classes=size)
        return fields

    def _id_count(self, key: str) -> int:
        files = map(ArrayFile, self.paths())
        return 1 + max(int(np.max(file.arrays.get(key, 0), initial=0)) for file in files)

    def _corpus(self, entry: Entry, preprocessor: Preprocessor) -> Corpus:
        """Returns all sequences of the files, with their features scaled."""
        paths = self.paths()
        firsts = entry.arrays["firsts"]
        opened = functools.lru_cache(_OPEN_FILES)(ArrayFile)

        def locate(number: int) -> tuple[ArrayFile, int]:
            index = int(np.searchsorted(firsts, number, "right")) - 1
            return opened(paths[index]), number - firsts[index]

        def read(key: str, number: int) -> np.ndarray:
            file, number_in_file = locate(number)
            steps = file.sequence(key, number_in_file).astype(self._fields[key].dtype)
            if self._fields[key].is_ids:
                return steps
            return preprocessor.encode_field(key, steps)

        def name(number: int) -> str:
            file, number_in_file = locate(number)
            return f"{file.name(number_in_file)} in {file.path.name}"

        lengths = {key: entry.arrays[f"lengths {n}"] for n, key in enumerate(self._fields)}
        return Corpus(lengths, read, name, lengths["data"])

    def _scales(self, cache: Cache, loaded: Vocabularies) -> Vocabularies:
        """Returns the scale of each float key. Loaded weights keep those that they learned with."""
        scales = {key: x for key, x in loaded.items() if isinstance(x, FeatureScale)}
        normalizes = self.normalize
        if normalizes is None:
            normalizes = bool(scales)
        if not normalizes:
            return {}

        keys = [key for key, field in self._fields.items() if not field.is_ids]
        covers_targets = all(x.covers_targets for x in scales.values())
        if not covers_targets:
            keys = [key for key in keys if key == "data"]
        if not keys and self.normalize:
            raise ConfigError("train.normalize", "needs features, but 'data' is ids; remove it")
        for key in keys:
            if key not in scales or scales[key].mean.shape != self._fields[key].shape:
                statistics = self._statistics(key, cache)
                peak = statistics["peak"] if covers_targets else None
                scales[key] = FeatureScale(statistics["mean"], statistics["spread"], peak)
        return {key: scales[key] for key in keys}

    def _statistics(self, key: str, cache: Cache) -> dict[str, Any]:
        """Returns the Moments of a key in the part that is trained on."""
        entry = self._entry(cache)
        part = self._part(entry, cache, Batching("train", training=True))

        def measure(_: Writer) -> dict[str, Any]:
            moments = Moments(self._fields[key].shape)
            for path, first in zip(self.paths(), entry.arrays["firsts"], strict=False):
                file = ArrayFile(path)
                done = 0
                for block in _checked_blocks(file, key, self._fields[key]):
                    steps = np.arange(done, done + len(block))
                    numbers = first + np.searchsorted(file.starts[key], steps, "right") - 1
                    moments.add(block[part.chosen[numbers]])
                    done += len(block)
            return moments.summary()

        return cache.get([], ["moments", *self._identity(entry), key, part.suffix], measure).facts

    def _part(self, entry: Entry, cache: Cache, batching: Batching) -> Part:
        count = int(entry.arrays["firsts"][-1])
        fingerprints = functools.partial(self._fingerprints, entry, cache)
        labels = functools.partial(self._labels_of_sequences, entry, cache)
        return self.part(count, fingerprints, self.paths()[0], batching, labels)

    def _fingerprints(self, entry: Entry, cache: Cache) -> np.ndarray:
        """Sequences are copies if their "data" is equal. Any other key may be a target."""

        def encode(writer: Writer) -> dict[str, Any]:
            for file in map(ArrayFile, self.paths()):
                writer.append("fingerprints", fingerprint_arrays(file.sequences("data")))
            return {}

        recipe = ["array fingerprints", *self._identity(entry)]
        return cache.get([], recipe, encode).arrays["fingerprints"]

    def _labels_of_sequences(self, entry: Entry, cache: Cache) -> Labels | None:
        if "classes" not in self._fields or not self._fields["classes"].is_ids:
            return None

        def encode(writer: Writer) -> dict[str, Any]:
            sequences = SequenceWriter(writer)
            for file in map(ArrayFile, self.paths()):
                for ids in file.sequences("classes"):
                    distinct = np.unique(ids)
                    sequences.append(distinct, np.array([len(distinct)]))
            return {}

        arrays = cache.get([], ["array labels", *self._identity(entry)], encode).arrays
        return Labels.of_sequences(arrays["ids"], arrays["starts"], np.bincount(arrays["ids"]))

    def _identity(self, entry: Entry) -> list[str]:
        """Returns what stands for the files in the recipes of further entries."""
        return [entry.digest, repr(self._fields)]

    def _entry(self, cache: Cache, key: str = "train") -> Entry:
        paths = self.paths(key)
        recipe = ["array index", repr(self._fields)]
        return cache.get(paths, recipe, functools.partial(self._index, paths))

    def _index(self, paths: list[Path], writer: Writer) -> dict[str, Any]:
        digest, firsts, labels = hashlib.sha256(), [0], []
        for file in map(ArrayFile, paths):
            for number, (key, field) in enumerate(self._fields.items()):
                for block in _checked_blocks(file, key, field):
                    digest.update(block.tobytes())
                writer.append(f"lengths {number}", file.lengths[key])
            firsts.append(firsts[-1] + len(file))
            labels.append(file.labels)
        writer.append("firsts", np.array(firsts))
        writer.append("content", np.frombuffer(digest.digest(), np.uint8))
        return {"labels": labels}


def _checked_blocks(file: ArrayFile, key: str, field: Field) -> Iterator[np.ndarray]:
    """Yields all steps of a key, and refuses the first sequence that does not fit `field`."""

    def refuse(number: Any, problem: str) -> DataError:
        return DataError(file.path, f"{key!r} of {file.name(int(number))} {problem}")

    if key not in file.arrays:
        raise DataError(file.path, f"lacks {key!r}; it has {show(list(file.arrays))}")
    array, lengths = file.arrays[key], file.lengths[key]
    if array.shape[1:] != field.shape or (field.is_ids and array.dtype.kind == "f"):
        wanted = "ids" if field.is_ids else f"{field.width} features"
        found = f"{array.shape[1]} features" if array.ndim > 1 else f"one {array.dtype}"
        raise refuse(0, f"has {found} per step, but the training data has {wanted}")
    expected = file.lengths.get(field.time, lengths) if field.time else np.ones_like(lengths)
    for number in np.flatnonzero(lengths != expected):
        raise refuse(number, f"has {lengths[number]:,} steps; it needs {expected[number]:,}")
    size = max(1, _BLOCK // (1 if field.is_ids else field.width or 1))
    for first in range(0, len(array), size):
        block = file.steps(key, first, first + size)
        if field.is_ids:
            good, fix = (block >= 0) & (block < field.width), f"ids from 0 to {field.width - 1}"
        else:
            good, fix = np.abs(block) <= np.finfo(np.float32).max, "finite numbers"
        for place in np.argwhere(~good)[:1]:
            number = np.searchsorted(file.starts[key], first + place[0], "right") - 1
            step = first + place[0] - file.starts[key][number]
            raise refuse(number, f"holds {block[tuple(place)]} at step {step:,}; give {fix}")
        yield block.astype(field.dtype)


def _check_names(path: Path, key: str, names: list[str], known: list[str]) -> None:
    for number, (own, other) in enumerate(zip(names, known, strict=False)):
        if own != other:
            problem = f"calls id {number} of {key!r} {show(own)}, but the model {show(other)}"
            fix = "renumber it, or set train.labels if only the names differ"
            raise DataError(path, f"{problem}; {fix}")
