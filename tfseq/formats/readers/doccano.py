"""doccano's exports as JSON Lines, JSON and CSV. Offsets count UTF-16 units, as JavaScript does.

A record has an `id`, a `text` and a list under `label`: of classes, spans or translations. Projects
with relations or intents write `entities` and `cats`. The first releases wrote `annotations`, each
with its `user`.
"""

import collections
from typing import Any

from tfseq.core.errors import Line
from tfseq.formats.base import register_format
from tfseq.formats.offsets import UTF16
from tfseq.formats.records import Record
from tfseq.formats.tool_format import ToolFormat
from tfseq.formats.tool_records import respelled
from tfseq.formats.verdicts import Annotation, Answer, Item, Kind

_ANSWER_KEYS = ("label", "labels", "entities", "cats")
_TABLE_NAMES = ("id", "text", "label", "Comments")
_BOOKKEEPING = ("id", "Comments", "annotation_approver", "annotations")


@register_format("doccano")
class Doccano(ToolFormat):
    description = "doccano's export"
    counting = UTF16

    def is_marked(self, record: Record) -> bool:
        if _is_respelled_row(record):
            return True
        if "id" not in record or not record.keys() & {"text", "data"}:
            return False
        if isinstance(record.get("Comments"), str):  # It is the row of a table.
            return "label" in record
        has_answers = any(isinstance(record.get(key), list) for key in _ANSWER_KEYS)
        if has_answers and isinstance(record.get("Comments"), list):
            return True
        if record.keys() >= {"entities", "relations"}:
            return _has_key(record["entities"], "start_offset")
        return "annotation_approver" in record

    def item(self, record: Record, place: Line) -> Item:
        if isinstance(record.get("label", ""), str):
            record = respelled(record, _TABLE_NAMES)
        answers = {key: _answer(record[key]) for key in _ANSWER_KEYS if key in record}
        annotations = [Annotation(answers, may_be_unread=True)]
        if not answers and isinstance(record.get("annotations"), list):
            annotations = _annotations_by_user(record["annotations"])
        text_names = []
        for name, value in record.items():
            if isinstance(value, str) and name not in _BOOKKEEPING + _ANSWER_KEYS:
                text_names.append(name)
        if "text" not in text_names and "data" in text_names:  # Its name in some releases.
            text_names = ["data"]
        key = str(record["id"]) if "id" in record else None
        return Item(place.number, record, text_names, annotations, key)


def _is_respelled_row(record: Record) -> bool:
    """Many tables have such a header in some letter case, but only doccano joins labels by "#"."""
    row = respelled(record, _TABLE_NAMES)
    if not row.keys() >= set(_TABLE_NAMES) or not isinstance(row["label"], str):
        return False
    return len(_answer(row["label"]).values) > 1


def _has_key(values: Any, key: str) -> bool:
    return isinstance(values, list) and any(isinstance(x, dict) and key in x for x in values)


def _answer(value: Any) -> Answer:
    if isinstance(value, str):
        # CSV sorts the values and joins them with "#". Any other "#" is text, as in "C#".
        parts = value.split("#")
        is_joined = parts == sorted(parts) and all(part and part == part.strip() for part in parts)
        return Answer(Kind.LABELS | Kind.TEXTS, parts if is_joined else [value])
    if value is None or value == []:
        return Answer(Kind(0), [])
    values = value if isinstance(value, list) else [value]
    if any(isinstance(each, list | dict) for each in values):
        return Answer(Kind.SPANS, values)
    return Answer(Kind.LABELS | Kind.TEXTS, values)


def _annotations_by_user(works: list[Any]) -> list[Annotation]:
    """Returns one annotation for each user, from the `annotations` of doccano's first releases."""
    by_user = collections.defaultdict(list)
    for work in works:
        user = work.get("user") if isinstance(work, dict) else None
        if isinstance(work, dict) and "start_offset" not in work:
            work = work.get("label", work.get("text"))
        by_user[str(user)].append(work)
    return [Annotation({"annotations": _answer(values)}) for values in by_user.values()]
