"""The base of users' sources. It caches their examples, makes vocabularies, and batches them."""

import copy
import dataclasses
import functools
import hashlib
import inspect
import itertools
import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from typing_extensions import Self

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.options import check_options, parameters
from tfseq.core.structs import Batch
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache, Entry
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.examples import Example, checked_example
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_json
from tfseq.preprocess.base import Preprocessor, default_preprocessor
from tfseq.sources.base import DataDict, Source, Start
from tfseq.sources.example_corpus import ExampleCorpus, string_keys, write_examples
from tfseq.sources.held_out import HoldsOut
from tfseq.sources.split import Part, Split
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

# A source is run to see whether its examples have changed. If it names files, whose changes the
# cache sees, only so many are compared.
_SAMPLED_EXAMPLES = 100


class ExampleSource(HoldsOut):
    """Subclasses define `fields` and `examples`. docs/extending.md shows one.

    A field of ids whose `Field.classes` is not set takes strings, and gets a vocabulary of them.
    They are labels under the data key "classes", and words under any other.

    A data dict may have the options of Split beside those of the subclass's constructor, which
    does not get them. If the constructor itself takes one of those names, nothing is held out.
    """

    task = "generic"
    held_out_options = Split()  # Its name must not be one that a user's class is likely to have.
    examples_in_cache: Entry | None = None

    def examples(self) -> Iterator[Mapping[str, Any]]:
        """Yields a value for each field. It must yield the same whenever it is called."""
        raise NotImplementedError(f"{type(self).__name__} must define examples()")

    # From examples to batches.

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        corpus = self._corpus(cache)
        part = self._part(corpus, Batching("train", training=True))
        vocabularies: Vocabularies = {}
        for key in string_keys(corpus.fields):
            loaded = start.vocabularies.get(key)
            if key == "classes":
                counts = corpus.string_counts(key)
                vocabularies[key] = LabelVocabulary.build(counts, loaded, type(self).__name__)
            elif loaded is not None and loaded.unit == "word":
                vocabularies[key] = loaded
            else:
                vocabularies[key] = _word_vocabulary(corpus.string_counts(key, part))
        return default_preprocessor(self.task)(vocabularies=vocabularies)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        corpus = self._corpus(cache)
        part = self._part(corpus, batching)
        sequences = {key: corpus.sequences(key) for key in corpus.fields}

        def lengths() -> np.ndarray:
            return part.lengths(corpus.lengths())

        def make_batch(chosen: np.ndarray) -> Batch:
            batch = Batch({}, {})
            for key, field in corpus.fields.items():
                values, batch.lengths[key] = sequences[key].padded(chosen)
                batch.values[key] = values if field.time else values[:, 0]
            return batch

        dataset = Buckets(lengths, make_batch, corpus.entry.digest + part.suffix, batching, cache)
        dataset.read_fingerprints = corpus.fingerprints
        dataset.describe("examples", part.note)

        # Each string field gets a table from the numbers of its strings to their ids.
        for key in string_keys(corpus.fields):
            counts = corpus.string_counts(key, part)
            if key == "classes":
                ids = preprocessor.vocabularies[key].lookup(map(str.encode, counts))
                ids = dataset.number_labels(ids, counts, "targets")
            else:
                ids = preprocessor.encode_field(key, tf.constant(list(counts), tf.string)).numpy()
            table = np.pad(ids, (1, 0))  # The strings are numbered from 1.
            sequences[key] = dataclasses.replace(sequences[key], table=table)
        return dataset

    def _part(self, corpus: ExampleCorpus, batching: Batching) -> Part:
        place = self.options.get("path") or type(self).__name__
        split = self.held_out_options
        return split.part(corpus.num_examples, corpus.fingerprints, place, batching, corpus.labels)

    def _corpus(self, cache: Cache) -> ExampleCorpus:
        """Returns its examples. The cache is asked only once, since that runs the user's code."""
        entry = self.examples_in_cache
        if entry is None:
            entry = self._cache_examples(cache)
            object.__setattr__(self, "examples_in_cache", entry)  # It may be a frozen dataclass.
        return ExampleCorpus(entry, self.fields(), cache)

    def _cache_examples(self, cache: Cache) -> Entry:
        """Stores the examples anew if the files, the options, the code or its results change."""
        files = []
        for patterns in self.paths_in(self.options).values():
            for pattern in patterns:
                files += find_files(pattern)

        results = hashlib.sha256()
        limit = _SAMPLED_EXAMPLES if files else None
        for example in itertools.islice(self._checked_examples(), limit):
            results.update(pickle.dumps(example))

        name = type(self).__name__
        recipe = [name, repr(self.fields()), repr(self.options)]
        state = [_code_digest(type(self)), results.hexdigest()]
        write = functools.partial(write_examples, self._checked_examples(), self.fields(), name)
        return cache.get(files, recipe, write, state)

    def _checked_examples(self) -> Iterator[Example]:
        fields = self.fields()
        name = type(self).__name__
        for key, field in fields.items():
            if field.is_ids and field.shape:
                raise ConfigError(f"{name}.fields", f"{show(key)} is ids with a shape; remove that")
        try:
            for number, example in enumerate(self.examples(), 1):
                yield checked_example(example, fields, f"{name}, example {number}")
        except OSError as error:  # The cache would take this for a failure of its own folder.
            raise DataError(f"{name}.examples", f"{error}; check the path") from error

    # The options of Split, which the user's constructor does not see.

    @classmethod
    def built_in_options(cls) -> set[str]:
        split_options = set(parameters(Split))
        if split_options & parameters(cls).keys():
            return set()
        return split_options

    @classmethod
    def check_arguments(cls, options: dict[str, Any], key: str) -> dict[str, Any]:
        arguments, split_options = cls._separate_options(options)
        checked = check_options(cls, arguments, key, also=cls.built_in_options())
        return checked | check_options(Split, split_options, key)

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        arguments, split_options = cls._separate_options(arguments)
        source = cls(**arguments)
        object.__setattr__(source, "held_out_options", Split(**split_options))  # It may be frozen.
        return source

    @classmethod
    def _separate_options(cls, options: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the options for the constructor, and those for Split."""
        built_in = cls.built_in_options()
        arguments = {name: value for name, value in options.items() if name not in built_in}
        split_options = {name: value for name, value in options.items() if name in built_in}
        return arguments, split_options

    @classmethod
    def can_split(cls, train: DataDict) -> bool:
        return bool(cls.built_in_options())

    @classmethod
    def has_own_data(cls, dev: DataDict, train: DataDict) -> bool:
        """Whether dev sets any option of the user's class, since each may say what the data is."""
        user_options = dev.keys() - {"class"} - cls.built_in_options()
        return dev["class"] != train["class"] or bool(user_options)

    # Other data that is read in the same way.

    def options_for_file(self, path: str) -> DataDict:
        return {"path": path}

    def with_held_out(self, dev: Source) -> Source | None:
        """Returns a source of train and dev together, for a run that ends by training on both.

        It is None unless the two are the two sides of one split of the same examples.
        """
        if not isinstance(dev, type(self)) or dev.options != self.options:
            return None
        if self.held_out_options.subset != "training":
            return None
        if dev.held_out_options.subset != "validation":
            return None
        whole = copy.copy(self)
        object.__setattr__(whole, "held_out_options", Split())
        return whole

    def object_options(self, options: DataDict, path: str) -> DataDict:
        """Returns the data dict for examples that the API was given in memory.

        `object_lines` has written those to `path` as JSON. The source Records reads them back,
        with the same fields and for the same task.
        """
        keys = {}
        for key, field in self.fields().items():
            keys[key] = dataclasses.asdict(field)
            del keys[key]["unknown"]  # It follows from the vocabulary, and is no option.
        _, split_options = self._separate_options(options)
        records = {"class": "Records", "path": path, "keys": keys, "for_task": self.task}
        return records | split_options

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_json(objects, list(self.fields()), place)


def _word_vocabulary(word_counts: dict[str, int]) -> Vocabulary:
    words = [word.encode() for word in word_counts]
    counts = np.array(list(word_counts.values()))
    return WordVocabulary.build(WordLimits(), lambda: (words, counts), Tokenizer())


def _code_digest(cls: type[ExampleSource]) -> str:
    """Returns a hash of the file that defines `examples`, or of its bytecode without a file."""
    code = inspect.unwrap(cls.examples).__code__
    try:
        content = Path(code.co_filename).read_bytes()
    except OSError:
        content = code.co_code
    return hashlib.sha256(content).hexdigest()
