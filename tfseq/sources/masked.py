"""Plain text in which a share of the tokens is hidden, for pretraining an encoder."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from tfseq.core.errors import DataError
from tfseq.core.options import Range
from tfseq.core.seeds import derive_seed, permute
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.conll import ColumnOptions, Format, read_sentences
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_text
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import open_input
from tfseq.sources.base import register_source
from tfseq.sources.tokens import Tokens, TokenSource, write_sentences
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.tokenizer import Tokenizer

PIECE = 128  # A longer line is cut into pieces of this many tokens.


@register_source("MaskedText")
@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskedText(TokenSource):
    """A hidden token is the unknown word without any bytes. "classes" are the hidden words.

    Each training epoch hides other tokens. Other data sets always hide the same ones. Every
    sentence hides at least one. The files hold a sentence per line, or are CoNLL files.
    """

    task = "masked_words"
    inherited_options = ("format", "word_column", "share", "tokenizer")
    reading_options = ("encoding", "tokenizer")
    batch_options = ("share",)

    format: Format | None = None
    word_column: int | str | None = None
    share: Annotated[float, Range(0.001, 1)] = 0.15
    tokenizer: Literal["whitespace", "words", "characters"] = "whitespace"

    def fields(self) -> dict[str, Field]:
        return super().fields() | dict.fromkeys(["classes", "positions"], Field("int32", "classes"))

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        found, places = super().vocabularies(cache, given), list(map(str, range(PIECE)))
        return {**found, "classes": found["data"], "positions": LabelVocabulary(places)}

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        words, entry = vocabularies["data"], self.entry(cache)
        part = self.sentences_of(entry, cache, batching)
        tokens = Tokens(entry, part, words, cache)
        dataset = _Masked(tokens, self.share, batching, cache)
        dataset.formats = entry.facts["formats"]
        dataset.read_fingerprints = tokens.fingerprints
        checks = self.checks(batching)
        checks.too_long(dataset.skipped, dataset.examples)
        dataset.describe("sentences", f" of {tokens.description}{part.note}")
        checks.unknown_words(*tokens.unknown, fatal=False)
        return dataset

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        return {**super().object_options(options, path), "format": "text"}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place)

    def reading(self) -> dict[str, Any]:
        return {**super().reading(), "edition": self.tokenizer_edition}

    def entry(self, cache: Cache) -> Entry:
        files = find_files(str(self.path))

        def encode(writer: Writer) -> dict[str, Any]:
            formats = list[str]()
            sentences = (words for file in files for words in self._sentences(file, formats))
            pieces = (x[n : n + PIECE] for x in sentences for n in range(0, len(x), PIECE))
            return {**write_sentences(((x, []) for x in pieces), writer), "formats": formats}

        recipe = [
            "masked",
            self.format,
            self.word_column,
            self.tokenizer,
            self.encoding,
            self.tokenizer_edition,
        ]
        entry = cache.get(files, recipe, encode)
        if not len(entry.arrays["ids"]):
            raise DataError(self.path, "holds no words; give text with one sentence per line")
        return entry

    def _sentences(self, file: Path, formats: list[str]) -> Iterator[list[bytes]]:
        """Also adds the file's layout to `formats`."""
        given, tokenizer = (
            ColumnOptions(self.format, self.word_column),
            Tokenizer(self.tokenizer, False, self.tokenizer_edition),
        )
        layout, lines = open_input(TextFile(file, self.encoding), given)
        formats.append(str(layout))
        if self.word_column is not None and self.format == "text" and self.edition >= 3:
            raise DataError(
                file, "is read as plain text, so `word_column` has no meaning; remove it"
            )
        if layout.width:
            yield from (sentence.words for sentence in read_sentences(lines, file, layout))
        while block := list(itertools.islice(lines, 1024)):
            yield from map(bytes.split, tokenizer.spaced_bytes(b"\n".join(block)).split(b"\n"))


class _Masked(Buckets):
    """Whether a token is hidden follows from its place in the corpus, not from its batch."""

    def __init__(self, tokens: Tokens, share: float, batching: Batching, cache: Cache) -> None:
        super().__init__(tokens.lengths, self._hide, f"{tokens.digest}:{share}", batching, cache)
        self._tokens, self._share = tokens, share

    def batch(self, epoch: int, index: int) -> Batch:
        seed = 0 if self._seed is None else derive_seed(self._seed, "hidden", epoch)
        return self._hide(self.chosen(epoch, index), seed)

    def _hide(self, chosen: np.ndarray, seed: int = 0) -> Batch:
        values, lengths = self._tokens.padded(chosen)
        steps = np.arange(values["data"].shape[1])
        places = self._tokens.starts[chosen, None] + steps
        draws = permute(places.ravel(), 1 << 48, seed).reshape(places.shape) / (1 << 48)
        draws[steps >= lengths[:, None]] = 2
        hidden = (draws < self._share) | (draws == draws.min(1, keepdims=True))
        counts = hidden.sum(1, dtype=np.int32)
        positions = np.argsort(~hidden, 1, kind="stable")[:, : counts.max()].astype(np.int32)
        values["classes"] = np.take_along_axis(values["data"], positions, 1)
        values["positions"] = positions
        values["data"][hidden], values["bytes"][hidden] = self._tokens.unknown_id, 0
        sizes = {"data": lengths, "bytes": lengths, "classes": counts, "positions": counts}
        return Batch(values, sizes)
