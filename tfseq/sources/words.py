"""Text with one sentence per line, as words."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.logs import log
from tfseq.core.options import Positive
from tfseq.core.structs import Cut, Field
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry
from tfseq.data.cached_words import words_of
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.streams import Slots, Streams
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_text
from tfseq.formats.text import Encoding, TextFile
from tfseq.formats.unicode import UNSPACED, share_of
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.running_text import RunningText
from tfseq.sources.base import OptionRoles, Start, register_source
from tfseq.sources.encoding import word_tables
from tfseq.sources.split import Part, Split, sentence_fingerprints
from tfseq.sources.text_files import CheckedSource, check_path
from tfseq.sources.unseen_lines import split_by_passage
from tfseq.sources.word_lines import LINE_END, read_word_lines, record_texts, sentences_of
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_SAMPLED_RECORDS = 1000
_SAMPLED_CHARACTERS = 20_000  # The start of the first file shows the script.
_MIN_UNSPACED_SHARE = 0.5  # Above this share of the characters, the script is one without spaces.
_MAX_MEAN_WORD_LENGTH = 7  # In such a script, longer words show that nobody has put spaces in.


@register_source("WordCorpus")
@dataclasses.dataclass(eq=False, kw_only=True)
class WordCorpus(Split, CheckedSource):
    """Each line that is not blank gives its words and a sentence end as targets.

    Its preprocessor is RunningText.
    """

    task = "language_model"
    units = {"data": ("word",)}
    path_options = ("path", "vocabulary.file")
    option_roles = OptionRoles(
        inherited=("encoding", "allow"),
        file_format=("format",),
        training=("vocabulary", "tokenizer"),
        reading=("encoding",),
        own_in_dev=("seq_len", "batch_num_seqs", "shuffle", "allow"),
    )

    path: str | None = None  # A file, folder or glob, plain or compressed.
    seq_len: Positive  # The chunk length.
    layout: Literal["padded", "packed", "stream"] = "padded"  # See Cut.
    shuffle: bool | None = None  # By default training shuffles sentences, except in a stream.
    batch_num_seqs: Positive | None = None  # The number of rows. The default is `max_seqs`.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits.
    tokenizer: Literal["whitespace", "words", "characters"] | None = None  # None chooses one.
    format: Literal["text"] | None = (
        None  # By default, of a table or records only the texts are read.
    )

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
        vocabulary = start.vocabularies.get("data") or self._new_vocabulary(cache)
        return RunningText(vocabularies=dict.fromkeys(self.fields(), vocabulary))

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        first_file = TextFile(find_files(self.place)[0], self.encoding)
        self.checks(batching.key).marks(first_file.path, first_file.first_lines())
        vocabulary = preprocessor.vocabularies["data"]
        entry = self._read(cache, vocabulary.tokenizer)
        table = word_tables(preprocessor, entry, cache)["data"].copy()  # Word number -> id.
        table[LINE_END] = vocabulary.start_id  # For words, that is also the end of a sentence.
        part = self._part(entry, cache, batching)
        sentences = sentences_of(entry, part, table, cache)

        digest = entry.digest + part.suffix
        rows = batching.rows(self.seq_len, self.batch_num_seqs)
        dataset: Dataset
        if self.layout == "stream":
            dataset = Streams(sentences.values, rows, self.seq_len, digest, table)
        else:
            dataset = self._slots(sentences, rows, digest, batching)
        dataset.read_fingerprints = lambda: self._fingerprints(entry, part, batching, cache)

        counts = part.word_counts(entry, cache)
        dataset.description += part.note
        dataset.description += self._unknown_words(entry, counts, table, vocabulary, batching.key)
        if entry.facts["blank_lines"] and self.subset != "validation":
            dataset.description += f"; {entry.facts['blank_lines']:,} blank lines skipped"
        return dataset

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        return objects_as_text(objects, place)

    def _read(self, cache: Cache, tokenizer: Tokenizer) -> Entry:
        files = find_files(self.place)
        entry = read_word_lines(files, self.encoding, self.format, tokenizer, cache)
        if len(entry.arrays["ids"]) < 2:  # Even an empty text has its first LINE_END.
            raise DataError(self.place, "holds no words; give text with one sentence per line")
        return entry

    def _tokenizer(self) -> Tokenizer:
        """Splits at spaces, unless the text's script has none and nobody has put them in."""
        if self.tokenizer:
            return Tokenizer.of(self.tokenizer)
        words = self._first_text()[:_SAMPLED_CHARACTERS].split()
        is_unspaced_script = share_of(UNSPACED, words) > _MIN_UNSPACED_SHARE
        has_long_words = len("".join(words)) > _MAX_MEAN_WORD_LENGTH * len(words)
        if is_unspaced_script and has_long_words:
            return Tokenizer.of("ideographs")
        return Tokenizer.of("whitespace")

    def _first_text(self) -> str:
        """Returns the start of what is learned from its first file."""
        file = TextFile(find_files(self.place)[0], self.encoding)
        if self.format is None:
            texts = record_texts(file)
            if texts:
                return "\n".join(itertools.islice(texts, _SAMPLED_RECORDS))
        return file.head

    def _new_vocabulary(self, cache: Cache) -> WordVocabulary:
        """Returns the words of the part that is trained on, or those of `vocabulary.file`."""
        tokenizer = self._tokenizer()

        def count() -> tuple[list[bytes], np.ndarray]:
            entry = self._read(cache, tokenizer)
            part = self._part(entry, cache, Batching("train", training=True))
            return words_of(entry), part.word_counts(entry, cache)

        limits = WordLimits.from_options(self.vocabulary)
        return WordVocabulary.build(limits, count, tokenizer, self.encoding)

    def _part(self, entry: Entry, cache: Cache, batching: Batching) -> Part:
        """Returns the lines of its subset. Of a stream, one whole passage is held out."""
        num_lines = len(entry.arrays["starts"]) - 1
        if self.layout == "stream" and self.subset and self.held_out != 0:
            lines = sentence_fingerprints(entry, cache)
            return split_by_passage(lines, self, batching.trained_on, self.place)

        def fingerprints() -> np.ndarray:
            return sentence_fingerprints(entry, cache).fingerprints

        return self.part(num_lines, fingerprints, self.place, batching)

    def _slots(self, sentences: Sequences, rows: int, digest: str, batching: Batching) -> Slots:
        """Returns the batches of the layouts "padded" and "packed".

        A slot is one row of consecutive batches, which runs through many sentences.
        """
        seed = None
        if batching.training and self.shuffle is not False:
            seed = batching.seed
        is_packed = self.layout == "packed"
        slots = Slots(sentences, rows, self.seq_len, digest, is_packed, seed, batching.max_length)
        if not slots.targets:
            problem = f"{batching.max_length} leaves no sentence; raise it"
            raise ConfigError("max_seq_length", problem)
        num_sentences = len(sentences.starts) - 1
        self.checks(batching.key).too_long(slots.skipped, num_sentences - slots.skipped)
        if slots.skipped:
            log.warning("max_seq_length leaves out %s training sentences", f"{slots.skipped:,}")
        return slots

    def _fingerprints(
        self, entry: Entry, part: Part, batching: Batching, cache: Cache
    ) -> np.ndarray:
        """Returns the fingerprints of the lines in its batches.

        Of a stream, only the "telling" lines count, which are too long to repeat by chance.
        """
        lines = sentence_fingerprints(entry, cache)
        if self.layout == "stream":
            return lines.fingerprints[part.chosen & lines.telling()]
        fits = np.diff(entry.arrays["starts"]) <= (batching.max_length or np.inf)
        return lines.fingerprints[part.chosen & fits]

    def _unknown_words(
        self, entry: Entry, counts: np.ndarray, table: np.ndarray, vocabulary: Vocabulary, key: str
    ) -> str:
        """Checks how many words the vocabulary lacks, and describes their rate for the log.

        A corpus may spell the unknown symbol out, as <unk>. Those words are counted apart.
        """
        words = words_of(entry)
        unknown_symbol = vocabulary.symbols[vocabulary.unknown_id or 0]
        num_spelled_out = 0
        if unknown_symbol in words:
            num_spelled_out = counts[words.index(unknown_symbol)]
        num_unknown = counts[table[1:] == vocabulary.unknown_id].sum() - num_spelled_out
        total = counts.sum()
        self.checks(key).unknown_words(num_unknown, total)

        description = f"; unknown-word rate {num_unknown / total:.2%}"
        if num_spelled_out:
            description += f" (and {num_spelled_out / total:.2%} are {unknown_symbol.decode()})"
        return description
