"""Encodes texts that get one answer each, in plain Python."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tfseq.formats.labelled import PAIR_MARK
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.plain.base import PlainEncoded, PlainPreprocessor, int_rows, row_lengths
from tfseq.preprocess.plain.sentences import PlainSentenceSplitter, SentenceRules
from tfseq.vocab.plain.tokenizer import PlainTokenizer, TokenizerRules

PAIR_JOINT = f" {PAIR_MARK} ".encode()
NGRAMS_PER_STEP = 16  # A text has about this many n-grams for each of its words.


def join_pairs(first: Iterable[bytes], second: Iterable[bytes]) -> list[bytes]:
    """Returns the one string that stands for each pair."""
    mark = PAIR_MARK.encode()
    pairs = zip(first, second, strict=True)
    return [PAIR_JOINT.join(side.replace(mark, b" ") for side in pair) for pair in pairs]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainTextPreprocessor(PlainPreprocessor):
    pairs: bool
    has_labels: bool

    @property
    def tokenizer(self) -> PlainTokenizer:
        """Finds the words by which texts are compared and explained."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainTextWords(PlainTextPreprocessor):
    @property
    def tokenizer(self) -> PlainTokenizer:
        return self.vocabularies["data"].tokenizer

    def split(self, texts: Sequence[bytes]) -> list[list[bytes]]:
        return [self.tokenizer.spaced(text).split() for text in texts]

    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        return self.encode(texts, self.split(texts))

    def encode(self, examples: Sequence[bytes], words: Sequence[Sequence[bytes]]) -> PlainEncoded:
        """Encodes texts whose words are already known."""
        sequences = {"data": int_rows(map(self.vocabularies["data"].look_up, words))}
        if "ngrams" in self.vocabularies:
            ngrams: Any = self.vocabularies["ngrams"]
            sequences["ngrams"], sequences["ngram_values"] = ngrams.features(examples)
        return PlainEncoded(sequences, {})

    def costs(self, encoded: PlainEncoded) -> np.ndarray:
        words = super().costs(encoded)
        if "ngrams" not in encoded.sequences:
            return words
        return np.maximum(words, row_lengths(encoded.sequences["ngrams"]) // NGRAMS_PER_STEP)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainTextPieces(PlainTextPreprocessor):
    max_length: int
    framing: Framing
    limit: int | None
    window: int | None = None

    @functools.cached_property
    def tokenizer(self) -> PlainTokenizer:
        return PlainTokenizer(TokenizerRules.of("whitespace", normalize=False), self.unicode)

    def with_prompt(self, prompt: str) -> "PlainTextPieces":
        """Returns a copy that puts this prompt before every text."""
        return dataclasses.replace(self, framing=dataclasses.replace(self.framing, prompt=prompt))

    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        if self.pairs:
            keys = ["data", "segments"]
            rows = [self._encode_pair(text) for text in texts]
        elif self.window:
            keys = ["data", "offsets"]
            rows = [self._encode_in_windows(text, self.window) for text in texts]
        else:
            keys = ["data"]
            rows = [self._encode_single(text) for text in texts]
        sequences = {key: int_rows(values[key] for values, _ in rows) for key in keys}
        return PlainEncoded(sequences, {"cut": np.array([cut for _, cut in rows], np.int32)})

    # Each of the next three returns one example's values by data key, and the pieces that it lost.

    def _encode_single(self, text: bytes) -> tuple[dict[str, list[int]], int]:
        framing = self.framing
        pieces = self._pieces(text, framing.prompt)
        kept = self._truncated(pieces, self.max_length - len(framing.before) - len(framing.after))
        return {"data": [*framing.before, *kept, *framing.after]}, len(pieces) - len(kept)

    def _encode_in_windows(self, text: bytes, window: int) -> tuple[dict[str, list[int]], int]:
        framing = self.framing
        room = window - len(framing.before) - len(framing.after)
        sentences = [self._pieces(text, framing.prompt)]
        if len(sentences[0]) > room:
            parts = self._splitter.sentences_of(text)
            sentences = [self._pieces(part.strip(), framing.prompt) for part in parts]
        cut = max(sum(map(len, sentences)) - self.max_length, 0)

        windows: list[list[int]] = []
        for pieces in self._within_limit(sentences, cut):
            windows += _equal_parts(pieces, room)
        ids: list[int] = []
        offsets: list[int] = []
        for pieces in windows or [[]]:  # An empty text has one window, with only the frame.
            framed = [*framing.before, *pieces, *framing.after]
            ids += framed
            offsets += range(len(framed))
        return {"data": ids, "offsets": offsets}, cut

    def _encode_pair(self, pair: bytes) -> tuple[dict[str, list[int]], int]:
        framing = self.framing
        first_text, _, second_text = pair.partition(PAIR_JOINT)
        first = self._pieces(first_text, framing.prompt)
        second = self._pieces(second_text, "")

        room = self.max_length - len(framing.before) - len(framing.between) - len(framing.after)
        first_half = (room + 1) // 2 if len(first) > len(second) else room // 2
        first_kept = self._truncated(first, max(first_half, room - len(second)))
        second_kept = self._truncated(second, max(room - first_half, room - len(first)))
        head = [*framing.before, *first_kept, *framing.between]
        tail = [*second_kept, *framing.after]
        cut = len(first) - len(first_kept) + len(second) - len(second_kept)
        return {"data": head + tail, "segments": [0] * len(head) + [1] * len(tail)}, cut

    def _within_limit(self, sentences: list[list[int]], cut: int) -> Iterator[list[int]]:
        """Yields what each sentence keeps, if the text loses `cut` pieces."""
        first_kept = cut if self.framing.truncation_side == "left" else 0
        start = -first_kept  # That of a sentence, counted from the first piece that is kept.
        for pieces in sentences:
            yield pieces[max(-start, 0) : max(self.max_length - start, 0)]
            start += len(pieces)

    @functools.cached_property
    def _splitter(self) -> PlainSentenceSplitter:
        return PlainSentenceSplitter(SentenceRules(), self.unicode)

    def _pieces(self, text: bytes, prompt: str) -> list[int]:
        return self.vocabularies["data"].ids_of(prompt.encode() + text)

    def _truncated(self, pieces: list[int], most: int) -> list[int]:
        if self.framing.truncation_side == "left":
            return pieces[max(len(pieces) - most, 0) :]
        return pieces[:most]


def _equal_parts(pieces: list[int], room: int) -> list[list[int]]:
    """Returns the fewest parts of nearly equal length that each fit into `room`."""
    if not pieces:
        return []
    count = (len(pieces) + room - 1) // room
    bounds = [len(pieces) * number // count for number in range(count + 1)]
    return [pieces[start:end] for start, end in itertools.pairwise(bounds)]
