"""spaCy's training examples as JSON: [text, {"entities": [...], "cats": {...}}].

They come as one array, one to a line, or under `annotations` beside a list of `classes`. Offsets
count characters.
"""

import json
import re
from typing import Any

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.base import register_format
from tfseq.formats.records import Record, Records, fields_of
from tfseq.formats.text import TextFile
from tfseq.formats.tool_format import ToolFormat
from tfseq.formats.verdicts import Annotation, Answer, Item, Kind

_WITH_CLASSES = re.compile(r'\s*\{\s*"classes"\s*:\s*\[[^]]*\]\s*,\s*"annotations"\s*:\s*\[')


@register_format("spacy")
class SpacyLists(ToolFormat):
    description = "spaCy's examples"

    def owns(self, file: TextFile) -> bool:
        return bool(_WITH_CLASSES.match(file.head)) or super().owns(file)

    def is_marked(self, record: Record) -> bool:
        match _without_id(record):
            case [str(), {"entities": list()} | {"cats": dict()} | {"spans": dict()}]:
                return True
        return False

    def first_records(self, file: TextFile) -> list[Record]:
        if _WITH_CLASSES.match(file.head):
            return [record for _, record in self.records(file)]
        return super().first_records(file)

    def records(self, file: TextFile) -> Records:
        if not _WITH_CLASSES.match(file.head):
            return super().records(file)
        try:
            examples = json.loads("".join(file.pieces()), strict=False)["annotations"]
        except (ValueError, RecursionError) as error:
            raise DataError(file.path, f"is not whole JSON ({error}); mend it") from None
        # A text that was skipped is null.
        return ((1, fields_of(example)) for example in examples if example is not None)

    def item(self, record: Record, place: Line) -> Item:
        match _without_id(record):
            case [str(text), dict(work)]:
                fields = {key: record[key] for key in record if isinstance(key, str)}
                name = next((key for key in fields if key != "id"), "text")
                annotation = Annotation(_answers(work, place))
                return Item(place.number, fields | {name: text}, [name], [annotation])
        problem = f"{show(list(record.values()))} is no example of spaCy"
        raise DataError(place, f'{problem}; write [text, {{"entities": [...]}}]')


def _without_id(record: Record) -> list[Any]:
    return [value for key, value in record.items() if key != "id"]


def _answers(work: Record, place: Line) -> dict[str, Answer]:
    answers = {}
    if "entities" in work:
        answers["entities"] = Answer(Kind.SPANS, work["entities"] or [])
    if isinstance(work.get("spans"), dict):
        for group, spans in work["spans"].items():
            answers[group] = Answer(Kind.SPANS, spans or [])
    if "cats" in work:
        answers["cats"] = Answer(Kind.LABELS, _true_categories(work["cats"], place))
    return answers


def _true_categories(flags: Any, place: Line) -> list[str]:
    if not isinstance(flags, dict) or not all(flag in (0, 1) for flag in flags.values()):
        raise DataError(place, f"'cats' is {show(flags)}; give 0 or 1 for each label, not scores")
    return [label for label, flag in flags.items() if flag]
