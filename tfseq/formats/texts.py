"""Reads the texts to predict on: lines, whole files, or a column of a table."""

import contextlib
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.core.logs import log
from tfseq.formats.detect.columns import input_columns, input_pair, named_as_table
from tfseq.formats.detect.header import TOKEN
from tfseq.formats.detect.table import open_table
from tfseq.formats.files import STDIN, find_files
from tfseq.formats.labelled import FASTTEXT_LABEL, is_fasttext, joined_pair
from tfseq.formats.records import json_kind
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile, read_whole

Texts = Iterator[tuple[str, str]]  # Each with its place.


class TextOptions(NamedTuple):
    format: str | None  # "text", "table" or "files". None takes a table only if it is certain.
    role: Role  # The column of texts.
    encoding: str = "utf-8"
    separator: str | None = None  # That of the training data, if it was set.
    labels: Collection[str] = ()  # They give away a table that has no header.


def input_files(path: Path) -> list[Path]:
    """A pipe stands for itself."""
    is_pipe = path == STDIN or (path.exists() and not path.is_file() and not path.is_dir())
    return [path] if is_pipe else find_files(str(path))


def read_texts(path: Path, given: TextOptions) -> Texts:
    """Reads a file, a folder, a glob or a pipe."""
    for own in input_files(path):
        if given.format == "files":
            yield str(own), read_whole(own, given.encoding)
            continue
        file = TextFile(own, given.encoding, first_line=own == STDIN)
        demanded = given.format == "table" or given.role.given is not None or file.is_workbook
        settled = given.role, given.separator, given.labels, demanded
        if given.format != "text" and (found := input_columns(file, *settled)):
            yield from _column(*found, given.role)
            continue
        marked = given.format is None and bool(given.labels) and is_fasttext(file)
        if given.format is None and not marked and (sign := _sign_of_a_table(file, given.role)):
            fix = "set --column to the column of the texts, or --format text for a text per line"
            raise DataError(own, f"may be a table, since {sign}; {fix}")
        for number, line in enumerate(file.lines(), 1):
            yield f"{own}:{number}", FASTTEXT_LABEL.sub("", line) if marked else line


def _sign_of_a_table(file: TextFile, role: Role) -> str | None:
    """Says why whole lines might give the model a header, an ID or the answer to read."""
    lines = [line.strip() for line in file.first_lines() if line.strip()]
    if not lines:
        return None
    if json_kind(file):
        return "it starts with a JSON record"
    if 2 * sum("\t" in line for line in lines) > len(lines):
        return "its lines have tabs"
    is_named = named_as_table(file)
    if is_named and any(re.search(r'[\t,;|]|^"', line) for line in lines):
        return "it is named like one, and has separators or quotes"
    if len(lines[0].split()) == 1 and (is_named or role.fits(lines[0])):
        return f"{show(lines[0])} may be its header"
    return None


def read_pairs(path: Path, given: TextOptions, second: Role) -> Texts:
    """Reads tables with two texts per row, and yields each row's as one."""
    for own in input_files(path):
        file = TextFile(own, given.encoding, first_line=own == STDIN)
        separator = given.separator if str(given.separator) in file.head else None
        table = open_table(file, [given.role, second], separator)
        *first, last = columns = input_pair(table, given.role, second)
        log.info("%s: read as %s", own, table.about(text=first, pair=[last]))
        for line, cells in table.cells(columns):
            yield f"{own}:{line}", joined_pair(" ".join(cells[:-1]), cells[-1])


def sentence_column(file: TextFile, role: Role, demanded: bool) -> Texts | None:
    """Returns the texts of a table with a sentence per row. A file of tokens is none."""
    with contextlib.suppress(*[] if demanded else [DataError]):
        if found := input_columns(file, role, None, (), demanded):
            table, cells = found[0], found[0].columns()[found[1][0]]
            has_tokens = any(re.fullmatch(TOKEN, x) for x in table.header or ())
            spaced = table.kind.startswith("JSON") or 2 * sum(" " in x for x in cells) > len(cells)
            if demanded or (
                table.header
                and spaced
                and any(cells)
                and (role.given is not None or not has_tokens)
            ):
                return _column(*found, role)
    return None


def _column(table: Table, columns: list[int], role: Role) -> Texts:
    log.info("%s: read as %s", table.path, table.about(text=columns))
    rows = table.cells(columns, role if table.width - 1 in columns else None)
    return ((f"{table.path}:{line}", " ".join(cells)) for line, cells in rows)
