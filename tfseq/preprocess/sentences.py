"""Cuts texts into sentences, with stock ops and in time that is linear in their length."""

from collections.abc import Sequence

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.preprocess.plain.sentences import (
    CLAUSE_ENDS,
    CUT,
    HAS_CAPITALS,
    LINE_ENDS,
    POSSIBLE_ENDS,
    SHORT_WORD,
    WORD_ENDS,
    SentenceRules,
)
from tfseq.vocab.plain.patterns import Rule
from tfseq.vocab.tokenizer import Tokenizer


class SentenceSplitter(SentenceRules):
    """Cuts texts into parts like a model's training examples."""

    def __call__(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps strings [B] to their parts [B, (S)]. A blank text has one part, which is empty.

        Each part begins with the white space that stood before it, in ASCII.
        """
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        texts = Tokenizer.of("whitespace").separated(_replaced(texts, LINE_ENDS))
        texts = tf.strings.strip(texts)
        sentences = tf.strings.split(self._with_cuts(texts), CUT)
        has_long = tf.reduce_any(_lengths(sentences.values) > self.max_length)
        parts = tf.cond(has_long, lambda: self._bounded(sentences), lambda: sentences)
        if self.passage_length:
            return _joined(parts, self.passage_length)
        return parts

    def _with_cuts(self, texts: Tensor) -> Tensor:
        """Returns the strings with a CUT between their sentences."""
        has_capitals = tf.strings.regex_full_match(texts, HAS_CAPITALS)
        texts = _replaced(texts, POSSIBLE_ENDS)
        texts = tf.where(has_capitals, _replaced(texts, [SHORT_WORD]), texts)
        return _replaced(texts, self.later_rules())

    def _bounded(self, sentences: tf.RaggedTensor) -> tf.RaggedTensor:
        """Cuts the sentences that have more than `max_length` characters.

        Each is cut into clauses, and a long clause into words. `_joined` gathers those again,
        and keeps within the limit if none of them is over half of it.
        """
        clauses = _cut_if_long(sentences.values, CLAUSE_ENDS, self.max_length)
        words = _cut_if_long(clauses.values, WORD_ENDS, self.max_length // 2)
        parts = _joined(_merged(clauses, words), self.max_length)
        return _merged(sentences, parts)


def _cut_if_long(texts: Tensor, rules: Sequence[Rule], length: int) -> tf.RaggedTensor:
    """Maps strings [N] to parts [N, (P)]. The `rules` cut only those longer than `length`."""
    texts = tf.where(_lengths(texts) > length, _replaced(texts, rules), texts)
    return tf.strings.split(texts, CUT)


def _merged(rows: tf.RaggedTensor, parts: tf.RaggedTensor) -> tf.RaggedTensor:
    """Replaces each of the N values of `rows` by its `parts` [N, (P)]."""
    row_splits = tf.gather(parts.row_splits, rows.row_splits)
    return tf.RaggedTensor.from_row_splits(parts.values, row_splits, validate=False)


def _joined(parts: tf.RaggedTensor, length: int) -> tf.RaggedTensor:
    """Joins neighbouring parts [B, (P)] into longer ones of up to about `length` characters.

    A row within `length` becomes one part. A longer row is divided into equal stretches, and the
    parts that begin in the same stretch are joined. A stretch is at most half of `length`, which
    leaves room for its last part to reach beyond it.
    """
    rows = parts.value_rowids()
    bounds = tf.pad(tf.cumsum(tf.cast(_lengths(parts.values), tf.int64)), [[1, 0]])
    row_starts = tf.gather(tf.gather(bounds, parts.row_starts()), rows)
    row_sizes = tf.gather(tf.gather(bounds, parts.row_limits()), rows) - row_starts
    offsets = bounds[:-1] - row_starts
    num_stretches = tf.where(row_sizes > length, 2 * row_sizes // length + 1, 1)
    stretches = offsets * num_stretches // tf.maximum(row_sizes, 1)

    is_first = (offsets == 0) | (stretches != tf.roll(stretches, 1, 0))
    numbers = tf.cumsum(tf.cast(is_first, tf.int64)) - 1
    count = tf.math.count_nonzero(is_first)
    joined = tf.strings.unsorted_segment_join(parts.values, numbers, count)
    return tf.RaggedTensor.from_value_rowids(joined, rows[is_first], parts.nrows(), validate=False)


def _replaced(texts: Tensor, rules: Sequence[Rule]) -> Tensor:
    for pattern, replacement in rules:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def _lengths(texts: Tensor) -> Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")
