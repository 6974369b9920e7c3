"""Pairs each input with its answer, and with the columns that the user wants back beside it."""

import collections
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.core.errors import ConfigError, DataError, Place, advice, show
from tfseq.formats.input_rows import TableRow
from tfseq.formats.table import Role, Table
from tfseq.serving.answerer import Answerer
from tfseq.serving.flags import FILE, Flags, column_of
from tfseq.serving.outputs import Answer, json_line, plain, tab_separated
from tfseq.serving.text_input import Inputs

_KEPT_PREFIX = "input_"  # It goes before the name of a kept column that the answer has too.


class Answered(NamedTuple):
    """One input, as its answerer has read it, with its columns of --keep and its answer."""

    input: Any
    kept: dict[str, Any]
    answer: Answer

    def record(self) -> Answer:
        """Returns the kept columns and then the answer. In a clash, the column is renamed."""
        record = {}
        for name, value in self.kept.items():
            if name in self.answer:
                while name in self.answer or name in self.kept or name in record:
                    name = _KEPT_PREFIX + name
            record[name] = value
        return record | self.answer


def answer_file(
    answerer: Answerer, flags: Flags, path: Path, batch_size: int
) -> Iterator[Answered]:
    """Answers a file, a folder, a glob or a pipe. It holds only the inputs that are read ahead."""
    waiting: collections.deque[tuple[Any, dict[str, Any]]] = collections.deque()
    columns = _KeptColumns(flags.keep or ())

    def inputs() -> Iterator[Any]:
        for place, value in answerer.read(flags, path):
            waiting.append((value, columns.at(place)))
            yield value

    return _paired(waiting, answerer.predict(flags, inputs(), batch_size))


def answer_objects(
    answerer: Answerer, flags: Flags, objects: Any, batch_size: int
) -> Iterator[Answered]:
    """Answers a list, or a table of any kind."""
    for name in ("format", "header"):
        if getattr(flags, name) is not None:
            raise ConfigError(name, "is for files; remove it, or give a path")
    pair_column = getattr(flags, "pair_column", None)
    if flags.column is None and pair_column is not None:
        raise ConfigError("pair_column", "needs `column` too; name the column of the first text")
    text_columns = [column for column in (flags.column, pair_column) if column is not None]
    waiting: collections.deque[tuple[Any, dict[str, Any]]] = collections.deque()

    def inputs() -> Inputs:
        for place, item in answerer.object_rows(objects):
            kept = dict(_field(item, name, place) for name in flags.keep or ())
            waiting.append((item, kept))
            if text_columns:
                texts = [_field(item, column, place)[1] for column in text_columns]
                item = {"text": texts[0]} if len(texts) == 1 else texts
            yield place, item

    return _paired(waiting, answerer.answers(flags, inputs(), batch_size))


def _paired(
    waiting: collections.deque[tuple[Any, dict[str, Any]]], answers: Iterator[Answer]
) -> Iterator[Answered]:
    """Gives each answer to the oldest input that has none. Taking answers fills `waiting`."""
    for answer in answers:
        value, kept = waiting.popleft()
        yield Answered(value, kept, answer)
    if waiting:
        raise AssertionError(f"the answerer left {len(waiting):,} inputs without an answer")


def printed(answerer: Answerer, flags: Flags, row: Answered) -> bytes:
    """Returns what the command prints. Kept cells start each line that is not blank."""
    if flags.jsonl:
        return json_line(row.record())
    text = answerer.line(flags, row.input, row.answer)
    if not row.kept:
        return text
    cells = tab_separated(row.kept.values()) + b"\t"
    first, *others = text.split(b"\n")
    return b"\n".join([cells + first, *(cells + line if line else line for line in others)])


def _field(item: Any, column: str | int, place: Place) -> tuple[str, Any]:
    """Returns the name and the value of one column of a record or a list."""
    if isinstance(item, list):
        item = dict(enumerate(item))
    if not isinstance(item, dict):
        raise DataError(place, f"{show(item)} has no column {column!r}; give records or a table")
    for name, value in item.items():
        if str(name) == str(column):
            return str(name), plain(_without_bytes(value))
    raise DataError(place, f"has no column {column!r}; choose from {show(list(item), 120)}")


def _without_bytes(value: Any) -> Any:
    """Spells bytes that are no UTF-8, such as a binary id, in hexadecimal, so that none is lost."""
    if not isinstance(value, bytes):
        return value
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


class _KeptColumns:
    """Finds the columns of --keep anew in each file, since their order may differ."""

    def __init__(self, columns: Sequence[str | int]) -> None:
        self._columns = columns
        self._table: Table | None = None
        self._names: list[str] = []  # They come from the first file, so that all rows agree.
        self._numbers: list[int | None] = []  # In the present file. None stands for its path.

    def at(self, place: Place) -> dict[str, Any]:
        """Returns the kept values of the input at `place`, by their names in the output."""
        if not self._columns:
            return {}
        path = getattr(place, "path", place)
        if not isinstance(place, TableRow):
            if any(column != FILE for column in self._columns):
                problem = advice(
                    "is not read as a table, so it has no columns to keep",
                    command="add --format table, or remove --keep",
                    python="add format='table', or remove keep",
                )
                raise DataError(path, problem)
            return {FILE: str(path)}
        if place.table is not self._table:
            self._table = place.table
            columns = [self._find(column, place.table) for column in self._columns]
            self._names = self._names or [name for name, _ in columns]
            self._numbers = [number for _, number in columns]
        kept = {}
        for name, number in zip(self._names, self._numbers, strict=True):
            kept[name] = str(path) if number is None else _without_bytes(place.value(number))
        return kept

    def _find(self, column: str | int, table: Table) -> tuple[str, int | None]:
        """Returns a kept column's name in the output, and its number, or None for the file's path.

        A name wins over a number, since a column may be called 2024.
        """
        name = str(column)
        if name.lower() in table.lower_names():
            return name, table.chosen(Role("--keep", name, ""))[0]
        if name == FILE:
            return name, None
        if not table.header and isinstance(column_of(name), str):
            fix = "add --header if its first row is one, or give the column's number from 0"
            raise DataError(table.path, f"has no header that names {name!r}; {fix}")
        number = table.chosen(Role("--keep", column_of(name), ""))[0]
        if table.header and table.header[number] and table.header.count(table.header[number]) == 1:
            return table.header[number], number
        return str(number), number
