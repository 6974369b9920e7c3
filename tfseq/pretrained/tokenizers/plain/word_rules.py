"""The rules by which a byte BPE cuts a text into words, within which it then merges."""

from typing import NamedTuple

from tfseq.vocab.plain.pieces import CUT, SPACES


class WordRule(NamedTuple):
    """A rule in RE2's syntax.

    In the models' own patterns, a run of white space leaves its last character to the word after
    it. RE2 cannot look ahead, so the text is first cut before each such character.

    Attributes:
        word: Matches one word.
        joining: Matches the white space that goes with the word after it.
        isolated: Matches what stands alone, before anything else is cut.
        ends_at_lines: Whether a word that is no white space always ends before a line feed.
    """

    word: str
    joining: str = f"[{SPACES}]"
    isolated: str | None = None
    ends_at_lines: bool = True

    def cuts(self) -> list[tuple[str, bytes]]:
        """Returns patterns and replacements that write a CUT. Each applies to the parts so far."""
        cuts = [(f"{self.joining}[^{SPACES}]", CUT + rb"\0"), (self.word, rb"\0" + CUT)]
        if self.isolated:
            cuts.insert(0, (self.isolated, CUT + rb"\0" + CUT))
        return cuts


_ENDING = "'(?:[stmd]|re|ve|ll)"
_MARKS = rf" ?[^{SPACES}\pL\pN]+"
_GPT2 = rf"{_ENDING}| ?\pL+| ?\pN+|{_MARKS}|[{SPACES}]+"
_WITHIN_A_LINE = "[" + SPACES.replace(r"\t-\r", r"\t\v\f") + "]"


def _with_numbers_of(digits: str) -> WordRule:
    """The rule since GPT-4: any one mark may begin a word, and line ends join what they follow."""
    letters = r"[^\r\n\pL\pN]?\pL+"
    word = rf"(?i:{_ENDING})|{letters}|{digits}|{_MARKS}[\r\n]*|[{SPACES}]*[\r\n]+|[{SPACES}]+"
    return WordRule(word, joining=_WITHIN_A_LINE, ends_at_lines=False)


RULES = {
    "gpt2": WordRule(_GPT2),
    "gpt2 after digits": WordRule(_GPT2, isolated=r"\pN"),
    "qwen2": _with_numbers_of(r"\pN"),
    "llama3": _with_numbers_of(r"\pN{1,3}"),
}
