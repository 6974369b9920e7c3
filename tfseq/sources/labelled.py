"""Texts, or pairs of texts, each with a class, several labels or a number."""

import dataclasses
import functools
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.logs import log
from tfseq.core.seeds import permute
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.holdout import USUAL_SHARE, Labels
from tfseq.formats.checks import Allow, Checks
from tfseq.formats.detect.header import TEXT
from tfseq.formats.labelled import Format, Reader, ReadingOptions, open_readers
from tfseq.formats.table import Column, Role, Separator
from tfseq.formats.text import Encoding
from tfseq.sources.base import Datasets, register_source
from tfseq.sources.label_kinds import KINDS, ClassWeights, SingleLabels, label_weights
from tfseq.sources.labelled_cache import Texts, write_words
from tfseq.sources.ngrams import FIELDS, ngram_sequences, ngram_vocabulary
from tfseq.sources.split import Part, Split, Splittable, sentence_fingerprints
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.ngrams import NgramOptions
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_AS_IN_TRAIN = ("labels", "ngrams", "class_weights")


class Inputs(NamedTuple):
    """What the network reads of all texts of a file."""

    sequences: dict[str, Sequences]  # By data key.
    unknown: int  # unknown and total: Its unknown tokens, and all of them.
    total: int
    digest: str = ""  # Of all that they depend on beside the words.


