"""Finds the spans of tagged tokens in their raw texts, with stock ops."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.tasks.spans import marks_spans, span_tags
from tfseq.vocab.tokenizer import Tokenizer


def served_spans(
    text: Tensor, tokens: tf.RaggedTensor, ids: Tensor, labels: Sequence[str]
) -> dict[str, Tensor]:
    """Does what `located_spans` does, for valid UTF-8 [B], its N tokens, and their tags [N].

    Returns `span_count` [B], and `span_starts`, `span_ends`, `span_labels`, `span_texts` [B, S].
    """
    tags = span_tags(labels) if marks_spans(labels) else [("S", label) for label in labels]
    places, kinds = zip(*filter(None, tags), strict=True)
    inside, opens, follows = (
        tf.gather(np.isin(places, list(x)), ids) for x in ("BIES", "BI", "IE")
    )
    kind, rows = tf.gather(kinds, ids), tokens.value_rowids()
    same = (kind[1:] == kind[:-1]) & (rows[1:] == rows[:-1]) & opens[:-1] & follows[1:]
    joins, size = tf.pad(same, [[1, 1]]), tf.size(ids)  # Whether token n continues token n - 1.
    first, last = (tf.where(inside & ~x)[:, 0] for x in (joins[:size], joins[1 : size + 1]))

    # The tokens are the characters that are no spaces, in their order.
    points = tf.strings.unicode_decode(text, "UTF-8")
    plain = tf.strings.unicode_decode(Tokenizer("whitespace").separated(text), "UTF-8").values
    filled = tf.where((plain != 32) & ((plain < 9) | (plain > 13)))[:, 0]
    sizes = tf.strings.length(tokens.values, unit="UTF8_CHAR")
    starts = tf.gather(filled, tf.gather(tf.cumsum(sizes, exclusive=True), first))
    ends = tf.gather(filled, tf.gather(tf.cumsum(sizes), last) - 1) + 1
    letters = tf.ragged.range(starts, ends)
    letters = letters.with_values(tf.gather(points.values, letters.values))
    rows = tf.gather(rows, first)
    offsets = (tf.cast(x - tf.gather(points.row_splits, rows), tf.int32) for x in (starts, ends))
    found = dict(zip(("span_starts", "span_ends"), offsets, strict=True))
    found["span_labels"] = tf.gather(kind, first)
    found["span_texts"] = tf.strings.unicode_encode(letters, "UTF-8")
    by_row = tf.RaggedTensor.from_value_rowids(first, rows, tokens.nrows(), validate=False)
    found = {name: by_row.with_values(x).to_tensor() for name, x in found.items()}
    return {**found, "span_count": tf.cast(by_row.row_lengths(), tf.int32)}
