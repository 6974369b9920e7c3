"""Sentences with their translations."""

import collections
import dataclasses
import itertools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, SequenceWriter, WordCounter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.errors import ConfigError, DataError
from tfseq.formats.files import find_files
from tfseq.formats.pairs import MAX_SENTENCE_BYTES, Pairs, aligned_pairs, table_pairs
from tfseq.formats.text import Encoding
from tfseq.logs import log
from tfseq.options import Count, Positive, Size
from tfseq.sources.base import Source, register_source
from tfseq.structs import Batch, Field
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.subwords import SubwordVocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_KEYS = ("data", "classes")
_BLOCK = 4096  # Sentences, or distinct words, that are encoded at a time.


class SentencePairs(Buckets):
    """Buckets that also know their references."""

    words: list[bytes]  # The words of `entry`, from number 1.
    targets: Sequences  # The word numbers of each target.
    bleu_tokenizer: str  # sacreBLEU's name for it.

    def references(self, index: int) -> list[str]:
        """Returns the target texts of a batch of the first epoch."""
        rows = zip(*self.targets.padded(self.chosen(0, index)), strict=True)
        return [b" ".join(self.words[n - 1] for n in ids[:size]).decode() for ids, size in rows]


@register_source("ParallelText")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ParallelText(Source):
    """Both sides end with id 0. Training drops pairs that have an empty side."""

    task = "translator"
    units = dict.fromkeys(_KEYS, ("word", "subword"))
    path_options = ("source", "target", "path")
    inherited_options = ("bleu_tokenizer", "columns")
    training_options = ("subwords", "joint", "lowercase", "vocabulary")
    reading_options = ("encoding",)

    source: str | None = None  # source and target: Files or globs with a sentence per line.
    target: str | None = None
    path: str | None = None  # TSV files, in place of those two.
    columns: list[Count] | None = None  # The TSV's source and target, from 0.
    header: bool | None = None  # Whether the TSV has one. None detects the usual ones.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    subwords: Size | None = None  # The pieces to learn for each vocabulary. None keeps whole words.
    joint: bool | None = None  # Whether both sides share one vocabulary.
    lowercase: bool | None = None  # Lowers the case of both sides, references included.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits, for whole words.
    bleu_tokenizer: Literal["13a", "intl", "char", "zh", "none"] = "13a"

    def fields(self) -> dict[str, Field]:
        return {key: Field("int32", key) for key in _KEYS}

    def check(self, batching: Batching, carries_state: bool) -> None:
        key = batching.key
        super().check(batching, carries_state)
        if self.subwords and self.vocabulary:
            raise ConfigError(f"{key}.vocabulary", "is for whole words; set subwords to None")
        if WordLimits.from_options(self.vocabulary).file:
            raise ConfigError(f"{key}.vocabulary.file", "is unsupported for translation; remove it")
        if self.columns is not None and len(set(self.columns)) != 2 or len(self.columns or ()) > 2:
            raise ConfigError(f"{key}.columns", f"expected [source, target], got {self.columns}")
        if not self.path and ((self.columns and batching.training) or self.header is not None):
            raise ConfigError(f"{key}.path", "is missing, but `columns` or `header` is set")
        if self.path and (self.source or self.target):
            raise ConfigError(f"{key}.path", "clashes with source and target; set either to None")
        for option in ("source", "target"):
            if not self.path and not getattr(self, option):
                raise ConfigError(f"{key}.{option}", "is missing; give both files, or a TSV `path`")

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        if all(key in given and given[key].tokenizer for key in _KEYS):
            return {key: given[key] for key in _KEYS}
        tokenizer = Tokenizer("whitespace", bool(self.lowercase))
        entry = self.entry(cache, tokenizer)

        def build(*keys: str) -> Vocabulary:
            counts = np.sum([entry.arrays[f"{key} counts"] for key in keys], 0)
            if not self.subwords:
                limits = WordLimits.from_options(self.vocabulary)
                words = words_of(entry)
                return WordVocabulary.build(limits, lambda: (words, counts), "", tokenizer)

            def learn(writer: Writer) -> dict[str, Any]:
                log.info("learning %s subwords", f"{self.subwords:,}")
                used = {w: int(n) for w, n in zip(words_of(entry), counts, strict=True) if n}
                learned = SubwordVocabulary.learn(used, self.subwords or 0, tokenizer.lowercase)
                return learned.to_json()

            recipe = ["subwords", entry.digest, keys, self.subwords, tokenizer.lowercase]
            return Vocabulary.from_json(cache.get([], recipe, learn).facts)

        return dict.fromkeys(_KEYS, build(*_KEYS)) if self.joint else {k: build(k) for k in _KEYS}

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        entry = self.entry(cache, vocabularies["classes"].tokenizer or Tokenizer("whitespace"))
        sides = {key: _encoded(entry, key, vocabularies[key], cache) for key in _KEYS}

        def make(chosen: np.ndarray) -> Batch:
            padded = {key: side.padded(chosen) for key, side in sides.items()}
            return Batch(*({key: pair[n] for key, pair in padded.items()} for n in (0, 1)))

        def lengths() -> np.ndarray:
            sizes = [np.diff(side.starts) for side in sides.values()]
            return np.where(batching.training & (np.minimum(*sizes) == 1), -1, np.maximum(*sizes))

        digests = [entry.digest, *(vocabulary.digest() for vocabulary in vocabularies.values())]
        digest = ":".join([*digests, str(batching.training)])
        dataset = SentencePairs(lengths, make, digest, batching, cache)
        dataset.words, dataset.bleu_tokenizer = words_of(entry), self.bleu_tokenizer
        dataset.targets = Sequences(entry.arrays["classes"], entry.arrays["classes starts"])
        dataset.description = f"{dataset.examples:,} pairs"
        if batching.training:
            sizes = " and ".join(f"{len(vocabularies[key]):,}" for key in _KEYS)
            empty = f"{entry.facts['one_sided']:,} with an empty side"
            long = f"{dataset.skipped:,} over max_seq_length"
            dataset.description += f"; dropped {empty} and {long}; {sizes} symbols"
        return dataset

    def entry(self, cache: Cache, tokenizer: Tokenizer) -> Entry:
        if self.path:
            files = find_files(self.path)
            readers = ((f, table_pairs(f, self.encoding, self.columns, self.header)) for f in files)
        else:
            sources, targets = (find_files(str(pattern)) for pattern in (self.source, self.target))
            if len(sources) != len(targets):
                problem = f"names {len(sources)} files, but {self.target} names {len(targets)}"
                raise DataError(self.source, f"{problem}; they must pair up in name order")
            files, both = sources + targets, zip(sources, targets, strict=True)
            readers = ((a, aligned_pairs(a, b, self.encoding)) for a, b in both)
        recipe = [bool(self.path), self.encoding, self.columns, self.header, repr(tokenizer)]
        entry = cache.get(files, recipe, lambda writer: count_pairs(readers, tokenizer, writer))
        if entry.facts["pairs"] == entry.facts["one_sided"]:
            raise DataError(self.path or self.source, "holds no sentence pairs; check the files")
        return entry


