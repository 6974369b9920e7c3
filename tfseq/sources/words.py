"""Text with one sentence per line, as words."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, WordCounter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.streams import Slots, Streams
from tfseq.errors import ConfigError, DataError
from tfseq.formats.detect.columns import text_keys
from tfseq.formats.detect.header import TEXT
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_text
from tfseq.formats.records import json_kind
from tfseq.formats.table import Role, json_table
from tfseq.formats.text import MAX_LINE_BYTES, Encoding, TextFile, read_text
from tfseq.formats.texts import TextOptions, read_texts
from tfseq.formats.unicode import UNSPACED, share_of
from tfseq.logs import log
from tfseq.options import Positive
from tfseq.sources.base import Source, register_source
from tfseq.sources.checks import Allow
from tfseq.structs import Cut, Field
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_SPACES = (b" ", b"\n", b"\t", b"\r", b"\v", b"\f")


@register_source("WordCorpus")
@dataclasses.dataclass(frozen=True, kw_only=True)
class WordCorpus(Source):
    """Each line that is not blank gives its words and a sentence end as targets."""

    task = "language_model"
    units = {"data": ("word",)}
    path_options = ("path", "vocabulary.file")
    shared_options = ("encoding", "allow")
    training_options = ("vocabulary", "tokenizer")
    reading_options = ("encoding",)

    path: str  # A file, folder or glob, plain or compressed.
    seq_len: Positive  # The chunk length.
    layout: Literal["padded", "packed", "stream"] = "padded"  # See Cut.
    shuffle: bool | None = None  # By default training shuffles sentences, except in a stream.
    batch_num_seqs: Positive | None = None  # The number of rows. The default is `max_seqs`.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits.
    tokenizer: Literal["whitespace", "words", "characters"] | None = None  # None chooses one.
    allow: Allow = None  # The checks to pass over.

    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(["data", "classes"], Field("int32", "data"))

    def cuts(self) -> dict[str, Cut]:
        return {"data": self.layout}

    def check(self, batching: Batching, carries_state: bool) -> None:
        key = batching.key
        batching.rows(self.seq_len, self.batch_num_seqs)
        WordLimits.from_options(self.vocabulary)
        if self.layout == "stream":
            batching.check_chunks(self.seq_len)
            if self.shuffle:
                raise ConfigError(f"{key}.shuffle", "would break the stream; use layout='packed'")
        if batching.training and batching.order != "default":
            raise ConfigError("batching", f"does not order a WordCorpus; use {key}.shuffle")

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        def count() -> tuple[list[bytes], np.ndarray]:
            entry = self._entry(cache, tokenizer)
            return words_of(entry), entry.arrays["counts"]

        vocabulary = given.get("data")
        if not vocabulary or (vocabulary.tokenizer and vocabulary.tokenizer.edition == 1):
            limits, tokenizer = WordLimits.from_options(self.vocabulary), self._tokenizer()
            vocabulary = WordVocabulary.build(limits, count, self.encoding, tokenizer)
        return dict.fromkeys(self.fields(), vocabulary)

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        vocabulary = vocabularies["data"]
        entry = self._entry(cache, vocabulary.tokenizer)
        words = words_of(entry)
        table = np.concatenate([[vocabulary.start_id], vocabulary.lookup(words)]).astype(np.int32)
        ids, rows = entry.arrays["ids"], batching.rows(self.seq_len, self.batch_num_seqs)
        dataset: Dataset
        if self.layout == "stream":
            dataset = Streams(ids, rows, self.seq_len, entry.digest, table)
        else:
            dataset = self._slots(entry, rows, table, batching)

        counts, unknown = entry.arrays["counts"], vocabulary.symbols[vocabulary.unknown_id or 0]
        written = counts[words.index(unknown)] if unknown in words else 0
        outside = counts[table[1:] == vocabulary.unknown_id].sum() - written
        dataset.description += f"; unknown-word rate {outside / counts.sum():.2%}"
        self.checks(batching).unknown_words(outside, counts.sum())
        if written:
            dataset.description += f" (and {written / counts.sum():.2%} are {unknown.decode()})"
        if entry.facts["blank_lines"]:
            dataset.description += f"; {entry.facts['blank_lines']:,} blank lines skipped"
        return dataset

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place)

    def _tokenizer(self) -> Tokenizer | None:
        """Splits at spaces, unless the text's script has none and nobody has put them in."""
        if self.tokenizer or self.edition == 1:
            return Tokenizer(self.tokenizer, False, self.edition) if self.tokenizer else None
        words = TextFile(find_files(self.path)[0], self.encoding).head[:20_000].split()
        unspaced = share_of(UNSPACED, words) > 0.5 and len("".join(words)) > 7 * len(words)
        return Tokenizer("ideographs" if unspaced else "whitespace", False, self.edition)

    def _slots(self, entry: Entry, rows: int, table: np.ndarray, batching: Batching) -> Slots:
        seed = batching.seed if batching.training and self.shuffle is not False else None
        sentences = Sequences(entry.arrays["ids"], entry.arrays["starts"], table)
        packed, limit = self.layout == "packed", batching.max_length
        slots = Slots(sentences, rows, self.seq_len, entry.digest, packed, seed, limit)
        if not slots.targets:
            raise ConfigError("max_seq_length", f"{limit} leaves no sentence; raise it")
        if slots.skipped:
            log.warning("max_seq_length leaves out %s training sentences", f"{slots.skipped:,}")
        return slots

    def _entry(self, cache: Cache, tokenizer: Tokenizer | None) -> Entry:
        files, recipe = find_files(self.path), ["words", self.encoding, repr(tokenizer)]
        entry = cache.get(files, recipe, lambda writer: self._encode(files, tokenizer, writer))
        if len(entry.arrays["ids"]) < 2:
            raise DataError(self.path, "holds no words; give text with one sentence per line")
        return entry

    def _pieces(self, file: Path) -> Iterator[bytes]:
        """Of JSON records, only the texts count."""
        role, opened = Role("text", None, TEXT), TextFile(file, self.encoding)
        kind = json_kind(opened) if self.edition > 1 else None
        if not kind or not text_keys(json_table(opened, kind).header or [], role):
            return _whole_words(file, self.encoding)
        found = read_texts(file, TextOptions("table", role, self.encoding))
        return (f"{text}\n".encode() for _, text in found)

    def _encode(
        self, files: list[Path], tokenizer: Tokenizer | None, writer: Writer
    ) -> dict[str, Any]:
        counter, size, blank, last = WordCounter(), 1, 0, 0
        writer.append("ids", np.zeros(1, np.int32))
        writer.append("starts", np.zeros(1, np.int64))
        for file in files:
            for piece in self._pieces(file):
                ids = counter.add_text(tokenizer.spaced_bytes(piece) if tokenizer else piece)
                repeated = (ids == 0) & (np.concatenate([[last], ids])[:-1] == 0)
                ids, blank = ids[~repeated], blank + int(repeated.sum())
                writer.append("ids", ids)
                writer.append("starts", size + np.flatnonzero(ids == 0))
                size, last = size + len(ids), ids[-1] if len(ids) else last
        counter.write(writer)
        return {"blank_lines": blank}


def _whole_words(file: Path, encoding: str) -> Iterator[bytes]:
    """Yields the text cut at white space, so that a line may be of any length, and ends it."""
    rest, line, ended = b"", 1, True
    for block in filter(None, read_text(file, encoding, progress=True)):
        text = rest + block
        cut = 1 + max(map(text.rfind, _SPACES))
        piece, rest, ended = text[:cut], text[cut:], text.endswith(b"\n")
        line += piece.count(b"\n")
        if len(rest) > MAX_LINE_BYTES:
            problem = f"has over {MAX_LINE_BYTES >> 20} MiB without a space; separate the words"
            raise DataError(f"{file}:{line}", problem)
        yield piece
    if not ended:
        yield rest + b"\n"
