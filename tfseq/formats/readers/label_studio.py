"""Label Studio's exports.

JSON has a record for each task, with its `data`, its `annotations` and a model's `predictions`.
JSON-MIN and CSV have a flat record for each annotation. Offsets count characters, or UTF-16 units
in old releases; the text that each span states shows which. A table that pandas made of the JSON
has a row for each task.
"""

import ast
import contextlib
import json
import re
from typing import Any

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.base import register_format
from tfseq.formats.detect.header import LABEL
from tfseq.formats.records import Record, Records
from tfseq.formats.text import TextFile
from tfseq.formats.tool_format import ToolFormat
from tfseq.formats.verdicts import SKIPPED, UNANNOTATED, Annotation, Answer, Item, Kind

_WORK_KEYS = ("annotations", "completions", "predictions")  # The second is the first's old name.
_FLAT_MARKS = {"annotation_id", "annotator"}
_BOOKKEEPING = _FLAT_MARKS | set(
    "id created_at updated_at lead_time agreement history was_cancelled ground_truth".split()
)
_RESULT_KEYS = {"choices", "taxonomy", "rating", "number", "start"}
_ONLY_PREDICTED = "they have only a model's predictions"
_DATA_PREFIX = "data."  # pandas.json_normalize puts it before each field of the data.
_FIRST_RESULT = re.compile(r"""(?s)\[\s*\{.*['"]result['"]: ?\[""")
_OWN_COLUMN = re.compile(r"(data|meta)\..*|.*(annotation|prediction).*|is_labeled")
# A target storage gets a file for each annotation, with its task inside.
_STORED_MARKS = (r'"result": ?\[', r'"was_cancelled":', r'"task": ?\{')


@register_format("label_studio")
class LabelStudio(ToolFormat):
    description = "Label Studio's export"
    nesting_field = "annotations"

    def owns(self, file: TextFile) -> bool:
        return _is_stored_annotation(file) or super().owns(file)

    def first_records(self, file: TextFile) -> list[Record]:
        _refuse_stored_annotation(file)
        return super().first_records(file)

    def records(self, file: TextFile) -> Records:
        _refuse_stored_annotation(file)
        return super().records(file)

    def is_marked(self, record: Record) -> bool:
        return _is_task(record) or _is_flat(record) or _is_task_row(record)

    def item(self, record: Record, place: Line) -> Item:
        if _is_flat(record):
            return _flat_item(record, place)
        if isinstance(record.get("data"), dict):
            return _task_item(record, place)
        if "annotations" in record and _has_data_columns(record):
            return _task_item(_task_of_row(record, place), place)
        problem = "has neither Label Studio's `data` nor a number as its `annotation_id`"
        raise DataError(place, f"{problem}; remove it, or check `format`", setting="format")


def _is_flat(record: Record) -> bool:
    """Returns whether a record is one annotation of JSON-MIN or CSV, and not a nested task."""
    if not record.keys() >= _FLAT_MARKS:
        return False
    return bool(re.fullmatch(r"[\d., ]*", str(record["annotation_id"] or "")))


def _is_task(record: Record) -> bool:
    if not isinstance(record.get("data"), dict):
        return False
    lists = [record[key] for key in _WORK_KEYS if isinstance(record.get(key), list)]
    has_results = all(isinstance(work, dict) and "result" in work for x in lists for work in x)
    return bool(lists) and (has_results or "project" in record)


def _is_stored_annotation(file: TextFile) -> bool:
    if not file.magic.startswith(b"{"):
        return False
    return all(re.search(mark, file.head) for mark in _STORED_MARKS)


def _refuse_stored_annotation(file: TextFile) -> None:
    if _is_stored_annotation(file):
        problem = "is a single annotation, as Label Studio writes them to a target storage"
        raise DataError(file.path, f"{problem}; export the project as JSON, and give that file")


def _is_task_row(record: Record) -> bool:
    """Returns whether a record is a task as pandas writes it into a table.

    If its user has added a column of labels, it is a table like any other.
    """
    if not _has_data_columns(record) or not _FIRST_RESULT.match(str(record.get("annotations"))):
        return False
    added = [str(name) for name in record if not _OWN_COLUMN.fullmatch(str(name))]
    return not any(re.fullmatch(LABEL, name.lower()) for name in added)


def _has_data_columns(record: Record) -> bool:
    is_printed = str(record.get("data")).startswith("{")
    return is_printed or any(str(name).startswith(_DATA_PREFIX) for name in record)


def _task_of_row(row: Record, place: Line) -> Record:
    """Returns the task that pandas has flattened, or whose parts it has printed into cells."""
    task = dict(row)
    for name in ("data", *_WORK_KEYS):
        if isinstance(row.get(name), str) and row[name]:
            task[name] = _parsed(row[name], name, place)
    if not isinstance(task.get("data"), dict):
        names = [name for name in row if name.startswith(_DATA_PREFIX)]
        task["data"] = {name.removeprefix(_DATA_PREFIX): row[name] for name in names}
    return task


