"""Related texts, from which sentence vectors learn: pairs, triples, or pairs with a score."""

import dataclasses
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.options import Range
from tfseq.core.relations import RELATIONS_FIELD
from tfseq.core.structs import Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.labelled import Format
from tfseq.formats.number_cells import DecimalMark, is_number
from tfseq.formats.objects import objects_as_json
from tfseq.formats.related_texts import (
    FIRST,
    NEGATIVE,
    SCORE,
    SECOND,
    PairOptions,
    open_related,
)
from tfseq.formats.table import Column, Role, Separator
from tfseq.formats.text import Encoding
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.texts import TextPieces
from tfseq.sources.base import OptionRoles, Start, register_source
from tfseq.sources.piece_limits import check_max_length, report_cut_texts
from tfseq.sources.related_corpus import RelatedBatches, RelatedCorpus
from tfseq.sources.split import Split
from tfseq.sources.text_files import PieceOption, check_path
from tfseq.sources.unreadable import check_readable
from tfseq.vocab.relations import RelationScale

_COLUMN_OPTIONS = ("text_column", "pair_column", "negative_column", "label_column", "labels")


@register_source("TextPairs")
@dataclasses.dataclass(eq=False, kw_only=True)
class TextPairs(Split, PieceOption):
    """Reads tables. Where an option for reading is None, it is detected.

    Its preprocessor is TextPieces. Each text is a row of a batch, as core/relations.py describes.
    """

    task = "sentence_vectors"
    units = {"data": ("piece",), "classes": ("relation",)}
    most_held_out = 2000  # Each query is compared with all documents.
    option_roles = OptionRoles(
        inherited=(*_COLUMN_OPTIONS, "max_length", "encoding", "allow"),
        file_format=("format", "separator", "header", "decimal"),
        reading=("encoding", "separator"),
    )

    path: str | None = None  # A file, a folder or a glob.
    format: Format | None = None
    separator: Separator | None = None
    header: bool | None = None
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    text_column: Column | None = None
    pair_column: Column | None = None
    negative_column: Column | None = None
    label_column: Column | None = None  # That of the score.
    labels: Literal["number", "none"] | None = None  # Whether a pair has a score.
    decimal: DecimalMark | None = None
    max_length: Annotated[int, Range(8)] | None = None  # Pieces. The default is the model's limit.
    pieces: bool = True

    def __post_init__(self) -> None:
        if not self.pieces:
            raise ConfigError("pieces", "is False, but this data is for a pretrained encoder")
        if self.labels == "none" and self.label_column is not None:
            raise ConfigError("label_column", "does not go with labels='none'; remove one")
        if self.labels == "number" and self.negative_column is not None:
            raise ConfigError("negative_column", "does not go with labels='number'; remove one")

    def fields(self) -> dict[str, Field]:
        return {"data": Field("int32", "data"), "classes": RELATIONS_FIELD}

    def check(self, batching: Batching, carries_state: bool) -> None:
        if self.has_data:
            check_path(self.path, batching)
            super().check(batching, carries_state)

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        input_format = InputFormat()
        scale = RelationScale()
        if self.has_data:
            corpus = self._read(cache)
            input_format = InputFormat(column_names=corpus.readers[0].columns())
            scale = RelationScale.of(corpus.scores(self.decimal))
        return TextPieces(
            vocabularies={"data": start.vocabularies["data"], "classes": scale},
            input_format=input_format,
            framing=start.pretrained_framing(),
            has_labels=False,
        )

    def configure(self, preprocessor: Preprocessor) -> TextPieces:
        preprocessor = super().configure(preprocessor)
        if not isinstance(preprocessor, TextPieces):
            raise ConfigError("train.class", "does not fit the model, which has no pieces")
        check_max_length(self.max_length, preprocessor)
        return dataclasses.replace(preprocessor, limit=self.max_length)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        preprocessor = self.configure(preprocessor)  # A data set may have its own `max_length`.
        corpus = self._read(cache)
        checks = self.checks(batching.key)
        for reader in corpus.readers:
            if reader.doubt:
                checks.report("columns", reader.doubt, place=reader.path)
        if batching.training or not self.subset:
            vocabulary = preprocessor.vocabularies["data"]
            check_readable(vocabulary, corpus.texts.words, checks, batching.training)
        scores = corpus.scores(self.decimal)
        if batching.training:
            self._check_can_teach(corpus, scores, batching)
        if scores is not None:
            scale: Any = preprocessor.vocabularies["classes"]
            scores = scale.cosines(scores)

        part = self.part(corpus.num_examples, corpus.fingerprints, self.place, batching)
        inputs = corpus.encoded(preprocessor, part)
        dataset = RelatedBatches(corpus, inputs, scores, batching, cache)
        dataset.describe(corpus.unit, part.note)
        report_cut_texts(inputs, preprocessor, batching.key)
        checks.too_long(dataset.skipped, dataset.examples)
        return dataset

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        """A tuple of columns has the texts, the second texts, and perhaps scores or negatives."""
        keys = ["text", "text_pair"]
        if isinstance(objects, tuple) and len(objects) == 3 and hasattr(objects[2], "__iter__"):
            has_scores = all(is_number(str(cell)) or cell in (0, 1) for cell in objects[2])
            keys.append("score" if has_scores else "negative")
        return objects_as_json(objects, keys, place)

    def _read(self, cache: Cache) -> RelatedCorpus:
        options = PairOptions(
            format=self.format,
            encoding=self.encoding,
            separator=self.separator,
            header=self.header,
            first=Role("text_column", self.text_column, FIRST),
            second=Role("pair_column", self.pair_column, SECOND),
            negative=Role("negative_column", self.negative_column, NEGATIVE),
            score=Role("label_column", self.label_column, SCORE),
            has_scores=None if self.labels is None else self.labels == "number",
        )
        return RelatedCorpus(open_related(self.place, options), cache)

    def _check_can_teach(
        self, corpus: RelatedCorpus, scores: np.ndarray | None, batching: Batching
    ) -> None:
        """Refuses data and batches from which nothing could be learned."""
        if scores is not None and np.ptp(scores) == 0:
            problem = f"every pair has the score {scores[0]:g}"
            fix = "if all pairs are alike, set `labels` to 'none'"
            raise DataError(self.place, f"{problem}; {fix}", setting="labels")
        if scores is None and corpus.texts_per_example == 2 and batching.max_seqs == 1:
            raise ConfigError("max_seqs", "is 1, but a pair learns from the others; raise it")
