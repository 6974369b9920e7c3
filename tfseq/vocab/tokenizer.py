"""Splits text into words, with the same stock ops in training, prediction and exports."""

import dataclasses
import re
from collections.abc import Iterable
from typing import Literal

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.formats.unicode import UNSPACED
from tfseq.vocab.composition import composed

Kind = Literal["spelling", "whitespace", "ideographs", "words", "characters"]

# Unicode's white space beyond ASCII, for character classes.
_BREAKING_SPACES = "\x85\u1680\u2000-\u2006\u2008-\u200a\u2028\u2029\u205f\u3000"
_UNBREAKABLE_SPACES = "\xa0\u2007\u200b\u202f"
# Soft hyphens, word joiners, stray byte-order marks, and marks of the writing direction.
_INVISIBLE = "[\xad\u2060\ufeff\u200e\u200f\u202a-\u202e\u2066-\u2069]"
_JOINERS = "\u200c\u200d"
_ASCII_PUNCTUATION = re.findall(rb"[^\w\s]", bytes(range(128)))

# What each kind cuts off as a word of its own. Combining marks stay with the character before them.
_STANDS_ALONE = {
    "words": rf"(?:[^\pL\pN\pM_\s\v{_JOINERS}]|[{UNSPACED}])[\pM{_JOINERS}]*",
    "characters": rf"[^\s\v][\pM{_JOINERS}]*",
    "ideographs": rf"[{UNSPACED}\x{{3001}}-\x{{303F}}\x{{FF01}}-\x{{FF65}}]\pM*",
}


@dataclasses.dataclass(frozen=True)
class Tokenizer:
    """Puts ASCII white space between the words of a text. `Tokenizer.of` makes the usual ones.

    A run stores these fields, so it splits text as it always did, whatever later releases prefer.
    With the defaults, a text is split at ASCII white space and is not changed.

    Attributes:
        kind: The name of the rules, as in the `tokenizer` option of a source.
        lowercase: Whether words are put in lower case.
        normalize: Whether text is brought to Unicode's form NFC, and loses its invisible marks.
        spaces: A pattern for the further characters that count as white space.
        stands_alone: A pattern for what is cut off as a word of its own, such as punctuation.
    """

    kind: Kind = "whitespace"
    lowercase: bool = False
    normalize: bool = False
    spaces: str = ""
    stands_alone: str = ""

    @classmethod
    def of(cls, kind: Kind, lowercase: bool = False, normalize: bool = True) -> "Tokenizer":
        """Returns the tokenizer of a kind. Every kind splits at Unicode's white space.

        "spelling" keeps the no-break and zero-width spaces, which a translation must be able to
        hold. "ideographs" also cuts off each character of a script without spaces. "words" cuts
        off those and punctuation, and "characters" cuts off everything.
        """
        if kind == "spelling":
            spaces = f"[{_BREAKING_SPACES}]"
        else:
            spaces = f"[{_BREAKING_SPACES}{_UNBREAKABLE_SPACES}]"
        return cls(kind, lowercase, normalize, spaces, _STANDS_ALONE.get(kind, ""))

    def cleaned(self, texts: Tensor, lowercase: bool = False) -> Tensor:
        """Normalises strings of any shape, and lowers their case on request."""
        if not self.normalize:
            if lowercase:
                return tf.strings.lower(texts, "utf-8")
            return texts
        texts = tf.strings.regex_replace(texts, _INVISIBLE, "")
        if lowercase:
            # The op would end a text at a NUL, and turn Turkish İ into an i and a dot.
            texts = tf.strings.regex_replace(texts, r"\x00", " ")
            texts = tf.strings.regex_replace(texts, "\u0130|I\u0307", "i")
            texts = tf.strings.lower(texts, "utf-8")
        return composed(texts)

    def folded(self, texts: Tensor) -> Tensor:
        """Returns strings as a vocabulary spells them: normalised, and perhaps in lower case."""
        return self.cleaned(texts, self.lowercase)

    def separated(self, texts: Tensor) -> Tensor:
        """Returns strings with ASCII white space between their words, which are not changed."""
        if self.spaces:
            texts = tf.strings.regex_replace(texts, self.spaces, " ")
        if self.stands_alone:
            texts = tf.strings.regex_replace(texts, self.stands_alone, r" \0 ")
        return texts

    def spaced(self, texts: Tensor) -> Tensor:
        """Returns strings that are both folded and separated."""
        return self.separated(self.folded(texts))

    def spaced_bytes(self, text: bytes) -> bytes:
        """Returns `spaced` of one text. ASCII takes a faster way to the same result."""
        if not text.isascii() or self.kind == "characters":
            return self.spaced(tf.constant(text)).numpy()
        if self.lowercase:
            text = text.lower()
        if self.kind == "words":
            for mark in _ASCII_PUNCTUATION:
                if mark in text:
                    text = text.replace(mark, b" %s " % mark)
        return text

    def spaced_lines(self, texts: Iterable[str]) -> bytes:
        """Returns `spaced` of texts that hold no line feed, as one line each."""
        return self.spaced_bytes("\n".join([*texts, ""]).encode())
