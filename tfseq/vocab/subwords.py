"""Subwords of sentences, in which all white space is alike."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import MAX_SHOWN, VOCABULARIES, split_distinct
from tfseq.vocab.plain.unigram import (
    CONTROLS_AND_SPACES,
    MAX_WORD_LENGTH,
    SPACE_SIGN,
    PlainSubwords,
)
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.unigram import UnigramVocabulary
from tfseq.vocab.unigram_learning import MAX_WORDS, learn_pieces


@VOCABULARIES.register("subwords")
class SubwordVocabulary(UnigramVocabulary):
    """A word is split with a space before it, so that its first piece shows where it begins.

    Id 0 is the end of a sentence.
    """

    kind = "subwords"
    plain_class = PlainSubwords
    unit = "subword"
    end_id = 0
    tokenizer: Tokenizer

    def __init__(
        self, pieces: Sequence[str], scores: Sequence[float], tokenizer: dict[str, Any]
    ) -> None:
        self._arguments = {"pieces": list(pieces), "scores": list(scores), "tokenizer": tokenizer}
        self.tokenizer = Tokenizer(**tokenizer)
        super().__init__([piece.encode() for piece in pieces], scores)

    @classmethod
    def learn(
        cls, counts: Mapping[bytes, int], size: int, tokenizer: Tokenizer
    ) -> "SubwordVocabulary":
        """Learns at most `size` pieces, or one for each common character if that is more."""
        parts: collections.Counter[str] = collections.Counter()
        commonest_first = sorted(counts, key=lambda word: (-counts[word], word))
        for word in commonest_first[:MAX_WORDS]:
            text = word.decode().replace(SPACE_SIGN, "_")  # SentencePiece would read a space.
            # In a script without spaces, a word may be a whole paragraph.
            for first in range(0, len(text), MAX_WORD_LENGTH):
                parts[text[first : first + MAX_WORD_LENGTH]] += counts[word]
        pieces, scores = learn_pieces(parts, size, after_space=True)
        return cls(pieces, scores, dataclasses.asdict(tokenizer))

    @classmethod
    def of_characters(
        cls, counts: Mapping[bytes, int], tokenizer: Tokenizer
    ) -> "SubwordVocabulary":
        """Makes a piece of each character of the words, and of the space before them."""
        characters = {" "}
        for word in counts:
            characters.update(word.decode())
        scores = [0.0] * len(characters)  # A word has only one split, so they decide nothing.
        return cls(sorted(characters), scores, dataclasses.asdict(tokenizer))

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def shown(self, values: np.ndarray) -> str:
        """Returns the pieces with spaces between them. A space within one shows as SPACE_SIGN."""
        pieces = []
        for number in values[:MAX_SHOWN].tolist():
            if number == self.end_id:
                pieces.append(b"<eos>")
            else:
                pieces.append(self.symbols[number].replace(b" ", SPACE_SIGN.encode()))
        return b" ".join(pieces).decode(errors="backslashreplace")

    def encode(self, texts: Tensor) -> Tensor:
        words = tf.strings.split(self.tokenizer.spaced(texts))
        return split_distinct(self.split, words)

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        text = prompts + self.joined_symbols(ids)
        # A model may pick bytes that are line ends, or no UTF-8.
        text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
        return tf.strings.strip(tf.strings.regex_replace(text, CONTROLS_AND_SPACES, " "))

    def split(self, words: Tensor) -> Tensor:
        return super().split(" " + words)
