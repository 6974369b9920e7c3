"""Sentences in which every token has a tag."""

import dataclasses
from typing import Any

import numpy as np

from tfseq.core.errors import ConfigError, DataError, place_from_json
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.checks import Checks
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import TaggedFormatName, find_tagged_files
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.preprocess.tokens import TokenPieces, TokenWords, tokenizer_for
from tfseq.sources.base import DataDict, OptionRoles, Start, register_source
from tfseq.sources.encoding import EncodedCorpus
from tfseq.sources.sentence_ends import learn_splitter
from tfseq.sources.sentences import SentenceSource, encode_sentences
from tfseq.sources.split import Part
from tfseq.sources.tagged_corpus import write_tagged
from tfseq.sources.text_files import PieceOption
from tfseq.sources.unreadable import check_readable
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.closed import ByteVocabulary, LabelVocabulary
from tfseq.vocab.splitting import Rules, learn_rules

_STUDIED_TOKENS = 300_000  # The rules for splitting raw text are learned from about so many tokens.
_CHECKED_BYTES = 20_000  # So much of the list of distinct words is checked for a misread layout.
_REACH = 4  # A tagger copes with examples so many times as long as those that it was trained on.
_ANY_POSITION = 1 << 30  # The `classes` of a field of positions, which index no table.


@register_source("TaggedText")
@dataclasses.dataclass(eq=False, kw_only=True)
class TaggedText(SentenceSource, PieceOption):
    """Reads CoNLL-U, CoNLL-X, plain columns or JSON.

    Its preprocessor is TokenWords, or with `pieces` TokenPieces.
    """

    task = "tagger"
    head = "tags"
    option_roles = OptionRoles(
        inherited=("format", "word_column", "label_column", "encoding", "allow"),
        training=("lowercase", "vocabulary"),
        shaping=("pieces",),
        reading=("encoding", "word_column", "label_column"),
    )
    object_keys = ("tokens", "labels")

    format: TaggedFormatName | None = None  # None detects it.
    word_column: int | str | None = None  # A name, or a number from 0.
    label_column: int | str | None = None

    def __post_init__(self) -> None:
        self.units = {"data": ("piece",) if self.pieces else ("word",), "classes": ("label",)}
        self.refuse_with_pieces(lowercase=self.lowercase, vocabulary=self.vocabulary)

    def fields(self) -> dict[str, Field]:
        if not self.pieces:
            return super().fields() | {"classes": Field("int32", "data")}
        # The pieces and the words have a time axis each.
        return {
            "data": Field("int32", "data"),
            "bytes": Field("int32", "words", (None,)),
            "classes": Field("int32", "words"),
            "positions": Field("int32", "words", classes=_ANY_POSITION),
        }

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        known_tags = start.vocabularies.get("classes")
        if not self.has_data:
            if known_tags is None:
                problem = "is missing, and the model has no head for tags; set it"
                raise ConfigError("train.path", problem)
            rules = learn_rules([])
            return self._of_pieces(known_tags, start, InputFormat(), rules, SentenceSplitter())

        entry = self._read(cache)
        tags = LabelVocabulary.build(entry.facts["labels"], known_tags, self.place)
        layout = entry.facts["layouts"][0]
        input_format = InputFormat(column_options=self._column_options(), layout=layout)
        rules = _splitting_rules(entry, cache)
        examples = Sequences(entry.arrays["ids"], entry.arrays["starts"])
        splitter = learn_splitter(entry, examples, _REACH, cache)
        if self.pieces:
            return self._of_pieces(tags, start, input_format, rules, splitter)
        words = start.vocabularies.get("data") or self.word_vocabulary(entry, cache)
        return TokenWords(
            vocabularies={"data": words, "bytes": ByteVocabulary(), "classes": tags},
            input_format=input_format,
            tokenizer=tokenizer_for(words),
            splitting_rules=rules,
            sentence_splitter=splitter,
        )

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        is_other_file = not batching.training and not self.subset
        trained = preprocessor.input_format
        if is_other_file and trained.column_options == self._column_options():
            entry = self._read(cache, trained.token_layout())
        else:
            entry = self._read(cache)
        part = self.sentences_of(entry, cache, batching)
        inputs = encode_sentences(preprocessor, entry, part, cache)

        dataset = Buckets(inputs.lengths, inputs.padded, inputs.digest, batching, cache)
        dataset.formats = [str(Layout(**layout)) for layout in entry.facts["layouts"]]
        details = _describe_size(inputs, entry, preprocessor.max_length, cache)
        self.describe(dataset, entry, f" of {details}{part.note}", batching.key, cache)

        checks = self.checks(batching.key)
        words = preprocessor.vocabularies["data"]
        labels = preprocessor.vocabularies["classes"]
        counts = _tag_counts(entry, part)
        ids = labels.lookup(map(str.encode, counts))
        if batching.training:
            dataset.description += f"; {len(words):,} {words.unit}s, {len(labels):,} labels"
            self._check_layout(entry, checks)
        elif is_other_file:
            checks.unseen_labels(counts, ids, labels.names())
            if not self.pieces:
                checks.unknown_words(inputs.unknown, inputs.total, fatal=False)
        if batching.training or is_other_file:
            if self.pieces:
                check_readable(words, entry, checks, batching.training)
            if entry.facts["untagged"]:
                place = place_from_json(entry.facts["first_untagged"])
                checks.untagged(entry.facts["untagged"], len(part.chosen), place)
            checks.span_notes(entry.facts["notes"], entry.facts["labels"])

        ids = dataset.number_labels(ids, counts, "tokens")
        table = np.pad(ids, (1, 0))  # The stored tags are numbered from 1.
        tags = Sequences(entry.arrays["labels"], entry.arrays["starts"], table)

        def make_batch(chosen: np.ndarray) -> Batch:
            batch = inputs.padded(chosen)
            batch.values["classes"], batch.lengths["classes"] = tags.padded(chosen)
            return batch

        dataset.make_batch = make_batch
        return dataset

    def sentences_of(self, entry: Entry, cache: Cache, batching: Batching | None = None) -> Part:
        try:
            return super().sentences_of(entry, cache, batching)
        except DataError:
            if self.subset == "training":  # A layout that was misread is the likelier cause.
                self._check_layout(entry, self.checks("train"))
            raise

    def object_options(self, options: DataDict, path: str) -> DataDict:
        return super().object_options(options, path) | {"format": None}

    def _column_options(self) -> list[Any]:
        return [self.word_column, self.label_column]

    def _of_pieces(
        self,
        tags: Vocabulary,
        start: Start,
        input_format: InputFormat,
        rules: Rules,
        splitter: SentenceSplitter,
    ) -> TokenPieces:
        framing = start.pretrained_framing()
        pieces = start.vocabularies["data"]
        return TokenPieces(
            vocabularies={"data": pieces, "bytes": ByteVocabulary(), "classes": tags},
            input_format=input_format,
            splitting_rules=rules,
            sentence_splitter=splitter,
            framing=framing,
        )

    def _read(self, cache: Cache, trained: Layout | None = None) -> Entry:
        """Reads its files. `trained` is the layout of train's, whose names find the columns."""
        if trained and not trained.own_names():
            trained = None
        files = find_tagged_files(self.place)
        columns = ColumnOptions(self.format, self.word_column, self.label_column, self.strict)
        skips_untagged = not self.checks("").allows("blank_tags")

        def write(writer: Writer) -> dict[str, Any]:
            opened = (TextFile(path, self.encoding) for path in files.to_open)
            return write_tagged(opened, columns, trained, skips_untagged, writer)

        recipe = ["tagged", repr(columns), repr(trained), self.encoding, skips_untagged]
        entry = cache.get(files.to_open + files.beside, recipe, write)
        if len(entry.arrays["ids"]):
            return entry
        if entry.facts["untagged"]:
            problem = "holds no sentences; all have `_` as a tag, so set `label_column`"
            raise DataError(self.place, problem, setting="label_column")
        raise DataError(self.place, "holds no sentences; give a token and its label per line")

    def _check_layout(self, entry: Entry, checks: Checks) -> None:
        """Looks for signs that the columns or the sentence ends were misread."""
        facts = entry.facts
        layout = Layout(**facts["layouts"][0])
        words = entry.arrays["words"][:_CHECKED_BYTES].tobytes().decode(errors="ignore").split("\n")
        num_words = len(entry.arrays["counts"])
        places = {tag: place_from_json(place) for tag, place in facts["places"].items()}
        is_guessed = self.label_column is None and layout.width > 2  # Two columns leave no choice.
        checks.tags(facts["labels"], places, words, num_words, is_guessed)
        spaced_columns = 0 if layout.tabs else layout.width
        checks.sentences(entry.arrays["starts"], spaced_columns)
        for place, word, tag in facts["edges"]:  # These are the first tokens of the files.
            checks.edge(facts["labels"], (place_from_json(place), word, tag), may_be_header=False)


