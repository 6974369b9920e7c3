"""Plain text in which a share of the tokens is hidden, for pretraining an encoder."""

import dataclasses
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.options import Range
from tfseq.core.seeds import derive_seed, permute
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.conll import ColumnOptions, Format, Layout, read_sentences
from tfseq.formats.corpus_tables import holds_sentences, table_texts
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_text
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import open_input
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.tokens import MaskedTokens
from tfseq.sources.base import DataDict, OptionRoles, Start, register_source
from tfseq.sources.encoding import EncodedCorpus
from tfseq.sources.sentences import (
    SentenceSource,
    TaggedSentence,
    encode_sentences,
    write_sentences,
)
from tfseq.vocab.closed import ByteVocabulary, LabelVocabulary
from tfseq.vocab.tokenizer import Tokenizer

MAX_SENTENCE = 128  # A longer line is cut into sentences of this many tokens.

_LINES_PER_BLOCK = 1024
_DRAWS = 1 << 48  # A token's place in the corpus is permuted within this range, to draw a number.


@register_source("MaskedText")
@dataclasses.dataclass(eq=False, kw_only=True)
class MaskedText(SentenceSource):
    """Reads a sentence per line, or CoNLL files. "classes" are the words at the hidden "positions".

    Each training epoch hides other tokens. Other data sets always hide the same ones. Every
    sentence hides at least one.
    """

    task = "masked_words"
    option_roles = OptionRoles(
        inherited=("format", "word_column", "share", "tokenizer", "encoding", "allow"),
        training=("lowercase", "vocabulary"),
        reading=("encoding",),
        own_in_dev=("share",),
    )

    format: Format | None = None
    word_column: int | str | None = None
    share: Annotated[float, Range(0.001, 1)] = 0.15  # Of the tokens, to hide.
    tokenizer: Literal["whitespace", "words", "characters"] = "whitespace"

    def fields(self) -> dict[str, Field]:
        per_hidden_token = Field("int32", "classes")
        return super().fields() | {"classes": per_hidden_token, "positions": per_hidden_token}

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        tokenizer = Tokenizer.of(self.tokenizer)
        words = start.vocabularies.get("data")
        if words is None:
            words = self.word_vocabulary(self._read(cache, tokenizer), cache)
        vocabularies = {
            "data": words,
            "bytes": ByteVocabulary(),
            "classes": words,
            "positions": LabelVocabulary([str(place) for place in range(MAX_SENTENCE)]),
        }
        return MaskedTokens(vocabularies=vocabularies, tokenizer=tokenizer)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        if not isinstance(preprocessor, MaskedTokens):
            raise ConfigError(f"{batching.key}.class", "does not fit the model; use that of train")
        tokenizer = preprocessor.tokenizer
        if tokenizer.kind != self.tokenizer:  # A dev file may be split into words already.
            tokenizer = Tokenizer.of(self.tokenizer)
        entry = self._read(cache, tokenizer)
        part = self.sentences_of(entry, cache, batching)
        inputs = encode_sentences(preprocessor, entry, part, cache)
        unknown_id = preprocessor.vocabularies["data"].unknown_id
        dataset = MaskedBatches(inputs, self.share, unknown_id, batching, cache)
        dataset.formats = entry.facts["formats"]
        if dataset.formats[0] == str(Layout()):  # It is plain text.
            first_file = TextFile(find_files(self.place)[0], self.encoding)
            self.checks(batching.key).marks(first_file.path, first_file.first_lines())
        details = f" of {inputs.total:,} tokens; unknown-word rate {inputs.unknown_rate:.2%}"
        self.describe(dataset, entry, details + part.note, batching.key, cache)
        self.checks(batching.key).unknown_words(inputs.unknown, inputs.total, fatal=False)
        return dataset

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place)

    def object_options(self, options: DataDict, path: str) -> DataDict:
        return super().object_options(options, path) | {"format": "text"}

    def _read(self, cache: Cache, tokenizer: Tokenizer) -> Entry:
        files = find_files(self.place)
        formats: list[str] = []

        def sentences() -> Iterator[TaggedSentence]:
            for file in files:
                for words in self._lines(file, tokenizer, formats):
                    for first in range(0, len(words), MAX_SENTENCE):
                        yield words[first : first + MAX_SENTENCE], []

        def write(writer: Writer) -> dict[str, Any]:
            return write_sentences(sentences(), writer) | {"formats": formats}

        recipe = ["masked", self.format, self.word_column, repr(tokenizer), self.encoding]
        entry = cache.get(files, recipe, write)
        if not len(entry.arrays["ids"]):
            raise DataError(self.place, "holds no words; give text with one sentence per line")
        return entry

    def _lines(self, file: Path, tokenizer: Tokenizer, formats: list[str]) -> Iterator[list[bytes]]:
        """Yields the words of each sentence of a file, and adds its layout to `formats`."""
        columns = ColumnOptions(self.format, self.word_column)
        text_file = TextFile(file, self.encoding)
        layout, lines = open_input(text_file, columns)
        may_hold_texts = not layout.width or holds_sentences(text_file, self.word_column)
        texts = None
        if self.format is None and may_hold_texts:
            texts = table_texts(text_file, self.word_column)
        if texts is not None:
            layout = Layout()
            lines = map(str.encode, texts)
        formats.append(str(layout))
        if self.word_column is not None and self.format == "text" and self.strict:
            problem = "is read as plain text, so `word_column` has no meaning; remove it"
            raise DataError(file, problem, setting="word_column")
        if layout.width:  # The file has columns, with a token per line.
            for sentence in read_sentences(lines, file, layout):
                yield sentence.words
            return
        while block := list(itertools.islice(lines, _LINES_PER_BLOCK)):
            for line in tokenizer.spaced_bytes(b"\n".join(block)).split(b"\n"):
                yield line.split()


