"""Sequences of features or ids, from HDF or .npz files."""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from typing_extensions import Self

from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.ordered import Corpus
from tfseq.errors import ConfigError, DataError, show
from tfseq.formats.arrays import ArrayFile, objects_as_arrays
from tfseq.formats.files import find_files
from tfseq.sources.base import register_source
from tfseq.sources.ordered import OrderedSource
from tfseq.structs import Field
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import FeatureScale

_BLOCK = 1 << 20  # Numbers that are checked at a time.
_OPEN_FILES = 128


@register_source("HDFDataset", "Arrays")
@dataclasses.dataclass(frozen=True, kw_only=True)
class Arrays(OrderedSource):
    """The first training file gives the fields. The cache holds only lengths and statistics."""

    task = "generic"
    path_options = ("files",)
    training_options = ("normalize", "labels")

    files: str | list[str] | None = None
    normalize: bool | None = None  # Gives each feature of "data" mean 0 and variance 1.
    labels: list[str] | None = None  # The names of the ids of "classes".

    def adopt(self, fields: dict[str, Field]) -> Self:
        vars(self)["_fields"] = fields
        return self

    def fields(self) -> dict[str, Field]:
        return self._fields

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        found, first = Vocabularies(), ArrayFile(self._paths()[0])
        if self.normalize:
            if self._fields["data"].is_ids:
                raise ConfigError("train.normalize", "needs features, but 'data' is ids; remove it")
            scale, shape = given.get("data"), self._fields["data"].shape
            if not isinstance(scale, FeatureScale) or scale.mean.shape != shape:
                scale = FeatureScale(**self._entry(cache).facts["scale"])
            found["data"] = scale
        for key, names in self._labels(first).items():
            if key in self._fields and len(set(names)) == len(names) == self._fields[key].classes:
                found[key] = LabelVocabulary(names)
            elif self.labels and key == "classes":
                problem = f"must be a distinct name for each id of 'classes', got {show(names)}"
                raise ConfigError("train.labels", problem)
        return found

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        entry, paths = self._entry(cache, batching.key), self._paths()
        firsts, opened = entry.arrays["firsts"], functools.lru_cache(_OPEN_FILES)(ArrayFile)
        for path, named in zip(paths, entry.facts["labels"], strict=True):
            for key in named.keys() & vocabularies.keys() - ({"classes"} if self.labels else set()):
                if named[key] != ["dummy-label"]:  # RETURNN writes this if there are no names.
                    _check_names(path, key, named[key], vocabularies[key].names())

        def locate(number: int) -> tuple[ArrayFile, int]:
            index = int(np.searchsorted(firsts, number, "right")) - 1
            return opened(paths[index]), number - firsts[index]

        def read(key: str, number: int) -> np.ndarray:
            file, own = locate(number)
            steps = file.sequence(key, own).astype(self._fields[key].dtype)
            scale = None if self._fields[key].is_ids else vocabularies.get(key)
            return steps if scale is None else scale.encode_tokens(steps)

        def name(number: int) -> str:
            file, own = locate(number)
            return f"{file.name(own)} in {file.path.name}"

        lengths = {key: entry.arrays[f"lengths {n}"] for n, key in enumerate(self._fields)}
        corpus = Corpus(lengths, read, name, lengths["data"])
        return self.laid_out(lambda _: corpus, batching, entry.digest)

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        return {**options, "files": path}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        yield objects_as_arrays(objects, place)

    def _paths(self, key: str = "train") -> list[Path]:
        if not (patterns := [self.files] if isinstance(self.files, str) else self.files):
            raise ConfigError(f"{key}.files", "is missing; name HDF or .npz files")
        return [path for pattern in patterns for path in find_files(pattern)]

    def _labels(self, file: ArrayFile) -> dict[str, list[str]]:
        return file.labels | ({"classes": self.labels} if self.labels else {})

    @functools.cached_property
    def _fields(self) -> dict[str, Field]:
        """A key shares the input's time axis if most of its sequences are as long as those."""
        file, fields = ArrayFile(self._paths()[0]), {}
        for key, array in file.arrays.items():
            lengths, time = file.lengths[key], key if np.any(file.lengths[key] != 1) else None
            time = "data" if time and np.mean(lengths == file.lengths["data"]) > 0.5 else time
            if array.ndim > 1 or array.dtype.kind == "f":
                fields[key] = Field("float32", time, array.shape[1:])
                continue
            named = len(self.labels or ()) if key == "classes" else 0
            size = file.sizes.get(key) or named or self._id_count(key)
            fields[key] = Field("int32", time, classes=size)
        return fields

    def _id_count(self, key: str) -> int:
        files = map(ArrayFile, self._paths())
        return 1 + max(int(np.max(file.arrays.get(key, 0), initial=0)) for file in files)

    def _entry(self, cache: Cache, key: str = "train") -> Entry:
        paths = self._paths(key)
        recipe = ["arrays", repr(self._fields)]
        return cache.get(paths, recipe, functools.partial(self._index, paths))

    def _index(self, paths: list[Path], writer: Writer) -> dict[str, Any]:
        digest, firsts, labels, moments = hashlib.sha256(), [0], [], _Moments()
        for file in map(ArrayFile, paths):
            for number, (key, field) in enumerate(self._fields.items()):
                for block in _checked_blocks(file, key, field):
                    digest.update(block.tobytes())
                    if key == "data":
                        moments.add(block)
                writer.append(f"lengths {number}", file.lengths[key])
            firsts.append(firsts[-1] + len(file))
            labels.append(file.labels)
        writer.append("firsts", np.array(firsts))
        writer.append("content", np.frombuffer(digest.digest(), np.uint8))
        return {"scale": moments.scale(), "labels": labels}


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


class _Moments:
    """Sums are taken around the first step, so that a large offset costs no precision."""

    def __init__(self) -> None:
        self._count, self._origin, self._sums = 0, np.zeros(()), np.zeros(2)

    def add(self, block: np.ndarray) -> None:
        if not self._count:
            self._origin = block[0].astype(np.float64)
            self._sums = np.zeros((2, *block.shape[1:]))
        shifted, self._count = block - self._origin, self._count + len(block)
        self._sums += [shifted.sum(0), np.square(shifted).sum(0)]

    def scale(self) -> dict[str, Any]:
        mean, square = self._sums / max(1, self._count)
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        spread = np.where(spread > 1e-30, spread, 1)
        return {"mean": (mean + self._origin).tolist(), "spread": spread.tolist()}


def _check_names(path: Path, key: str, names: list[str], known: list[str]) -> None:
    for number, (own, other) in enumerate(zip(names, known, strict=False)):
        if own != other:
            problem = f"calls id {number} of {key!r} {show(own)}, but the model {show(other)}"
            fix = "renumber it, or set train.labels if only the names differ"
            raise DataError(path, f"{problem}; {fix}")
