"""Texts with one label each."""

import dataclasses
import functools
from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, SequenceWriter, WordCounter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.errors import ConfigError, DataError, show
from tfseq.formats.detect.header import LABEL, TEXT
from tfseq.formats.files import BLOCK
from tfseq.formats.labelled import Format, Reader, ReadingOptions, open_readers
from tfseq.formats.table import Column, Role, Separator
from tfseq.formats.text import Encoding
from tfseq.logs import log
from tfseq.options import Count, Rate
from tfseq.seeds import permute
from tfseq.sources.base import Datasets, Source, register_source
from tfseq.sources.checks import Allow, Checks
from tfseq.structs import Batch, Field
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

MAX_LABEL_LENGTH = 1000


@register_source("LabelledText")
@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledText(Source):
    """Where an option for reading is None, it is detected."""

    task = "classifier"
    units = {"data": ("word",), "classes": ("label",)}
    path_options = ("path", "vocabulary.file")
    inherited_options = ("text_column", "label_column")
    shared_options = ("encoding", "allow", "format", "separator", "header")
    training_options = ("tokenizer", "lowercase", "vocabulary")
    reading_options = ("encoding", "separator")
    object_keys = ("text", "label")

    path: str | None = None  # A file, a glob, or a folder with a folder per class.
    format: Format | None = None
    separator: Separator | None = None
    header: bool | None = None
    text_column: Column | list[Column] | None = None
    label_column: Column | None = None
    labels: Literal["single"] = "single"  # What a text has.
    allow: Allow = None  # The checks to pass over.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    tokenizer: Literal["whitespace", "words", "characters"] | None = None
    lowercase: bool | None = None
    vocabulary: dict[str, Any] | None = None
    held_out: Rate = 0.1  # The share of the training data that becomes dev, if dev has no path.
    split_seed: Count = 0  # Chooses that share.
    subset: Literal["training", "validation"] | None = None  # The part of `path`; None is all.

    @classmethod
    def complete(cls, datasets: Datasets, edition: int) -> Datasets:
        datasets, train = super().complete(datasets, edition), datasets["train"]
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

    def all_of(self, path: str) -> dict[str, Any]:
        return {"path": path, "subset": None}

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        tokenizer = Tokenizer(self.tokenizer or "words", bool(self.lowercase), self.edition)
        if words := given.get("data"):
            tokenizer = words.tokenizer or Tokenizer("whitespace")
        entry, readers = self._entry(cache, tokenizer, (), {})
        found, merge = entry.facts["labels"], self.edition > 1
        classes = LabelVocabulary.build(found, given.get("classes"), self.path, merge)
        classes.columns = readers[0].columns() if merge else {}
        classes.columns |= {"set": [self.text_column, self.label_column]} if classes.columns else {}
        if not words:
            limits, counts = WordLimits.from_options(self.vocabulary), self._counts(entry, cache)
            words = WordVocabulary.build(
                limits, lambda: (words_of(entry), counts), self.encoding, tokenizer
            )
        return {"data": words, "classes": classes}

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        words, labels = vocabularies["data"], vocabularies["classes"]
        tokenizer = words.tokenizer or Tokenizer("whitespace")
        is_own = batching.training or self.subset
        known, columns = ((), {}) if is_own else (set(labels.names()), labels.columns)
        entry, readers = self._entry(cache, tokenizer, known, columns)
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
        counts, checks = self._counts(entry, cache), self.checks(batching)
        outside, total = counts[table[1:] == words.unknown_id].sum(), max(1, counts.sum())
        dataset.formats = [reader.about for reader in readers]
        dataset.describe("texts", f"; unknown-word rate {outside / total:.2%}")
        tally = entry.facts["labels"]
        ids = labels.lookup(map(str.encode, tally))
        if batching.training:
            dataset.description += f"; {len(words):,} words, {len(labels):,} classes"
            checks.texts(texts.starts)
            self._check_labels(checks, entry.facts, readers)
        elif self.subset:
            dataset.description += "; held out from the training data"
        else:
            checks.unseen_labels(tally, ids, labels.names())
        checks.unknown_words(outside, total)
        if self.subset:
            own = np.bincount(entry.arrays["labels"][self._chosen(entry)], minlength=len(tally))
            tally = dict(zip(tally, own.tolist(), strict=True))
        classes = dataset.number_labels(ids, tally, "texts")
        return dataset

    def _check_labels(
        self, checks: Checks, facts: Mapping[str, Any], readers: list[Reader]
    ) -> None:
        tally = facts["labels"]
        for reader in (reader for reader in readers if reader.doubt):
            checks.report("columns", str(reader.doubt), place=reader.path)
        if readers[0].kind == "folders":
            checks.folders(tally)
        checks.classes(tally, facts["places"], named=self.label_column is not None)
        if facts["repeated"]:
            problem = f"{facts['repeated']:,} further labels of a line are examples of their own"
            log.warning("%s: %s, so accuracy cannot reach 1", self.path, problem)
        for reader, rows in zip(readers, facts["edges"], strict=True):
            for number, row in enumerate(rows if reader.kind != "folders" else ()):
                first = number == 0 and reader.kind == "bare table"
                if not first or self.header is None:
                    checks.edge(tally, row, first, facts["size"] / sum(tally.values()))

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

    def _entry(
        self,
        cache: Cache,
        tokenizer: Tokenizer,
        labels: Collection[str],
        columns: Mapping[str, Any],
    ) -> tuple[Entry, list[Reader]]:
        """`labels` and `columns` are those of the training data, if this is other data."""
        if columns.get("set") != [self.text_column, self.label_column]:
            columns = {}
        text = Role("text_column", self.text_column, TEXT, columns.get("text", ()))
        label = Role("label_column", self.label_column, LABEL, columns.get("label", ()))
        given = ReadingOptions(self.format, self.encoding, self.separator, self.header, text, label)
        readers = open_readers(str(self.path), given, labels)
        files = [file for reader in readers for file in reader.files()]
        recipe = ["labelled", repr(readers), repr(tokenizer)]
        entry = cache.get(files, recipe, functools.partial(_encode, readers, tokenizer))
        if not len(entry.arrays["labels"]):
            raise DataError(self.path, "holds no examples; give one text and its label per row")
        return entry, readers


