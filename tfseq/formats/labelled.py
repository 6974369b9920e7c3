"""Reads (label, text) pairs from tables, JSON Lines, fastText's lines and folders."""

import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

from tfseq.errors import DataError, show
from tfseq.formats.columns import Columns, TableOptions, choose_columns, detect_columns
from tfseq.formats.delimited import read_rows
from tfseq.formats.files import find_files
from tfseq.formats.text import MAX_LINE_BYTES, read_lines, read_text
from tfseq.logs import log

Format = Literal["tsv", "csv", "jsonl", "fasttext", "folders"]
Examples = Iterator[tuple[object, str, str]]  # The line number or file, the label, the text.

_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_SAMPLE_LINES, _SAMPLE_SIZE = 2000, 1 << 20


@dataclasses.dataclass(frozen=True)
class Reader:
    """One file or folder, with everything settled about how to read it."""

    path: Path  # What to read.
    encoding: str  # Of files without a byte-order mark.
    about: str  # The format in words.

    def files(self) -> list[Path]:
        return [self.path]

    def examples(self) -> Examples:
        raise NotImplementedError

    def _lines(self) -> Iterator[str]:
        return map(bytes.decode, read_lines(self.path, self.encoding))


@dataclasses.dataclass(frozen=True)
class _Table(Reader):
    columns: Columns

    def examples(self) -> Examples:
        table, lines = self.columns, itertools.islice(self._lines(), self.columns.skip, None)
        header = [name.lower() for name in table.header or ()]
        for line, cells in read_rows(lines, table.separator, self.path, table.skip + 1):
            if len(cells) < table.width or any(map(str.strip, cells[table.width :])):
                fix = "quote a text that holds the separator"
                fix = fix if len(cells) > table.width else "complete or remove the line"
                problem = f"expected {table.width} cells, got {len(cells)}: {show(cells)}; {fix}"
                raise DataError(f"{self.path}:{line}", problem)
            label = cells[table.label]
            # Files that were joined with `cat` repeat their header.
            maybe_header = header and label.strip().lower() == header[table.label]
            if not maybe_header or [cell.strip().lower() for cell in cells] != header:
                yield line, label, " ".join([cells[column] for column in table.text])


@dataclasses.dataclass(frozen=True)
class _JsonLines(Reader):
    text: list[str]
    label: str

    def examples(self) -> Examples:
        for line, record in json_records(self._lines(), self.path):
            values = [_json_cell(record.get(key)) for key in (self.label, *self.text)]
            for key, value in zip((self.label, *self.text), values, strict=True):
                if value is None:
                    found = f"is {show(record[key])}" if key in record else "is missing"
                    problem = f"{key!r} {found}; give one string or number"
                    raise DataError(f"{self.path}:{line}", problem)
            yield line, str(values[0]), " ".join(map(str, values[1:]))


class _FastText(Reader):
    def examples(self) -> Examples:
        for line, text in enumerate(self._lines(), 1):
            before, *parts = _FASTTEXT_LABEL.split(text)
            if len(parts) == 2:
                yield line, parts[0], before + parts[1]
            elif text.strip():
                problem = f"has {len(parts) // 2} words that start with __label__; give it one"
                raise DataError(f"{self.path}:{line}", problem)


class _Folders(Reader):
    def files(self) -> list[Path]:
        return [file for file in find_files(str(self.path)) if file.parent != self.path]

    def examples(self) -> Examples:
        for file in self.files():
            text = b""
            for block in read_text(file, self.encoding):
                if len(text := text + block) > MAX_LINE_BYTES:
                    raise DataError(file, f"is over {MAX_LINE_BYTES >> 20} MiB; split it")
            yield file, file.relative_to(self.path).parts[0], text.decode()


def open_readers(
    pattern: str, kind: Format | None, encoding: str, given: TableOptions, labels: Collection[str]
) -> list[Reader]:
    """Detects what the user has not set, for each file that `pattern` names."""
    files, root = find_files(pattern), Path(pattern)
    nested = root.is_dir() and any(file.parent != root for file in files)
    if kind == "folders" and not nested:
        raise DataError(pattern, "has no folders with files; give a folder per class")
    if kind == "folders" or (nested and kind is None):
        if loose := [file.name for file in files if file.parent == root]:
            log.warning("%s: %s are in no class's folder, and are left out", root, show(loose))
        readers = [_Folders(root, encoding, "a folder per class, a text per file")]
        _refuse_options(root, given, *vars(TableOptions()))
        return list(readers)
    return [_open(file, kind, encoding, given, labels) for file in files]


def _open(
    path: Path, kind: Format | None, encoding: str, given: TableOptions, labels: Collection[str]
) -> Reader:
    lines, size = [], 0
    for line in itertools.islice(read_lines(path, encoding), _SAMPLE_LINES):
        lines.append(line.decode())
        if (size := size + len(line)) > _SAMPLE_SIZE:
            break
    filled = [line.strip() for line in lines if line.strip()]
    if not filled:
        raise DataError(path, "is empty; give one text and its label per line")
    if kind is None and re.match(r"\[\s*(\{|$)|\{$", filled[0]):
        raise DataError(path, "is one JSON value; write an object per line (JSON Lines)")
    if kind == "jsonl" or (kind is None and re.match(r'\{\s*".*\}$', filled[0])):
        _refuse_options(path, given, "separator", "header")
        records = [record for _, record in json_records(iter(lines), path)]
        keys = [key for key, value in records[0].items() if not isinstance(value, dict)]
        table = [[_json_cell(record.get(key)) or "" for key in keys] for record in records]
        text, label = choose_columns(keys, len(keys), table, path, given, labels)
        names = [keys[column] for column in text]
        texts = " and ".join(map(show, names))
        about = f"JSON Lines, text in {texts}, label in {show(keys[label])}"
        return _JsonLines(path, encoding, about, names, keys[label])
    marked = 2 * sum(bool(_FASTTEXT_LABEL.search(line)) for line in filled) > len(filled)
    if kind == "fasttext" or (kind is None and marked and given == TableOptions()):
        _refuse_options(path, given, *vars(TableOptions()))
        if kind is None and all(re.search(r"__label__\S*[,;]", line) for line in filled):
            raise DataError(path, "may be a table or fastText's lines; set `format`")
        return _FastText(path, encoding, "fastText's format")
    if kind == "tsv":
        given = dataclasses.replace(given, separator=given.separator or "\t")
    columns = detect_columns(lines, path, given, labels)
    return _Table(path, encoding, str(columns), columns)


def _refuse_options(path: Path, given: TableOptions, *names: str) -> None:
    for name in names:
        if getattr(given, name) is not None:
            raise DataError(path, f"is not a table, so `{name}` has no meaning; remove it")


def json_records(lines: Iterator[str], path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line, strict=False)
            if not isinstance(record, dict):
                raise ValueError(f"got {show(record)}")
        except (ValueError, RecursionError) as error:
            problem = f"is not a JSON object ({getattr(error, 'msg', error)}); write one per line"
            raise DataError(f"{path}:{number}", problem) from None
        yield number, record


def _json_cell(value: Any) -> str | None:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        # JSON can hold half a surrogate pair, and NUL; text files cannot.
        return value.encode(errors="replace").decode().replace("\0", " ")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return json.dumps(value) if isinstance(value, int | float) and value == value else None
