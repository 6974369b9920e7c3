"""Reads sentence pairs into the cache as word numbers, and encodes each side from those."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import DataError, Line
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import SequenceWriter, WordCounter, words_of
from tfseq.formats.checks import Alignment
from tfseq.formats.pairs import MAX_SENTENCE_BYTES, PairReader
from tfseq.formats.unicode import HAN, UNSPACED, share_of
from tfseq.preprocess.translation import Translation
from tfseq.sources.split import Part, sentence_fingerprints
from tfseq.vocab.tokenizer import Tokenizer

SIDES = ("data", "classes")  # The data keys of the source and of the target.

_PAIRS_PER_BLOCK = 4096
_WORDS_PER_BLOCK = 4096
_SAMPLED_TARGETS = 200  # So many show the script of the target language.
_MIN_UNSPACED_SHARE = 0.3  # From this share of the characters on, spaces do not mark the words.
_MIN_HAN_SHARE = 0.9  # Of those characters, for Chinese. Japanese has many others.

_Pair = tuple[tuple[object, int], str, str]  # Its file and line, its source and its target.


@dataclasses.dataclass(frozen=True)
class ParallelCorpus:
    """N pairs, in which the distinct words of both sides are numbered together, from 1.

    Attributes:
        entry: For each `key` of SIDES, it has the word numbers as `key`, where each sentence begins
            as "`key` starts", and how often that side has each word as "`key` counts". Its facts
            are those that `write_pairs` returns.
        cache: Keeps what is made from the entry.
    """

    entry: Entry
    cache: Cache

    def words(self) -> list[bytes]:
        """Returns the distinct words. Word number n is at n - 1."""
        return words_of(self.entry)

    def sentences(self, key: str) -> Sequences:
        """Returns one side as word numbers."""
        return Sequences(self.entry.arrays[key], self.entry.arrays[f"{key} starts"])

    def has_both_sides(self) -> np.ndarray:
        """Returns bool [N], which is False where a pair has an empty side."""
        source_lengths = np.diff(self.sentences("data").starts)
        target_lengths = np.diff(self.sentences("classes").starts)
        return (source_lengths > 0) & (target_lengths > 0)

    def word_counts(self, key: str, part: Part) -> np.ndarray:
        """Returns how often one side of `part` has each word."""
        return part.word_counts(self.entry, self.cache, (key, f"{key} starts", f"{key} counts"))

    def fingerprints(self) -> np.ndarray:
        """Returns a uint64 [N] that pairs with the same source share."""
        return sentence_fingerprints(self.entry, self.cache, "data", "data starts").fingerprints

    def encoded(self, key: str, preprocessor: Translation) -> Sequences:
        """Returns one side as the preprocessor's ids, with each sentence's start and end."""

        def write(writer: Writer) -> dict[str, Any]:
            word_ids = self._encode_words(key, preprocessor)
            _write_encoded(self.sentences(key), word_ids, writer)
            return {}

        recipe = ["side", self.entry.digest, key, preprocessor.digest()]
        arrays = self.cache.get([], recipe, write).arrays
        return Sequences(arrays["ids"], arrays["starts"])

    def _encode_words(self, key: str, preprocessor: Translation) -> Sequences:
        """Returns the ids of word number n as sequence n.

        Sequence 0 ends a sentence, and the last one starts it.
        """
        counts = self.entry.arrays[f"{key} counts"]
        # The words that only the other side has need no ids.
        words = [word if count else b"" for word, count in zip(self.words(), counts, strict=True)]
        ids = [np.array([preprocessor.end_id], np.int32)]
        lengths = [np.ones(1, np.int64)]
        for first in range(0, len(words), _WORDS_PER_BLOCK):
            block = tf.constant(words[first : first + _WORDS_PER_BLOCK])
            symbols = preprocessor.symbols_of(key, block)
            ids.append(symbols.values.numpy())
            lengths.append(symbols.row_lengths().numpy())
        start_ids = preprocessor.start_ids(key)
        ids.append(np.array(start_ids, np.int32))
        lengths.append(np.array([len(start_ids)]))
        ends = np.cumsum(np.concatenate(lengths))
        return Sequences(np.concatenate(ids), np.insert(ends, 0, 0))


def _write_encoded(sentences: Sequences, word_ids: Sequences, writer: Writer) -> None:
    """Replaces each word number by its ids, and stores the result as "ids" and "starts"."""
    word_lengths = np.diff(word_ids.starts)
    num_written = 0
    writer.append("starts", np.zeros(1, np.int64))
    for first in range(0, len(sentences.starts) - 1, _PAIRS_PER_BLOCK):
        bounds = sentences.starts[first : first + _PAIRS_PER_BLOCK + 1]
        words = sentences.values[bounds[0] : bounds[-1]]
        # Each sentence gets the last number before it, and 0 after it.
        places = np.repeat(bounds - bounds[0], 2)[1:-1]
        words = np.insert(words, places, np.tile([len(word_lengths) - 1, 0], len(bounds) - 1))

        # A word's ids lie at `output_starts` in the result, and at its own start in `word_ids`.
        lengths = word_lengths[words]
        output_ends = np.cumsum(lengths)
        output_starts = output_ends - lengths
        shifts = np.repeat(word_ids.starts[words] - output_starts, lengths)
        ids = word_ids.values[np.arange(output_ends[-1]) + shifts]

        writer.append("ids", ids)
        writer.append("starts", num_written + output_ends[words == 0])
        num_written += len(ids)


class _SideWriter:
    """Stores the sentences of one side as word numbers, and counts its words."""

    def __init__(self, key: str, tokenizer: Tokenizer, words: WordCounter, writer: Writer) -> None:
        self._key = key
        self._tokenizer = tokenizer
        self._words = words
        self._writer = writer
        self._sentences = SequenceWriter(writer, key, f"{key} starts")
        self._counts = np.zeros(1, np.int64)  # By word number. It grows ahead of the words.

    def add(self, texts: Sequence[str]) -> np.ndarray:
        """Stores some sentences, and returns how many words each has."""
        numbers, lengths = self._words.add_lines(self._tokenizer.spaced_lines(texts))
        self._sentences.append(numbers, lengths)
        if len(self._counts) <= len(self._words):
            self._counts = np.pad(self._counts, (0, len(self._words)))
        np.add.at(self._counts, numbers, 1)
        return lengths

    def finish(self) -> None:
        """Stores a count for every word of the corpus, including those of the other side."""
        num_words = len(self._words)
        counts = np.pad(self._counts, (0, num_words))
        self._writer.append(f"{self._key} counts", counts[1 : num_words + 1])


def write_pairs(
    readers: list[PairReader], tokenizer: Tokenizer, may_have_header: bool, writer: Writer
) -> dict[str, Any]:
    """Writes the cache entry of a ParallelCorpus.

    Args:
        readers: Yield the pairs.
        tokenizer: That of the targets. Sources are cleaned alike, but split at any white space.
        may_have_header: Whether the first pair of a file might be a header that was missed.
        writer: That of the new entry.

    Returns:
        The number of "pairs", how many of them are "one_sided", the name of the tokenizer for
        "bleu", and what the check of their "alignment" has found.
    """
    words = WordCounter()
    source_tokenizer = Tokenizer.of("whitespace", tokenizer.lowercase, tokenizer.normalize)
    source_writer = _SideWriter("data", source_tokenizer, words, writer)
    target_writer = _SideWriter("classes", tokenizer, words, writer)
    alignment = Alignment()
    facts: dict[str, Any] = {"pairs": 0, "one_sided": 0}
    for reader in readers:
        pairs = _nonblank_pairs(reader)
        last_pair = None
        while block := list(itertools.islice(pairs, _PAIRS_PER_BLOCK)):
            places, sources, targets = zip(*block, strict=True)
            may_start_with_header = may_have_header and not reader.names and last_pair is None
            alignment.add(places, [sources, targets], first=may_start_with_header)
            if "bleu" not in facts:
                facts["bleu"] = _bleu_tokenizer(targets[:_SAMPLED_TARGETS])
            source_lengths = source_writer.add(sources)
            target_lengths = target_writer.add(targets)
            facts["pairs"] += len(block)
            facts["one_sided"] += int(np.sum((source_lengths == 0) | (target_lengths == 0)))
            last_pair = block[-1]
        if last_pair and len(reader.files) > 1:
            # If one of two files ends with a blank line, a line may be missing further up.
            place, source, target = last_pair
            if not source.strip() or not target.strip():
                alignment.note_blank_end(place)
    words.write(writer)
    source_writer.finish()
    target_writer.finish()
    return facts | {"alignment": alignment.found}


def _nonblank_pairs(reader: PairReader) -> Iterator[_Pair]:
    """Yields the pairs that have any text, with each side on one line."""
    path = reader.files[0] if reader.files else ""
    for line, (source, target) in reader.pairs():
        size = max(len(source.encode()), len(target.encode()))
        if size > MAX_SENTENCE_BYTES:
            problem = f"a side has {size:,} bytes, and the limit is {MAX_SENTENCE_BYTES:,}"
            raise DataError(Line(path, line), f"{problem}; give one sentence per line")
        if source.strip() or target.strip():
            yield (path, line), source.replace("\n", " "), target.replace("\n", " ")


def _bleu_tokenizer(references: Sequence[str]) -> str:
    """Returns the name of the tokenizer of sacreBLEU that suits the references' script.

    The usual "13a" would take a sentence without spaces as one word.
    """
    unspaced_share = share_of(UNSPACED, references)
    if unspaced_share < _MIN_UNSPACED_SHARE:
        return "13a"
    if share_of(HAN, references) > _MIN_HAN_SHARE * unspaced_share:
        return "zh"
    return "char"
