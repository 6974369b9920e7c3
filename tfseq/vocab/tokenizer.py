"""Splits text into tokens, with the same stock ops in training, prediction and exports."""

import dataclasses
from collections.abc import Iterable
from typing import Literal

import tensorflow as tf

from tfseq.structs import Tensor

_WIDE_SPACE = r"[\x{85}\x{A0}\x{1680}\x{2000}-\x{200B}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}]"
# What stands alone. Combining marks stay with the character before them.
_ALONE = {"words": r"[^\pL\pN\pM_\s\v]\pM*", "characters": r"[^\s\v]\pM*"}


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Splits at white space; "words" also cuts off punctuation, and "characters" everything."""

    kind: Literal["whitespace", "words", "characters"]
    lowercase: bool = False  # Whether to lower the case first.

    def folded(self, texts: Tensor) -> Tensor:
        return tf.strings.lower(texts, "utf-8") if self.lowercase else texts

    def spaced(self, texts: Tensor) -> Tensor:
        """Returns strings [B] whose tokens are separated by ASCII white space."""
        texts = tf.strings.regex_replace(self.folded(texts), _WIDE_SPACE, " ")
        if self.kind in _ALONE:
            texts = tf.strings.regex_replace(texts, _ALONE[self.kind], r" \0 ")
        return texts

    def spaced_lines(self, texts: Iterable[str]) -> bytes:
        """Returns `spaced` of texts without line feeds, as one line each."""
        return self.spaced(tf.constant("\n".join([*texts, ""]))).numpy()
