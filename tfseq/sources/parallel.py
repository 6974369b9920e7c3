"""Sentences with their translations."""

import dataclasses
import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, Line
from tfseq.core.logs import log
from tfseq.core.options import Count, Positive, Size, parameters
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, SequenceWriter, WordCounter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.checks import Alignment
from tfseq.formats.files import find_files
from tfseq.formats.pairs import (
    MAX_SENTENCE_BYTES,
    PairReader,
    aligned_reader,
    pair_role,
    table_reader,
)
from tfseq.formats.table import Column, Separator
from tfseq.formats.text import Encoding, TextFile
from tfseq.formats.unicode import HAN, UNSPACED, share_of
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.translation import END_ID, Translation
from tfseq.sources.base import OptionRoles, Source, Start, register_source
from tfseq.sources.split import Part, Split, sentence_fingerprints
from tfseq.sources.text_files import CheckedSource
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
@dataclasses.dataclass(eq=False, kw_only=True)
class ParallelText(Split, CheckedSource):
    """Both sides end with id 0. Training drops pairs that have an empty side."""

    task = "translator"
    units = dict.fromkeys(_KEYS, ("word", "subword"))
    path_options = ("source", "target", "path")
    option_roles = OptionRoles(
        inherited=("bleu_tokenizer", "columns", "encoding", "allow"),
        file_format=("separator", "header"),
        training=("subwords", "joint", "lowercase", "vocabulary"),
        reading=("encoding", "separator"),
        location=("source", "target", "path"),
        batching=("bleu_tokenizer",),
    )
    object_keys = ("source", "target")
    most_held_out = 2000  # Each evaluation translates them all.

    source: str | None = None  # source and target: Files or globs with a sentence per line.
    target: str | None = None
    path: str | None = None  # Tables, in place of those two.
    columns: list[Column] | None = None  # Their source and target. None detects it, as below.
    separator: Separator | None = None
    header: bool | None = None
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    subwords: Size | None = None  # The pieces to learn for each vocabulary. None keeps whole words.
    joint: bool | None = None  # Whether both sides share one vocabulary.
    lowercase: bool | None = None  # Lowers the case of both sides, references included.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits, for whole words.
    bleu_tokenizer: Literal["13a", "intl", "char", "zh", "none"] | None = None  # By the script.

    @property
    def place(self) -> str:
        return str(self.path or self.source)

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
        for_tables = (self.columns and batching.training) or self.separator
        if not self.path and (for_tables or self.header is not None):
            raise ConfigError(
                f"{key}.path", "is missing, but `columns`, `separator` or `header` is set"
            )
        if self.path and (self.source or self.target):
            raise ConfigError(f"{key}.path", "clashes with source and target; set either to None")
        for option in ("source", "target"):
            if not self.path and not getattr(self, option):
                raise ConfigError(f"{key}.{option}", "is missing; give both files, or a TSV `path`")

    def options_for_file(self, path: str) -> dict[str, Any]:
        return super().options_for_file(path) | {"source": None, "target": None}

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        kept = {key: x for key, x in options.items() if key in parameters(ParallelText)}
        table = {"class": "ParallelText", "source": None, "target": None}
        return super().object_options(kept, path) | table

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        known = start.vocabularies
        if all(key in known and known[key].end_id == END_ID for key in _KEYS):
            vocabularies = {key: known[key] for key in _KEYS}
        else:
            vocabularies = self._own_vocabularies(cache)
        input_format = InputFormat()
        if names := list(self.readers(())[0].names):
            column_names = {"text": names[:1], "both": names}
            input_format = InputFormat(column_names=column_names, column_options=self.columns)
        return Translation(vocabularies=vocabularies, input_format=input_format)

    def _own_vocabularies(self, cache: Cache) -> Vocabularies:
        tokenizer = Tokenizer.of("spelling", bool(self.lowercase))
        entry = self.entry(cache, tokenizer, self.readers(()))
        part = self._part(entry, cache, Batching("train", training=True))

        def build(*keys: str) -> Vocabulary:
            counts = np.sum([_word_counts(entry, part, key, cache) for key in keys], 0)
            if not self.subwords:
                limits = WordLimits.from_options(self.vocabulary)
                words = words_of(entry)
                return WordVocabulary.build(limits, lambda: (words, counts), tokenizer)

            def learn(writer: Writer) -> dict[str, Any]:
                log.info("learning %s subwords", f"{self.subwords:,}")
                used = {w: int(n) for w, n in zip(words_of(entry), counts, strict=True) if n}
                learned = SubwordVocabulary.learn(used, self.subwords or 0, tokenizer)
                return learned.to_json()

            recipe = [
                "learned subwords",
                entry.digest + part.suffix,
                keys,
                self.subwords,
                repr(tokenizer),
            ]
            return Vocabulary.from_json(cache.get([], recipe, learn).facts)

        return dict.fromkeys(_KEYS, build(*_KEYS)) if self.joint else {k: build(k) for k in _KEYS}

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        vocabularies = preprocessor.vocabularies
        checks = self.checks(batching.key)
        is_other_file = not batching.training and not self.subset
        trained_names = []
        if is_other_file and preprocessor.input_format.column_options == self.columns:
            trained_names = preprocessor.input_format.names_of("both")
        readers = self.readers(trained_names)
        entry = self.entry(cache, vocabularies["classes"].tokenizer, readers)
        if batching.training or is_other_file:
            checks.pairs(entry.facts["alignment"])
        part = self._part(entry, cache, batching)
        sides = {key: _encoded(entry, key, preprocessor, cache) for key in _KEYS}

        def make(chosen: np.ndarray) -> Batch:
            padded = {key: side.padded(chosen) for key, side in sides.items()}
            return Batch(*({key: pair[n] for key, pair in padded.items()} for n in (0, 1)))

        def lengths() -> np.ndarray:
            sizes = [np.diff(side.starts) for side in sides.values()]
            is_dropped = batching.training & (np.minimum(*sizes) == 1)
            return part.lengths(np.where(is_dropped, -1, np.maximum(*sizes)))

        digest = f"{entry.digest}:{preprocessor.digest()}:{batching.training}{part.suffix}"
        dataset = SentencePairs(lengths, make, digest, batching, cache)
        dataset.read_fingerprints = lambda: _source_fingerprints(entry, cache)
        checks.too_long(dataset.skipped, dataset.examples)
        dataset.words, dataset.formats = words_of(entry), [reader.about for reader in readers]
        dataset.bleu_tokenizer = self.bleu_tokenizer or entry.facts["bleu"]
        dataset.targets = Sequences(entry.arrays["classes"], entry.arrays["classes starts"])
        dataset.description = f"{dataset.examples:,} pairs{part.note}"
        if batching.training:
            sizes = " and ".join(f"{len(vocabularies[key]):,}" for key in _KEYS)
            empty = f"{entry.facts['one_sided']:,} with an empty side"
            long = f"{dataset.skipped:,} over max_seq_length"
            dataset.description += f"; dropped {empty} and {long}; {sizes} symbols"
        elif (unknown := vocabularies["data"].unknown_id) is not None:
            outside = 0
            total = -dataset.examples  # The sentence ends are no words.
            for ids in part.blocks(sides["data"].values, sides["data"].starts):
                outside += int(np.count_nonzero(ids == unknown))
                total += len(ids)
            dataset.description += f"; unknown-word rate {outside / max(1, total):.2%}"
            checks.unknown_words(outside, total)
        if not batching.training:
            dataset.description += f"; BLEU's tokenizer is {dataset.bleu_tokenizer}"
        return dataset

    def _part(self, entry: Entry, cache: Cache, batching: Batching) -> Part:
        """Only pairs with both sides are split, since training drops the others."""
        if not self.subset:
            return Part.whole(entry.facts["pairs"])
        sources, targets = (np.diff(entry.arrays[f"{key} starts"]) for key in _KEYS)
        chosen = (sources > 0) & (targets > 0)
        inputs = _source_fingerprints(entry, cache)[chosen]
        part = self.part(len(inputs), lambda: inputs, self.place, batching)
        chosen[chosen.nonzero()] = part.chosen
        return Part.of(chosen, part.note)

    def readers(self, trained: Sequence[str]) -> list[PairReader]:
        """`trained` are the names of the training data's two columns."""
        if self.path:
            files, role = find_files(self.path), pair_role(self.columns, trained)
            opened = (TextFile(file, self.encoding) for file in files)
            return [table_reader(file, role, self.separator, self.header) for file in opened]
        sources, targets = (find_files(str(pattern)) for pattern in (self.source, self.target))
        if len(sources) != len(targets):
            problem = f"names {len(sources)} files, but {self.target} names {len(targets)}"
            raise DataError(self.place, f"{problem}; they must pair up in name order")
        return [aligned_reader(*pair, self.encoding) for pair in zip(sources, targets, strict=True)]

    def entry(self, cache: Cache, tokenizer: Tokenizer, readers: list[PairReader]) -> Entry:
        files = [file for reader in readers for file in reader.files]
        recipe = [[x.about for x in readers], self.encoding, self.header, repr(tokenizer)]
        doubts = self.header is None and bool(self.path)
        entry = cache.get(files, recipe, lambda writer: _count(readers, tokenizer, doubts, writer))
        if entry.facts["pairs"] == entry.facts["one_sided"]:
            raise DataError(self.place, "holds no sentence pairs; check the files")
        return entry


