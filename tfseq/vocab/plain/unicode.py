"""TensorFlow's string ops on one text, whatever version of Unicode this Python has.

All that depends on that version comes from tables, which tfseq/vocab/unicode_tables.py has read
off the ops themselves.
"""

import functools
from collections.abc import Iterable, Mapping

from tfseq.vocab.plain.composition import Composer
from tfseq.vocab.plain.patterns import Patterns
from tfseq.vocab.plain.tables import Tables

CAPITAL_SIGMA = "\u03a3"
FINAL_SIGMA = "\u03c2"

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))


class Unicode:
    """Takes the tables "classes", "composition" and "case".

    Attributes:
        patterns: Applies regular expressions.
        composed: Returns a text in NFC.
    """

    def __init__(self, tables: Mapping[str, Tables]) -> None:
        self.patterns = Patterns(tables["classes"])
        self.composed = Composer(tables["composition"], self.patterns)
        self._case = tables["case"]

    def lower(self, text: bytes) -> bytes:
        """Is `tf.strings.lower` for UTF-8, which mends bad bytes and ends a text at a NUL."""
        text = text.partition(b"\0")[0]
        if text.isascii():
            return text.lower()
        characters = text.decode(errors="replace")
        if CAPITAL_SIGMA in characters:
            characters = self._with_final_sigmas(characters)
        return characters.translate(self._lower).encode()

    def upper(self, text: bytes) -> bytes:
        """Is `tf.strings.upper` for UTF-8."""
        characters = text.partition(b"\0")[0].decode(errors="replace")
        return characters.translate(self._upper).encode()

    @functools.cached_property
    def _lower(self) -> dict[int, str]:
        return translation_table(self._case["lower"])

    @functools.cached_property
    def _upper(self) -> dict[int, str]:
        return translation_table(self._case["upper"])

    @functools.cached_property
    def _cased(self) -> frozenset[str]:
        return frozenset(self._case["cased"])

    @functools.cached_property
    def _ignorable(self) -> frozenset[str]:
        return frozenset(self._case["ignorable"])

    def _with_final_sigmas(self, text: str) -> str:
        """Lowers each capital sigma that ends a word, for which Greek has a letter of its own."""
        characters = list(text)
        for place, character in enumerate(text):
            if character != CAPITAL_SIGMA:
                continue
            follows_letter = self._next_is_cased(text, range(place - 1, -1, -1))
            if follows_letter and not self._next_is_cased(text, range(place + 1, len(text))):
                characters[place] = FINAL_SIGMA
        return "".join(characters)

    def _next_is_cased(self, text: str, places: Iterable[int]) -> bool:
        """Says whether a letter with a case comes next, past accents, apostrophes and the like."""
        for place in places:
            if text[place] not in self._ignorable:
                return text[place] in self._cased
        return False


def translation_table(changes: Mapping[str, str]) -> dict[int, str]:
    """Returns the table for `str.translate` of those keys that are single characters."""
    return {ord(key): changed for key, changed in changes.items() if len(key) == 1}


def mended(text: bytes) -> bytes:
    """Returns valid UTF-8, with U+FFFD for bad bytes, as `tf.strings.unicode_transcode` does."""
    if text.isascii():
        return text
    return text.decode(errors="replace").encode()


def num_characters(text: bytes) -> int:
    return len(text.translate(None, _CONTINUATION_BYTES))
