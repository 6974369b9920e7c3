"""Splits words into the likeliest pieces of a unigram model (Kudo, 2018), with stock ops."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.viterbi import NO_PIECE, best_split, pieces_ending_at

_BYTE_PENALTY = 10  # A byte that is no learned piece scores this far below the rarest piece.


class UnigramVocabulary(Vocabulary):
    """A word splits into the pieces whose scores, which are log probabilities, sum highest.

    Id 0 is the empty string. The pieces follow, and then each byte that is not among them, so no
    text is unknown.
    """

    def __init__(self, pieces: Sequence[bytes], scores: Sequence[float]) -> None:
        score_of = dict(zip(pieces, scores, strict=True))
        byte_score = min(scores, default=0) - _BYTE_PENALTY
        for value in range(256):
            score_of.setdefault(bytes([value]), byte_score)
        self.symbols = [b"", *score_of]
        self._scores = np.array([-np.inf, *score_of.values()], np.float32)

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {"scores": self._scores}

    def split(self, words: Tensor) -> Tensor:
        """Maps words [N] to ragged ids."""
        word_bytes = tf.strings.bytes_split(words)
        candidates = pieces_ending_at(word_bytes, self.table, max(map(len, self.symbols)))
        starts = tf.cast(word_bytes.row_starts(), tf.int32)
        ids = best_split(candidates, self._scores, starts)
        return tf.ragged.boolean_mask(
            word_bytes.with_values(ids), word_bytes.with_values(ids != NO_PIECE)
        )
