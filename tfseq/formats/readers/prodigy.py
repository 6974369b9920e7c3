"""Prodigy's export, which has a record for each decision. Offsets count characters.

`answer` accepts, rejects or ignores what the record holds: a proposed `label`, the options chosen
in `accept`, the `spans`, or the text typed into `user_input`.
"""

import ast
import json
from typing import Any

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.ballots import as_list
from tfseq.formats.base import register_format
from tfseq.formats.records import Record
from tfseq.formats.tool_format import ToolFormat
from tfseq.formats.tool_records import respelled
from tfseq.formats.verdicts import Annotation, Answer, Item, Kind

_VERDICTS = ("accept", "reject", "ignore")
_MARKS = {"_input_hash", "_task_hash", "_view_id", "spans", "accept", "label"}
_LISTS = ("accept", "options", "spans")
_NO_TEXTS = ("answer", "label", "user_input")
_BINARY_SPAN_VIEWS = ("ner", "pos", "spans")  # These show one span, and ask whether it is right.
_IGNORED = "their `answer` is 'ignore'"


@register_format("prodigy")
class Prodigy(ToolFormat):
    description = "Prodigy's export"
    verdict_field = "answer"

    def is_marked(self, record: Record) -> bool:
        record = _as_exported(record)
        return record.get("answer") in _VERDICTS and bool(record.keys() & _MARKS)

    def item(self, record: Record, place: Line) -> Item:
        record = _as_exported(record)
        verdict = record.get("answer", "accept")  # Prodigy imports such a record as accepted.
        if verdict not in _VERDICTS:
            problem = f"`answer` is {show(verdict)}; give one of {list(_VERDICTS)}"
            raise DataError(place, f"{problem}, or set `format`", setting="format")
        fields = {name: value for name, value in record.items() if name != "tokens"}
        text_names = [name for name, value in record.items() if _may_be_text(str(name), value)]
        key = str(record["_input_hash"]) if "_input_hash" in record else None
        if verdict == "ignore":
            return Item(place.number, fields, text_names, [], key, _IGNORED)

        answers = _answers(record)
        annotation = Annotation(
            answers,
            is_final=record.get("_view_id") == "review",
            is_rejected=verdict == "reject",
            is_partial=_asks_about_one_span(record),
            proposal=_proposal(record, answers),
        )
        return Item(place.number, fields, text_names, [annotation], key)


def _as_exported(record: Record) -> Record:
    """Undoes what saving as a table does: lists are printed, and absent fields are empty cells."""
    record = respelled(record, ["answer", *_MARKS])
    for name in _LISTS:
        cell = record.get(name)
        if cell == "":
            del record[name]
        elif isinstance(cell, str) and cell.startswith("["):
            record[name] = _parsed(cell)
    return record


def _parsed(cell: str) -> Any:
    """Returns the value that JSON or Python has printed, or else the cell."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
    return cell


def _may_be_text(name: str, value: Any) -> bool:
    return isinstance(value, str) and not name.startswith("_") and name not in _NO_TEXTS


def _answers(record: Record) -> dict[str, Answer]:
    answers = {}
    if "accept" in record or "options" in record:  # Then a `label` is only a heading.
        answers["accept"] = Answer(Kind.LABELS, as_list(record.get("accept")))
    elif "label" in record:
        answers["label"] = Answer(Kind.LABELS, as_list(record["label"]))
    if "spans" in record:
        spans = [span for span in as_list(record["spans"]) if not _is_rejected(span)]
        answers["spans"] = Answer(Kind.SPANS, spans)
    if "user_input" in record:
        answers["user_input"] = Answer(Kind.TEXTS, as_list(record["user_input"]))
    return answers


def _is_rejected(span: Any) -> bool:
    return isinstance(span, dict) and span.get("answer") in ("reject", "ignore")


def _asks_about_one_span(record: Record) -> bool:
    if "_view_id" in record:
        return record["_view_id"] in _BINARY_SPAN_VIEWS
    # Early releases name no view, but rank the model's proposals.
    return any(isinstance(span, dict) and "rank" in span for span in as_list(record.get("spans")))


def _proposal(record: Record, answers: dict[str, Answer]) -> str | None:
    """Returns a key for the yes-or-no question that a record answers, or None if it has none.

    One text may have several such questions, and the votes on each are counted apart.
    """
    if "label" in answers:
        return str(record["label"])
    if _asks_about_one_span(record):
        return str(record.get("_task_hash"))
    return None
