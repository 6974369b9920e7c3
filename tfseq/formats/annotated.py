"""Reads texts with character spans, as doccano, Prodigy, Label Studio and spaCy write them."""

import bisect
import functools
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.formats.detect.header import TEXT
from tfseq.formats.records import Records
from tfseq.formats.unicode import UNSPACED

Span = tuple[int, int, str]
Notes = dict[str, list[Any]]  # What was mended or left out -> how often, and the first place.

_PARTS = ("start", "start_offset", "begin"), ("end", "end_offset"), ("label", "labels", "type")


def span_keys(first: Sequence[dict[Any, Any]], text: object, spans: object) -> list[Any] | None:
    """Returns the keys of the text and of the spans, if the first records have spans.

    `text` and `spans` are the keys that the user has set, or None.
    """
    cells = [cell for record in first for cell in _flat(record).items()]
    lists = [key for key, x in cells if isinstance(x, list) and x and _span(x[0])]
    texts = list(dict.fromkeys(key for key, x in cells if isinstance(x, str)))
    named = [key for key in texts if key in ("text", "data")]
    named = named or [key for key in texts if re.fullmatch(TEXT, str(key))]
    found = [text] if text in texts else named or texts, [spans] if spans in lists else lists
    if not all(found) or (spans is not None and spans not in lists):
        return None
    for keys, option in zip(found, ("word_column", "label_column"), strict=True):
        if len(set(keys)) > 1:
            raise ValueError(f"set `{option}` to one of {show([*dict.fromkeys(keys)])}")
    return [keys[0] for keys in found]


def tagged_lines(records: Records, keys: list[Any], path: object, notes: Notes) -> Iterator[bytes]:
    """Yields "token<TAB>tag" in the BIO scheme, and an empty line after each text."""

    def note(problem: str) -> None:
        notes.setdefault(problem, [0, place])[0] += 1

    for line, record in ((line, _flat(record)) for line, record in records):
        place, text = f"{path}:{line}", record.get(keys[0])
        if not isinstance(text, str):
            raise DataError(place, f"{keys[0]!r} is {show(text)}; give the text")
        if record.get("answer") in ("reject", "ignore"):
            note("texts are left out, since their `answer` is not 'accept'")
            continue
        spans = _checked(record.get(keys[1]) or [], text, place)
        shape = "".join(map(_shape, text))
        borders = {n for x in re.finditer("w[wm]*|[om]m*| +", shape) for n in x.span()}
        for start, end, _ in spans:
            if not shape[start:end].strip():
                raise DataError(place, f"the span {start} to {end} holds only spaces; remove it")
            if " " in (shape[start], shape[end - 1]):
                note("spans have a space at an end, which is left out")
            if any(n not in borders and shape[n] != " " for n in (start, end)):
                note("spans start or end inside a word, which is cut there; check their offsets")
        cuts = sorted(borders.union(*(span[:2] for span in spans)))
        tokens = [(a, b) for a, b in itertools.pairwise(cuts) if shape[a] != " "]
        tags = ["O"] * len(tokens)
        for start, end, label in spans:
            first, last = (bisect.bisect_left(tokens, (n,)) for n in (start, end))
            tags[first:last] = [f"B-{label}", *[f"I-{label}"] * (last - first - 1)]
        for (start, end), tag in zip(tokens, tags, strict=True):
            yield f"{text[start:end]}\t{tag}".encode(errors="replace")
        yield b""


def _flat(record: dict[Any, Any]) -> dict[Any, Any]:
    """Lifts what is nested: spaCy's `entities`, and Label Studio's `data` and `annotations`."""
    found = dict(record)
    for value in (x for x in record.values() if isinstance(x, dict)):
        found |= {k: x for k, x in value.items() if k in ("entities", "text") and k not in record}
    match record.get("annotations"):
        case [{"result": list(results)}]:
            found["annotations"] = [x["value"] for x in results if "value" in x]
    return found


def _span(given: Any) -> Span | None:
    if isinstance(given, dict):
        given = [next((given[key] for key in keys if key in given), None) for keys in _PARTS]
    match given:
        case [start, end, str() | int() as label] | [start, end, [str(label)]]:
            # Tables and DataFrames write an offset as "3" or 3.0.
            if found := re.fullmatch(
                r"(-?\d{1,18})(?:\.0)? (-?\d{1,18})(?:\.0)?", f"{start} {end}"
            ):
                return int(found[1]), int(found[2]), " ".join(str(label).split())
    return None


def _checked(given: Any, text: str, place: str) -> list[Span]:
    spans = set[Span]()
    for item in given if isinstance(given, list) else [given]:
        if not (span := _span(item)) or not span[2]:
            raise DataError(place, f"{show(item)} is no span; give a start, an end and a label")
        start, end, _ = span
        fix = "offsets count characters from 0, and the end is not included"
        if not 0 <= start < end <= len(text):
            raise DataError(place, f"{show(item)} is not within {len(text)} characters; {fix}")
        said = item.get("text") if isinstance(item, dict) else None
        if isinstance(said, str) and said.strip() != text[start:end].strip():
            raise DataError(
                place, f"{show(said)} has the offsets of {show(text[start:end])}; {fix}"
            )
        spans.add(span)
    for one, other in itertools.pairwise(sorted(spans)):
        if other[0] < one[1]:
            raise DataError(place, f"{one} and {other} overlap, but a token has one tag; drop one")
    return sorted(spans)


@functools.cache
def _shape(letter: str) -> str:
    """Returns "w" for part of a word, "m" for what joins the one before, a space, or else "o"."""
    if letter.isspace() or letter in "\0\u200b":
        return " "
    if unicodedata.category(letter)[0] == "M" or re.match(
        "[\xad\u200c\u200d\U0001f3fb-\U0001f3ff]", letter
    ):
        return "m"
    return "w" if re.match(rf"[^\W{UNSPACED}]", letter) else "o"
