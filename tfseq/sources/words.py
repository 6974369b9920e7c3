"""Text with one sentence per line, as words."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, DataError, Line
from tfseq.core.logs import log
from tfseq.core.options import Positive
from tfseq.core.structs import Cut, Field
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, WordCounter, Writer, words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.holdout import WAY_OUT, is_among, without_trained
from tfseq.data.streams import Slots, Streams
from tfseq.formats.detect.columns import text_keys
from tfseq.formats.detect.header import TEXT
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_text
from tfseq.formats.records import json_kind
from tfseq.formats.table import Role, json_table
from tfseq.formats.text import MAX_LINE_BYTES, Encoding, TextFile, read_text
from tfseq.formats.texts import TextOptions, read_texts
from tfseq.formats.unicode import UNSPACED, share_of
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.running_text import RunningText
from tfseq.sources.base import OptionRoles, Start, register_source
from tfseq.sources.encoding import word_tables
from tfseq.sources.split import Part, Split, sentence_fingerprints
from tfseq.sources.text_files import CheckedSource, check_path
from tfseq.sources.unseen_lines import with_short_lines
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_SPACES = (b" ", b"\n", b"\t", b"\r", b"\v", b"\f")


@register_source("WordCorpus")
@dataclasses.dataclass(eq=False, kw_only=True)
class WordCorpus(Split, CheckedSource):
    """Each line that is not blank gives its words and a sentence end as targets."""

    task = "language_model"
    units = {"data": ("word",)}
    path_options = ("path", "vocabulary.file")
    option_roles = OptionRoles(
        inherited=("encoding", "allow"),
        file_format=("format",),
        training=("vocabulary", "tokenizer"),
        reading=("encoding",),
        batching=("seq_len", "batch_num_seqs", "shuffle", "allow"),
    )

    path: str | None = None  # A file, folder or glob, plain or compressed.
    seq_len: Positive  # The chunk length.
    layout: Literal["padded", "packed", "stream"] = "padded"  # See Cut.
    shuffle: bool | None = None  # By default training shuffles sentences, except in a stream.
    batch_num_seqs: Positive | None = None  # The number of rows. The default is `max_seqs`.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits.
    tokenizer: Literal["whitespace", "words", "characters"] | None = None  # None chooses one.
    format: Literal["text"] | None = None  # By default, of JSON records only the texts are read.

    def fields(self) -> dict[str, Field]:
        return dict.fromkeys(["data", "classes"], Field("int32", "data"))

    def cuts(self) -> dict[str, Cut]:
        return {"data": self.layout}

    def check(self, batching: Batching, carries_state: bool) -> None:
        key = batching.key
        check_path(self.path, batching)
        batching.rows(self.seq_len, self.batch_num_seqs)
        WordLimits.from_options(self.vocabulary)
        if self.layout == "stream":
            batching.check_chunks(self.seq_len)
            if self.shuffle:
                raise ConfigError(f"{key}.shuffle", "would break the stream; use layout='packed'")
        if batching.training and batching.order != "default":
            raise ConfigError("batching", f"does not order a WordCorpus; use {key}.shuffle")

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        words = start.vocabularies.get("data") or self._words(cache)
        return RunningText(vocabularies=dict.fromkeys(self.fields(), words))

    def _words(self, cache: Cache) -> WordVocabulary:
        tokenizer = self._tokenizer()

        def count() -> tuple[list[bytes], np.ndarray]:
            entry = self._entry(cache, tokenizer)
            part = self._part(entry, cache, Batching("train", training=True))
            return words_of(entry), part.word_counts(entry, cache)

        limits = WordLimits.from_options(self.vocabulary)
        return WordVocabulary.build(limits, count, tokenizer, self.encoding)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        vocabulary = preprocessor.vocabularies["data"]
        entry = self._entry(cache, vocabulary.tokenizer)
        words = words_of(entry)
        table = word_tables(preprocessor, entry, cache)["data"].copy()
        table[0] = vocabulary.start_id  # Number 0 is a line end.
        part = self._part(entry, cache, batching)
        sentences = _sentences(entry, part, table, cache)
        digest = entry.digest + part.suffix
        rows = batching.rows(self.seq_len, self.batch_num_seqs)
        dataset: Dataset
        if self.layout == "stream":
            dataset = Streams(sentences.values, rows, self.seq_len, digest, table)
        else:
            dataset = self._slots(sentences, rows, digest, batching)
        dataset.read_fingerprints = lambda: self._fingerprints(entry, part, batching, cache)
        dataset.description += part.note

        counts = part.word_counts(entry, cache)
        unknown = vocabulary.symbols[vocabulary.unknown_id or 0]
        written = counts[words.index(unknown)] if unknown in words else 0
        outside = counts[table[1:] == vocabulary.unknown_id].sum() - written
        dataset.description += f"; unknown-word rate {outside / counts.sum():.2%}"
        self.checks(batching.key).unknown_words(outside, counts.sum())
        if written:
            dataset.description += f" (and {written / counts.sum():.2%} are {unknown.decode()})"
        if entry.facts["blank_lines"] and self.subset != "validation":
            dataset.description += f"; {entry.facts['blank_lines']:,} blank lines skipped"
        return dataset

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place)

    def _part(self, entry: Entry, cache: Cache, batching: Batching) -> Part:
        count = len(entry.arrays["starts"]) - 1
        if self.layout == "stream" and self.subset and self.held_out != 0:
            return self._stream_part(entry, cache, batching)
        return self.part(
            count, lambda: sentence_fingerprints(entry, cache).fingerprints, self.place, batching
        )

    def _stream_part(self, entry: Entry, cache: Cache, batching: Batching) -> Part:
        """Holds out one passage, since single lines would lack their context.

        The seed counts such passages from the end. Dev omits the lines that training has too.
        """
        hashed = sentence_fingerprints(entry, cache)
        count = len(hashed.fingerprints)
        if count < 2:
            raise DataError(self.place, f"has one line, so none can be held out; {WAY_OUT}")
        size = min(max(1, round(count * self.held_out_share(count))), count - 1)
        end = count - size * (self.split_seed % (count // size))
        held = np.zeros(count, bool)
        held[end - size : end] = True
        if self.subset == "training":
            return Part.of(~held)

        training = np.sort(hashed.fingerprints[~held])
        held[end - size : end] = ~is_among(hashed.fingerprints[end - size : end], training)
        if not held.any():
            problem = "the lines that would be held out are copies of lines of the training part"
            raise DataError(self.place, f"{problem}; remove the copies, {WAY_OUT}")
        fresh = without_trained(held, hashed.fingerprints, batching.trained_on, self.place)
        # Of a stream, `trained_on` knows only the telling lines.
        telling = held & hashed.telling()
        fresh_telling = without_trained(
            telling, hashed.fingerprints, batching.trained_on, self.place
        )
        held = fresh & ~with_short_lines(telling & ~fresh_telling, telling)
        note = "; held out from the training data"
        if seen := size - np.count_nonzero(held):
            note += f", without {seen:,} lines that training has seen"
        return Part.of(held, note)

    def _fingerprints(
        self, entry: Entry, part: Part, batching: Batching, cache: Cache
    ) -> np.ndarray:
        hashed = sentence_fingerprints(entry, cache)
        if self.layout == "stream":
            return hashed.fingerprints[part.chosen & hashed.telling()]
        fits = np.diff(entry.arrays["starts"]) <= (batching.max_length or np.inf)
        return hashed.fingerprints[part.chosen & fits]

    def _tokenizer(self) -> Tokenizer:
        """Splits at spaces, unless the text's script has none and nobody has put them in."""
        if self.tokenizer:
            return Tokenizer.of(self.tokenizer)
        words = TextFile(find_files(self.place)[0], self.encoding).head[:20_000].split()
        unspaced = share_of(UNSPACED, words) > 0.5 and len("".join(words)) > 7 * len(words)
        return Tokenizer.of("ideographs" if unspaced else "whitespace")

    def _slots(self, sentences: Sequences, rows: int, digest: str, batching: Batching) -> Slots:
        seed = batching.seed if batching.training and self.shuffle is not False else None
        packed, limit = self.layout == "packed", batching.max_length
        slots = Slots(sentences, rows, self.seq_len, digest, packed, seed, limit)
        if not slots.targets:
            raise ConfigError("max_seq_length", f"{limit} leaves no sentence; raise it")
        self.checks(batching.key).too_long(slots.skipped, len(sentences.starts) - 1 - slots.skipped)
        if slots.skipped:
            log.warning("max_seq_length leaves out %s training sentences", f"{slots.skipped:,}")
        return slots

    def _entry(self, cache: Cache, tokenizer: Tokenizer) -> Entry:
        files, recipe = (
            find_files(self.place),
            ["words", self.encoding, self.format, repr(tokenizer)],
        )
        entry = cache.get(files, recipe, lambda writer: self._encode(files, tokenizer, writer))
        if len(entry.arrays["ids"]) < 2:
            raise DataError(self.place, "holds no words; give text with one sentence per line")
        return entry

    def _pieces(self, file: Path) -> Iterator[bytes]:
        """Of JSON records, only the texts count."""
        role, opened = Role("text", None, TEXT), TextFile(file, self.encoding)
        kind = json_kind(opened) if self.format is None else None
        if not kind or not text_keys(json_table(opened, kind).header or [], role):
            return _whole_words(file, self.encoding)
        found = read_texts(file, TextOptions("table", role, self.encoding))
        return (f"{text}\n".encode() for _, text in found)

    def _encode(self, files: list[Path], tokenizer: Tokenizer, writer: Writer) -> dict[str, Any]:
        counter, size, blank, last = WordCounter(), 1, 0, 0
        writer.append("ids", np.zeros(1, np.int32))
        writer.append("starts", np.zeros(1, np.int64))
        for file in files:
            for piece in self._pieces(file):
                ids = counter.add_text(tokenizer.spaced_bytes(piece))
                repeated = (ids == 0) & (np.concatenate([[last], ids])[:-1] == 0)
                ids, blank = ids[~repeated], blank + int(repeated.sum())
                writer.append("ids", ids)
                writer.append("starts", size + np.flatnonzero(ids == 0))
                size, last = size + len(ids), ids[-1] if len(ids) else last
        counter.write(writer)
        return {"blank_lines": blank}


def _sentences(entry: Entry, part: Part, table: np.ndarray, cache: Cache) -> Sequences:
    """Returns those of `part`. Each starts with a sentence end, and one more follows the last."""

    def copy(writer: Writer) -> dict[str, Any]:
        for block in part.blocks(entry.arrays["ids"], entry.arrays["starts"]):
            writer.append("ids", block)
        writer.append("ids", np.zeros(1, np.int32))
        writer.append("starts", np.zeros(1, np.int64))
        writer.append("starts", np.cumsum(np.diff(entry.arrays["starts"])[part.chosen]))
        return {}

    arrays = entry.arrays
    if part.suffix:
        arrays = cache.get([], ["sentences", entry.digest, part.suffix], copy).arrays
    return Sequences(arrays["ids"], arrays["starts"], table)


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
            raise DataError(Line(file, line), problem)
        yield piece
    if not ended:
        yield rest + b"\n"
