"""Reads the bare texts that `tfseq-predict` answers, whatever their format."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import DataError, Line, Place, show
from tfseq.core.logs import log
from tfseq.formats.base import FileFormat, Priority, find_format
from tfseq.formats.detect.inputs import check_header, sentence_table
from tfseq.formats.files import STDIN, find_files
from tfseq.formats.folder_files import without_brat_files, without_readmes
from tfseq.formats.input_rows import input_rows
from tfseq.formats.records import json_kind
from tfseq.formats.table import Role, Table, json_table
from tfseq.formats.text import TextFile, read_whole

Texts = Iterator[tuple[Place, str]]  # Each text comes after its place.

_DOCUMENT_KEYS = ("text", "content", "body", "document")  # Each names a whole text, best first.


class TextOptions(NamedTuple):
    """What the flags and the training data say about the input."""

    format: str | None  # "text", "table", "files" or a format's name. None detects it.
    role: Role  # The column of texts.
    encoding: str = "utf-8"
    separator: str | None = None  # That of the training data, if it was set.
    labels: Collection[str] = ()  # They give away a table that has no header.
    header: bool | None = None  # Whether a table's first row names its columns. None detects it.
    to_learn: bool = False  # The texts are training data, so blank rows and headers are left out.


class UnlabelledFormat(FileFormat):
    """A format of texts to predict on. Implement `texts`, or `read_texts` to use options."""

    def texts(self, file: TextFile) -> Iterator[tuple[int, str]]:
        """Yields the line number and the text of every record, with or without a label."""
        raise NotImplementedError

    def holds_tokens(self, file: TextFile, role: Role) -> bool:
        """Returns whether a tagger is to read the file as tokens, and not as raw texts."""
        return False

    def read_texts(self, file: TextFile, options: TextOptions) -> Texts:
        if options.role.given is not None:
            problem = f"is read as {self.description}, which has no columns"
            raise DataError(file.path, f"{problem}; remove {options.role.option}")
        log.info("%s: read as %s", file.path, self.description)
        for line, text in self.texts(file):
            yield Line(file.path, line), text


class InputPairFormat(FileFormat):
    """A format with two texts in each record, for a model of pairs."""

    def read_pairs(self, file: TextFile, options: TextOptions, second: Role) -> Texts:
        """Yields the two texts of each record as one, which `labelled.joined_pair` makes."""
        raise NotImplementedError


def input_files(path: Path) -> list[Path]:
    """Returns the files of a path, a folder or a glob. A pipe stands for itself."""
    is_named_pipe = path.exists() and not path.is_file() and not path.is_dir()
    if path == STDIN or is_named_pipe:
        return [path]
    return without_readmes(without_brat_files(find_files(str(path))))


def read_texts(path: Path, given: TextOptions) -> Texts:
    """Yields the texts of a file, a folder, a glob or a pipe."""
    for file_path in input_files(path):
        file = TextFile(file_path, given.encoding, first_line=file_path == STDIN)
        if given.format == "files":
            yield str(file_path), read_whole(file_path, given.encoding)
        elif given.format == "text":
            yield from line_texts(file)
        else:
            name = None if given.format == "table" else given.format
            yield from find_format(file, UnlabelledFormat, name).read_texts(file, given)


def read_pairs(path: Path, given: TextOptions, second: Role) -> Texts:
    """Reads files with two texts per record, and yields each record's texts as one."""
    for file_path in input_files(path):
        file = TextFile(file_path, given.encoding, first_line=file_path == STDIN)
        yield from find_format(file, InputPairFormat).read_pairs(file, given, second)


def sentence_column(
    file: TextFile, role: Role, demanded: bool, header: bool | None = None
) -> Texts | None:
    """Returns the raw sentences of a tagger's input, or None if it may be a file of tokens.

    `demanded` says that the user has called the file a table.
    """
    options = TextOptions(None, role, file.encoding, header=header)
    file_format = find_format(file, UnlabelledFormat)
    if file_format.holds_tokens(file, role):
        return None
    if file_format.priority < Priority.GENERAL:  # A binary format or a tool's own needs no guess.
        return file_format.read_texts(file, options)
    chosen = sentence_table(file, role, demanded, header)
    if chosen is None:
        return None
    return column_texts(chosen.table, chosen.columns, options)


def documents(file: TextFile) -> Iterator[str]:
    """Returns the text of each record of a JSON or Parquet file, for a language model to learn."""
    table = json_table(file, str(json_kind(file)))
    names = table.lower_names()
    columns = [names.index(key) for key in _DOCUMENT_KEYS if key in names]
    if not columns:
        problem = f"has {table.kind} records with the keys {show(names, 120)}"
        fix = "put what is to be learned under 'text', or set `format` to 'text' to learn the JSON"
        if {"messages", "conversations", "completion"} & set(names):
            fix = f"to learn their answers, read them as `Completions`, or {fix}"
        raise DataError(file.path, f"{problem}; {fix}", setting="format")
    options = TextOptions(None, Role("text", None, "text"), to_learn=True)
    return (text for _, text in column_texts(table, columns[:1], options))


def line_texts(file: TextFile) -> Texts:
    """Yields each line as a text."""
    for number, line in enumerate(file.lines(), 1):
        yield Line(file.path, number), line


def column_texts(table: Table, columns: list[int], options: TextOptions) -> Texts:
    """Returns a text for each row, which joins the cells of `columns`."""
    if not options.to_learn and options.header is None:
        check_header(table, columns, [options.role], options.labels)
    log.info("%s: read as %s", table.path, table.about(text=columns))
    # `Table.fitted` needs to know if cells beyond the last column may be the rest of a text.
    last_text = options.role if table.width - 1 in columns else None
    if options.to_learn:
        rows = table.cells(columns, last_text)
        return ((Line(table.path, line), " ".join(cells)) for line, cells in rows)
    return ((row, " ".join(cells)) for row, cells in input_rows(table, columns, last_text))