def _encode(readers: list[Reader], tokenizer: Tokenizer, writer: Writer) -> dict[str, Any]:
    counter, texts, facts = WordCounter(), SequenceWriter(writer), dict[str, Any]()
    classes = WordCounter()
    for labels, text in _tokenized(_blocks(readers, facts), tokenizer):
        texts.append(*counter.add_lines(text))
        writer.append("labels", classes.add_words(labels) - 1)
    counter.write(writer)
    return {**facts, "labels": classes.write_labels(writer)}


Block = tuple[list[bytes], list[str]]  # Labels and texts.


def _tokenized(
    blocks: Iterator[Block], tokenizer: Tokenizer
) -> Iterator[tuple[list[bytes], bytes]]:
    """Joins each block's texts as lines, and tokenizes them on another core, one block ahead."""

    def spaced(labels: list[bytes], texts: list[str]) -> tuple[list[bytes], bytes]:
        return labels, tokenizer.spaced_lines(texts)

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(spaced, *next(blocks))
        for block in blocks:
            ready, pending = pending, pool.submit(spaced, *block)
            yield ready.result()
        yield pending.result()


def _blocks(readers: list[Reader], facts: dict[str, Any]) -> Iterator[Block]:
    """Yields about a megabyte at a time of clean labels, and of texts without line feeds.

    `facts` receives where each label first stands, and each file's first and last example.
    """
    labels, texts, size, clean = list[bytes](), list[str](), 0, dict[str, bytes]()
    facts.update(places={}, edges=[], repeated=0, size=0)

    def described(line: object, label: str, text: str) -> list[str]:
        place, name = (
            f"{reader.path}:{line}" if isinstance(line, int) else str(line),
            " ".join(label.split()),
        )
        if not 0 < len(name) <= MAX_LABEL_LENGTH:
            raise DataError(
                place, f"the label is {show(name)}; give 1 to {MAX_LABEL_LENGTH} characters"
            )
        return [place, text[:100].strip(), name.encode(errors="replace").decode()]

    options = dict[str, Any](unit=" texts", unit_scale=True, leave=False, disable=None, delay=1)
    with tqdm(desc="reading", **options) as bar:
        for reader in readers:
            edges, before = list[list[str]](), None
            for line, label, text in reader.examples():
                if label not in clean or before is None:
                    place, _, name = row = described(line, label, text)
                    clean[label], edges = name.encode(), edges or [row]
                    facts["places"].setdefault(name, place)
                if line == before and reader.kind == "fasttext":
                    facts["repeated"] += 1
                before = line
                labels.append(clean[label])
                texts.append(text.replace("\n", " "))
                if (size := size + len(text) + 1) > BLOCK:
                    facts["size"] += size
                    yield labels, texts
                    bar.update(len(texts))
                    labels, texts, size = [], [], 0
            facts["edges"].append([*edges, described(line, label, text)] if edges else [])
    facts["size"] += size
    yield labels, texts
