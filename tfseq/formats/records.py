"""Reads JSON Lines, JSON arrays and Parquet by record, and turns their values into cells."""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, Line, show
from tfseq.core.logs import log
from tfseq.formats.parquet_rows import is_parquet, parquet_rows
from tfseq.formats.text import MAX_LINE_BYTES, TextFile

Record = dict[Any, Any]  # An object, or a list with the places of its items as keys.
Records = Iterator[tuple[int, Any]]  # Each comes after the line on which it starts.

JSON_LINES = "JSON Lines"
JSON_ARRAY = "JSON array"
PARQUET = "Parquet"  # Its rows hold the same values as JSON records do.

# An array of objects, or of lists that are indented or hold a text and an object. Any other list
# of lists may be the first of several lines.
_ARRAY_START = re.compile(r'\s*\[(\s*\{\s*"|\s*\n\s*\[|\s*\[\s*"([^"\\]|\\.)*"\s*,\s*\{)')
_NEXT_ELEMENT = re.compile(r"[^\s,]")
# A title is up to 20 lines without the brackets or quotes that the rest of a cut record has.
_TITLE = re.compile(r'([^][{}"\t\n]*\n){1,20}(?=[{[] *")')


class Compound(str):
    """A cell that stands for a JSON value that is no text or number.

    Attributes:
        items: The cells of its items, if it is a list of texts or numbers.
        problem: Why it cannot be read as one value. The cell is then empty.
    """

    items: list[str] | None = None
    problem = ""


def json_kind(file: TextFile) -> str | None:
    """Returns the kind of records that a file holds, if any. A text may start with a bracket."""
    if is_parquet(file.magic):
        return PARQUET
    if _ARRAY_START.match(file.head):
        return JSON_ARRAY
    below_title = file.head.removeprefix(_title(file))
    line, line_feed, _ = below_title.lstrip().partition("\n")
    is_cut_off = not line_feed
    if re.match(r'\{\s*"', line) and (line.rstrip().endswith("}") or is_cut_off):
        return JSON_LINES
    if _is_json_row(line):
        return JSON_LINES
    return None


def named_as_json(file: TextFile) -> bool:
    return bool(re.search(r"(?i)\.(jsonl?|ndjson)(\.\w+)?$", file.path.name))


def _title(file: TextFile) -> str:
    """Returns any lines of prose above the first record, if the file is named as JSON."""
    match = _TITLE.match(file.head) if named_as_json(file) else None
    return match[0] if match else ""


def _is_json_row(line: str) -> bool:
    """Returns whether a line is a JSON list, other than a footnote such as [1]."""
    if not line.startswith("["):
        return False
    try:
        cells = json.loads(line, strict=False)
    except (ValueError, RecursionError):
        return False
    return len(cells) > 1 or any(isinstance(cell, list) for cell in cells)


def file_records(file: TextFile) -> Records:
    """Yields each record of a file that is known to be JSON of either kind."""
    return read_records(file, json_kind(file) or JSON_LINES)


def read_records(file: TextFile, kind: str) -> Records:
    """Yields each record as a `Record`. `kind` is what `json_kind` returned."""
    if kind == JSON_LINES:
        title = _title(file).strip()
        if title:
            log.info("%s: skipped the title %s", file.path, show(title))
        values = _json_lines(file.lines(), file)
    elif kind == PARQUET:
        values = parquet_rows(file.path)
    else:
        values = _array_elements(file.pieces(), file.path)
    return ((line, fields_of(value)) for line, value in values)


def first_records(file: TextFile, kind: str, count: int) -> list[Record]:
    """Returns up to `count` records from the head, so that a pipe is read only once."""
    if kind == PARQUET:
        return [record for _, record in itertools.islice(read_records(file, kind), count)]
    if kind == JSON_LINES:
        values = _json_lines(file.first_lines(), file)
    else:
        values = _array_elements(iter([file.head]), file.path)
    records = []
    with contextlib.suppress(DataError):  # The head may end within a record.
        for _, value in itertools.islice(values, count):
            records.append(fields_of(value))
    if records:
        return records
    return [record for _, record in itertools.islice(read_records(file, kind), 1)]


def _json_lines(lines: Iterable[str], file: TextFile) -> Records:
    title_lines = _title(file).count("\n")
    for number, line in enumerate(lines, 1):
        if number <= title_lines or not line.strip():
            continue
        try:
            value = json.loads(line, strict=False)
        except (ValueError, RecursionError) as error:
            raise _no_object(Line(file.path, number), _reason(error)) from None
        if not isinstance(value, dict | list):
            raise _no_object(Line(file.path, number), f"got {show(value)}")
        yield number, value


def _no_object(place: Line, reason: str) -> DataError:
    return DataError(place, f"is not a JSON object ({reason}); write one per line")


def _reason(error: Exception) -> str:
    """Returns the parser's message without its position, which is not that in the file."""
    return error.msg if isinstance(error, json.JSONDecodeError) else str(error)


def _array_elements(pieces: Iterator[str], path: Path) -> Records:
    """Decodes one element at a time, so that the array may be of any size."""
    decoder = json.JSONDecoder(strict=False)
    text = next(pieces)
    position = text.index("[") + 1
    line = 1 + text.count("\n", 0, position)
    while True:
        match = _NEXT_ELEMENT.search(text, position)
        start = match.start() if match else len(text)
        if text.startswith("]", start):
            break
        line += text.count("\n", position, start)
        try:
            value, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            # The element may go on in the next piece.
            more = next(pieces, None) if len(text) - start <= MAX_LINE_BYTES else None
            if more is None:
                problem = f"is not whole JSON ({_reason(error)}); mend it"
                raise DataError(Line(path, line), problem) from None
            text = text[start:] + more
            position = 0
            continue
        yield line, value
        line += text.count("\n", start, position)
    if text[start + 1 :].strip() or any(piece.strip() for piece in pieces):
        raise DataError(Line(path, line), "more follows the JSON array; give one array per file")


def fields_of(record: Any) -> Record:
    """Returns any JSON value as a dict. Translation data sets nest their two sides."""
    if isinstance(record, dict):
        sides = record.get("translation")
        return sides if isinstance(sides, dict) else record
    if isinstance(record, list):
        return dict(enumerate(record))
    return {0: record}


def cell_of(record: Record, key: Any) -> str:
    """Returns a value as the cell of a table.

    A list of one value stands for that value, and a dict of flags for the keys whose flag is set.
    """
    value = record.get(key)
    if isinstance(value, str):
        # JSON can hold half a surrogate pair, and NUL; text files cannot.
        return value.encode(errors="replace").decode().replace("\0", " ")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, int) or (isinstance(value, float) and not math.isnan(value)):
        return json.dumps(value)

    items = _items_of(value)
    is_single = items is not None and len(items) == 1
    cell = Compound(items[0] if items and is_single else "")
    cell.items = items
    if not is_single:
        shown = show(value) if key in record else "missing"
        cell.problem = f"{key!r} is {shown}; give one string or number"
        if items is not None:
            cell.problem += ' (for several labels, set `labels` to "multiple")'
    return cell


def _items_of(value: Any) -> list[str] | None:
    """Returns the cells of a flat list or of a dict of flags, and None for any other value."""
    if isinstance(value, dict) and value and all(flag in (0, 1) for flag in value.values()):
        value = [name for name, flag in value.items() if flag]
    if not isinstance(value, list):
        return None
    items = [cell_of({0: item}, 0) for item in value]
    if any(isinstance(item, Compound) for item in items):
        return None
    return items
