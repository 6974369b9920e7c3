"""Splits words into the likeliest pieces of a unigram model (Kudo, 2018), with stock ops."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import Vocabulary

_BYTE_PENALTY = 10  # A byte that is no learned piece scores this far below the rarest piece.
_NO_PIECE = 0  # The id of the empty string, which no text holds.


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

    def split(self, words: Tensor) -> Tensor:
        """Maps words [N] to ragged ids, by the Viterbi algorithm.

        The bytes of all words lie in one row of P places, and the words are searched side by side.
        """
        word_bytes = tf.strings.bytes_split(words)
        starts = tf.cast(word_bytes.row_starts(), tf.int32)
        ends = tf.cast(word_bytes.row_limits(), tf.int32)

        candidates = self._pieces_ending_at(word_bytes.values)
        best_lengths = _best_lengths(tf.gather(self._scores, candidates), starts, ends)
        ends_piece = _trace_back(best_lengths, starts, ends)
        ids = tf.gather(candidates, best_lengths - 1, batch_dims=1)
        return tf.ragged.boolean_mask(
            word_bytes.with_values(ids), word_bytes.with_values(ends_piece)
        )

    def _pieces_ending_at(self, single_bytes: Tensor) -> Tensor:
        """Returns [P, L]: the id of the l + 1 bytes that end at each place, or else _NO_PIECE."""
        longest_piece = max(map(len, self.symbols))
        spans = [single_bytes]
        for _ in range(longest_piece - 1):
            ending_one_earlier = tf.concat([[""], spans[-1]], 0)[:-1]
            spans.append(ending_one_earlier + single_bytes)
        ids = tf.maximum(self.table.lookup(tf.stack(spans, 1)), _NO_PIECE)
        return tf.ensure_shape(ids, [None, longest_piece])


def _best_lengths(scores: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Returns int32 [P]: the length of the last piece, in the best split of a word up to a place.

    Args:
        scores: [P, L], the score of the piece of l + 1 bytes that ends at each place.
        starts: [N], the place of each word's first byte.
        ends: [N], the place after each word's last byte.
    """
    lengths = tf.range(1, scores.shape[1] + 1)
    longest_word = tf.reduce_max(tf.concat([ends - starts, [0]], 0))

    def step(offset: Tensor, best_totals: Tensor, best_lengths: Tensor) -> tuple:
        """Fills in the byte at `offset` of every word that is long enough."""
        places = tf.boolean_mask(starts, starts + offset < ends) + offset
        totals_before = tf.gather(best_totals, tf.maximum(places[:, None] - lengths, 0))
        # Nothing comes before a word's first piece, and no piece may begin before its word.
        totals_before = tf.where(lengths <= offset, totals_before, 0.0)
        totals = totals_before + tf.gather(scores, places)
        totals = tf.where(lengths <= offset + 1, totals, -np.inf)

        total = tf.reduce_max(totals, axis=1)
        # Of pieces that tie, the longest wins.
        length = tf.reduce_max(tf.where(totals == total[:, None], lengths, 1), axis=1)
        best_totals = tf.tensor_scatter_nd_update(best_totals, places[:, None], total)
        best_lengths = tf.tensor_scatter_nd_update(best_lengths, places[:, None], length)
        return offset + 1, best_totals, best_lengths

    shape = tf.shape(scores)[:1]
    _, _, best_lengths = tf.while_loop(
        cond=lambda offset, *_: offset < longest_word,
        body=step,
        loop_vars=(tf.constant(0), tf.zeros(shape, tf.float32), tf.zeros(shape, tf.int32)),
        shape_invariants=(tf.TensorShape([]), tf.TensorShape([None]), tf.TensorShape([None])),
    )
    return best_lengths


def _trace_back(best_lengths: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """Returns bool [P]: whether a piece of its word's best split ends at each place."""

    def step(places: Tensor, marks: Tensor) -> tuple:
        """Marks one piece of every unfinished word, and moves to the piece before it."""
        unfinished = places >= starts
        marked = tf.boolean_mask(places, unfinished)
        marks = tf.tensor_scatter_nd_update(marks, marked[:, None], tf.ones_like(marked))
        lengths = tf.gather(best_lengths, tf.maximum(places, starts))
        return tf.where(unfinished, places - lengths, places), marks

    _, marks = tf.while_loop(
        cond=lambda places, _: tf.reduce_any(places >= starts),
        body=step,
        loop_vars=(ends - 1, tf.zeros_like(best_lengths)),
    )
    return marks > 0
