"""Sequences of features or ids, from HDF or .npz files."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.logs import log
from tfseq.core.structs import Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.ordered import Corpus
from tfseq.formats.array_objects import objects_as_arrays
from tfseq.formats.arrays import LENGTH, ArrayFile
from tfseq.formats.files import find_files
from tfseq.preprocess.base import Preprocessor
from tfseq.sources.array_corpus import ArrayCorpus
from tfseq.sources.base import DataDict, DataDicts, OptionRoles, Start, register_source
from tfseq.sources.ordered import OrderedSource
from tfseq.sources.split import Part, Split
from tfseq.sources.text_files import CheckedSource
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import FeatureScale

# A key has the time axis of "data" if more than this share of its sequences are as long as those.
# The other sequences are then refused by name, which finds a broken one among many.
_ALIGNED_SHARE = 0.5


@register_source("Arrays")
@dataclasses.dataclass(eq=False, kw_only=True)
class Arrays(Split, CheckedSource, OrderedSource):
    """Each array of the first training file becomes a field, unless the network does not read it.

    Its preprocessor holds the scale of each float key, and the names of the ids.
    """

    task = "generic"
    path_options = ("files",)
    option_roles = OptionRoles(
        inherited=("allow",),
        training=("normalize", "labels"),
        location=("files",),
        own_in_dev=("seq_ordering", "partition_epoch", "fixed_random_seed", "chunking"),
    )
    limits_dev = False

    files: str | list[str] | None = None
    normalize: bool | None = None  # Gives each float feature mean 0 and variance 1.
    labels: list[str] | None = None  # The names of the ids of "classes".

    @classmethod
    def complete(cls, dicts: DataDicts) -> DataDicts:
        """A held-out dev is scored whole, so it does not inherit train's order and chunks."""
        completed = super().complete(dicts)
        if "dev" not in completed:
            return completed
        for name in cls.option_roles.own_in_dev:
            if name not in dicts.get("dev", {}):
                completed["dev"].pop(name, None)
        return completed

    @property
    def place(self) -> str:
        return str(self.paths()[0])

    def adopt_fields(self, fields: dict[str, Field]) -> None:
        self._fields = fields

    def fields(self) -> dict[str, Field]:
        return self._fields

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        vocabularies = self._scales(cache, start.vocabularies)
        first_file = ArrayFile(self.paths()[0])
        for key, names in self._label_names(first_file).items():
            if key in self._fields and len(set(names)) == len(names) == self._fields[key].classes:
                vocabularies[key] = LabelVocabulary(names)
            elif self.labels and key == "classes":
                problem = f"must be a distinct name for each id of 'classes', got {show(names)}"
                raise ConfigError("train.labels", problem)
        return Preprocessor(vocabularies=vocabularies)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        corpus = ArrayCorpus(self.paths(batching.key), self._fields, cache)
        self._check_label_names(corpus, preprocessor.vocabularies)
        for file in map(ArrayFile, corpus.paths):
            self._check_padding(file, batching.key)
        part = self._part(corpus, batching)
        sequences = corpus.sequences(preprocessor)
        if part.suffix:  # It is not the whole corpus.
            sequences = sequences.subset(np.flatnonzero(part.chosen))

        digest = corpus.index.digest + part.suffix
        shuffle = self.is_order_open(batching) and self.shuffles(sequences)
        dataset = self.laid_out(lambda epoch: sequences, batching, digest, shuffle)
        dataset.description += part.note
        dataset.read_fingerprints = lambda: corpus.fingerprints()[part.chosen]
        return dataset

    def object_options(self, options: DataDict, path: str) -> DataDict:
        return {**options, "files": path}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        yield objects_as_arrays(objects, place)

    def options_for_file(self, path: str) -> DataDict:
        return {"files": path, "subset": None, "chunking": None}

    def shuffles(self, corpus: Corpus) -> bool:
        """Whether training shuffles where the config names no order."""
        return True

    def paths(self, key: str = "train") -> list[Path]:
        """Returns its files. `key` names the data set in messages."""
        patterns = [self.files] if isinstance(self.files, str) else self.files
        if not patterns:
            raise ConfigError(f"{key}.files", "is missing; name HDF or .npz files")
        return [path for pattern in patterns for path in find_files(pattern)]

    def _part(self, corpus: ArrayCorpus, batching: Batching) -> Part:
        place = corpus.paths[0]
        return self.part(corpus.num_sequences, corpus.fingerprints, place, batching, corpus.labels)

    @functools.cached_property
    def _fields(self) -> dict[str, Field]:
        """The fields of its first file, unless `adopt_fields` has set others."""
        file = ArrayFile(self.paths()[0])
        for key, problem in file.passed_over.items():
            log.info("%s: the key %r is passed over (%s)", file.path, key, problem)
        fields = {}
        for key, array in file.arrays.items():
            time = _time_axis(file, key)
            if array.ndim > 1 or array.dtype.kind == "f":
                fields[key] = Field("float32", time, array.shape[1:])
            else:
                fields[key] = Field("int32", time, classes=self._num_classes(file, key))
        return fields

    def _num_classes(self, first_file: ArrayFile, key: str) -> int:
        """Returns the size that the file states, or else that of the names, or else of the ids."""
        stated = first_file.sizes.get(key)
        if stated:
            return stated
        names = self._label_names(first_file).get(key)
        if names:
            return len(names)
        highest_id = 0
        for file in map(ArrayFile, self.paths()):
            ids = file.arrays.get(key, 0)
            highest_id = max(highest_id, int(np.max(ids, initial=0)))
        return highest_id + 1

    def _label_names(self, file: ArrayFile) -> dict[str, list[str]]:
        """Returns the names of the ids, by data key. The option `labels` wins over the file."""
        if self.labels:
            return file.labels | {"classes": self.labels}
        return file.labels

    def _check_label_names(self, corpus: ArrayCorpus, vocabularies: Vocabularies) -> None:
        """Refuses a file in which an id has another name than in the model."""
        for path, names_by_key in corpus.label_names():
            for key, names in names_by_key.items():
                is_renamed = key == "classes" and self.labels
                if key in vocabularies and not is_renamed:
                    _check_same_names(path, key, names, vocabularies[key].names())

    def _check_padding(self, file: ArrayFile, key: str) -> None:
        """Looks for signs that a file of the data set `key` is padded, and does not say so."""
        checks = dataclasses.replace(self.checks(key), path=file.path)
        names = file.misnamed_lengths(self._fields)
        if names:
            problem = f"nothing reads {show(names)}, so any padding would count as steps"
            checks.report("padding", f"{problem}; call the lengths of a key KEY{LENGTH}")
        for name, field in self._fields.items():
            padding = None
            if field.is_ids and name != "data":
                padding = file.padding(name)
            elif not field.is_ids and file.has_zero_padding(name):
                padding = 0
            if padding is not None:
                problem = f"in {name!r}, {padding} fills up the rows, as padding does"
                fix = f"give their lengths as {name + LENGTH!r}, or sequences without padding"
                checks.report("padding", f"{problem}; {fix}")

    def _scales(self, cache: Cache, loaded: Vocabularies) -> Vocabularies:
        """Returns the scale of each float key. Loaded weights keep those that they learned with."""
        scales = {key: scale for key, scale in loaded.items() if isinstance(scale, FeatureScale)}
        normalizes = self.normalize
        if normalizes is None:
            normalizes = bool(scales)
        if not normalizes:
            return {}

        keys = [key for key, field in self._fields.items() if not field.is_ids]
        covers_targets = all(scale.covers_targets for scale in scales.values())
        if not covers_targets:  # The loaded weights predict their targets unscaled.
            keys = [key for key in keys if key == "data"]
        if not keys and self.normalize:
            raise ConfigError("train.normalize", "needs features, but 'data' is ids; remove it")

        corpus = ArrayCorpus(self.paths(), self._fields, cache)
        for key in keys:
            if key in scales and scales[key].mean.shape == self._fields[key].shape:
                continue
            part = self._part(corpus, Batching("train", training=True))
            moments = corpus.moments(key, part)
            peak = moments["peak"] if covers_targets else None
            scales[key] = FeatureScale(moments["mean"], moments["spread"], peak)
        return {key: scales[key] for key in keys}


def _time_axis(file: ArrayFile, key: str) -> str | None:
    """Returns the name of a key's time axis, or None if each sequence has just one value."""
    lengths = file.lengths[key]
    if np.all(lengths == 1):
        return None
    if np.mean(lengths == file.lengths["data"]) > _ALIGNED_SHARE:
        return "data"
    return key


def _check_same_names(path: Path, key: str, file_names: list[str], model_names: list[str]) -> None:
    for number, (in_file, in_model) in enumerate(zip(file_names, model_names, strict=False)):
        if in_file != in_model:
            problem = f"calls id {number} of {key!r} {show(in_file)}"
            problem += f", but the model {show(in_model)}"
            fix = "renumber it, or set train.labels if only the names differ"
            raise DataError(path, f"{problem}; {fix}")
