"""The base of users' sources: examples in, counted, cached and bucketed batches out."""

import collections
import copy
import dataclasses
import hashlib
import inspect
import itertools
import pickle
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from typing_extensions import Self

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.options import check_options, parameters
from tfseq.core.structs import Batch
from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, WordCounter, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.fingerprints import combine, fingerprint_arrays, fingerprint_sentences
from tfseq.data.holdout import Labels
from tfseq.formats.examples import Example, checked_example
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_json
from tfseq.preprocess.base import Preprocessor, default_preprocessor
from tfseq.sources.base import Source, Start
from tfseq.sources.held_out import HoldsOut
from tfseq.sources.split import Part, Split
from tfseq.sources.stored import describe
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_SAMPLED = 100  # With files, this many examples stand for all that the code does with them.


class ExampleSource(HoldsOut):
    """Subclasses define `fields` and `examples`. docs/extending.md shows one.

    Ids without `classes` are given as strings: labels for the key "classes", and else words.
    The options of Split are taken beside the constructor's, unless that has one of their names.
    """

    task = "generic"
    held_out_options = Split()  # Its name must not be one that a user's class is likely to have.

    @classmethod
    def can_split(cls, train: dict[str, Any]) -> bool:
        return bool(cls.built_in_options())

    @classmethod
    def has_own_data(cls, dev: dict[str, Any], train: dict[str, Any]) -> bool:
        """Any option of the user's class may say what the data is."""
        return dev["class"] != train["class"] or bool(
            dev.keys() - {"class", *cls.built_in_options()}
        )

    @classmethod
    def check_arguments(cls, options: dict[str, Any], key: str) -> dict[str, Any]:
        arguments, split = cls._apart(options)
        checked = check_options(cls, arguments, key, also=cls.built_in_options())
        return checked | check_options(Split, split, key)

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        arguments, split = cls._apart(arguments)
        source = cls(**arguments)
        object.__setattr__(source, "held_out_options", Split(**split))  # It may be frozen.
        return source

    @classmethod
    def built_in_options(cls) -> set[str]:
        names = set(parameters(Split))
        return set() if names & parameters(cls).keys() else names

    @classmethod
    def _apart(cls, options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the options for the constructor, and those for Split."""
        split = {name: x for name, x in options.items() if name in cls.built_in_options()}
        return {name: x for name, x in options.items() if name not in split}, split

    def options_for_file(self, path: str) -> dict[str, Any]:
        return {"path": path}

    def with_held_out(self, dev: Source) -> Source | None:
        if not isinstance(dev, type(self)) or dev.options != self.options:
            return None
        if (self.held_out_options.subset, dev.held_out_options.subset) != (
            "training",
            "validation",
        ):
            return None
        whole = copy.copy(self)
        object.__setattr__(whole, "held_out_options", Split())
        return whole

    def examples(self) -> Iterator[Mapping[str, Any]]:
        """Yields a value for each field. It must yield the same whenever it is called."""
        raise NotImplementedError(f"{type(self).__name__} must define examples()")

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        given = start.vocabularies
        found, entry = Vocabularies(), self._entry(cache)
        part = self._part(entry, cache, Batching("train", training=True))
        for key in self._counted():
            tally = entry.facts[key]
            if key == "classes":
                found[key] = LabelVocabulary.build(tally, given.get(key), type(self).__name__)
            elif key in given and given[key].unit == "word":
                found[key] = given[key]
            else:
                found[key] = _words(self._tally(entry, part, key))
        return default_preprocessor(self.task)(vocabularies=found)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        fields, entry, stored = self.fields(), self._entry(cache), dict[str, Sequences]()

        def make(chosen: np.ndarray) -> Batch:
            padded = {key: stored[key].padded(chosen) for key in fields}
            values = {k: x if fields[k].time else x[:, 0] for k, (x, _) in padded.items()}
            return Batch(values, {key: lengths for key, (_, lengths) in padded.items()})

        starts = {key: entry.arrays[f"{n} starts"] for n, key in enumerate(fields)}

        def longest() -> np.ndarray:
            return part.lengths(np.max([np.diff(x) for x in starts.values()], 0))

        part = self._part(entry, cache, batching)
        dataset = Buckets(longest, make, entry.digest + part.suffix, batching, cache)
        dataset.read_fingerprints = lambda: self._fingerprints(entry, cache)
        dataset.describe("examples", part.note)
        for key in fields:
            table = None
            if key in self._counted():
                tally = self._tally(entry, part, key)
                if key == "classes":
                    ids = preprocessor.vocabularies[key].lookup(map(str.encode, tally))
                    table = dataset.number_labels(ids, tally, "targets")
                else:
                    words = tf.constant(list(tally), tf.string)
                    table = preprocessor.encode_field(key, words).numpy()
                table = np.pad(table, (1, 0))  # Strings are numbered from 1.
            stored[key] = dataclasses.replace(self._stored(entry, key), table=table)
        return dataset

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        fields = describe(self)["fields"].items()
        given = {key: {k: x for k, x in own.items() if k != "unknown"} for key, own in fields}
        split = self._apart(options)[1]
        return {"class": "Records", "path": path, "keys": given, "for_task": self.task, **split}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_json(objects, list(self.fields()), place)

    def _stored(self, entry: Entry, key: str) -> Sequences:
        """Returns a field as `_encode` stored it."""
        fields = self.fields()
        number = list(fields).index(key)
        values = entry.arrays[str(number)].reshape(-1, *filter(None, fields[key].shape))
        return Sequences(values, entry.arrays[f"{number} starts"])

    def _tally(self, entry: Entry, part: Part, key: str) -> dict[str, int]:
        """Returns how often `part` has each string of a field."""
        tally = entry.facts[key]
        if not part.suffix:
            return tally
        stored = self._stored(entry, key)
        counts = part.count(stored.values, stored.starts, len(tally))
        return dict(zip(tally, counts.tolist(), strict=True))

    def _inputs(self) -> list[str]:
        """Returns the keys by which two examples are copies. The source cannot see the network."""
        fields = self.fields()
        if "classes" not in fields and "data" in fields:
            return ["data"]  # Any other key may be the target.
        no_inputs = {"classes", *(field.weights for field in fields.values())}
        return sorted(fields.keys() - no_inputs or fields)

    def _fingerprints(self, entry: Entry, cache: Cache) -> np.ndarray:
        def of_field(key: str) -> np.ndarray:
            stored = self._stored(entry, key)
            if key in self._counted():
                words = [word.encode() for word in entry.facts[key]]
                return fingerprint_sentences(words, stored.values, stored.starts).fingerprints
            spans = itertools.pairwise(stored.starts)
            return fingerprint_arrays(stored.values[start:end] for start, end in spans)

        def encode(writer: Writer) -> dict[str, Any]:
            writer.append("fingerprints", combine(map(of_field, self._inputs())))
            return {}

        recipe = ["example fingerprints", entry.digest, repr(self.fields())]
        return cache.get([], recipe, encode).arrays["fingerprints"]

    def _part(self, entry: Entry, cache: Cache, batching: Batching) -> Part:
        def labels() -> Labels | None:
            field = self.fields().get("classes")
            if not field or not field.is_ids:
                return None
            stored = self._stored(entry, "classes")
            return Labels.of_sequences(stored.values, stored.starts, np.bincount(stored.values))

        count = len(entry.arrays["0 starts"]) - 1
        place = self.options.get("path") or type(self).__name__
        return self.held_out_options.part(
            count, lambda: self._fingerprints(entry, cache), place, batching, labels
        )

    def _counted(self) -> list[str]:
        return [key for key, field in self.fields().items() if field.is_ids and not field.classes]

    def _checked(self) -> Iterator[Example]:
        fields, name = self.fields(), type(self).__name__
        for key, field in fields.items():
            if field.is_ids and field.shape:
                raise ConfigError(f"{name}.fields", f"{show(key)} is ids with a shape; remove that")
        for number, example in enumerate(self.examples(), 1):
            yield checked_example(example, fields, f"{name}, example {number}")

    def _entry(self, cache: Cache) -> Entry:
        """Reads the examples again if the files, the options, the code or its results change."""
        if "_read" not in vars(self):
            patterns = itertools.chain.from_iterable(self.paths_in(self.options).values())
            files, digest = [file for x in patterns for file in find_files(x)], hashlib.sha256()
            for example in itertools.islice(self._checked(), _SAMPLED if files else None):
                digest.update(pickle.dumps(example))
            recipe = [type(self).__name__, repr(self.fields()), repr(self.options)]
            state = _code(type(self)), digest.hexdigest()
            vars(self)["_read"] = cache.get(files, recipe, self._encode, state)
        return vars(self)["_read"]

    def _encode(self, writer: Writer) -> dict[str, Any]:
        """Stores field n as "n" and "n starts". Returns the count of each string, by field."""
        counters = {key: WordCounter() for key in self._counted()}
        sizes = collections.Counter[str]()
        for example in self._checked():
            for number, (key, value) in enumerate(example.items()):
                if key not in sizes:
                    writer.append(f"{number} starts", np.zeros(1, np.int64))
                sizes[key] += len(value)
                writer.append(f"{number} starts", np.array([sizes[key]]))
                values = counters[key].add_words(value) if key in counters else value
                writer.append(str(number), values)
        if not sizes:
            raise DataError(type(self).__name__, "has no examples; check its options")
        facts = {}
        for key, counter in counters.items():
            words, counts = counter.tally()
            facts[key] = dict(zip(map(bytes.decode, words), counts.tolist(), strict=True))
        writer.append("names", np.frombuffer(repr(facts).encode(), np.uint8))  # For the digest.
        return facts


def _words(tally: dict[str, int]) -> Vocabulary:
    counted = list(map(str.encode, tally)), np.array(list(tally.values()))
    return WordVocabulary.build(WordLimits(), lambda: counted, Tokenizer())


def _code(cls: type) -> str:
    """Returns a hash of the file that defines `examples`, or of its bytecode without a file."""
    code = inspect.unwrap(cls.examples).__code__  # type: ignore[attr-defined]
    try:
        with open(code.co_filename, "rb") as file:
            return hashlib.sha256(file.read()).hexdigest()
    except OSError:
        return hashlib.sha256(code.co_code).hexdigest()
