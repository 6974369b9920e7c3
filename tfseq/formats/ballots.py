"""Collects the answers that the annotators of an export gave to one question."""

import collections
import unicodedata
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.records import Compound, cell_of
from tfseq.formats.tool_fields import Names
from tfseq.formats.verdicts import Annotation, Ballot, Item, Values, Vote

# A function that makes annotators' answers comparable. It takes one answer's values, the item's
# first text and the item's place.
ReadValues = Callable[[list[Any], str, Line], Values]


def collect_ballots(
    items: list[Item], names: Names, text_names: list[str], question: str, read: ReadValues
) -> list[Ballot]:
    """Returns a ballot, which holds every annotator's answer, for each distinct item.

    If no annotation has `question`, it names a field of the item, whose value is the answer.
    """
    ballots = []
    for item in items:
        place = Line(names.path, item.line)
        texts = []
        if item.annotations:
            texts = [_text(item, name, place) for name in text_names]
        votes = []
        for annotation in item.annotations:
            if annotation.is_rejected:
                values = []
            elif question in names.kinds:
                values = annotation.values_of(question)
            else:
                values = as_list(item.fields.get(question))
            votes.append(Vote(annotation, read(values, texts[0], place)))
        ballots.append(Ballot(item, tuple(texts), votes, place))
    return _merged(ballots)


def joined_files(files: list[list[Ballot]]) -> list[Ballot]:
    """Joins the ballots that several files have for one text, whatever ids they give it.

    If a file has a text twice, the second is joined with the second of another file.
    """
    by_text: dict[Hashable, Ballot] = {}
    joined = []
    for ballots in files:
        copies: collections.Counter[tuple[str, ...]] = collections.Counter()
        for ballot in ballots:
            copies[ballot.texts] += 1
            key = (ballot.texts, copies[ballot.texts])
            if ballot.votes and key in by_text:
                by_text[key].votes.extend(ballot.votes)
            else:
                by_text[key] = ballot
                joined.append(ballot)
    return joined


def as_list(value: Any) -> list[Any]:
    """Returns the values of a field, which may have none, one or a list of them."""
    if value is None or value == "":
        return []
    return value if isinstance(value, list) else [value]


def read_strings(values: list[Any], text: str, place: Line) -> Values:
    """Returns labels, numbers or translations as distinct strings, without blank ones."""
    strings = set()
    for value in values:
        cell = cell_of({0: value}, 0)
        if isinstance(cell, Compound):
            problem = f"the answer {show(value)} is no string or number"
            raise DataError(place, f"{problem}; choose another column")
        strings.add(unicodedata.normalize("NFC", cell.strip()))
    return tuple(sorted(strings - {""}))


def without_rejections(items: list[Item]) -> list[Item]:
    """Returns the items with no annotation rejected, for when accept or reject is the label."""

    def counted(annotations: list[Annotation]) -> list[Annotation]:
        return [annotation._replace(is_rejected=False) for annotation in annotations]

    return [item._replace(annotations=counted(item.annotations)) for item in items]


def _text(item: Item, name: str, place: Line) -> str:
    cell = cell_of(item.fields, name)
    if isinstance(cell, Compound):
        raise DataError(place, f"{name!r} is {show(item.fields.get(name))}; give the text")
    return cell


def _merged(ballots: Iterable[Ballot]) -> list[Ballot]:
    """Joins the ballots of records that are the same item, wherever in the file they stand."""
    by_item: dict[Hashable, Ballot] = {}
    for number, ballot in enumerate(ballots):
        key = number if ballot.item.key is None else (ballot.item.key, ballot.texts)
        if key in by_item:
            by_item[key].votes.extend(ballot.votes)
        else:
            by_item[key] = ballot
    return list(by_item.values())
