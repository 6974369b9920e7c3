"""Splits text into tokens, with the same stock ops in training, prediction and exports."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Any, Literal

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.formats.unicode import UNSPACED
from tfseq.vocab.composition import composed

_SPACE = "\x85\u1680\u2000-\u2006\u2008-\u200a\u2028\u2029\u205f\u3000"
_SPELLED_SPACE = "\xa0\u2007\u200b\u202f"  # No-break and zero-width spaces belong to the spelling.
# Soft hyphens, word joiners, stray byte-order marks, and marks of the writing direction.
_INVISIBLE = "[\xad\u2060\ufeff\u200e\u200f\u202a-\u202e\u2066-\u2069]"
_JOINERS = "\u200c\u200d"
_ASCII_MARKS = re.findall(rb"[^\w\s]", bytes(range(128)))
# What stands alone, by edition. Combining marks stay with the character before them.
_ALONE = {
    1: {"words": r"[^\pL\pN\pM_\s\v]\pM*", "characters": r"[^\s\v]\pM*"},
    2: {
        "words": rf"(?:[^\pL\pN\pM_\s\v{_JOINERS}]|[{UNSPACED}])[\pM{_JOINERS}]*",
        "characters": rf"[^\s\v][\pM{_JOINERS}]*",
        "ideographs": rf"[{UNSPACED}\x{{3001}}-\x{{303F}}\x{{FF01}}-\x{{FF65}}]\pM*",
    },
}


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Splits at white space, except that "spelling" keeps the spaces that do not break.

    "words" also cuts off punctuation and each character of a script without spaces, "ideographs"
    only the latter, and "characters" everything.
    """

    kind: Literal["spelling", "whitespace", "ideographs", "words", "characters"]
    lowercase: bool = False
    edition: int = 1  # The first neither normalises, nor knows joiners and unspaced scripts.

    def arguments(self) -> dict[str, Any]:
        """A vocabulary's digest covers these, so the first edition goes unnamed."""
        return {k: x for k, x in vars(self).items() if (k, x) != ("edition", 1)}

    def cleaned(self, texts: Tensor, lowercase: bool = False) -> Tensor:
        """Returns strings in NFC, without invisible marks."""
        if self.edition == 1:
            return tf.strings.lower(texts, "utf-8") if lowercase else texts
        texts = tf.strings.regex_replace(texts, _INVISIBLE, "")
        if lowercase:  # The op would end a text at a NUL, and turn Turkish İ into i and a dot.
            texts = tf.strings.regex_replace(texts, r"\x00", " ")
            texts = tf.strings.regex_replace(texts, "\u0130|I\u0307", "i")
            texts = tf.strings.lower(texts, "utf-8")
        return composed(texts)

    def folded(self, texts: Tensor) -> Tensor:
        return self.cleaned(texts, self.lowercase)

    def separated(self, texts: Tensor) -> Tensor:
        """Returns strings whose tokens are unchanged, and separated by ASCII white space."""
        spaces = _SPACE + _SPELLED_SPACE * (self.kind != "spelling")
        texts = tf.strings.regex_replace(texts, f"[{spaces}]", " ")
        if alone := _ALONE[self.edition].get(self.kind):
            texts = tf.strings.regex_replace(texts, alone, r" \0 ")
        return texts

    def spaced(self, texts: Tensor) -> Tensor:
        return self.separated(self.folded(texts))

    def spaced_bytes(self, text: bytes) -> bytes:
        """Returns `spaced` of one text. ASCII takes a faster way to the same result."""
        if not text.isascii():
            return self.spaced(tf.constant(text)).numpy()
        text = text.lower() if self.lowercase else text
        for mark in _ASCII_MARKS if self.kind == "words" else ():
            text = text.replace(mark, b" %s " % mark) if mark in text else text
        return self.separated(text).numpy() if self.kind == "characters" else text

    def spaced_lines(self, texts: Iterable[str]) -> bytes:
        """Returns `spaced` of texts without line feeds, as one line each."""
        return self.spaced_bytes("\n".join([*texts, ""]).encode())