@register_source("TaggedPieces")
@dataclasses.dataclass(eq=False, kw_only=True)
class TaggedPieces(TaggedText):
    """A preset: TaggedText for a pretrained encoder."""

    pieces: bool = True


def _tag_counts(entry: Entry, part: Part) -> dict[str, int]:
    counts = entry.facts["labels"]
    if not part.suffix:
        return counts
    uses = part.count(entry.arrays["labels"], entry.arrays["starts"], len(counts))
    return dict(zip(counts, uses.tolist(), strict=True))


def _describe_size(inputs: EncodedCorpus, entry: Entry, window: int | None, cache: Cache) -> str:
    """Describes the size of a data set for the log. `window` is that of a pretrained model."""
    tokens = f"{inputs.part.word_counts(entry, cache).sum():,} tokens"
    if window is None:
        return f"{tokens}; unknown-word rate {inputs.unknown_rate:.2%}"
    lengths = inputs.lengths()[inputs.part.chosen]
    description = f"{tokens} in {lengths.sum():,} pieces"
    long = np.sum(lengths > window)
    if long:
        description += f"; {long:,} sentences are read in overlapping windows"
    return description


def _splitting_rules(entry: Entry, cache: Cache) -> Rules:
    """Learns how raw text is to be split, from sentences that are spread over the corpus."""

    def learn(writer: Writer) -> dict[str, Any]:
        words = words_of(entry)
        ids = entry.arrays["ids"]
        starts = entry.arrays["starts"]
        sentences = []
        for number in range(0, len(starts) - 1, 1 + len(ids) // _STUDIED_TOKENS):
            numbers = ids[starts[number] : starts[number + 1]].tolist()
            sentences.append([words[n - 1].decode() for n in numbers])
        return {"splitting": learn_rules(sentences)}

    return cache.get([], ["splitting", entry.digest], learn).facts["splitting"]
