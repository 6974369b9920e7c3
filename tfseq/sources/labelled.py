"""Texts, or pairs of texts, each with a class, several labels or a number."""

import dataclasses
from collections.abc import Collection
from typing import Annotated, Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.options import Range
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache
from tfseq.data.cached_words import words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.holdout import USUAL_SHARE, Labels
from tfseq.formats.detect.header import TEXT
from tfseq.formats.labelled import Format, ReadingOptions, open_readers
from tfseq.formats.number_cells import DecimalMark
from tfseq.formats.table import Column, Role, Separator
from tfseq.formats.text import Encoding
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.texts import PLAIN_WORDS, TextPieces, TextPreprocessor, TextWords
from tfseq.sources.base import DataDicts, OptionRoles, Start, register_source
from tfseq.sources.encoding import EncodedCorpus, encode_corpus
from tfseq.sources.label_kinds import KINDS, ClassWeights, SingleLabels, label_weights
from tfseq.sources.labelled_checks import LabelledChecks
from tfseq.sources.labelled_corpus import LabelledCorpus
from tfseq.sources.ngrams import NGRAM_FIELDS, ngram_vocabulary
from tfseq.sources.piece_limits import check_max_length, report_cut_texts
from tfseq.sources.split import Part, Split, split_by_row
from tfseq.sources.text_files import PieceOption, check_path
from tfseq.sources.unreadable import check_readable
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.ngrams import NgramOptions
from tfseq.vocab.numbers import NumberScale
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_NO_USUAL_NAME = "(?!)"  # A pattern that matches nothing, since a pair's column must be named.
# A sentence encoder's vector of a longer passage says little about any one of its sentences.
_USUAL_WINDOW = 64
# Training keeps all activations of a text, so without `max_length` it reads only so many pieces.
_MAX_TRAINED_PIECES = 2048


