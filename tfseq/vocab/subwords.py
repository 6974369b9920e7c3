"""Subwords of sentences, in which all white space is alike."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import MAX_SHOWN, VOCABULARIES
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.unigram import MARK, MAX_WORD, MAX_WORDS, UnigramVocabulary, learn_pieces


@VOCABULARIES.register("subwords")
class SubwordVocabulary(UnigramVocabulary):
    """Each word is split with a space before it. Id 0 is the sentence end."""

    kind = "subwords"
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
        for word in sorted(counts, key=lambda word: (-counts[word], word))[:MAX_WORDS]:
            text = word.decode().replace(MARK, "_")
            for first in range(0, len(text), MAX_WORD):  # Scripts without spaces have long ones.
                parts[text[first : first + MAX_WORD]] += counts[word]
        pieces, scores = learn_pieces(parts, size, after_space=True)
        return cls(pieces, scores, dataclasses.asdict(tokenizer))

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def shown(self, values: np.ndarray) -> str:
        """Shows where the pieces end, so the spaces within them become SentencePiece's sign."""
        pieces = []
        for number in values[:MAX_SHOWN].tolist():
            if number == self.end_id:
                pieces.append(b"<eos>")
            else:
                pieces.append(self.symbols[number].replace(b" ", MARK.encode()))
        return b" ".join(pieces).decode(errors="backslashreplace")

    def encode(self, texts: Tensor) -> Tensor:
        return self.encode_words(tf.strings.split(self.tokenizer.spaced(texts)))

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        text = prompts + tf.strings.reduce_join(tf.gather(self.symbols, ids), axis=1)
        # A model may pick bytes that are line ends, or no UTF-8.
        text = tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")
        return tf.strings.strip(tf.strings.regex_replace(text, r"[\x00-\x20]+", " "))

    def split(self, words: Tensor) -> Tensor:
        return super().split(" " + words)