@register_source("LabelledText")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledText(Split, Splittable):
    """Where an option for reading is None, it is detected."""

    path_options = ("path", "vocabulary.file")
    inherited_options: ClassVar[tuple[str, ...]] = (
        "text_column",
        "label_column",
        "pair_column",
        *_AS_IN_TRAIN,
    )
    shared_options = ("encoding", "allow", "format", "separator", "header", "label_separator")
    training_options: ClassVar[tuple[str, ...]] = ("tokenizer", "lowercase", "vocabulary")
    shaping_options = ("labels", "ngrams")
    update_options = ("class_weights",)
    reading_options: ClassVar[tuple[str, ...]] = ("encoding", "separator", "pair_column")
    object_keys = ("text", "label")
    splits_since = 1

    path: str | None = None  # A file, a glob, or a folder with a folder per class.
    format: Format | None = None
    separator: Separator | None = None
    header: bool | None = None
    text_column: Column | list[Column] | None = None
    label_column: Column | list[Column] | None = None
    pair_column: Column | None = None
    labels: Literal["single", "multiple", "number"] = "single"  # What a text has.
    label_separator: Separator | None = None
    class_weights: ClassWeights | None = None
    ngrams: bool | dict[str, Any] = False  # The options of NgramOptions.
    allow: Allow = None  # The checks to pass over.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    tokenizer: Literal["whitespace", "words", "characters"] | None = None
    lowercase: bool | None = None
    vocabulary: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        kind = KINDS[self.labels]
        vars(self).update(task=kind.task, units={"data": ("word",), "classes": (kind.unit,)})
        listed = {"label_separator": self.label_separator, "label_column": self.label_column}
        for name, value in listed.items() if self.labels != "multiple" else ():
            if isinstance(value, list) or (value and name == "label_separator"):
                raise ConfigError(name, "is for several labels; set train.labels to 'multiple'")
        if self.class_weights and self.labels == "number":
            raise ConfigError("class_weights", "does not apply to numbers; remove it")

    @classmethod
    def complete(cls, datasets: Datasets, edition: int) -> Datasets:
        datasets = super().complete(datasets, edition)
        train = datasets["train"]
        for key, own in ((k, x) for k, x in datasets.items() if x["class"] == train["class"]):
            for name in _AS_IN_TRAIN:
                if own.get(name, default := getattr(cls, name)) != train.get(name, default):
                    raise ConfigError(f"{key}.{name}", "differs from train's; set it only there")
            if (own.get("pair_column") is None) != (train.get("pair_column") is None):
                raise ConfigError(f"{key}.pair_column", "must be set if train's is, and only then")
        return datasets

    def fields(self) -> dict[str, Field]:
        found = {"data": Field("int32", "data"), "classes": KINDS[self.labels].field}
        if self.class_weights:
            found["classes"] = dataclasses.replace(found["classes"], weights="weight")
            found["weight"] = Field("float32")
        return found | (FIELDS if self.ngrams is not False else {})

    def check(self, batching: Batching, carries_state: bool) -> None:
        if not self.path:
            raise ConfigError(f"{batching.key}.path", "is missing; name a file or folder")
        super().check(batching, carries_state)
        WordLimits.from_options(self.vocabulary)
        NgramOptions.of(self.ngrams)

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        tokenizer = Tokenizer(
            self.tokenizer or "words", bool(self.lowercase), self.tokenizer_edition
        )
        if words := given.get("data"):
            tokenizer = words.tokenizer or Tokenizer("whitespace")
        entry, readers = self._entry(cache, tokenizer, (), {})
        cells, merge = self._cells(entry, {}), self.edition > 1
        classes = cells.vocabulary(given.get("classes"), merge)
        classes.columns = readers[0].columns() if merge else {}
        classes.columns |= {"set": self._columns_set()} if classes.columns else {}
        classes.columns |= {"separator": cells.separator} if cells.separator else {}
        texts = Texts(readers, cache)
        part = self._part(entry, readers, texts, Batching("train", training=True), cache)
        if not words:
            limits = WordLimits.from_options(self.vocabulary)
            counts = part.word_counts(entry, cache)
            words = WordVocabulary.build(
                limits, lambda: (words_of(entry), counts), self.encoding, tokenizer
            )
        found, pairs = {"data": words, "classes": classes}, self.pair_column is not None
        if options := NgramOptions.of(self.ngrams):
            fits = getattr(given.get("ngrams"), "pairs", None) == pairs
            counted = part if self.edition >= 3 else Part.whole(len(part.chosen))
            own = texts, counted, options, pairs, len(classes), cache
            found["ngrams"] = given["ngrams"] if fits else ngram_vocabulary(*own)
        return found

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        words, labels = vocabularies["data"], vocabularies["classes"]
        tokenizer = words.tokenizer or Tokenizer("whitespace")
        is_own = batching.training or self.subset
        known, columns = ((), {}) if is_own else (set(labels.names()), labels.columns)
        entry, readers = self._entry(cache, tokenizer, known, columns)
        texts = Texts(readers, cache)
        part = self._part(entry, readers, texts, batching, cache)
        inputs, outside, total, digest = self.inputs(
            entry, texts, part, vocabularies, batching, cache
        )

        def make(chosen: np.ndarray) -> Batch:
            values, sizes = dict[str, np.ndarray](), dict[str, np.ndarray]()
            for key, sequences in inputs.items():
                values[key], sizes[key] = sequences.padded(chosen)
            values["classes"] = targets(entry.arrays["labels"][chosen])
            if self.class_weights:
                values["weight"] = cells.weights(values["classes"], weights)
            return Batch(values, dict.fromkeys(values, np.ones_like(sizes["data"])) | sizes)

        def lengths() -> np.ndarray:
            return part.lengths(np.diff(inputs["data"].starts))

        dataset = Buckets(lengths, make, entry.digest + digest + part.suffix, batching, cache)
        dataset.read_fingerprints = lambda: self._fingerprints(entry, texts, cache)
        checks = self.checks(batching)
        checks.too_long(dataset.skipped, dataset.examples)
        dataset.formats, dataset.quote_example = [reader.about for reader in readers], texts.quote
        dataset.describe("texts", f"; unknown-word rate {outside / total:.2%}")
        cells = self._cells(entry, columns)
        if batching.training:
            dataset.description += _sizes(vocabularies)
            checks.texts(entry.arrays["starts"])
            self._check_labels(checks, entry.facts, readers, cells)
        elif self.subset:
            dataset.description += part.note
        elif tally := cells.counts():
            checks.unseen_labels(tally, labels.lookup(map(str.encode, tally)), labels.names())
        if self.ngrams is False or not is_own:  # Character n-grams do without known words.
            checks.unknown_words(outside, total, fatal=self.ngrams is False)
        uses = np.bincount(entry.arrays["labels"][part.chosen], minlength=len(cells.cells))
        targets, weights = cells.targets(dataset, labels, uses), np.ones(len(labels), np.float32)
        if self.class_weights and batching.training:
            weights = label_weights(self.class_weights, labels, dataset.label_counts)
        return dataset

    def inputs(
        self,
        entry: Entry,
        texts: Texts,
        part: Part,
        vocabularies: Any,
        batching: Batching,
        cache: Cache,
    ) -> Inputs:
        words = vocabularies["data"]
        counts = part.word_counts(entry, cache)
        table = np.pad(words.lookup(words_of(entry)), (1, 0))
        found = {"data": Sequences(entry.arrays["ids"], entry.arrays["starts"], table)}
        if self.ngrams is not False:
            found |= ngram_sequences(texts, vocabularies["ngrams"], cache)
        return Inputs(found, counts[table[1:] == words.unknown_id].sum(), max(1, counts.sum()))

    def _cells(self, entry: Entry, trained: Mapping[str, Any]) -> SingleLabels:
        cells, separator = entry.facts["labels"], self.label_separator or trained.get("separator")
        return KINDS[self.labels](self.path, cells, entry.facts["places"], separator)

    def _columns_set(self) -> list[Any]:
        pair = [] if self.pair_column is None else [self.pair_column]
        return [self.text_column, self.label_column, *pair]

    def _check_labels(
        self, checks: Checks, facts: Mapping[str, Any], readers: list[Reader], cells: SingleLabels
    ) -> None:
        tally, count = cells.counts(), sum(cells.cells.values())
        for reader in (reader for reader in readers if reader.doubt):
            checks.report("columns", str(reader.doubt), place=reader.path)
        if readers[0].kind == "folders" and tally:
            checks.folders(tally)
        has_cells = any(reader.kind in ("table", "bare table") for reader in readers)
        if self.label_separator and not has_cells and checks.strict:
            raise DataError(
                self.path, "is not a table, so `label_separator` has no meaning; remove it"
            )
        cells.check(checks, named=self.label_column is not None)
        if facts["repeated"]:
            problem = f"{facts['repeated']:,} further labels of a line are examples of their own"
            fix = "for several labels per text, set train.labels to 'multiple'"
            log.warning("%s: %s, so accuracy cannot reach 1; %s", self.path, problem, fix)
        for reader, rows in zip(readers, facts["edges"], strict=True):
            for number, row in enumerate(rows if reader.kind != "folders" else ()):
                first = number == 0 and reader.kind == "bare table"
                if not first or self.header is None:
                    checks.edge(tally, row, first, facts["size"] / count)

    def _fingerprints(self, entry: Entry, texts: Texts, cache: Cache) -> np.ndarray:
        if self.pair_column is not None:
            return texts.pair_fingerprints()
        return sentence_fingerprints(entry, cache).fingerprints

    def _part(
        self, entry: Entry, readers: list[Reader], texts: Texts, batching: Batching, cache: Cache
    ) -> Part:
        numbers = entry.arrays["labels"]
        if self.subset and self.edition < 3:
            return self._part_by_row(len(numbers))
        fingerprints = functools.partial(self._fingerprints, entry, texts, cache)

        def labels() -> Labels | None:
            return self._cells(entry, {}).of_examples(numbers)

        try:
            return self.part(len(numbers), fingerprints, self.path, batching, labels)
        except DataError:
            if batching.training:  # A column that was misread is the likelier cause.
                checks = self.checks(batching)
                checks.texts(entry.arrays["starts"])
                self._check_labels(checks, entry.facts, readers, self._cells(entry, {}))
            raise

    def _part_by_row(self, size: int) -> Part:
        """Returns the subset as runs of the first two editions have it."""
        share = USUAL_SHARE if self.held_out is None else self.held_out
        count = min(max(1, round(size * share)), size - 1)
        held = np.zeros(size, bool)
        held[permute(np.arange(count), size, self.split_seed)] = True
        suffix = f":{self.subset}:{share}:{self.split_seed}"
        if self.subset == "training":
            return Part(~held, suffix)
        return Part(held, suffix, "; held out from the training data")

    def _entry(
        self,
        cache: Cache,
        tokenizer: Tokenizer,
        labels: Collection[str],
        columns: Mapping[str, Any],
    ) -> tuple[Entry, list[Reader]]:
        """`labels` and `columns` are those of the training data, if this is other data."""
        if columns.get("set") != self._columns_set():
            columns = {}
        text = Role("text_column", self.text_column, TEXT, columns.get("text", ()))
        usual = KINDS[self.labels].column_names
        label = Role("label_column", self.label_column, usual, columns.get("label", ()))
        pair = Role("pair_column", self.pair_column, "(?!)", columns.get("pair", ()))
        roles = text, label, pair if pair.wanted() else None, self.labels == "multiple"
        given = ReadingOptions(self.format, self.encoding, self.separator, self.header, *roles)
        readers = open_readers(str(self.path), given, labels)
        files = [file for reader in readers for file in reader.files()]
        recipe = ["labelled", repr(readers), repr(tokenizer)]
        entry = cache.get(files, recipe, functools.partial(write_words, readers, tokenizer))
        if not len(entry.arrays["labels"]):
            raise DataError(self.path, "holds no examples; give one text and its label per row")
        return entry, readers


def _sizes(vocabularies: Vocabularies) -> str:
    names = {"data": f"{vocabularies['data'].unit}s", "ngrams": "n-grams", "classes": "classes"}
    sizes = ((len(vocabularies.get(key, ())), name) for key, name in names.items())
    return "; " + ", ".join(f"{size:,} {name}" for size, name in sizes if size)
