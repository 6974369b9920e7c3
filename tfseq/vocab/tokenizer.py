"""Splits text into words, with the same stock ops in training, prediction and exports."""

import re
from collections.abc import Iterable

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.composition import composed
from tfseq.vocab.plain.tokenizer import BEFORE_LOWERING, INVISIBLE, TokenizerRules

_ASCII_PUNCTUATION = re.findall(rb"[^\w\s]", bytes(range(128)))


class Tokenizer(TokenizerRules):
    """Puts ASCII white space between the words of a text, by its rules."""

    def cleaned(self, texts: Tensor, lowercase: bool = False) -> Tensor:
        """Normalises strings of any shape, and lowers their case on request."""
        if not self.normalize:
            if lowercase:
                return tf.strings.lower(texts, "utf-8")
            return texts
        texts = tf.strings.regex_replace(texts, INVISIBLE, "")
        if lowercase:
            for pattern, replacement in BEFORE_LOWERING:
                texts = tf.strings.regex_replace(texts, pattern, replacement)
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

    def separated_bytes(self, text: bytes) -> bytes:
        """Returns `separated` of one text."""
        return self.separated(tf.constant(text)).numpy()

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