class MaskedBatches(Buckets):
    """Whether a token is hidden follows from its place in the corpus, and not from its batch.

    As in MaskedTokens, a hidden token is the unknown word without any bytes.
    """

    def __init__(
        self,
        inputs: EncodedCorpus,
        share: float,
        unknown_id: int | None,
        batching: Batching,
        cache: Cache,
    ) -> None:
        super().__init__(inputs.lengths, inputs.padded, f"{inputs.digest}:{share}", batching, cache)
        self._inputs = inputs
        self._share = share
        self._unknown_id = unknown_id
        self._batching = batching

    def batch(self, epoch: int, index: int) -> Batch:
        chosen = self.chosen(epoch, index)
        batch = self._inputs.padded(chosen)
        hidden = self._hidden(chosen, batch, epoch)  # [B, T]
        counts = hidden.sum(axis=1, dtype=np.int32)
        hidden_first = np.argsort(~hidden, axis=1, kind="stable")
        positions = hidden_first[:, : counts.max()].astype(np.int32)

        batch.values["classes"] = np.take_along_axis(batch.values["data"], positions, axis=1)
        batch.values["positions"] = positions
        batch.lengths["classes"] = counts
        batch.lengths["positions"] = counts
        batch.values["data"][hidden] = self._unknown_id
        batch.values["bytes"][hidden] = 0
        return batch

    def _hidden(self, chosen: np.ndarray, batch: Batch, epoch: int) -> np.ndarray:
        """Returns bool [B, T], which says whether each token is hidden.

        Each token draws a number in [0, 1). Those below the share are hidden, and so is the lowest
        of each row.
        """
        seed = 0
        if self._batching.training:
            seed = derive_seed(self._batching.seed, "hidden", epoch)
        steps = np.arange(batch.values["data"].shape[1])
        places = self._inputs.words.starts[chosen, None] + steps
        draws = permute(places.ravel(), _DRAWS, seed).reshape(places.shape) / _DRAWS
        draws[steps >= batch.lengths["data"][:, None]] = np.inf
        return (draws < self._share) | (draws == draws.min(axis=1, keepdims=True))