@register_source("LabelledText")
@dataclasses.dataclass(eq=False, kw_only=True)
class LabelledText(Split, PieceOption):
    """Reads tables, fastText files or folders. Where an option for reading is None, it is detected.

    Its preprocessor is TextWords, or with `pieces` TextPieces.
    """

    path_options = ("path", "vocabulary.file")
    option_roles = OptionRoles(
        inherited=("text_column", "label_column", "pair_column", "max_length", "encoding", "allow"),
        file_format=("format", "separator", "header", "label_separator", "decimal"),
        training=("tokenizer", "lowercase", "vocabulary"),
        shaping=("labels", "ngrams", "pieces", "window"),
        update=("class_weights",),
        reading=("encoding", "separator"),
    )
    object_keys = ("text", "label")

    path: str | None = None  # A file, a glob, or a folder with a folder per class.
    format: Format | None = None
    separator: Separator | None = None
    header: bool | None = None
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    text_column: Column | list[Column] | None = None
    label_column: Column | list[Column] | None = None
    pair_column: Column | None = None
    labels: Literal["single", "multiple", "number"] = "single"  # What a text has.
    label_separator: Separator | None = None
    decimal: DecimalMark | None = None
    class_weights: ClassWeights | None = None
    split_by: Literal["content", "row"] = "content"  # By row, copies may land on both sides.
    tokenizer: Literal["whitespace", "words", "characters"] | None = None
    lowercase: bool | None = None
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits.
    ngrams: bool | dict[str, Any] = False  # The options of NgramOptions.
    max_length: Annotated[int, Range(8)] | None = None  # Longer texts are cut to so many pieces.
    # The most pieces that are read together. Texts are cut instead if this is False, and by default
    # if they are pairs or have a `max_length`.
    window: Annotated[int, Range(8)] | Literal[False] | None = None

    def __post_init__(self) -> None:
        kind = KINDS[self.labels]
        self.task = kind.task
        self.head = self.labels
        self.units = {"data": ("piece",) if self.pieces else ("word",), "classes": (kind.unit,)}

        several = "is for several labels; set train.labels to 'multiple'"
        if self.labels != "multiple" and self.label_separator:
            raise ConfigError("label_separator", several)
        if self.labels != "multiple" and isinstance(self.label_column, list):
            raise ConfigError("label_column", several)
        if self.decimal and self.labels != "number":
            raise ConfigError("decimal", "is for numbers; set train.labels to 'number'")
        if self.class_weights and self.labels == "number":
            raise ConfigError("class_weights", "does not apply to numbers; remove it")
        if self.max_length and not self.pieces:
            raise ConfigError("max_length", "is for a pretrained model; use `max_seq_length`")
        if self.window and not self.pieces:
            raise ConfigError("window", "is for a pretrained model; remove it")
        if self.window and self.has_pairs:
            raise ConfigError("window", "does not apply to pairs, which are cut; remove it")
        self._window = self.window or None
        if self.window is None and self.pieces and not self.has_pairs and not self.max_length:
            self._window = _USUAL_WINDOW
        self.refuse_with_pieces(
            tokenizer=self.tokenizer,
            lowercase=self.lowercase,
            vocabulary=self.vocabulary,
            ngrams=self.ngrams,
        )

    @classmethod
    def complete(cls, dicts: DataDicts) -> DataDicts:
        completed = super().complete(dicts)
        train = completed["train"]
        for key, options in completed.items():
            differs = (options.get("pair_column") is None) != (train.get("pair_column") is None)
            if differs and options["class"] == train["class"]:
                raise ConfigError(f"{key}.pair_column", "must be set if train's is, and only then")
        return completed

    @property
    def has_pairs(self) -> bool:
        return self.pair_column is not None

    def fields(self) -> dict[str, Field]:
        fields = {"data": Field("int32", "data"), "classes": KINDS[self.labels].field}
        if self.class_weights:
            fields["classes"] = dataclasses.replace(fields["classes"], weights="weight")
            fields["weight"] = Field("float32")
        if self.ngrams is not False:
            fields |= NGRAM_FIELDS
        if self.pieces and self.has_pairs:
            fields["segments"] = Field("int32", "data", classes=2)
        if self._window:
            fields["offsets"] = Field("int32", "data", classes=self._window)
        return fields

    def follow_loaded(self, fields: dict[str, Field]) -> None:
        """Reads long texts as the loaded weights have learned to, unless an option says how."""
        if self.window is None and self._window:
            self.adopt_fields(fields)

    def adopt_fields(self, fields: dict[str, Field]) -> None:
        """Reads in windows only if the run does, or if the layers of a new run can."""
        if "offsets" in fields:
            self._window = fields["offsets"].classes
        elif self.window:
            problem = "is set, but this model cuts long texts; remove it, or train a new `model`"
            raise ConfigError("train.window", problem)
        else:
            self._window = None

    def check(self, batching: Batching, carries_state: bool) -> None:
        if not self.has_data:
            return
        check_path(self.path, batching)
        super().check(batching, carries_state)
        WordLimits.from_options(self.vocabulary)
        NgramOptions.of(self.ngrams)

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        if not self.has_data:
            return self._without_data(start)
        corpus = self._read(cache, self._tokenizer(start))
        cells = self._cells(corpus)
        labels = cells.vocabulary(start.vocabularies.get("classes"))
        part = self._part(corpus, Batching("train", training=True))
        input_format = corpus.input_format(self._column_options(), cells.separator)
        input_format = dataclasses.replace(input_format, decimal=cells.decimal_mark())
        if self.pieces:
            return self._of_pieces({"classes": labels}, start, input_format=input_format)

        words = start.vocabularies.get("data") or self._words(corpus, part, cache)
        vocabularies = {"data": words, "classes": labels}
        options = NgramOptions.of(self.ngrams)
        if options:
            ngrams = start.vocabularies.get("ngrams")
            if ngrams is None or ngrams.arguments()["pairs"] != self.has_pairs:
                ngrams = ngram_vocabulary(corpus, part, options, len(labels), cache)
            vocabularies["ngrams"] = ngrams
        return TextWords(vocabularies=vocabularies, input_format=input_format, pairs=self.has_pairs)

    def configure(self, preprocessor: Preprocessor) -> Preprocessor:
        preprocessor = super().configure(preprocessor)
        if not isinstance(preprocessor, TextPieces):
            return preprocessor
        if self.strict and not preprocessor.window:
            check_max_length(self.max_length, preprocessor)
        return dataclasses.replace(preprocessor, limit=self.max_length)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        if not isinstance(preprocessor, TextPreprocessor):
            raise ConfigError(f"{batching.key}.class", "does not fit the model; use that of train")
        tokenizer = preprocessor.tokenizer
        preprocessor = self.configure(preprocessor)  # A data set may have its own `max_length`.
        is_unlimited = self._window and not self.max_length
        if batching.training and is_unlimited and isinstance(preprocessor, TextPieces):
            preprocessor = dataclasses.replace(preprocessor, limit=_MAX_TRAINED_PIECES)
        labels = preprocessor.vocabularies["classes"]
        is_other_file = not batching.training and not self.subset  # It is no part of train's.
        if is_other_file:  # The training file's names and labels help to find its columns.
            trained = preprocessor.input_format
            corpus = self._read(cache, tokenizer, trained, set(labels.names()))
            cells = self._cells(corpus, trained)
        else:
            # A run of an older format is not `strict`. It began under other rules for choosing
            # columns, and keeps the columns that it took.
            corpus = self._read(
                cache, tokenizer, None if self.strict else preprocessor.input_format
            )
            cells = self._cells(corpus)
        part = self._part(corpus, batching)
        inputs = encode_corpus(preprocessor, corpus.words, corpus.examples(), part, cache)

        dataset = Buckets(inputs.lengths, inputs.padded, inputs.digest, batching, cache)
        dataset.read_fingerprints = corpus.fingerprints
        dataset.formats = [reader.about for reader in corpus.readers]
        dataset.quote_example = corpus.quote
        report_cut_texts(inputs, preprocessor, batching.key)
        checks = self.checks(batching.key)
        corpus_checks = self._checks_of(corpus, cells, batching.key)
        if is_other_file:
            corpus_checks.other_file()
        checks.too_long(dataset.skipped, dataset.examples)
        dataset.describe("texts", f"; unknown-word rate {inputs.unknown_rate:.2%}")
        if batching.training:
            dataset.description += _sizes(preprocessor.vocabularies)
            corpus_checks.training_data()
        elif self.subset:
            dataset.description += part.note
        else:
            corpus_checks.labels_are_known(labels)
        if self.pieces:
            if batching.training or is_other_file:
                pieces = preprocessor.vocabularies["data"]
                check_readable(pieces, corpus.words, checks, batching.training)
        # Character n-grams work without known words. With them, unknown words are only worth a
        # warning, and only in another file.
        elif self.ngrams is False or is_other_file:
            checks.unknown_words(inputs.unknown, inputs.total, fatal=self.ngrams is False)
        self._add_targets(dataset, inputs, corpus.cell_numbers, cells, labels, batching.training)
        return dataset

    def _add_targets(
        self,
        dataset: Buckets,
        inputs: EncodedCorpus,
        cell_numbers: np.ndarray,
        cells: SingleLabels,
        labels: Vocabulary,
        training: bool,
    ) -> None:
        """Has each batch of `dataset` hold the labels of its `inputs`, and any weights."""
        cell_counts = np.bincount(cell_numbers[inputs.part.chosen], minlength=len(cells.cells))
        targets_of = cells.targets(dataset, labels, cell_counts)
        weights = np.ones(len(labels), np.float32)
        if self.class_weights and training:
            weights = label_weights(self.class_weights, labels, dataset.label_counts)

        def make_batch(chosen: np.ndarray) -> Batch:
            batch = inputs.padded(chosen)
            ones = np.ones(len(chosen), np.int32)
            batch.values["classes"] = targets_of(cell_numbers[chosen])
            batch.lengths["classes"] = ones
            if self.class_weights:
                batch.values["weight"] = cells.weights(batch.values["classes"], weights)
                batch.lengths["weight"] = ones
            return batch

        dataset.make_batch = make_batch

    def _read(
        self,
        cache: Cache,
        tokenizer: Tokenizer,
        trained: InputFormat | None = None,
        labels: Collection[str] = (),
    ) -> LabelledCorpus:
        """Reads its files. The `trained` format and `labels` of train help to find the columns."""
        if trained is None or trained.column_options != self._column_options():
            trained = InputFormat()
        label_names = KINDS[self.labels].column_names
        pair = Role("pair_column", self.pair_column, _NO_USUAL_NAME, trained.names_of("pair"))
        options = ReadingOptions(
            format=self.format,
            encoding=self.encoding,
            separator=self.separator,
            header=self.header,
            text=Role("text_column", self.text_column, TEXT, trained.names_of("text")),
            label=Role("label_column", self.label_column, label_names, trained.names_of("label")),
            pair=pair if pair.wanted() else None,
            several=self.labels == "multiple",
            numeric=self.labels == "number",
        )
        readers = open_readers(self.place, options, labels)
        corpus = LabelledCorpus(readers, tokenizer, self.has_pairs, cache)
        if not len(corpus.cell_numbers):
            raise DataError(self.place, "holds no examples; give one text and its label per row")
        return corpus

    def _column_options(self) -> list[Any]:
        if self.has_pairs:
            return [self.text_column, self.label_column, self.pair_column]
        return [self.text_column, self.label_column]

    def _cells(self, corpus: LabelledCorpus, trained: InputFormat | None = None) -> SingleLabels:
        """Interprets the label cells. `trained` says how the training data wrote its own."""
        trained = trained or InputFormat()
        table_separator = None  # With None, `numbers_of` never doubts a decimal point.
        if self.strict:
            table_separator = corpus.readers[0].separator or ""
        return KINDS[self.labels](
            path=self.place,
            cells=corpus.words.facts["labels"],
            places=corpus.cell_places(),
            separator=self.label_separator or trained.label_separator,
            decimal=self.decimal,
            table_separator=table_separator,
            trained_decimal=trained.decimal,
        )

    def _checks_of(self, corpus: LabelledCorpus, cells: SingleLabels, key: str) -> LabelledChecks:
        detected = ("format", "header", "label_column", "label_separator")
        options_set = frozenset(name for name in detected if getattr(self, name) is not None)
        return LabelledChecks(corpus, cells, self.checks(key), options_set)

    def _part(self, corpus: LabelledCorpus, batching: Batching) -> Part:
        count = len(corpus.cell_numbers)
        if self.subset and self.split_by == "row":
            share = USUAL_SHARE if self.held_out is None else self.held_out
            return split_by_row(count, self.subset, share, self.split_seed)

        def labels() -> Labels | None:
            return self._cells(corpus).of_examples(corpus.cell_numbers)

        try:
            return self.part(count, corpus.fingerprints, self.place, batching, labels)
        except DataError:
            if batching.training:  # A column that was misread is the likelier cause.
                self._checks_of(corpus, self._cells(corpus), batching.key).training_data()
            raise

    def _tokenizer(self, start: Start) -> Tokenizer:
        """Returns the one that the preprocessor will have."""
        if self.pieces:
            return PLAIN_WORDS
        words = start.vocabularies.get("data")
        if words:
            return words.tokenizer
        return Tokenizer.of(self.tokenizer or "words", bool(self.lowercase))

    def _words(self, corpus: LabelledCorpus, part: Part, cache: Cache) -> WordVocabulary:
        def count() -> tuple[list[bytes], np.ndarray]:
            return words_of(corpus.words), part.word_counts(corpus.words, cache)

        limits = WordLimits.from_options(self.vocabulary)
        return WordVocabulary.build(limits, count, corpus.tokenizer, self.encoding)

    def _of_pieces(self, targets: Vocabularies, start: Start, **config: Any) -> TextPieces:
        framing = start.pretrained_framing()
        vocabularies = {"data": start.vocabularies["data"], **targets}
        if self._window:
            config["window"] = min(self._window, framing.max_length)
        return TextPieces(
            vocabularies=vocabularies, framing=framing, pairs=self.has_pairs, **config
        )

    def _without_data(self, start: Start) -> TextPieces:
        """Returns the preprocessor of a pretrained model that is taken as it is."""
        if "classes" in start.vocabularies:
            return self._of_pieces({"classes": start.vocabularies["classes"]}, start)
        stand_in = NumberScale(0, 1) if self.labels == "number" else LabelVocabulary(["none"])
        return self._of_pieces({"classes": stand_in}, start, has_labels=False)


@register_source("LabelledPieces")
@dataclasses.dataclass(eq=False, kw_only=True)
class LabelledPieces(LabelledText):
    """A preset: LabelledText for a pretrained encoder."""

    pieces: bool = True


def _sizes(vocabularies: Vocabularies) -> str:
    """Describes the size of each vocabulary, for the log."""
    units = {"data": f"{vocabularies['data'].unit}s", "ngrams": "n-grams", "classes": "classes"}
    sizes = []
    for key, unit in units.items():
        size = len(vocabularies.get(key, ()))
        if size:
            sizes.append(f"{size:,} {unit}")
    return "; " + ", ".join(sizes)
