"""Sentences with their translations."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.logs import log
from tfseq.core.options import Size, parameters
from tfseq.core.structs import Batch, Field
from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.cache import Cache, Writer
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.files import find_files
from tfseq.formats.folder_files import without_readmes
from tfseq.formats.pairs import PairReader, aligned_reader, pair_role, table_reader
from tfseq.formats.table import Column, Separator
from tfseq.formats.text import Encoding, TextFile
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.input_format import InputFormat
from tfseq.preprocess.translation import END_ID, Translation
from tfseq.sources.base import DataDict, OptionRoles, Start, register_source
from tfseq.sources.parallel_corpus import SIDES, ParallelCorpus, write_pairs
from tfseq.sources.sentence_ends import learn_splitter
from tfseq.sources.split import Part, Split
from tfseq.sources.text_files import CheckedSource
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.subwords import SubwordVocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_REACH = 1  # A translator leaves out parts of a source that is longer than those it was trained on.


@register_source("ParallelText")
@dataclasses.dataclass(eq=False, kw_only=True)
class ParallelText(Split, CheckedSource):
    """Reads pairs from two aligned files, or from tables. Its preprocessor is Translation.

    A source is "data", and its target is "classes". Both have an end symbol. Training drops the
    pairs that have an empty side.
    """

    task = "translator"
    units = dict.fromkeys(SIDES, ("word", "subword"))
    path_options = ("source", "target", "path")
    # These say which options dev takes over from train, which only train may set, which prediction
    # reads its input by, which name the files, and which a held-out dev may set for itself.
    option_roles = OptionRoles(
        inherited=("bleu_tokenizer", "columns", "encoding", "allow"),
        file_format=("separator", "header"),
        training=("subwords", "joint", "lowercase", "vocabulary"),
        reading=("encoding", "separator"),
        location=("source", "target", "path"),
        own_in_dev=("bleu_tokenizer",),
    )
    object_keys = ("source", "target")
    table_class = "ParallelText"
    most_held_out = 2000  # Each evaluation translates them all.

    source: str | None = None  # This and `target` are files or globs with a sentence per line.
    target: str | None = None
    path: str | None = None  # Tables, in place of those two.
    columns: list[Column] | None = None  # Those of source and target. None detects them.
    separator: Separator | None = None
    header: bool | None = None
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    # The pieces to learn for each vocabulary. None keeps whole words.
    subwords: Size | Literal["characters"] | None = None
    joint: bool | None = None  # Whether both sides share one vocabulary.
    lowercase: bool | None = None  # Lowers the case of both sides, references included.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits, for whole words.
    bleu_tokenizer: Literal["13a", "intl", "char", "zh", "none"] | None = None  # None chooses one.

    @property
    def place(self) -> str:
        return str(self.path or self.source)

    def fields(self) -> dict[str, Field]:
        return {key: Field("int32", key) for key in SIDES}

    def check(self, batching: Batching, carries_state: bool) -> None:
        super().check(batching, carries_state)
        key = batching.key
        if self.subwords and self.vocabulary:
            raise ConfigError(f"{key}.vocabulary", "is for whole words; set subwords to None")
        if WordLimits.from_options(self.vocabulary).file:
            raise ConfigError(f"{key}.vocabulary.file", "is unsupported for translation; remove it")
        if self.columns is not None and not len(self.columns) == len(set(self.columns)) == 2:
            raise ConfigError(f"{key}.columns", f"expected [source, target], got {self.columns}")
        if not self.path:
            self._check_aligned_files(batching)
        elif self.source or self.target:
            raise ConfigError(f"{key}.path", "clashes with source and target; set either to None")

    def _check_aligned_files(self, batching: Batching) -> None:
        key = batching.key
        sets_columns = self.columns and batching.training  # Other data sets inherit train's.
        if sets_columns or self.separator or self.header is not None:
            problem = "is missing, but `columns`, `separator` or `header` is set"
            raise ConfigError(f"{key}.path", problem)
        for option in ("source", "target"):
            if not getattr(self, option):
                raise ConfigError(f"{key}.{option}", "is missing; give both files, or a TSV `path`")

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        loaded = start.vocabularies
        # Loaded vocabularies can serve only if they end a sentence with the id that this task uses.
        if all(key in loaded and loaded[key].end_id == END_ID for key in SIDES):
            vocabularies = {key: loaded[key] for key in SIDES}
        else:
            vocabularies = self._new_vocabularies(cache)
        return self.fitted_to_files(Translation(vocabularies=vocabularies), cache)

    def fitted_to_files(self, preprocessor: Translation, cache: Cache) -> Translation:
        """Returns the preprocessor with the files' layout, and the length of their sources."""
        input_format = InputFormat()
        readers = self.readers()
        names = list(readers[0].names)
        if names:  # Prediction reads the "text" column, and evaluation reads "both".
            column_names = {"text": names[:1], "both": names}
            input_format = InputFormat(column_names=column_names, column_options=self.columns)
        corpus = self._read(readers, preprocessor.vocabularies["classes"].tokenizer, cache)
        splitter = learn_splitter(corpus.entry, corpus.sentences("data"), _REACH, cache)
        return dataclasses.replace(
            preprocessor, input_format=input_format, sentence_splitter=splitter
        )

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        if not isinstance(preprocessor, Translation):
            raise ConfigError(f"{batching.key}.class", "does not fit the model; use that of train")
        vocabularies = preprocessor.vocabularies
        is_other_file = not batching.training and not self.subset
        trained = preprocessor.input_format
        if is_other_file and trained.column_options == self.columns:
            readers = self.readers(trained.names_of("both"))
        else:
            readers = self.readers()
        corpus = self._read(readers, vocabularies["classes"].tokenizer, cache)
        facts = corpus.entry.facts
        checks = self.checks(batching.key)
        if batching.training or is_other_file:
            checks.pairs(facts["alignment"])

        part = self._part(corpus, batching)
        bleu_tokenizer = self.bleu_tokenizer or facts["bleu"]
        dataset = SentencePairs(corpus, part, preprocessor, bleu_tokenizer, batching)
        checks.too_long(dataset.skipped, dataset.examples)
        dataset.formats = [reader.about for reader in readers]
        dataset.description = f"{dataset.examples:,} pairs{part.note}"
        if batching.training:
            empty = f"{facts['one_sided']:,} with an empty side"
            long = f"{dataset.skipped:,} over max_seq_length"
            sizes = " and ".join(f"{len(vocabularies[key]):,}" for key in SIDES)
            dataset.description += f"; dropped {empty} and {long}; {sizes} symbols"
            return dataset

        unknown_id = vocabularies["data"].unknown_id
        if unknown_id is not None:
            num_unknown, num_words = dataset.count_in_sources(unknown_id)
            dataset.description += f"; unknown-word rate {num_unknown / max(1, num_words):.2%}"
            checks.unknown_words(num_unknown, num_words)
        dataset.description += f"; BLEU's tokenizer is {bleu_tokenizer}"
        return dataset

    def options_for_file(self, path: str) -> DataDict:
        return super().options_for_file(path) | {"source": None, "target": None}

    def object_options(self, options: DataDict, path: str) -> DataDict:
        """Objects are read as a table by the `table_class`, whatever subclass this is."""
        kept = {name: value for name, value in options.items() if name in parameters(ParallelText)}
        as_table = {"class": self.table_class, "source": None, "target": None}
        return super().object_options(kept, path) | as_table

    def readers(self, trained_names: Sequence[str] = ()) -> list[PairReader]:
        """Opens its files. `trained_names` are those of the training data's two columns."""
        if self.path:
            role = pair_role(self.columns, trained_names)
            paths = without_readmes(find_files(self.path))
            files = (TextFile(path, self.encoding) for path in paths)
            return [table_reader(file, role, self.separator, self.header) for file in files]
        sources = find_files(str(self.source))
        targets = find_files(str(self.target))
        if len(sources) != len(targets):
            problem = f"names {len(sources)} files, but {self.target} names {len(targets)}"
            raise DataError(self.place, f"{problem}; they must pair up in name order")
        return [
            aligned_reader(source, target, self.encoding)
            for source, target in zip(sources, targets, strict=True)
        ]

    def _read(
        self, readers: list[PairReader], tokenizer: Tokenizer, cache: Cache
    ) -> ParallelCorpus:
        files = [file for reader in readers for file in reader.files]
        formats = [reader.about for reader in readers]
        recipe = [formats, self.encoding, self.header, repr(tokenizer)]
        may_have_header = self.header is None and bool(self.path)
        write = functools.partial(write_pairs, readers, tokenizer, may_have_header)
        entry = cache.get(files, recipe, write)
        if entry.facts["pairs"] == entry.facts["one_sided"]:
            raise DataError(self.place, "holds no sentence pairs; check the files")
        return ParallelCorpus(entry, cache)

    def _part(self, corpus: ParallelCorpus, batching: Batching) -> Part:
        """Splits only the pairs that have both sides, since training drops the others."""
        if not self.subset:
            return Part.whole(corpus.entry.facts["pairs"])
        has_both_sides = corpus.has_both_sides()
        fingerprints = corpus.fingerprints()[has_both_sides]
        part = self.part(len(fingerprints), lambda: fingerprints, self.place, batching)
        chosen = np.zeros(len(has_both_sides), bool)
        chosen[has_both_sides] = part.chosen
        return Part.of(chosen, part.note)

    def _new_vocabularies(self, cache: Cache) -> Vocabularies:
        """Makes the vocabulary of each side from the pairs that are trained on."""
        tokenizer = Tokenizer.of("spelling", bool(self.lowercase))
        corpus = self._read(self.readers(), tokenizer, cache)
        part = self._part(corpus, Batching("train", training=True))
        if self.joint:
            return dict.fromkeys(SIDES, self._vocabulary(corpus, part, SIDES, tokenizer))
        return {key: self._vocabulary(corpus, part, [key], tokenizer) for key in SIDES}

    def _vocabulary(
        self, corpus: ParallelCorpus, part: Part, keys: Sequence[str], tokenizer: Tokenizer
    ) -> Vocabulary:
        """Returns the words, the characters or the learned subwords of the sides `keys`."""
        counts = np.sum([corpus.word_counts(key, part) for key in keys], axis=0)
        size = self.subwords
        if not size:
            limits = WordLimits.from_options(self.vocabulary)
            return WordVocabulary.build(limits, lambda: (corpus.words(), counts), tokenizer)

        def learn(writer: Writer) -> dict[str, Any]:
            counted = zip(corpus.words(), counts.tolist(), strict=True)
            word_counts = {word: count for word, count in counted if count}
            if size == "characters":
                return SubwordVocabulary.of_characters(word_counts, tokenizer).to_json()
            log.info("learning %s subwords", f"{size:,}")
            return SubwordVocabulary.learn(word_counts, size, tokenizer).to_json()

        digest = corpus.entry.digest + part.suffix
        recipe = ["learned subwords", digest, keys, size, repr(tokenizer)]
        return Vocabulary.from_json(corpus.cache.get([], recipe, learn).facts)