def _parsed(cell: str, name: str, place: Line) -> Any:
    """Returns the value of a cell that holds JSON or a Python literal."""
    for parse in (json.loads, ast.literal_eval):
        with contextlib.suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(cell)
    problem = f"{name!r} is cut or damaged: {show(cell)}"
    raise DataError(place, f"{problem}; give the JSON file that Label Studio exported")


def _task_item(task: Record, place: Line) -> Item:
    works = _objects(task.get("annotations") or task.get("completions"), "annotations", place)
    annotations = []
    for work in works:
        if not work.get("was_cancelled") and not work.get("skipped"):
            answers = _answers(_objects(work.get("result"), "result", place))
            annotations.append(Annotation(answers, is_final=bool(work.get("ground_truth"))))
    if works:
        why_empty = SKIPPED
    elif task.get("predictions"):
        why_empty = _ONLY_PREDICTED
    else:
        why_empty = UNANNOTATED
    data = task["data"]
    text_names = [name for name in data if isinstance(data[name], str) and name != "id"]
    fields = dict(data)
    if "id" in task:
        fields.setdefault("id", task["id"])
    return Item(place.number, fields, text_names, annotations, why_empty=why_empty)


def _objects(value: Any, name: str, place: Line) -> list[Record]:
    if not value:
        return []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        raise DataError(place, f"{name!r} is {show(value)}; export the project again as JSON")
    return value


def _answers(results: list[Record]) -> dict[str, Answer]:
    """Gathers the results under the names of their controls. Relations have no value."""
    answers: dict[str, Answer] = {}
    for result in results:
        answer = _answer(result.get("value"))
        if answer is not None:
            name = str(result.get("from_name", "label"))
            answers.setdefault(name, Answer(answer.kind, [])).values.extend(answer.values)
    return answers


def _answer(value: Any) -> Answer | None:
    """Returns what the value of one result says about the text, if anything."""
    match value:
        case {"start": _, "labels": list(labels)}:
            return Answer(Kind.SPANS, [value | {"labels": [label]} for label in labels])
        case {"start": _}:  # A choice or a comment about one span.
            return None
        case {"choices": list(choices)}:
            return Answer(Kind.LABELS, choices)
        case {"taxonomy": list(paths)} if all(isinstance(path, list) for path in paths):
            return Answer(Kind.LABELS, ["/".join(map(str, path)) for path in paths])
        case {"rating": number} | {"number": number} if number is not None:
            return Answer(Kind.LABELS, [number])
        case {"text": list(texts)}:
            return Answer(Kind.TEXTS, texts)
    return None


def _flat_item(record: Record, place: Line) -> Item:
    """Returns the item of a record of JSON-MIN or CSV.

    A single choice or a typed text is a bare string here, just as a field of the data is. So a
    string is offered both as a text and as an answer, unless it is certainly data.
    """
    names = [name for name in record if name not in _BOOKKEEPING]
    data_names = _certain_data(record)
    answers: dict[str, Answer] = {}
    text_names = []
    for name in names:
        value = record[name]
        results = _flat_results(value)
        if results:
            answers |= _answers([{"from_name": name, "value": result} for result in results])
        elif isinstance(value, str) and value.strip():
            text_names.append(name)
            if name not in data_names:
                answers[name] = Answer(Kind.LABELS | Kind.TEXTS, [value])

    key = str(record["id"]) if record.get("id") not in (None, "") else None
    if record["annotation_id"] in (None, ""):
        return Item(place.number, record, text_names, [], key)
    if _is_set(record.get("was_cancelled")):
        return Item(place.number, record, text_names, [], key, SKIPPED)
    annotation = Annotation(answers, is_final=_is_set(record.get("ground_truth")))
    return Item(place.number, record, text_names, [annotation], key)


def _certain_data(record: Record) -> list[str]:
    """Returns the names of the fields that are certainly the task's data, and no answers.

    JSON-MIN has the data, `id`, the answers and `annotator` in this order. CSV sorts its columns,
    so there the order says nothing.
    """
    names = list(record)
    if "id" not in names or names.index("annotator") < names.index("id"):
        return []
    if isinstance(record["id"], str):  # A table's columns may have been moved.
        return []
    return names[: names.index("id")]


def _flat_results(value: Any) -> list[Record]:
    """Returns the values of results that a field holds. In a table they are written as JSON."""
    if isinstance(value, str) and value.lstrip().startswith(("[{", '{"')):
        try:
            value = json.loads(value, strict=False)
        except (ValueError, RecursionError):
            return []
    results = value if isinstance(value, list) else [value]
    return [result for result in results if _is_result(result)]


def _is_result(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    return bool(value.keys() & _RESULT_KEYS) or isinstance(value.get("text"), list)


def _is_set(flag: Any) -> bool:
    return str(flag).lower() in ("true", "1")
