"""Regular expressions on bytes, with the results of TensorFlow's ops.

Both use RE2, which never backtracks. But each release of RE2 has its own version of Unicode, so a
class such as \\pL is spelled out with the characters that it had where the export was made.
"""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from tfseq.vocab.plain.tables import Tables

Rule = Sequence[str]  # A pattern and its replacement.

CLASSES = (
    "L",
    "Ll",
    "Lu",
    "M",
    "N",
    "P",
    "Z",
    "Zl",
    "Zp",
    "Cc",
    "Cf",
    "Co",
)  # An export has these.
NUM_CODE_POINTS = 0x110000

_NUM_ASCII = 0x80
# A named class, any other escape, or a bracket.
_SYNTAX = re.compile(r"\\(?P<sign>[pP])(?:\{(?P<long>\w+)\}|(?P<short>\w))|\\.|\[|\]")


class Patterns:
    """Applies patterns in RE2's syntax. Except in `matches`, none may match the empty string.

    Args:
        classes: For each of CLASSES, the code points at which its ranges begin and stop, in turn.
    """

    def __init__(self, classes: Tables) -> None:
        self._classes = classes
        self._compiled: dict[tuple[str, bool], Any] = {}

    def replace(self, text: bytes, pattern: str, rewrite: str | bytes) -> bytes:
        """Is `tf.strings.regex_replace`. In `rewrite`, \\0 is the match and \\1 its first group."""
        parts = []
        end = 0
        for match in self._regexp(pattern, text).finditer(text):
            start, next_end = match.span()
            parts.append(text[end:start])
            for item in _rewrite_items(rewrite):
                parts.append(item if isinstance(item, bytes) else match[item] or b"")
            end = next_end
        parts.append(text[end:])
        return b"".join(parts)

    def replace_each(self, text: bytes, rules: Sequence[Rule]) -> bytes:
        for pattern, rewrite in rules:
            text = self.replace(text, pattern, rewrite)
        return text

    def spans(self, text: bytes, pattern: str) -> Iterator[tuple[int, int]]:
        """Yields the start and the end of each match."""
        for match in self._regexp(pattern, text).finditer(text):
            yield match.span()

    def matches(self, text: bytes, pattern: str) -> bool:
        """Is `tf.strings.regex_full_match`."""
        return self._regexp(pattern, text).fullmatch(text) is not None

    def _regexp(self, pattern: str, text: bytes) -> Any:
        """ASCII text gets classes that are cut down to ASCII, which compile far faster."""
        is_ascii = text.isascii()
        regexp = self._compiled.get((pattern, is_ascii))
        if regexp is None:
            regexp = _compile(self._spelled_out(pattern, is_ascii))
            self._compiled[pattern, is_ascii] = regexp
        return regexp

    def _spelled_out(self, pattern: str, is_ascii: bool) -> str:
        in_brackets = False

        def spell(match: re.Match[str]) -> str:
            nonlocal in_brackets
            if match[0] in ("[", "]"):
                in_brackets = match[0] == "["
            if not match["sign"]:
                return match[0]
            bounds = self._classes[match["long"] or match["short"]].tolist()
            if match["sign"] == "P":
                bounds = [0, *bounds, NUM_CODE_POINTS]
            ranges = _ranges(bounds, is_ascii)
            return ranges if in_brackets else f"[{ranges}]"

        return _SYNTAX.sub(spell, pattern)


def _ranges(bounds: list[int], is_ascii: bool) -> str:
    """Returns what stands between the brackets of a character class."""
    ranges = list(zip(bounds[::2], bounds[1::2], strict=True))
    if is_ascii:
        ranges = [(start, stop) for start, stop in ranges if start < _NUM_ASCII]
        ranges.append((_NUM_ASCII, _NUM_ASCII + 1))  # A class must not be empty.
    return "".join(rf"\x{{{start:X}}}-\x{{{stop - 1:X}}}" for start, stop in ranges if start < stop)


def _compile(pattern: str) -> Any:
    import re2  # A model of bytes never needs it.

    options = re2.Options()
    options.log_errors = False  # It would report each time that it changes to a slower engine.
    return re2.compile(pattern.encode(), options)


@functools.lru_cache(maxsize=256)
def _rewrite_items(rewrite: str | bytes) -> list[bytes | int]:
    """Returns the literal parts of a replacement, and the numbers of the groups between them."""
    if isinstance(rewrite, str):
        rewrite = rewrite.encode()
    items: list[bytes | int] = []
    for place, part in enumerate(re.split(rb"\\(\d)", rewrite)):
        if place % 2:
            items.append(int(part))
        elif part:
            items.append(part)
    return items
