"""Reads the texts to predict on: lines, whole files, or a column of a table."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from tfseq.formats.detect.columns import input_columns
from tfseq.formats.files import STDIN, find_files
from tfseq.formats.labelled import FASTTEXT_LABEL, is_fasttext
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile, read_whole
from tfseq.logs import log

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
            table, columns = found
            log.info("%s: read as %s", own, table.about(text=columns))
            rows = table.cells(columns, table.width - 1 in columns)
            yield from ((f"{own}:{line}", " ".join(cells)) for line, cells in rows)
            continue
        if given.format is None and own.suffix.lower() in (".csv", ".tsv"):
            log.warning("%s: each line is taken as a text; --column reads it as a table", own)
        marked = given.format is None and bool(given.labels) and is_fasttext(file)
        for number, line in enumerate(file.lines(), 1):
            yield f"{own}:{number}", FASTTEXT_LABEL.sub("", line) if marked else line
