"""Opens the files of a tagger, whatever their format.

Every format becomes a `Layout` and lines with a token each, so that `conll.read_sentences` parses
them all. The source `TaggedText` calls `open_tagged`, and prediction calls `open_input`.
"""

import re
import typing
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from tfseq.core.errors import DataError, Line, Place, show
from tfseq.formats.annotated import Notes
from tfseq.formats.base import FileFormat, check_format_name, find_format, formats_of, grouped
from tfseq.formats.conll import ColumnOptions, Format, Layout
from tfseq.formats.files import find_files
from tfseq.formats.folder_files import without_readmes
from tfseq.formats.text import TextFile

# When a token is removed from a span, its tag's prefix and its neighbour's give the neighbour's
# new prefix. For example, "BI" says that without B-PER, the I-PER after it becomes B-PER.
_JOINED_LETTERS = {"BI": "B", "BE": "S", "BL": "U", "EI": "E", "EB": "S", "LI": "L", "LB": "U"}


def _check_format(name: str) -> None:
    check_format_name(TaggedFormat, name)


TaggedFormatName = Annotated[str, _check_format]  # The type of the source's option `format`.


class Opened(NamedTuple):
    """A file as lines of tokens, with a blank line after each sentence."""

    layout: Layout
    lines: Iterator[bytes]


class TaggedFiles(NamedTuple):
    """The files of one data set."""

    to_open: list[Path]
    beside: list[Path]  # Those that a format reads with them, and that the cache must watch too.


class TaggedFormat(FileFormat):
    """A format of tagged sentences. Implement `tagged_sentences`, or the two `open_` methods."""

    def tagged_sentences(
        self, file: TextFile, notes: Notes
    ) -> Iterator[tuple[int, Sequence[str], Sequence[str]]]:
        """Yields the line number, the tokens and the tags of each sentence.

        For a text with character spans, `annotated.tag_spans` gives the tokens and the tags. What
        is mended or left out goes into `notes`, through `annotated.add_note`.
        """
        raise NotImplementedError

    def select_files(self, files: TaggedFiles) -> TaggedFiles:
        """Lets a format with several files to a document say which one is to be opened."""
        return files

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        """Opens a file that must have tags. `trained` is the layout of the training data."""
        columns = {"word_column": options.word_column, "label_column": options.label_column}
        for name, value in columns.items():
            if value is not None:
                problem = f"has no columns, so `{name}` has no meaning; set it to None"
                raise DataError(file.path, problem, setting=name)
        layout = Layout(width=2, tabs=True, label=1, records=True)
        return Opened(layout, self._tagged_lines(file, notes))

    def open_input(
        self,
        file: TextFile,
        options: ColumnOptions,
        trained: Layout | None,
        labels: Collection[str],
    ) -> Opened:
        """Opens a file whose tokens are to be tagged with some of `labels`."""
        return Opened(Layout(width=1, tabs=True, records=True), self._token_lines(file))

    def _tagged_lines(self, file: TextFile, notes: Notes) -> Iterator[bytes]:
        for line, tokens, tags in self.tagged_sentences(file, notes):
            yield from sentence_lines({"a token": tokens, "a tag": tags}, Line(file.path, line))

    def _token_lines(self, file: TextFile) -> Iterator[bytes]:
        for line, tokens, _ in self.tagged_sentences(file, {}):
            yield from sentence_lines({"a token": tokens}, Line(file.path, line))


def find_tagged_files(pattern: str) -> TaggedFiles:
    """Returns the files of a path, a folder or a glob, with one to open for each document."""
    files = TaggedFiles(without_readmes(find_files(pattern)), [])
    for format_class in dict.fromkeys(formats_of(TaggedFormat).values()):
        files = format_class().select_files(files)
    return files


def grouped_tagged(files: Iterable[TextFile], options: ColumnOptions) -> Iterator[TextFile]:
    """Yields the files to open. Those that are read together come as one, with `companions`."""
    return grouped(files, lambda file: _format_of(file, options))


def open_tagged(
    file: TextFile, given: ColumnOptions, trained: Layout | None = None, notes: Notes | None = None
) -> Opened:
    """Opens a file that must have labels. Reading its lines fills `notes`."""
    if notes is None:
        notes = {}
    return _format_of(file, given).open_tagged(file, given, trained, notes)


def open_input(
    file: TextFile,
    given: ColumnOptions,
    trained: Layout | None = None,
    labels: Collection[str] = (),
) -> Opened:
    """Opens a file that may be plain text, and need not have labels."""
    if given.format == "text":
        return Opened(Layout(), file.byte_lines())
    return _format_of(file, given).open_input(file, given, trained, labels)


def is_named(options: ColumnOptions) -> bool:
    """Returns whether the user has chosen the format.

    A name such as "conllu" only says how columns are laid out. Other data sets inherit it from the
    training data, and may still be JSON.
    """
    return options.format is not None and options.format not in typing.get_args(Format)


def _format_of(file: TextFile, options: ColumnOptions) -> TaggedFormat:
    if is_named(options):
        return find_format(file, TaggedFormat, options.format)
    return find_format(file, TaggedFormat)


def sentence_lines(columns: dict[str, Any], place: Place) -> Iterator[bytes]:
    """Yields the lines of one sentence. `columns` has its tokens, and perhaps its tags, by name."""
    columns = _without_white_space(columns)
    lists = [token_list(value, place, name) for name, value in columns.items()]
    if len(lists[0]) != len(lists[-1]):
        problem = f"has {len(lists[0])} tokens and {len(lists[-1])} labels; give one each"
        raise DataError(place, problem)
    yield from map(b"\t".join, zip(*lists, strict=True))
    yield b""


def _without_white_space(columns: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the tokens that are white space, such as a paragraph break, and their tags."""
    tokens, *others = columns.values()
    if not isinstance(tokens, list):
        return columns
    spaces = [n for n, token in enumerate(tokens) if isinstance(token, str) and token.isspace()]
    if not spaces or not all(isinstance(x, list) and len(x) == len(tokens) for x in others):
        return columns
    tokens = list(tokens)
    tag_lists = [list(tags) for tags in others]
    for index in reversed(spaces):
        del tokens[index]
        for tags in tag_lists:
            _remove_tag(tags, index)
    return dict(zip(columns, [tokens, *tag_lists], strict=True))


def _remove_tag(tags: list[Any], index: int) -> None:
    """Removes a tag. If it starts or ends a span, its neighbour in the span takes that over."""
    letter, _, label = str(tags.pop(index)).partition("-")
    neighbour = index if letter == "B" else index - 1
    if not 0 <= neighbour < len(tags):
        return
    other_letter, _, other_label = str(tags[neighbour]).partition("-")
    joined = _JOINED_LETTERS.get(letter + other_letter)
    if joined and label == other_label:
        tags[neighbour] = f"{joined}-{label}"


def token_list(value: Any, place: Place, name: str) -> list[bytes]:
    """Checks the tokens or labels of one sentence that came as JSON or from Python."""
    items = value.split() if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str | int) for item in items):
        texts = [re.sub("[\t\n\0]", " ", str(item)).strip() for item in items]
        if all(texts):
            return [text.encode(errors="replace") for text in texts]
    raise DataError(place, f"{name} is {show(value)}; give a list of strings that are not blank")