def _source_fingerprints(entry: Entry, cache: Cache) -> np.ndarray:
    return sentence_fingerprints(entry, cache, "data", "data starts").fingerprints


def _word_counts(entry: Entry, part: Part, key: str, cache: Cache) -> np.ndarray:
    return part.word_counts(entry, cache, (key, f"{key} starts", f"{key} counts"))


def _count(readers: list[PairReader], tokenizer: Tokenizer, doubts: bool, writer: Writer) -> Any:
    """Stores each side as word numbers, with their starts and counts.

    With `doubts`, a first pair may be a header.
    """
    counter, alignment, facts = WordCounter(), Alignment(), dict[str, Any](pairs=0, one_sided=0)
    sides = {key: SequenceWriter(writer, key, f"{key} starts") for key in _KEYS}
    counts = {key: np.zeros(1, np.int64) for key in _KEYS}
    tokenizers = Tokenizer.of("whitespace", tokenizer.lowercase, tokenizer.normalize), tokenizer
    for reader in readers:
        pairs, last = _filled(reader), None
        while block := list(itertools.islice(pairs, _BLOCK)):
            places, *texts = zip(*block, strict=True)
            alignment.add(places, texts, first=doubts and not reader.names and last is None)
            facts.setdefault("bleu", _bleu_tokenizer(texts[1][:200]))
            empty, last = np.zeros(len(block), bool), block[-1]
            for key, own, side in zip(_KEYS, tokenizers, texts, strict=True):
                ids, lengths = counter.add_lines(own.spaced_lines(side))
                sides[key].append(ids, lengths)
                empty |= lengths == 0
                if len(counts[key]) <= len(counter):
                    counts[key] = np.pad(counts[key], (0, len(counter)))
                np.add.at(counts[key], ids, 1)
            facts.update(
                pairs=facts["pairs"] + len(block), one_sided=facts["one_sided"] + int(empty.sum())
            )
        if last and reader.files[1:] and not all(map(str.strip, last[1:])):
            alignment.note_blank_end(last[0])
    counter.write(writer)
    for key in _KEYS:
        writer.append(f"{key} counts", np.pad(counts[key], (0, len(counter)))[1 : len(counter) + 1])
    return {**facts, "alignment": alignment.found}


