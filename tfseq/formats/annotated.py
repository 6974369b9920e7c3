"""Turns a text with character spans into tokens with tags, for the formats that have spans."""

import bisect
import functools
import itertools
import re
import unicodedata
from typing import Any, NamedTuple, TypedDict

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.records import Record
from tfseq.formats.unicode import UNSPACED

# The usual names of the start, the end and the label of a span.
_START_KEYS = ("start", "start_offset", "begin")
_END_KEYS = ("end", "end_offset")
_LABEL_KEYS = ("label", "labels", "type")
_OFFSET = re.compile(r"(-?\d{1,18})(?:\.0)?")  # Tables and DataFrames write "3" or 3.0.
_HOW_OFFSETS_COUNT = "offsets count characters from 0, and the end is not included"

_WHITE_SPACE = re.compile(r"\s|\\n")  # A line break may be spelled out, as a backslash and an n.
# The soft hyphen, the zero-width joiners and skin tones belong to the character before them.
_JOINERS = re.compile("[\xad\u200c\u200d\U0001f3fb-\U0001f3ff]")
_TOKEN_OR_GAP = re.compile("w[wm]*|[om]m*| +")  # In the classes of `_character_class`.


class Span(NamedTuple):
    start: int
    end: int  # It is not included.
    label: str


class Note(TypedDict):
    """Counts one kind of repair or omission in the data. The cache stores it as JSON."""

    count: int
    path: str  # With `line`, this is where it first occurred.
    line: int
    refuses_if_many: bool  # Many of these would teach the wrong tags.


Notes = dict[str, Note]  # Each is under its description, which the log prints after the count.


def add_note(notes: Notes, description: str, place: Line, refuses_if_many: bool = False) -> None:
    if description not in notes:
        notes[description] = Note(
            count=0, path=str(place.path), line=place.number, refuses_if_many=refuses_if_many
        )
    notes[description]["count"] += 1


def tag_spans(text: str, items: Any, place: Line, notes: Notes) -> tuple[list[str], list[str]]:
    """Returns the tokens of a text, and their tags in the BIO scheme.

    `items` are the spans in any form that `parse_span` takes. The text is cut at spaces, around
    punctuation, and at the ends of every span.
    """
    spans = checked_spans(items, text, place)
    classes = "".join(map(_character_class, text))
    borders = _token_borders(classes)
    cuts = set(borders)
    for span in spans:
        _note_odd_ends(span, classes, borders, place, notes)
        cuts.update((span.start, span.end))

    starts = []
    tokens = []
    for start, end in itertools.pairwise(sorted(cuts)):
        if classes[start] != " ":
            starts.append(start)
            tokens.append(text[start:end])
    tags = ["O"] * len(tokens)
    for span in spans:
        first = bisect.bisect_left(starts, span.start)
        stop = bisect.bisect_left(starts, span.end)
        tags[first] = f"B-{span.label}"
        for index in range(first + 1, stop):
            tags[index] = f"I-{span.label}"
    return tokens, tags


def are_whole_words(text: str, spans: list[Span]) -> bool:
    """Returns whether each span starts where a token starts, and ends where one ends."""
    classes = "".join(map(_character_class, text))
    borders = _token_borders(classes)
    for span in spans:
        if span.start not in borders or span.end not in borders:
            return False
        inside = classes[span.start : span.end]
        if inside != inside.strip():
            return False
    return True


def _token_borders(classes: str) -> set[int]:
    """Returns the offsets at which tokens start or end, given each character's class."""
    return {border for match in _TOKEN_OR_GAP.finditer(classes) for border in match.span()}


def _note_odd_ends(span: Span, classes: str, borders: set[int], place: Line, notes: Notes) -> None:
    inside = classes[span.start : span.end]
    if not inside.strip():
        raise DataError(place, f"the span {span.start} to {span.end} holds only spaces; remove it")
    if inside != inside.strip():
        add_note(notes, "spans have a space at an end, which is left out", place)
    if any(end not in borders and classes[end] != " " for end in (span.start, span.end)):
        description = "spans start or end inside a word, which is cut there; check their offsets"
        add_note(notes, description, place, refuses_if_many=True)


def parse_span(item: Any) -> Span | None:
    """Returns the span that a dict or a [start, end, label] stands for, or None if it is none."""
    if isinstance(item, dict):
        item = [_first_value(item, keys) for keys in (_START_KEYS, _END_KEYS, _LABEL_KEYS)]
    match item:
        case [start, end, str() | int() as label] | [start, end, [str(label)]]:
            start_match = _OFFSET.fullmatch(str(start))
            end_match = _OFFSET.fullmatch(str(end))
            if start_match and end_match:
                return Span(int(start_match[1]), int(end_match[1]), " ".join(str(label).split()))
    return None


def stated_text(item: Any) -> str | None:
    """Returns the text that a span says it covers, if it says so."""
    stated = item.get("text") if isinstance(item, dict) else None
    return stated if isinstance(stated, str) else None


def is_same_text(stated: str, covered: str) -> bool:
    """Compares two texts without their white space, which a browser does not show as it is."""
    return _WHITE_SPACE.sub("", stated) == _WHITE_SPACE.sub("", covered)


def _first_value(item: Record, keys: tuple[str, ...]) -> Any:
    for key in keys:
        if key in item:
            return item[key]
    return None


def checked_spans(items: Any, text: str, place: Line) -> list[Span]:
    """Returns the distinct spans in order, and refuses those that cannot be right."""
    if not isinstance(items, list):
        items = [items]
    spans = sorted({_checked_span(item, text, place) for item in items})
    for span, following in itertools.pairwise(spans):
        if following.start < span.end:
            problem = f"{tuple(span)} and {tuple(following)} overlap, but a token has one tag"
            raise DataError(place, f"{problem}; drop one")
    return spans


def _checked_span(item: Any, text: str, place: Line) -> Span:
    span = parse_span(item)
    if span is None or not span.label:
        raise DataError(place, f"{show(item)} is no span; give a start, an end and a label")
    if not 0 <= span.start < span.end <= len(text):
        problem = f"{show(item)} is not within {len(text)} characters"
        raise DataError(place, f"{problem}; {_HOW_OFFSETS_COUNT}")
    covered = text[span.start : span.end]
    stated = stated_text(item)
    if stated is not None and not is_same_text(stated, covered):
        problem = f"{show(stated)} has the offsets of {show(covered)}"
        raise DataError(place, f"{problem}; {_HOW_OFFSETS_COUNT}")
    return span


@functools.cache
def _character_class(character: str) -> str:
    """Returns "w" for part of a word, "m" for a mark on the one before, a space, or else "o"."""
    if character.isspace() or character in "\0\u200b":
        return " "
    if unicodedata.category(character).startswith("M") or _JOINERS.match(character):
        return "m"
    if re.match(rf"[^\W{UNSPACED}]", character):
        return "w"
    return "o"
