"""Texts with one label each."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, SequenceWriter, WordCounter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.errors import ConfigError, DataError, show
from tfseq.formats.columns import TableOptions
from tfseq.formats.files import BLOCK
from tfseq.formats.labelled import Format, Reader, open_readers
from tfseq.formats.text import Encoding
from tfseq.options import Count, Rate
from tfseq.seeds import permute
from tfseq.sources.base import Source, register_source
from tfseq.structs import Batch, Field
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

MAX_LABEL_LENGTH = 1000


@register_source("LabelledText")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledText(Source, TableOptions):
    """It also takes the options of TableOptions."""

    task = "classifier"
    units = {"data": ("word",), "classes": ("label",)}
    path_options = ("path", "vocabulary.file")
    inherited_options = ("text_column", "label_column")
    training_options = ("tokenizer", "lowercase", "vocabulary")
    reading_options = ("encoding",)

    path: str | None = None  # A file, a glob, or a folder with a folder per class.
    format: Format | None = None  # None detects it.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    tokenizer: Literal["whitespace", "words", "characters"] | None = None
    lowercase: bool | None = None
    vocabulary: dict[str, Any] | None = None
    held_out: Rate = 0.1  # The share of the training data that becomes dev, if dev has no path.
    split_seed: Count = 0  # Chooses that share.
    subset: Literal["training", "validation"] | None = None  # The part of `path`; None is all.

    @classmethod
    def complete(cls, datasets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        datasets, train = super().complete(datasets), datasets["train"]
        if datasets.get("dev", {}).get("path"):
            return datasets
        others = {key: options for key, options in datasets.items() if key != "dev"}
        if train.get("held_out") == 0 or train.get("subset"):
            return others
        dev = {k: v for k, v in train.items() if k not in cls.training_options}
        for option, value in datasets.get("dev", {}).items():
            if value not in (None, dev.get(option)):
                raise ConfigError("dev.path", f"is missing, but dev.{option} is set; give the file")
        split = {"train": {**train, "subset": "training"}, "dev": {**dev, "subset": "validation"}}
        return {**others, **split}

    def fields(self) -> dict[str, Field]:
        return {"data": Field("int32", "data"), "classes": Field("int32")}

    def check(self, batching: Batching, carries_state: bool) -> None:
        if not self.path:
            raise ConfigError(f"{batching.key}.path", "is missing; name a file or folder")
        super().check(batching, carries_state)
        WordLimits.from_options(self.vocabulary)
        if self.separator is not None and not re.fullmatch(r'[^"\r\n]|\\t', self.separator):
            problem = f"must be one character, such as ',' or '\\t', got {show(self.separator)}"
            raise ConfigError(f"{batching.key}.separator", problem)

    def with_file(self, path: str) -> Source:
        return dataclasses.replace(self, path=path, subset=None)

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        tokenizer = Tokenizer(self.tokenizer or "words", bool(self.lowercase))
        if words := given.get("data"):
            tokenizer = words.tokenizer or Tokenizer("whitespace")
        entry = self._entry(cache, tokenizer, ())
        labels = entry.facts["labels"]
        all_differ = len(labels) == len(entry.arrays["labels"]) >= 10
        if all_differ and self.label_column is None and not given:
            problem = f"every text has a label of its own, such as {show(min(labels))}"
            raise DataError(self.path, f"{problem}; if that is right, set `label_column`")
        classes = LabelVocabulary.build(labels, given.get("classes"), self.path)
        if not words:
            limits, counts = WordLimits.from_options(self.vocabulary), self._counts(entry, cache)
            words = WordVocabulary.build(
                limits, lambda: (words_of(entry), counts), self.encoding, tokenizer
            )
        return {"data": words, "classes": classes}

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        words, labels = vocabularies["data"], vocabularies["classes"]
        tokenizer = words.tokenizer or Tokenizer("whitespace")
        entry = self._entry(cache, tokenizer, () if batching.training else set(labels.names()))
        table = np.pad(words.lookup(words_of(entry)), (1, 0))
        texts = Sequences(entry.arrays["ids"], entry.arrays["starts"], table)

        def make(chosen: np.ndarray) -> Batch:
            ids, lengths = texts.padded(chosen)
            values = {"data": ids, "classes": classes[entry.arrays["labels"][chosen]]}
            sizes = {"data": lengths, "classes": np.ones_like(lengths)}
            return Batch(values, sizes)

        def lengths() -> np.ndarray:
            return np.where(self._chosen(entry), np.diff(texts.starts), -1)

        part = f":{self.subset}:{self.held_out}:{self.split_seed}" if self.subset else ""
        dataset = Buckets(lengths, make, entry.digest + part, batching, cache)
        counts = self._counts(entry, cache)
        outside = counts[table[1:] == words.unknown_id].sum() / max(1, counts.sum())
        dataset.formats = entry.facts["formats"]
        dataset.describe("texts", f"; unknown-word rate {outside:.2%}")
        if batching.training:
            dataset.description += f"; {len(words):,} words, {len(labels):,} classes"
        elif self.subset:
            dataset.description += "; held out from the training data"
        names, counts = entry.facts["labels"], np.bincount(entry.arrays["labels"])
        ids = labels.lookup(map(str.encode, names))
        classes = dataset.number_labels(ids, names, counts, "texts")
        return dataset

    def _chosen(self, entry: Entry) -> np.ndarray:
        """Returns which examples belong to the subset."""
        size = len(entry.arrays["labels"])
        if not self.subset:
            return np.ones(size, bool)
        count = min(max(1, round(size * self.held_out)), size - 1)
        held = np.zeros(size, bool)
        held[permute(np.arange(count), size, self.split_seed)] = True
        return held if self.subset == "validation" else ~held

    def _counts(self, entry: Entry, cache: Cache) -> np.ndarray:
        """Returns how often each of the entry's words occurs in the subset."""

        def count(writer: Writer) -> dict[str, Any]:
            ids, starts, chosen = entry.arrays["ids"], entry.arrays["starts"], self._chosen(entry)
            counts = np.zeros(1 + len(entry.arrays["counts"]), np.int64)
            for first in range(0, len(chosen), 4096):
                bounds = starts[first : first + 4097]
                inside = np.repeat(chosen[first : first + 4096], np.diff(bounds))
                np.add.at(counts, ids[bounds[0] : bounds[-1]][inside], 1)
            writer.append("counts", counts[1:])
            return {}

        recipe = ["counts", entry.digest, self.subset, self.held_out, self.split_seed]
        return (cache.get([], recipe, count) if self.subset else entry).arrays["counts"]

    def _entry(self, cache: Cache, tokenizer: Tokenizer, labels: Collection[str]) -> Entry:
        given = TableOptions(**{name: getattr(self, name) for name in vars(TableOptions())})
        if given.separator == "\\t":  # As a shell passes it on.
            given = dataclasses.replace(given, separator="\t")
        readers = open_readers(str(self.path), self.format, self.encoding, given, labels)
        files = [file for reader in readers for file in reader.files()]
        recipe = ["labelled", repr(readers), repr(tokenizer)]
        entry = cache.get(files, recipe, functools.partial(_encode, readers, tokenizer))
        if not len(entry.arrays["labels"]):
            raise DataError(self.path, "holds no examples; give one text and its label per row")
        return entry