def count_pairs(readers: Iterator[tuple[Path, Pairs]], tokenizer: Tokenizer, writer: Writer) -> Any:
    """Stores each side as word numbers, with their starts and counts."""
    counter, facts = WordCounter(), collections.Counter[str]()
    sides = {key: SequenceWriter(writer, key, f"{key} starts") for key in _KEYS}
    counts = {key: np.zeros(1, np.int64) for key in _KEYS}
    pairs = (_checked(path, *pair) for path, found in readers for pair in found)
    filled = (pair for pair in pairs if pair[0].strip() or pair[1].strip())
    while block := list(itertools.islice(filled, _BLOCK)):
        empty = np.zeros(len(block), bool)
        for key, texts in zip(_KEYS, zip(*block, strict=True), strict=True):
            ids, lengths = counter.add_lines(tokenizer.spaced_lines(texts))
            sides[key].append(ids, lengths)
            empty |= lengths == 0
            if len(counts[key]) <= len(counter):
                counts[key] = np.pad(counts[key], (0, len(counter)))
            np.add.at(counts[key], ids, 1)
        facts.update(pairs=len(block), one_sided=int(empty.sum()))
    counter.write(writer)
    for key in _KEYS:
        writer.append(f"{key} counts", np.pad(counts[key], (0, len(counter)))[1 : len(counter) + 1])
    return {name: facts[name] for name in ("pairs", "one_sided")}