def _filled(reader: PairReader) -> Iterator[tuple[tuple[object, int], str, str]]:
    """Yields the place and both sides of each pair that is not blank."""
    path = next(iter(reader.files), "")
    for line, (source, target) in reader.pairs():
        if (size := max(len(source.encode()), len(target.encode()))) > MAX_SENTENCE_BYTES:
            problem = f"a side has {size:,} bytes, and the limit is {MAX_SENTENCE_BYTES:,}"
            raise DataError(Line(path, line), f"{problem}; give one sentence per line")
        if source.strip() or target.strip():
            yield (path, line), source.replace("\n", " "), target.replace("\n", " ")


def _bleu_tokenizer(references: Sequence[str]) -> str:
    """The usual one would take a sentence without spaces as one word."""
    if share_of(UNSPACED, references) < 0.3:
        return "13a"
    return "zh" if share_of(HAN, references) > 0.9 * share_of(UNSPACED, references) else "char"


def _encoded(entry: Entry, key: str, preprocessor: Any, cache: Cache) -> Sequences:
    """Returns one side in the vocabulary's ids. Each distinct word is split once."""

    def encode(writer: Writer) -> dict[str, Any]:
        counted = zip(words_of(entry), entry.arrays[f"{key} counts"], strict=True)
        words, size = [word if count else b"" for word, count in counted], 0  # Just this side's.
        # Number 0 stands for the sentence end.
        parts, lengths = [np.array([END_ID], np.int32)], [np.ones(1, np.int64)]
        for first in range(0, len(words), _BLOCK):
            ragged = preprocessor.symbols_of(key, tf.constant(words[first : first + _BLOCK]))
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

    arrays = cache.get([], ["side", entry.digest, key, preprocessor.digest()], encode).arrays
    return Sequences(arrays["ids"], arrays["starts"])


_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")


@register_source("ReversedDigits")
@dataclasses.dataclass(eq=False, kw_only=True)
class ReversedDigits(ParallelText):
    """Up to ten random digits, and their names in reverse: "3 1 4" -> "four one three"."""

    pairs: Positive
    seed: Count = 0
    source: str | None = dataclasses.field(default=None, init=False)
    target: str | None = dataclasses.field(default=None, init=False)
    path: str | None = dataclasses.field(default="generated digits", init=False)

    def with_file(self, path: str) -> Source:
        return ParallelText(path=path)

    def readers(self, trained: Sequence[str]) -> list[PairReader]:
        return [PairReader([], f"{self.pairs:,} generated pairs, seed {self.seed}", self._pairs)]

    def _pairs(self) -> Iterator[tuple[int, Sequence[str]]]:
        rng = random.Random(self.seed)
        for number in range(self.pairs):
            digits = rng.choices(range(10), k=rng.randint(1, 10))
            yield number, (" ".join(map(str, digits)), " ".join(_DIGITS[d] for d in digits[::-1]))
