"""The limit on the tokens of a sentence, as serving/limits.py checks it in a graph."""

from collections.abc import Callable, Sequence

import numpy as np

from tfseq.formats.conll import MAX_TOKENS, TOO_MANY_TOKENS
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.lite.predictor import Faults
from tfseq.preprocess.plain.base import row_lengths


def too_many_tokens(counts: np.ndarray) -> Faults:
    return {TOO_MANY_TOKENS: counts > MAX_TOKENS}


def too_many_tokens_in(
    texts: np.ndarray, split: Callable[[Sequence[bytes]], list[list[bytes]]]
) -> Faults:
    """Splits only the texts [B] that may be over the limit, and are not refused for their bytes."""
    doubtful = [text if MAX_TOKENS < len(text) <= MAX_LINE_BYTES else b"" for text in texts]
    return too_many_tokens(row_lengths(split(doubtful)))
