"""The rules that split text into words, and their form in plain Python."""

import dataclasses
from typing import TYPE_CHECKING, Literal

from tfseq.formats.unicode import UNSPACED
from tfseq.vocab.plain.unicode import Unicode

if TYPE_CHECKING:
    from typing_extensions import Self

Kind = Literal["spelling", "whitespace", "ideographs", "words", "characters"]

# Unicode's white space beyond ASCII, for character classes.
_BREAKING_SPACES = "\x85\u1680\u2000-\u2006\u2008-\u200a\u2028\u2029\u205f\u3000"
_UNBREAKABLE_SPACES = "\xa0\u2007\u200b\u202f"
# Soft hyphens, word joiners, stray byte-order marks, and marks of the writing direction.
INVISIBLE = "[\xad\u2060\ufeff\u200e\u200f\u202a-\u202e\u2066-\u2069]"
# Lowering would end a text at a NUL, and turn Turkish İ into an i and a dot.
BEFORE_LOWERING = [(r"\x00", " "), ("\u0130|I\u0307", "i")]
_JOINERS = "\u200c\u200d"

# What each kind cuts off as a word of its own. Combining marks stay with the character before them.
_STANDS_ALONE = {
    "words": rf"(?:[^\pL\pN\pM_\s\v{_JOINERS}]|[{UNSPACED}])[\pM{_JOINERS}]*",
    "characters": rf"[^\s\v][\pM{_JOINERS}]*",
    "ideographs": rf"[{UNSPACED}\x{{3001}}-\x{{303F}}\x{{FF01}}-\x{{FF65}}]\pM*",
}


@dataclasses.dataclass(frozen=True)
class TokenizerRules:
    """How a text is split into words, and how those are spelled. `of` makes the usual rules.

    A run stores these fields, so it splits text as it always did, whatever later releases prefer.
    With the defaults, a text is split at ASCII white space and is not changed.

    Attributes:
        kind: The name of the rules, as in the `tokenizer` option of a source.
        lowercase: Whether words are put in lower case.
        normalize: Whether text is brought to Unicode's form NFC, and loses its invisible marks.
        spaces: A pattern for the characters beyond ASCII that count as white space.
        stands_alone: A pattern for what is cut off as a word of its own, such as punctuation.
    """

    kind: Kind = "whitespace"
    lowercase: bool = False
    normalize: bool = False
    spaces: str = ""
    stands_alone: str = ""

    @classmethod
    def of(cls, kind: Kind, lowercase: bool = False, normalize: bool = True) -> "Self":
        """Returns the rules of a kind. Every kind splits at Unicode's white space.

        "spelling" keeps the no-break and zero-width spaces, which a translation must be able to
        hold. "ideographs" also cuts off each character of a script without spaces. "words" cuts
        off those and punctuation, and "characters" cuts off everything.
        """
        if kind == "spelling":
            spaces = f"[{_BREAKING_SPACES}]"
        else:
            spaces = f"[{_BREAKING_SPACES}{_UNBREAKABLE_SPACES}]"
        return cls(kind, lowercase, normalize, spaces, _STANDS_ALONE.get(kind, ""))


class PlainTokenizer:
    """Has the methods of a `Tokenizer`, each for one text."""

    def __init__(self, rules: TokenizerRules, unicode: Unicode) -> None:
        self.rules = rules
        self._unicode = unicode

    def cleaned(self, text: bytes, lowercase: bool = False) -> bytes:
        """Normalises a text, and lowers its case on request."""
        unicode = self._unicode
        if not self.rules.normalize:
            return unicode.lower(text) if lowercase else text
        if text.isascii() and b"\0" not in text:
            return text.lower() if lowercase else text
        text = unicode.patterns.replace(text, INVISIBLE, "")
        if lowercase:
            text = unicode.lower(unicode.patterns.replace_each(text, BEFORE_LOWERING))
        return unicode.composed(text)

    def folded(self, text: bytes) -> bytes:
        """Returns a text as a vocabulary spells it: normalised, and perhaps in lower case."""
        return self.cleaned(text, self.rules.lowercase)

    def separated(self, text: bytes) -> bytes:
        """Returns a text with ASCII white space between its words, which are not changed."""
        if self.rules.spaces and not text.isascii():
            text = self._unicode.patterns.replace(text, self.rules.spaces, " ")
        if self.rules.stands_alone:
            text = self._unicode.patterns.replace(text, self.rules.stands_alone, r" \0 ")
        return text

    def spaced(self, text: bytes) -> bytes:
        """Returns a text that is both folded and separated."""
        return self.separated(self.folded(text))

    # Code that serves both forms calls them by the names that a Tokenizer has for one text.
    separated_bytes = separated
    spaced_bytes = spaced
