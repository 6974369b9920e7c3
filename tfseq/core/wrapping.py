"""Fits messages into the width of a terminal."""

import re
import unicodedata
from collections.abc import Collection

LINE_WIDTH = 100

_INDENT = "    "  # It marks a line that continues the one before.
_MIN_CLAUSE_WIDTH = 30  # A line is not ended before this column just because a clause ends.
_ELLIPSIS = "..."

# Users copy these, so their spaces are no places for a line break.
_UNBREAKABLE = (
    r"`[^`]*`",  # A command.
    r"--set \S",
    r"(?<!\w)'[^']{0,60}'(?!\w)",  # A quoted value, but not the text between two apostrophes.
    r"(?<!\S)/[^:;,]*(?:/|\.\w)",  # An absolute path, up to its last folder or its suffix.
)
# A line should end like one of these. The best comes first.
_LINE_ENDINGS = (("; ", ". ", "  "), (": ", ", "))


def width(text: str) -> int:
    """Returns the columns that `text` takes. A Chinese character takes two, and an accent none."""
    columns = 0
    for character in text:
        if unicodedata.east_asian_width(character) in ("W", "F"):
            columns += 2
        elif not unicodedata.combining(character):
            columns += 1
    return columns


def shorten(text: str, max_width: int) -> str:
    """Returns `text` if it fits, or else its start and "..."."""
    if width(text) <= max_width:
        return text
    start = ""
    for character in text:
        if width(start + character + _ELLIPSIS) > max_width:
            break
        start += character
    return start + _ELLIPSIS


def wrap(message: str, unbreakable: Collection[str] = ()) -> str:
    """Breaks a long message into lines, where possible at the ends of its clauses.

    Unlike `textwrap`, it keeps paths, commands and the `unbreakable` texts whole, even if that
    makes a line too long. A message of several lines, such as a table, stays as it is.
    """
    if "\n" in message or width(message) <= LINE_WIDTH:
        return message
    parts = "|".join([*map(re.escape, unbreakable), *_UNBREAKABLE, r"\S"])
    words = re.findall(rf"\s*(?:{parts})+\s*", message)  # Each has the spaces that follow it.
    lines = []
    indent = ""
    while words:
        count = _words_in_line(words, LINE_WIDTH - len(indent))
        lines.append(indent + "".join(words[:count]).rstrip())
        words = words[count:]
        indent = _INDENT
    return "\n".join(lines)


def _words_in_line(words: list[str], max_width: int) -> int:
    """Returns how many of the `words` go into the next line, which is at least one."""
    candidates: list[str] = []  # The first word, the first two, and so on, as long as they fit.
    line = ""
    for word in words:
        line += word
        if candidates and width(line.rstrip()) > max_width:
            break
        candidates.append(line)
    if len(candidates) == len(words):
        return len(words)
    for endings in _LINE_ENDINGS:
        for count in range(len(candidates), 0, -1):
            line = candidates[count - 1]
            if line.endswith(endings) and width(line) >= _MIN_CLAUSE_WIDTH:
                return count
    return len(candidates)
