"""Reads (label, text) pairs from tables, fastText's lines and folders."""

import dataclasses
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tfseq.errors import DataError, show
from tfseq.formats.detect.columns import Choice, choose_columns
from tfseq.formats.detect.table import open_table
from tfseq.formats.files import find_files
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile, read_whole
from tfseq.logs import log

Format = Literal["tsv", "csv", "jsonl", "fasttext", "folders"]
Examples = Iterator[tuple[object, str, str]]  # The line number or file, the label, the text.

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")


class ReadingOptions(NamedTuple):
    """None means detect it."""

    format: Format | None
    encoding: str
    separator: str | None
    header: bool | None
    text: Role
    label: Role


@dataclasses.dataclass(frozen=True)
class Reader:
    """One file or folder, with everything settled about how to read it."""

    path: Path
    encoding: str
    about: str  # The format in words.
    kind: Literal["table", "bare table", "fasttext", "folders"]  # A bare one could have a header.
    doubt: str | None  # Words another way to read it.

    def columns(self) -> dict[str, Any]:
        """Returns what other files can be read by: the names of "text" and "label", if any."""
        return {"folders": True} if self.kind == "folders" else {}

    def files(self) -> list[Path]:
        return [self.path]

    def examples(self) -> Examples:
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class _Table(Reader):
    table: Table
    choice: Choice

    def columns(self) -> dict[str, Any]:
        if not (names := self.table.header):
            return {}
        return {"text": [names[n] for n in self.choice.text], "label": [names[self.choice.label]]}

    def examples(self) -> Examples:
        text, label, _ = self.choice
        for line, cells in self.table.cells([label, *text], self.table.width - 1 in text):
            yield line, cells[0], cells[1] if len(cells) == 2 else " ".join(cells[1:])


class _FastText(Reader):
    def examples(self) -> Examples:
        for line, text in enumerate(TextFile(self.path, self.encoding).lines(), 1):
            parts = FASTTEXT_LABEL.split(text)
            if len(parts) == 1 and text.strip():
                raise DataError(f"{self.path}:{line}", "has no __label__; give it one")
            for label in dict.fromkeys(parts[1::2]):
                yield line, label, "".join(parts[::2])


class _Folders(Reader):
    def files(self) -> list[Path]:
        return [file for file in find_files(str(self.path)) if file.parent != self.path]

    def examples(self) -> Examples:
        for file in self.files():
            yield file, file.relative_to(self.path).parts[0], read_whole(file, self.encoding)


def open_readers(pattern: str, given: ReadingOptions, labels: Collection[str]) -> list[Reader]:
    """Detects what is not given, for each file that `pattern` names."""
    files, root = find_files(pattern), Path(pattern)
    nested = root.is_dir() and any(file.parent != root for file in files)
    if given.format == "folders" and not nested:
        raise DataError(pattern, "has no folders with files; give a folder per class")
    if given.format == "folders" or (nested and given.format is None):
        if loose := [file.name for file in files if file.parent == root]:
            log.warning("%s: %s are in no class's folder, and are left out", root, show(loose))
        _refuse_options(root, given)
        return [
            _Folders(root, given.encoding, "a folder per class, a text per file", "folders", None)
        ]
    return [_open(TextFile(file, given.encoding), given, labels) for file in files]


def is_fasttext(file: TextFile) -> bool:
    filled = list(filter(str.strip, file.first_lines()))
    return 2 * sum(bool(FASTTEXT_LABEL.search(line)) for line in filled) > len(filled)


def _open(file: TextFile, given: ReadingOptions, labels: Collection[str]) -> Reader:
    kind, path = given.format, file.path
    if kind == "fasttext" or (kind is None and not _table_options(given) and is_fasttext(file)):
        _refuse_options(path, given)
        if kind is None and all(
            re.search(r"__label__\S*[,;]|^\s*$", x) for x in file.first_lines()
        ):
            raise DataError(path, "may be a table or fastText's lines; set `format`")
        return _FastText(path, given.encoding, "fastText's format", "fasttext", None)
    separator = given.separator or ("\t" if kind == "tsv" else None)
    table = open_table(file, [given.text, given.label], separator, given.header, labels)
    if kind == "jsonl" and table.separator:
        raise DataError(path, "does not start with a JSON object; check `format` and `separator`")
    choice = choose_columns(table, given.text, given.label, labels)
    about = table.about(text=choice.text, label=[choice.label])
    bare = not table.header and not table.kind.startswith("JSON")
    return _Table(
        path, given.encoding, about, "bare table" if bare else "table", choice.doubt, table, choice
    )


def _table_options(given: ReadingOptions) -> list[str]:
    values: dict[str, Any] = {role.option: role.given for role in (given.text, given.label)}
    values.update(separator=given.separator, header=given.header)
    return [name for name, value in values.items() if value is not None]


def _refuse_options(path: Path, given: ReadingOptions) -> None:
    for name in _table_options(given):
        raise DataError(path, f"is not a table, so `{name}` has no meaning; set it to None")
