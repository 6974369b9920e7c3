"""Turns the offsets of spans into characters, from the ways in which other programs count.

Python counts code points. JavaScript and Java count UTF-16 units, of which an emoji has two. And a
program may have seen a text with other line ends, or without its byte-order mark.
"""

import itertools
import re
from typing import Any, NamedTuple

from tfseq.core.errors import DataError, Line
from tfseq.formats.annotated import (
    Span,
    are_whole_words,
    checked_spans,
    is_same_text,
    parse_span,
    stated_text,
)

_ASTRAL = re.compile("[\U00010000-\U0010ffff]")  # These take two units of UTF-16.

Indexes = dict[int, int] | range  # The index in a text of each offset between two characters.


class Counting(NamedTuple):
    """How much each of these characters adds to an offset. Any other adds 1."""

    astral: int = 1
    carriage_return: int = 1
    line_feed: int = 1
    byte_order_mark: int = 1

    def indexes(self, text: str) -> Indexes:
        """Maps each offset that is counted in this way to its index in `text`."""
        if self == CHARACTERS:
            return range(len(text) + 1)
        widths = {"\r": self.carriage_return, "\n": self.line_feed, "\ufeff": self.byte_order_mark}
        widths |= dict.fromkeys(_ASTRAL.findall(text), self.astral)
        offsets = itertools.accumulate((widths.get(character, 1) for character in text), initial=0)
        return {offset: index for index, offset in enumerate(offsets)}


CHARACTERS = Counting()
UTF16 = Counting(astral=2)

_LINE_ENDS = [(1, 1), (0, 1), (0, 2)]  # They count as they are, as LF, or as CRLF.
_COUNTINGS = [
    Counting(astral, *line_end, mark)
    for astral, line_end, mark in itertools.product((1, 2), _LINE_ENDS, (1, 0))
]


def in_characters(text: str, items: Any, counting: Counting, place: Line) -> list[Span]:
    """Returns the checked spans, with offsets that are indexes of `text`.

    `items` are in any form that `parse_span` takes. Where they state their own text, that proves
    how they count. Otherwise they count as `counting` says.
    """
    if not isinstance(items, list):
        items = [items]
    indexes = proven_counting(text, items, counting).indexes(text)
    return recounted_spans(text, items, indexes, place)


def proven_counting(text: str, items: list[Any], usual: Counting) -> Counting:
    """Returns a counting by which the spans cover the texts that they state, or else `usual`."""
    stated = [stated_text(item) for item in items]
    if any(stated):
        for counting in (usual, *_COUNTINGS):
            spans = _recounted(items, counting.indexes(text))
            if spans is not None and _cover(text, spans, stated):
                return counting
    return usual


def recounted_spans(text: str, items: list[Any], indexes: Indexes, place: Line) -> list[Span]:
    """Returns the checked spans. `indexes` are those of the counting that they follow."""
    spans = _recounted(items, indexes)
    if spans is not None and _cover(text, spans, [stated_text(item) for item in items]):
        return checked_spans([list(span) for span in spans], text, place)
    checked_spans(items, text, place)  # This names most faults.
    problem = "the offsets do not count UTF-16 units, as the tool's should"
    raise DataError(place, f"{problem}; set `format` to 'json_spans'", setting="format")


def refuse_other_counting(text: str, items: Any, counting: Counting, place: Line) -> None:
    """Refuses spans that state no text, and that are whole words only if counted the other way."""
    if not isinstance(items, list) or not _ASTRAL.search(text) or any(map(stated_text, items)):
        return
    other = UTF16 if counting == CHARACTERS else CHARACTERS
    if _fit_words(text, items, other) and not _fit_words(text, items, counting):
        problem = "the offsets after an emoji may count UTF-16 units, or characters"
        fix = "set `format` to 'doccano' for UTF-16, or to 'json_spans' for characters"
        raise DataError(place, f"{problem}; {fix}", setting="format")


def _fit_words(text: str, items: list[Any], counting: Counting) -> bool:
    spans = _recounted(items, counting.indexes(text))
    return spans is not None and are_whole_words(text, spans)


def _cover(text: str, spans: list[Span], stated: list[str | None]) -> bool:
    """Returns whether each span covers the text that it states, if it states one."""
    for span, stated_by_span in zip(spans, stated, strict=True):
        covered = text[span.start : span.end]
        if stated_by_span is not None and not is_same_text(stated_by_span, covered):
            return False
    return True


def _recounted(items: list[Any], indexes: Indexes) -> list[Span] | None:
    """Returns the spans in characters, or None if one cannot have been counted in this way."""
    spans = []
    for item in items:
        span = parse_span(item)
        if span is None or span.start not in indexes or span.end not in indexes:
            return None
        spans.append(Span(indexes[span.start], indexes[span.end], span.label))
    return spans
