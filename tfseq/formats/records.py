"""Reads JSON Lines and JSON arrays, a record at a time."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.core.logs import log
from tfseq.formats.text import MAX_LINE_BYTES, TextFile

Records = Iterator[tuple[int, Any]]  # The line on which each starts, and an object or a list.

_BETWEEN = re.compile(r"[\s,]*")
_TITLE = re.compile(r'([^][{}"\t\n]*\n){1,20}(?=[{[] *")')  # The rest of a cut record is none.


class Compound(str):
    """A cell that stands for a JSON value that is no text. With a `problem`, it is empty."""

    problem = ""
    items: list[str] | None = None  # If it is a list of texts.


def json_kind(file: TextFile) -> str | None:
    """Returns the kind of JSON that a file holds, if it does. A text may start with a bracket."""
    if re.match(r'\s*\[\s*\{\s*"', file.head):
        return "JSON array"
    line, ended, _ = file.head[len(_title(file)) :].lstrip().partition("\n")
    with contextlib.suppress(ValueError, RecursionError):
        is_object = re.match(r'\{\s*"', line) and (line.rstrip().endswith("}") or not ended)
        if is_object or (line.startswith("[") and _is_row(json.loads(line, strict=False))):
            return "JSON Lines"
    return None


def named_as_json(file: TextFile) -> bool:
    return bool(re.search(r"(?i)\.(jsonl?|ndjson)(\.\w+)?$", file.path.name))


def _title(file: TextFile) -> str:
    """Returns the lines above the first record, where the file's name says that it has records."""
    return found[0] if named_as_json(file) and (found := _TITLE.match(file.head)) else ""


def _is_row(cells: list[Any]) -> bool:
    return len(cells) > 1 or any(isinstance(cell, list) for cell in cells)


def read_records(file: TextFile, kind: str) -> Records:
    """Yields each record as a dict. That of a list has its places as keys."""
    lines = kind == "JSON Lines"
    if lines and (title := _title(file).strip()):
        log.info("%s: skipped the title %s", file.path, show(title))
    found = _json_lines(file.lines(), file) if lines else _array(file.pieces(), file.path)
    return ((line, fields_of(record)) for line, record in found)


def first_records(file: TextFile, kind: str, count: int) -> list[dict[Any, Any]]:
    """Returns those in the head, so that a pipe is read only once."""
    lines, found = kind == "JSON Lines", list[Any]()
    head = _json_lines(file.first_lines(), file) if lines else _array(iter([file.head]), file.path)
    with contextlib.suppress(DataError):
        found.extend(fields_of(record) for _, record in itertools.islice(head, count))
    return found or [record for _, record in itertools.islice(read_records(file, kind), 1)]


def _json_lines(lines: Iterable[str], file: TextFile) -> Records:
    path, above = file.path, _title(file).count("\n")
    for number, line in enumerate(lines, 1):
        if number <= above or not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
            if not isinstance(record, dict | list):
                raise ValueError(f"got {show(record)}")
        except (ValueError, RecursionError) as error:
            problem = f"is not a JSON object ({getattr(error, 'msg', error)}); write one per line"
            raise DataError(f"{path}:{number}", problem) from None
        yield number, record


def _array(pieces: Iterator[str], path: Path) -> Records:
    """Decodes one element at a time, so that the array may be of any size."""
    decode, text = json.JSONDecoder(strict=False).raw_decode, next(pieces)
    place = text.index("[") + 1
    line = 1 + text.count("\n", 0, place)
    while not text.startswith("]", start := _BETWEEN.match(text, place).end()):  # type: ignore[union-attr]
        line += text.count("\n", place, start)
        try:
            record, place = decode(text, start)
        except (ValueError, RecursionError) as error:
            if len(text) - start > MAX_LINE_BYTES or (more := next(pieces, None)) is None:
                problem = f"is not whole JSON ({getattr(error, 'msg', error)}); mend it"
                raise DataError(f"{path}:{line}", problem) from None
            text, place = text[start:] + more, 0
        else:
            yield line, record
            line += text.count("\n", start, place)
    if text[start + 1 :].strip() or any(map(str.strip, pieces)):
        raise DataError(f"{path}:{line}", "more follows the JSON array; give one array per file")


def fields_of(record: Any) -> dict[Any, Any]:
    """Translation data sets nest their two sides."""
    if not isinstance(record, dict):
        return dict(enumerate(record if isinstance(record, list) else [record]))
    return record["translation"] if isinstance(record.get("translation"), dict) else record


def cell_of(record: dict[Any, Any], key: Any) -> str:
    """A list of one value, and a dict of flags with one set, stand for that value and that key."""
    value = record.get(key)
    if isinstance(value, dict) and value and all(x in (0, 1) for x in value.values()):
        value = [name for name, flag in value.items() if flag]
    items = [cell_of({key: x}, key) for x in value] if isinstance(value, list) else None
    if items is not None and any(isinstance(item, Compound) for item in items):
        items = None
    if isinstance(value, str):
        # JSON can hold half a surrogate pair, and NUL; text files cannot.
        return value.encode(errors="replace").decode().replace("\0", " ")
    if isinstance(value, int | float) and value == value:
        return json.dumps(int(value) if isinstance(value, float) and value.is_integer() else value)
    alone = items is not None and len(items) == 1
    cell, fix = Compound(items[0] if items and alone else ""), "give one string or number"
    fix += ' (for several labels, set `labels` to "multiple")' * (items is not None)
    problem = f"{key!r} is {show(record[key]) if key in record else 'missing'}; {fix}"
    cell.items, cell.problem = items, "" if alone else problem
    return cell
