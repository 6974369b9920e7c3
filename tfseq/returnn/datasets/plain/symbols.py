"""RETURNN's way to split a line into symbols, in plain Python."""

import functools

from tfseq.vocab.plain.base import Ids, PlainVocabulary

DROPPED = "[(){}]"
SPACES = r"[\s\v\p{Z}\x{85}\x{1c}-\x{1f}]+"  # What Python's `str.split` splits at.
SPACE_AT_LINE_START = "(?m)^ "

_MAX_NESTING = 6  # A regular expression cannot count brackets, so each level is spelled out.


def _bracketed_pattern() -> str:
    """Returns a pattern for the text from a [ to its ], or to the end if that is missing."""
    pattern = r"\[[^\]]*\]?"
    for _ in range(_MAX_NESTING):
        pattern = rf"\[(?:[^\[\]]|{pattern})*\]?"
    return pattern


BRACKETED = _bracketed_pattern()


class PlainListedSymbols(PlainVocabulary):
    @functools.cached_property
    def table(self) -> dict[bytes, int]:
        """Maps a symbol to its id, and the n-th of "others" to len(self) + n."""
        names = [*self.symbols, *(name.encode() for name in self.tables["others"])]
        return {name: number for number, name in enumerate(names)}

    @functools.cached_property
    def _ids_of_others(self) -> dict[int, list[int]]:
        return dict(enumerate(self.tables["others"].values(), len(self)))

    def ids_of(self, text: bytes) -> list[int]:
        patterns = self.unicode.patterns
        text = patterns.replace_each(text, [(DROPPED, ""), (SPACES, " ")]).strip()
        symbols = patterns.replace(text, self.tables["symbol_pattern"], "\\1\n").split(b"\n")[:-1]
        if self.tables["upper_in_brackets"]:
            symbols = [self._upper_in_brackets(symbol) for symbol in symbols]
        ids = []
        for number in self.look_up(symbols):
            ids += self._ids_of_others.get(number, [number])
        return ids

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        spellings = [b"\n" if x == self.end_id else self.separator + self.symbols[x] for x in ids]
        text = prompt + b"".join(spellings)
        if not self.separator:
            return text
        return self.unicode.patterns.replace(text, SPACE_AT_LINE_START, "")

    def _upper_in_brackets(self, symbol: bytes) -> bytes:
        if not symbol.startswith(b"["):
            return symbol
        bracketed = self.unicode.patterns.replace(symbol, f"^({BRACKETED}).*", r"\1")
        rest = self.unicode.patterns.replace(symbol, f"^{BRACKETED}", "")
        return self.unicode.upper(bracketed) + rest