class SentencePairs(Buckets):
    """The batches of a part of a corpus, which also know their target texts, for BLEU.

    Attributes:
        bleu_tokenizer: The name of the tokenizer of sacreBLEU that suits those texts.
    """

    def __init__(
        self,
        corpus: ParallelCorpus,
        part: Part,
        preprocessor: Translation,
        bleu_tokenizer: str,
        batching: Batching,
    ) -> None:
        self.bleu_tokenizer = bleu_tokenizer
        self._part = part
        self._empty_lengths = {key: preprocessor.empty_length(key) for key in SIDES}
        self._drops_one_sided = batching.training
        self._words = corpus.words()
        self._target_words = corpus.sentences("classes")
        self._sides: dict[str, Sequences] = {
            key: corpus.encoded(key, preprocessor) for key in SIDES
        }
        digest = f"{corpus.entry.digest}:{preprocessor.digest()}:{batching.training}{part.suffix}"
        super().__init__(self._pair_lengths, self._padded, digest, batching, corpus.cache)
        self.read_fingerprints = corpus.fingerprints

    def references(self, index: int) -> list[str]:
        """Returns the target texts of a batch of the first epoch."""
        rows, lengths = self._target_words.padded(self.chosen(0, index))
        texts = []
        for numbers, length in zip(rows, lengths, strict=True):
            words = [self._words[number - 1] for number in numbers[:length]]
            texts.append(b" ".join(words).decode())
        return texts

    def count_in_sources(self, symbol_id: int) -> tuple[int, int]:
        """Returns how often the sources have an id, and how many ids they have, ends aside."""
        sources = self._sides["data"]
        count = 0
        num_ids = 0
        for ids in self._part.blocks(sources.values, sources.starts):
            count += int(np.count_nonzero(ids == symbol_id))
            num_ids += len(ids)
        return count, num_ids - self.examples * self._empty_lengths["data"]

    def _pair_lengths(self) -> np.ndarray:
        """Returns the length of each pair's longer side, or -1 for a pair that is left out."""
        source_lengths = np.diff(self._sides["data"].starts)
        target_lengths = np.diff(self._sides["classes"].starts)
        lengths = np.maximum(source_lengths, target_lengths)
        if self._drops_one_sided:
            lengths[source_lengths == self._empty_lengths["data"]] = -1
            lengths[target_lengths == self._empty_lengths["classes"]] = -1
        return self._part.lengths(lengths)

    def _padded(self, chosen: np.ndarray) -> Batch:
        batch = Batch({}, {})
        for key, side in self._sides.items():
            batch.values[key], batch.lengths[key] = side.padded(chosen)
        return batch