def _checked(path: Path, line: int, *texts: str) -> list[str]:
    if (size := max(len(text.encode()) for text in texts)) > MAX_SENTENCE_BYTES:
        problem = f"a side has {size:,} bytes, and the limit is {MAX_SENTENCE_BYTES:,}"
        raise DataError(f"{path}:{line}", f"{problem}; give one sentence per line")
    return [text.replace("\n", " ") for text in texts]


def _encoded(entry: Entry, key: str, vocabulary: Vocabulary, cache: Cache) -> Sequences:
    """Returns one side in the vocabulary's ids. Each distinct word is split once."""

    def encode(writer: Writer) -> dict[str, Any]:
        counted = zip(words_of(entry), entry.arrays[f"{key} counts"], strict=True)
        words, size = [word if count else b"" for word, count in counted], 0  # Just this side's.
        # Number 0 stands for the sentence end.
        parts, lengths = [np.zeros(1, np.int32)], [np.ones(1, np.int64)]
        for first in range(0, len(words), _BLOCK):
            ragged = vocabulary.encode(tf.constant(words[first : first + _BLOCK]))
            parts.append(ragged.values.numpy())
            lengths.append(ragged.row_lengths().numpy())
        pieces, counts = np.concatenate(parts), np.concatenate(lengths)
        offsets, starts = np.cumsum(counts) - counts, entry.arrays[f"{key} starts"]
        writer.append("starts", np.zeros(1, np.int64))
        for first in range(0, len(starts) - 1, _BLOCK):
            bounds = starts[first : first + _BLOCK + 1]
            stored = entry.arrays[key][bounds[0] : bounds[-1]]
            numbers = np.insert(stored, bounds[1:] - bounds[0], 0)
            ends = np.cumsum(counts[numbers])
            shifts = np.repeat(offsets[numbers] - (ends - counts[numbers]), counts[numbers])
            writer.append("ids", pieces[shifts + np.arange(ends[-1])])
            writer.append("starts", size + ends[numbers == 0])
            size += ends[-1]
        return {}

    arrays = cache.get([], ["side", entry.digest, key, vocabulary.digest()], encode).arrays
    return Sequences(arrays["ids"], arrays["starts"])


_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@register_source("ReversedDigits")
@dataclasses.dataclass(frozen=True, kw_only=True)
class ReversedDigits(ParallelText):
    """Up to ten random digits, and their names in reverse: "3 1 4" -> "four one three"."""

    pairs: Positive
    seed: Count = 0
    source: str | None = dataclasses.field(default=None, init=False)
    target: str | None = dataclasses.field(default=None, init=False)
    path: str | None = dataclasses.field(default="generated digits", init=False)

    def with_file(self, path: str) -> Source:
        return ParallelText(path=path)

    def entry(self, cache: Cache, tokenizer: Tokenizer) -> Entry:
        readers = iter([(Path(), self._pairs())])
        recipe = ["digits", self.pairs, self.seed]
        return cache.get([], recipe, lambda writer: count_pairs(readers, tokenizer, writer))

    def _pairs(self) -> Iterator[tuple[int, str, str]]:
        rng = random.Random(self.seed)
        for number in range(self.pairs):
            digits = rng.choices(range(10), k=rng.randint(1, 10))
            yield number, " ".join(map(str, digits)), " ".join(_DIGITS[d] for d in digits[::-1])
