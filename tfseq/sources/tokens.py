"""Sentences of tokens, each as a word of the vocabulary and as its bytes, and their tags."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, SequenceWriter, WordCounter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.holdout import Labels
from tfseq.formats.checks import Allow, Checks
from tfseq.formats.conll import ColumnOptions, Layout, read_sentences
from tfseq.formats.files import find_files
from tfseq.formats.text import Encoding, TextFile
from tfseq.formats.token_files import open_tagged
from tfseq.sources.base import register_source
from tfseq.sources.split import Part, Split, Splittable, sentence_fingerprints
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.closed import ByteVocabulary, LabelVocabulary, TagVocabulary
from tfseq.vocab.splitting import learn_rules
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import SPELLING, WordLimits, WordVocabulary, encode_tokens

_BLOCK = 1 << 16  # Tokens, or distinct words, that are encoded at a time.
_STUDIED = 300_000  # About this many tokens show how raw text is to be split.
Sentence = tuple[list[bytes], list[bytes]]  # Words and labels.


def write_sentences(sentences: Iterable[Sentence], writer: Writer) -> dict[str, Any]:
    """Stores (words, labels) as numbers, and returns the labels with their counts."""
    words, labels, stored = WordCounter(), WordCounter(), SequenceWriter(writer)
    block, size = list[Sentence](), 0

    def flush() -> None:
        ids = words.add_words([word for pair in block for word in pair[0]])
        stored.append(ids, np.array([len(pair[0]) for pair in block], np.int64))
        writer.append("labels", labels.add_words([label for pair in block for label in pair[1]]))
        block.clear()

    for pair in sentences:
        if pair[0]:
            block.append(pair)
        if (size := size + len(pair[0])) > _BLOCK:
            size = 0
            flush()
    flush()
    words.write(writer)
    return {"labels": labels.write_labels(writer)}


class Tokens:
    """What `write_sentences` stored, in a vocabulary's ids. All of it is mapped from the cache."""

    def __init__(self, entry: Entry, part: Part, vocabulary: Vocabulary, cache: Cache) -> None:
        def encode(writer: Writer) -> dict[str, Any]:
            words = itertools.chain([b""], words_of(entry))  # Number 0 is padding.
            for _ in range(0, 1 + len(entry.arrays["counts"]), _BLOCK):
                block = tf.constant(list(itertools.islice(words, _BLOCK)))
                found = {key: x.numpy() for key, x in encode_tokens(vocabulary, block).items()}
                writer.append("data", found["data"])
                writer.append("bytes", found["bytes"].astype(np.uint8))
            return {}

        known = cache.get([], ["tokens", entry.digest, vocabulary.digest()], encode)
        self._ids, self._bytes = known.arrays["data"], known.arrays["bytes"].reshape(-1, SPELLING)
        self.digest = entry.digest + part.suffix
        self.unknown_id = vocabulary.unknown_id
        self._numbers = Sequences(entry.arrays["ids"], entry.arrays["starts"])
        self.starts = entry.arrays["starts"]
        self.part = part
        self.fingerprints = lambda: sentence_fingerprints(entry, cache).fingerprints
        counts = part.word_counts(entry, cache)
        self.size = int(counts.sum())
        self.unknown = int(counts[self._ids[1:] == self.unknown_id].sum()), self.size
        rate = self.unknown[0] / self.size
        self.description = f"{self.size:,} tokens; unknown-word rate {rate:.2%}"

    def lengths(self) -> np.ndarray:
        """Returns the length of every sentence as Buckets wants it."""
        return self.part.lengths(np.diff(self.starts))

    def padded(self, chosen: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Returns "data" [B, T] and "bytes" [B, T, SPELLING] of some sentences, and lengths."""
        numbers, lengths = self._numbers.padded(chosen)
        ids = np.where(numbers > 0, self._ids[numbers], 0)
        return {"data": ids, "bytes": self._bytes[numbers].astype(np.int32)}, lengths

    def inputs(self, chosen: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """Returns the values and the lengths of a batch, without its targets."""
        values, lengths = self.padded(chosen)
        return values, dict.fromkeys(values, lengths)


@dataclasses.dataclass(frozen=True, kw_only=True)
class TokenSource(Split, Splittable):
    """Gives each token as a word in "data", and as its spelling in "bytes"."""

    units = {"data": ("word",)}
    path_options = ("path", "vocabulary.file")
    shared_options = ("encoding", "allow")
    training_options: ClassVar[tuple[str, ...]] = ("lowercase", "vocabulary")

    path: str | None = None  # A file, folder or glob.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    lowercase: bool | None = None  # Looks words up in lower case; their bytes keep it.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits.
    allow: Allow = None  # The checks to pass over.

    def fields(self) -> dict[str, Field]:
        return {"data": Field("int32", "data"), "bytes": Field("int32", "data", (None,))}

    def check(self, batching: Batching, carries_state: bool) -> None:
        if not self.path:
            raise ConfigError(f"{batching.key}.path", "is missing; name a file or folder")
        super().check(batching, carries_state)
        WordLimits.from_options(self.vocabulary)

    def entry(self, cache: Cache) -> Entry:
        """Returns what `write_sentences` stored of the files."""
        raise NotImplementedError

    def sentences_of(self, entry: Entry, cache: Cache, batching: Batching | None = None) -> Part:
        """Returns the sentences of its subset."""
        return self.part(
            len(entry.arrays["starts"]) - 1,
            lambda: sentence_fingerprints(entry, cache).fingerprints,
            self.path,
            batching,
            lambda: _tags_of(entry),
        )

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        return {"data": given.get("data") or self._own_words(cache), "bytes": ByteVocabulary()}

    def _own_words(self, cache: Cache) -> WordVocabulary:
        entry, limits = self.entry(cache), WordLimits.from_options(self.vocabulary)
        tokenizer = Tokenizer("whitespace", bool(self.lowercase), self.tokenizer_edition)
        part = self.sentences_of(entry, cache)

        def count() -> tuple[list[bytes], np.ndarray]:
            folded = tokenizer.folded(tf.constant(words_of(entry))).numpy()
            totals = collections.Counter[bytes]()
            for word, number in zip(folded, part.word_counts(entry, cache).tolist(), strict=True):
                totals[word] += number
            totals.pop(b"", 0)  # It was all invisible marks.
            return list(totals), np.array(list(totals.values()))

        def build() -> WordVocabulary:
            return WordVocabulary.build(limits, count, self.encoding, tokenizer)

        if limits.file:
            return build()
        recipe = ["token vocabulary", entry.digest + part.suffix, repr(limits), repr(tokenizer)]
        return WordVocabulary(**cache.get([], recipe, lambda _: build().arguments()).facts)


@register_source("TaggedText")
@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggedText(TokenSource):
    """CoNLL-U, CoNLL-X or plain columns."""

    task = "tagger"
    units = {"data": ("word",), "classes": ("label",)}
    inherited_options = ("format", "word_column", "label_column")
    reading_options = ("encoding", "word_column", "label_column")
    object_keys = ("tokens", "labels")
    tokens: ClassVar[type[Tokens]] = Tokens

    format: Literal["conllu", "conllx", "columns"] | None = None  # None detects it.
    word_column: int | str | None = None  # A name, or a number from 0.
    label_column: int | str | None = None

    def fields(self) -> dict[str, Field]:
        return {**super().fields(), "classes": Field("int32", "data")}

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        facts = (entry := self.entry(cache)).facts
        found = LabelVocabulary.build(
            facts["labels"], given.get("classes"), self.path, self.edition > 1
        )
        tags = TagVocabulary(found.labels, facts["layouts"][0])
        tags.columns = {"set": [self.word_column, self.label_column]} if self.edition > 1 else {}
        if self.edition > 1:
            learn = functools.partial(_splitting, entry)
            tags.columns |= cache.get([], ["splitting", entry.digest], learn).facts
        return {**super().vocabularies(cache, given), "classes": tags}

    def sentences_of(self, entry: Entry, cache: Cache, batching: Batching | None = None) -> Part:
        try:
            return super().sentences_of(entry, cache, batching)
        except DataError:
            if self.subset == "training":  # A layout that was misread is the likelier cause.
                self._check_tags(self.checks(Batching("train")), entry)
            raise

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        words, labels = vocabularies["data"], vocabularies["classes"]
        inherits = labels.columns.get("set") == [self.word_column, self.label_column]
        is_other_file = not batching.training and not self.subset
        trained = getattr(labels, "layout", None) if inherits and is_other_file else None
        entry, checks = self.entry(cache, trained), self.checks(batching)
        part = self.sentences_of(entry, cache, batching)
        tokens = self.tokens(entry, part, words, cache)
        counts = entry.facts["labels"]
        if self.subset:
            uses = part.count(entry.arrays["labels"], tokens.starts, len(counts))
            counts = dict(zip(counts, uses.tolist(), strict=True))

        def make(chosen: np.ndarray) -> Batch:
            values, lengths = tokens.inputs(chosen)
            values["classes"], lengths["classes"] = tags.padded(chosen)
            return Batch(values, lengths)

        dataset = Buckets(tokens.lengths, make, tokens.digest, batching, cache)
        dataset.formats = [str(Layout(**layout)) for layout in entry.facts["layouts"]]
        dataset.read_fingerprints = tokens.fingerprints
        checks.too_long(dataset.skipped, dataset.examples)
        dataset.describe("sentences", f" of {tokens.description}{part.note}")
        ids = labels.lookup(map(str.encode, counts))
        if batching.training:
            dataset.description += f"; {len(words):,} {words.unit}s, {len(labels):,} labels"
            self._check_tags(checks, entry)
        elif is_other_file:
            checks.unseen_labels(counts, ids, labels.names())
            checks.unknown_words(*tokens.unknown, fatal=False)
        if batching.training or is_other_file:
            if entry.facts["blank"]:
                left_out, place = entry.facts["blank"]
                checks.untagged(left_out, len(part.chosen), place)
            checks.span_notes(entry.facts["notes"], entry.facts["labels"])
        table = np.pad(dataset.number_labels(ids, counts, "tokens"), (1, 0))
        tags = Sequences(entry.arrays["labels"], tokens.starts, table)
        return dataset

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        return {**super().object_options(options, path), "format": None}

    def entry(self, cache: Cache, trained: Layout | None = None) -> Entry:
        """`trained` is the training data's layout, whose names find the columns."""
        files = find_files(str(self.path))
        trained = trained if trained and trained.own_names() else None
        given = ColumnOptions(self.format, self.word_column, self.label_column)
        skips = self.edition > 1 and not self.checks(Batching("")).allows("blank_tags")
        facts: dict[str, Any] = {"layouts": [], "places": {}, "edges": [], "blank": None}
        notes = facts["notes"] = {}

        def sentences(file: Path) -> Iterator[Sentence]:
            layout, lines = open_tagged(TextFile(file, self.encoding), given, trained, notes)
            facts["layouts"].append(vars(layout))
            is_pos = (
                skips
                and layout.numbered
                and "pos" in "".join(layout.names[layout.label or 0 :][:1])
            )
            seen, first = set[bytes](), not (layout.header or layout.records or layout.numbered)
            for found in read_sentences(lines, file, layout, True):
                if not seen.issuperset(found.labels):
                    places = [f"{file}:{found.first + row}" for row in found.rows]
                    places = [str(file)] * len(places) if layout.records else places
                    if is_pos and b"_" in found.labels:
                        count, place = facts["blank"] or (0, places[found.labels.index(b"_")])
                        facts["blank"] = count + 1, place
                        continue
                    for place, label in zip(places, found.labels, strict=True):
                        facts["places"].setdefault(label.decode(), place)
                    if first and not seen:
                        facts["edges"].append(
                            [places[0], found.words[0].decode(), found.labels[0].decode()]
                        )
                    seen.update(found.labels)
                yield found.words, found.labels

        def encode(writer: Writer) -> dict[str, Any]:
            return (
                write_sentences(itertools.chain.from_iterable(map(sentences, files)), writer)
                | facts
            )

        entry = cache.get(files, ["tags", repr(given), repr(trained), self.encoding, skips], encode)
        if not len(entry.arrays["ids"]):
            fix = "give a token and its label per line"
            fix = "all have `_` as a tag, so set `label_column`" if entry.facts["blank"] else fix
            raise DataError(self.path, f"holds no sentences; {fix}")
        return entry

    def _check_tags(self, checks: Checks, entry: Entry) -> None:
        facts = entry.facts
        layout = Layout(**facts["layouts"][0])
        words = entry.arrays["words"][:20_000].tobytes().decode(errors="ignore").split("\n")
        guessed = self.label_column is None and layout.width > 2
        checks.tags(facts["labels"], facts["places"], words, len(entry.arrays["counts"]), guessed)
        checks.sentences(entry.arrays["starts"], 0 if layout.tabs else layout.width)
        for row in facts["edges"]:
            checks.edge(facts["labels"], row, may_be_header=False)


def _tags_of(entry: Entry) -> Labels:
    counts = np.array([0, *entry.facts["labels"].values()])  # Tags are numbered from 1.
    return Labels.of_sequences(entry.arrays["labels"], entry.arrays["starts"], counts)


def _splitting(entry: Entry, _: Writer) -> dict[str, Any]:
    words, ids, starts = words_of(entry), entry.arrays["ids"], entry.arrays["starts"]
    chosen = range(0, len(starts) - 1, 1 + len(ids) // _STUDIED)
    rows = (ids[starts[n] : starts[n + 1]].tolist() for n in chosen)
    return {"splitting": learn_rules([[words[n - 1].decode() for n in row] for row in rows])}