def _encode(readers: list[Reader], tokenizer: Tokenizer, writer: Writer) -> dict[str, Any]:
    counter, texts = WordCounter(), SequenceWriter(writer)
    numbers: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    for labels, text in _tokenized(_blocks(readers), tokenizer):
        texts.append(*counter.add_lines(text))
        writer.append("labels", np.array([numbers[label] for label in labels], np.int32))
    counter.write(writer)
    writer.append("names", np.frombuffer("\n".join(numbers).encode(), np.uint8))  # For the digest.
    return {"labels": list(numbers), "formats": [reader.about for reader in readers]}


def _tokenized(
    blocks: Iterator[tuple[list[str], list[str]]], tokenizer: Tokenizer
) -> Iterator[tuple[list[str], bytes]]:
    """Joins each block's texts as lines, and tokenizes them on another core, one block ahead."""

    def spaced(labels: list[str], texts: list[str]) -> tuple[list[str], bytes]:
        return labels, tokenizer.spaced_lines(texts)

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(spaced, *next(blocks))
        for block in blocks:
            ready, pending = pending, pool.submit(spaced, *block)
            yield ready.result()
        yield pending.result()


def _blocks(readers: list[Reader]) -> Iterator[tuple[list[str], list[str]]]:
    """Yields about a megabyte at a time of clean labels, and of texts without line feeds."""
    labels, texts, size = list[str](), list[str](), 0
    options = dict[str, Any](unit=" texts", unit_scale=True, leave=False, disable=None, delay=1)
    with tqdm(desc="reading", **options) as bar:
        for reader in readers:
            for place, label, text in reader.examples():
                label = " ".join(label.split())
                if not 0 < len(label) <= MAX_LABEL_LENGTH:
                    where = f"{reader.path}:{place}" if isinstance(place, int) else place
                    problem = f"the label is {show(label)}; give 1 to {MAX_LABEL_LENGTH} characters"
                    raise DataError(where, problem)
                labels.append(label if label.isascii() else label.encode(errors="replace").decode())
                texts.append(text.replace("\n", " "))
                if (size := size + len(text) + 1) > BLOCK:
                    yield labels, texts
                    bar.update(len(texts))
                    labels, texts, size = [], [], 0
    yield labels, texts
