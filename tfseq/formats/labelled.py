"""Opens the labelled texts of a classifier, whatever their format.

The source `LabelledText` calls `open_readers`, and gets a `Reader` for each file.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.base import FileFormat, check_format_name, find_format, grouped, owner_of
from tfseq.formats.files import find_files
from tfseq.formats.folder_files import without_readmes
from tfseq.formats.label_cells import list_cell
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile

PAIR_MARK = "\x1f"  # The two texts of a pair travel as one, with this as a word between them.

# Each example is its line number, its cell of labels, and its text. If it is not in the reader's
# own file, a `Line` or the name of its file stands for the number.
Examples = Iterator[tuple[object, str, str]]


def _check_format(name: str) -> None:
    check_format_name(LabelledFormat, name)


Format = Annotated[str, _check_format]  # The type of the source's option `format`.


class ReadingOptions(NamedTuple):
    """The options of the source that say how to read it. What is None is detected."""

    format: Format | None
    encoding: str
    separator: str | None
    header: bool | None
    text: Role
    label: Role
    pair: Role | None = None  # The second text, if there is one.
    several: bool = False  # A text has a list of labels, which comes as one cell.
    numeric: bool = False  # The label is a number.

    def roles(self) -> list[Role]:
        if self.pair is None:
            return [self.text, self.label]
        return [self.text, self.label, self.pair]

    def table_options(self) -> list[str]:
        """Returns the names of the options that are set, and that only a table has use for."""
        names = [role.option for role in self.roles() if role.given is not None]
        if self.separator is not None:
            names.append("separator")
        if self.header is not None:
            names.append("header")
        return names

    def refuse_table_options(self, path: Path) -> None:
        names = self.table_options()
        if names:
            problem = f"is not a table, so `{names[0]}` has no meaning; set it to None"
            raise DataError(path, problem, setting=names[0])


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader:
    """One file or folder, with everything settled about how to read it.

    Its repr is part of the cache's key, so it must show all that the examples depend on.

    Attributes:
        about: The format in words, for the log.
        kind: Which checks apply. A "bare table" has no header that was found, so its first row
            may be one. Most formats give "records".
        several: Whether each cell of labels is a list.
        doubt: Describes another way to read the file, if there is one.
        doubt_setting: The option that settles this doubt.
        separator: What stands between the cells, if the file is a table of plain text.
    """

    path: Path
    encoding: str
    about: str
    kind: Literal["table", "bare table", "fasttext", "folders", "records"]
    several: bool
    doubt: str | None = None
    doubt_setting: str | None = None
    separator: str | None = None

    def columns(self) -> dict[str, Any]:
        """Returns what other files can be read by, such as the names of "text" and "label"."""
        return {}

    def files(self) -> list[Path]:
        return [self.path]

    def examples(self) -> Examples:
        raise NotImplementedError


class LabelledFormat(FileFormat):
    """A format of labelled texts. Implement `labelled_texts`, or `open_labelled` to use options."""

    def labelled_texts(self, file: TextFile) -> Iterator[tuple[int, Sequence[str], str]]:
        """Yields the line number, the list of labels and the text of each example."""
        raise NotImplementedError

    def open_labelled(
        self, file: TextFile, options: ReadingOptions, labels: Collection[str]
    ) -> Reader:
        """Settles how to read a file. `labels` are the training data's, if this is other data."""
        options.refuse_table_options(file.path)
        return _RecordReader(
            path=file.path,
            encoding=file.encoding,
            about=self.description,
            kind="records",
            several=options.several,
            format_class=type(self),
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class _RecordReader(Reader):
    """Turns the lists of labels that `labelled_texts` yields into cells."""

    format_class: type[LabelledFormat]

    def examples(self) -> Examples:
        file = TextFile(self.path, self.encoding)
        for line, labels, text in self.format_class().labelled_texts(file):
            if self.several:
                yield line, list_cell(labels), text
            elif len(labels) == 1:
                yield line, labels[0], text
            else:
                problem = f"has the labels {show(labels)}; give one, or set `labels` to 'multiple'"
                raise DataError(Line(self.path, line), problem, setting="labels")


def open_readers(pattern: str, given: ReadingOptions, labels: Collection[str]) -> list[Reader]:
    """Returns a reader for each file that `pattern` names, or for a folder or group of them."""
    paths = find_files(pattern)
    root = TextFile(Path(pattern), given.encoding)
    root_format: LabelledFormat | None = None
    if given.format is not None:
        root_format = find_format(root, LabelledFormat, given.format)
    elif root.path.is_dir():
        root_format = owner_of(root, LabelledFormat)
    if root_format is not None and root_format.reads_folders:
        return [root_format.open_labelled(root, given, labels)]

    def format_of(file: TextFile) -> LabelledFormat:
        return find_format(file, LabelledFormat, given.format)

    paths = without_readmes(paths)
    files = grouped((TextFile(path, given.encoding) for path in paths), format_of)
    return [format_of(file).open_labelled(file, given, labels) for file in files]


def split_pair(pair: bytes) -> list[bytes]:
    """Is the inverse of `joined_pair`."""
    return pair.split(f" {PAIR_MARK} ".encode())


def joined_pair(first: str, second: str) -> str:
    """Returns the two texts of a pair as one."""
    first = first.replace(PAIR_MARK, " ")
    second = second.replace(PAIR_MARK, " ")
    return f"{first} {PAIR_MARK} {second}"
