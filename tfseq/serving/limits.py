"""The stated limits on a request, as checks inside the graph, so that an export has them too."""

from collections.abc import Callable

import tensorflow as tf

from tfseq.core.graphs import limited
from tfseq.core.structs import Tensor
from tfseq.formats.conll import MAX_TOKENS, TOO_MANY_TOKENS
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.serving.batches import text_too_long

Faults = dict[str, Tensor]  # The words for a problem, and the rows that have it, as bool [B].


def too_many_bytes(texts: Tensor, max_bytes: int) -> Faults:
    return {text_too_long(max_bytes): tf.strings.length(texts) > max_bytes}


def too_many_tokens(counts: Tensor) -> Faults:
    return {TOO_MANY_TOKENS: counts > MAX_TOKENS}


def too_many_tokens_in(texts: Tensor, split: Callable[[Tensor], tf.RaggedTensor]) -> Faults:
    """Finds the strings [B] that have too many tokens, and splits as few of them as it can.

    A token takes at least one byte, so a shorter text cannot be over the limit. A text of over
    MAX_LINE_BYTES is refused for its bytes anyway.
    """
    sizes = tf.strings.length(texts)
    may_be_over = (sizes > MAX_TOKENS) & (sizes <= MAX_LINE_BYTES)

    def count() -> Tensor:
        return split(tf.where(may_be_over, texts, "")).row_lengths()

    def none() -> Tensor:
        return tf.zeros_like(sizes, tf.int64)

    return too_many_tokens(tf.cond(tf.reduce_any(may_be_over), count, none))


def refused(x: Tensor, faults: Faults) -> Tensor:
    """Returns x behind assertions, so that nothing runs on it if a row has a fault."""
    for problem, rows in faults.items():
        x = limited(x, ~rows, problem)
    return x


def limited_bytes(texts: Tensor, max_bytes: int = MAX_LINE_BYTES) -> Tensor:
    """Returns the texts behind an assertion that none is too long."""
    return refused(texts, too_many_bytes(texts, max_bytes))


def limited_tokens(tokens: tf.RaggedTensor) -> tf.RaggedTensor:
    """Returns the tokens [B, (W)] behind an assertion that no row has too many."""
    return tokens.with_values(refused(tokens.values, too_many_tokens(tokens.row_lengths())))
