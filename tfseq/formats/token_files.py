"""Opens a file of tokens. Tables and JSON become lines with tabs, so that one parser reads all."""

import dataclasses
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.formats import records
from tfseq.formats.annotated import Notes, span_keys, tagged_lines
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.delimited import Row, read_rows
from tfseq.formats.detect.header import TOKEN
from tfseq.formats.detect.tokens import (
    as_spreadsheet,
    input_layout,
    token_roles,
    token_separator,
    training_layout,
)
from tfseq.formats.table import SAMPLE, Role, json_table
from tfseq.formats.text import TextFile
from tfseq.formats.workbook import workbook_rows

Opened = tuple[Layout, Iterator[bytes]]
_LINES = 300


def open_tagged(
    file: TextFile, given: ColumnOptions, trained: Layout | None = None, notes: Notes | None = None
) -> Opened:
    """Returns the layout and the lines of a file that must have labels. They fill `notes`."""
    if (kind := records.json_kind(file)) and not _has_token_rows(file, kind):
        first = records.first_records(file, kind, SAMPLE)
        try:
            keys = span_keys(first, given.word_column, given.label_column)
        except ValueError as error:
            raise DataError(file.path, f"cannot tell which key is which; {error}") from None
        if not keys:
            return _from_json(file, kind, *token_roles(given, trained))
        found = records.read_records(file, kind)
        layout = Layout(2, True, label=1, names=list(map(str, keys)), records=True)
        return layout, tagged_lines(found, keys, file.path, {} if notes is None else notes)
    head, lines = _tabbed(file, token_separator(file.first_lines(_LINES)))
    layout = training_layout(head, file.path, given, trained)
    if layout.tabs and not (layout.quoted or layout.numbered or file.is_workbook or kind):
        quoting = (line.decode() for line in file.byte_lines() if b'"' in line)
        layout = dataclasses.replace(layout, quoted=as_spreadsheet(quoting))
    return layout, lines


def open_input(
    file: TextFile,
    given: ColumnOptions,
    trained: Layout | None = None,
    labels: Collection[str] = (),
) -> Opened:
    """The same for a file that may be plain text, and need not have labels."""
    if given.format == "text":
        return Layout(), file.byte_lines()
    if (kind := records.json_kind(file)) and not _has_token_rows(file, kind):
        return _from_json(file, kind, token_roles(given, trained)[0])
    separator = token_separator(file.first_lines(_LINES))
    head = _tabbed(file, separator, peek=True)[0]
    layout = input_layout(head, file.path, given, trained, labels)
    column_is_set = trained is None and given.word_column is not None
    is_table = kind or layout.header or layout.label is not None or column_is_set
    if separator and not is_table:  # The commas are text.
        separator, head = None, file.first_lines(_LINES)
        layout = input_layout(head, file.path, given, trained, labels)
    if layout.tabs and not (layout.quoted or layout.numbered):
        layout = dataclasses.replace(layout, quoted=as_spreadsheet(x for x in head if '"' in x))
    return layout, _tabbed(file, separator)[1]


def token_list(value: Any, place: str, name: str) -> list[bytes]:
    """Checks the tokens or labels of one sentence that came as JSON or from Python."""
    items = value.split() if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(x, str | int) for x in items):
        cells = [re.sub("[\t\n\0]", " ", str(x)).strip().encode(errors="replace") for x in items]
        if all(cells):
            return cells
    raise DataError(place, f"{name} is {show(value)}; give a list of strings that are not blank")


def _tabbed(
    file: TextFile, separator: str | None, peek: bool = False
) -> tuple[list[str], Iterator[bytes]]:
    """Returns the first lines, and all of them. With `peek`, a pipe is not read."""
    rows: Iterator[Row]
    if file.is_workbook:
        rows = workbook_rows(file.path)
    elif kind := records.json_kind(file):
        table = json_table(file, kind)
        rows = itertools.chain(
            [(0, table.header or [])], enumerate(table.sample) if peek else table.rows()
        )
    elif separator:
        rows = read_rows(file.first_lines(_LINES) if peek else file.lines(), separator, file.path)
    else:
        return file.first_lines(_LINES + file.head.count("\n#")), file.byte_lines(progress=True)
    lines = ("\t".join(re.sub("[\t\n]", " ", x) for x in cells) for _, cells in rows)
    head = list(itertools.islice(lines, _LINES))
    return head, map(str.encode, itertools.chain(head, lines))


def _has_token_rows(file: TextFile, kind: str) -> bool:
    """Whether each JSON record is one token, as the row of a table would be."""
    first = records.first_records(file, kind, _LINES)
    keys = [key for key in first[0] if re.fullmatch(TOKEN, str(key))]
    cells = [record.get(key) for record in first for key in keys]
    return bool(keys) and not any(isinstance(x, list) or " " in str(x) for x in cells)


def _from_json(file: TextFile, kind: str, *roles: Role) -> Opened:
    """Each record is a sentence: a list of tokens and one of labels, or a list of such pairs."""
    first, *others = records.first_records(file, kind, _LINES)
    keys, paired = list[Any](), 0 in first and any(len(x) != 2 for x in (first, *others))
    for role in roles:
        usual = [key for key in first if role.fits(str(key)) and key not in keys]
        lists = [key for key in usual if isinstance(first[key], list)] or usual
        given = [key for key in first if str(key).lower() == str(role.given).lower()]
        if len(found := given or ([len(keys)] if 0 in first else lists)) != 1:
            fix = f"set `{role.option}` to one of {show([*first])}"
            raise DataError(file.path, f"cannot tell which key is which; {fix}")
        keys += found

    def lines() -> Iterator[bytes]:
        for line, record in records.read_records(file, kind):
            place = f"{file.path}:{line}"
            if paired:
                items = [x if isinstance(x, list) else [x, None] for x in record.values()]
                record = {0: [x[0] for x in items if x], 1: [x[-1] for x in items if x[1:]]}
            lists = [token_list(record.get(key), place, repr(key)) for key in keys]
            if len(lists[0]) != len(lists[-1]):
                problem = f"has {len(lists[0])} tokens and {len(lists[1])} labels; give one each"
                raise DataError(place, problem)
            yield from map(b"\t".join, zip(*lists, strict=True))
            yield b""

    label = 1 if keys[1:] else None
    return Layout(len(keys), True, label=label, names=list(map(str, keys)), records=True), lines()
