"""Reads (label, text) pairs from tables, fastText's lines and folders."""

import dataclasses
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.core.logs import log
from tfseq.formats.detect.columns import Choice, choose_columns
from tfseq.formats.detect.table import open_table
from tfseq.formats.files import find_files
from tfseq.formats.label_cells import FLAGS, list_cell
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile, read_whole

Format = Literal["tsv", "csv", "jsonl", "fasttext", "folders"]
Examples = Iterator[tuple[object, str, str]]  # The line number or file, the label, the text.

FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_ABOUT_THE_DATA = re.compile(r"(?i)(readme|licen[cs]e)(\.\w+)?")
PAIR_MARK = "\x1f"  # The two texts of a pair travel as one, with this as a word between them.


class ReadingOptions(NamedTuple):
    """None means detect it."""

    format: Format | None
    encoding: str
    separator: str | None
    header: bool | None
    text: Role
    label: Role
    pair: Role | None = None  # The second text, if there is one.
    several: bool = False  # A text has a list of labels, which comes as one cell.


@dataclasses.dataclass(frozen=True)
class Reader:
    """One file or folder, with everything settled about how to read it."""

    path: Path
    encoding: str
    about: str  # The format in words.
    kind: Literal["table", "bare table", "fasttext", "folders"]  # A bare one could have a header.
    doubt: str | None  # Words another way to read it.
    several: bool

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
    pair: list[int]
    last_text: Role | None = dataclasses.field(repr=False)  # See `Table.cells`.

    def columns(self) -> dict[str, Any]:
        if not (names := self.table.header):
            return {}
        taken = {"text": self.choice.text, "label": self.choice.label, "pair": self.pair}
        return {role: [names[n] for n in columns] for role, columns in taken.items() if columns}

    def examples(self) -> Examples:
        text, label = self.choice.text + self.pair, self.choice.label
        count = len(label)
        for line, cells in self.table.cells(label + text, self.last_text, self.several):
            if self.pair:
                whole = joined_pair(" ".join(cells[count:-1]), cells[-1])
            else:
                whole = cells[-1] if len(text) == 1 else " ".join(cells[count:])
            yield line, self._listed(line, cells[:count]) if self.several else cells[0], whole

    def _listed(self, line: int, cells: list[str]) -> str:
        if len(cells) == 1:
            items = getattr(cells[0], "items", None)
            return cells[0] if items is None and cells[0].strip() else list_cell(items or ())
        names, found = self.table.header or range(self.table.width), []
        for column, cell in zip(self.choice.label, cells, strict=True):
            if (flag := FLAGS.get(cell.strip().lower())) is None:
                problem = f"{self.table.name(column)} is {show(cell)}; give 0 or 1"
                raise DataError(f"{self.path}:{line}", problem)
            found += [str(names[column])] * flag
        return list_cell(found)


def joined_pair(first: str, second: str) -> str:
    return f" {PAIR_MARK} ".join(text.replace(PAIR_MARK, " ") for text in (first, second))


class _FastText(Reader):
    def examples(self) -> Examples:
        for line, text in enumerate(TextFile(self.path, self.encoding).lines(), 1):
            parts = FASTTEXT_LABEL.split(text)
            if len(parts) == 1 and text.strip():
                raise DataError(f"{self.path}:{line}", "has no __label__; give it one")
            labels = list(dict.fromkeys(parts[1::2]))
            for label in [list_cell(labels)] if labels and self.several else labels:
                yield line, label, "".join(parts[::2])


class _Folders(Reader):
    def files(self) -> list[Path]:
        return [file for file in find_files(str(self.path)) if file.parent != self.path]

    def examples(self) -> Examples:
        for file in self.files():
            name = file.relative_to(self.path).parts[0]
            yield file, list_cell([name]) if self.several else name, read_whole(file, self.encoding)


def open_readers(pattern: str, given: ReadingOptions, labels: Collection[str]) -> list[Reader]:
    """Detects what is not given, for each file that `pattern` names."""
    files, root = find_files(pattern), Path(pattern)
    nested = root.is_dir() and any(file.parent != root for file in files)
    if given.format == "folders" and not nested:
        raise DataError(pattern, "has no folders with files; give a folder per class")
    if given.format == "folders" or (nested and given.format is None):
        _check_loose_files(root, files, given.format)
        _refuse_options(root, given)
        about = "a folder per class, a text per file"
        return [_Folders(root, given.encoding, about, "folders", None, given.several)]
    return [_open(TextFile(file, given.encoding), given, labels) for file in files]


def _check_loose_files(root: Path, files: list[Path], format: Format | None) -> None:
    """Files beside the folders may be the data itself, and the folders no classes."""
    loose = [file.name for file in files if file.parent == root]
    unexplained = [name for name in loose if not _ABOUT_THE_DATA.fullmatch(name)]
    if unexplained and format is None:
        folders = sorted({file.relative_to(root).parts[0] for file in files} - set(loose))
        problem = f"has both files {show(unexplained)} and folders {show(folders, 120)}"
        fix = "name the files to read, or set `format` to 'folders' if each folder is a class"
        raise DataError(root, f"{problem}; {fix}")
    if loose:
        log.info("%s: %s are in no class's folder, and are left out", root, show(loose))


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
        return _FastText(path, given.encoding, "fastText's format", "fasttext", None, given.several)
    separator = given.separator or ("\t" if kind == "tsv" else None)
    table = open_table(file, _roles(given), separator, given.header, labels)
    if kind == "jsonl" and table.separator:
        raise DataError(path, "does not start with a JSON object; check `format` and `separator`")
    pair = table.chosen(given.pair) if given.pair else []
    choice = choose_columns(table, given.text, given.label, labels, pair, given.several)
    about = table.about(text=choice.text, pair=pair, label=choice.label)
    bare = not table.header and not table.kind.startswith("JSON")
    form: Any = "bare table" if bare else "table"
    last_text = None
    if table.width - 1 in choice.text:
        last_text = given.text
    elif table.width - 1 in pair:
        last_text = given.pair
    common = path, given.encoding, about, form, choice.doubt, given.several
    return _Table(*common, table, choice, pair, last_text)


def _roles(given: ReadingOptions) -> list[Role]:
    return [given.text, given.label, *filter(None, [given.pair])]


def _table_options(given: ReadingOptions) -> list[str]:
    values: dict[str, Any] = {role.option: role.given for role in _roles(given)}
    values.update(separator=given.separator, header=given.header)
    return [name for name, value in values.items() if value is not None]


def _refuse_options(path: Path, given: ReadingOptions) -> None:
    for name in _table_options(given):
        raise DataError(path, f"is not a table, so `{name}` has no meaning; set it to None")
