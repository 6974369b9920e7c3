"""Opens the files of a tagger, whatever their format.

Every format becomes a `Layout` and lines with a token each, so that `conll.read_sentences` parses
them all. The source `TaggedText` calls `open_tagged`, and prediction calls `open_input`.
"""

import re
import typing
from collections.abc import Collection, Iterator, Sequence
from typing import Annotated, Any, NamedTuple

from tfseq.core.errors import DataError, Line, Place, show
from tfseq.formats.annotated import Notes
from tfseq.formats.base import FileFormat, check_format_name, find_format
from tfseq.formats.conll import ColumnOptions, Format, Layout
from tfseq.formats.text import TextFile


def _check_format(name: str) -> None:
    check_format_name(TaggedFormat, name)


TaggedFormatName = Annotated[str, _check_format]  # The type of the source's option `format`.


class Opened(NamedTuple):
    """A file as lines of tokens, with a blank line after each sentence."""

    layout: Layout
    lines: Iterator[bytes]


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


def _format_of(file: TextFile, options: ColumnOptions) -> TaggedFormat:
    # A name such as "conllu" only says how columns are laid out. Other data sets inherit it from
    # the training data, and may still be JSON.
    if options.format in typing.get_args(Format):
        return find_format(file, TaggedFormat)
    return find_format(file, TaggedFormat, options.format)


def sentence_lines(columns: dict[str, Any], place: Place) -> Iterator[bytes]:
    """Yields the lines of one sentence. `columns` has its tokens, and perhaps its tags, by name."""
    lists = [token_list(value, place, name) for name, value in columns.items()]
    if len(lists[0]) != len(lists[-1]):
        problem = f"has {len(lists[0])} tokens and {len(lists[-1])} labels; give one each"
        raise DataError(place, problem)
    yield from map(b"\t".join, zip(*lists, strict=True))
    yield b""


def token_list(value: Any, place: Place, name: str) -> list[bytes]:
    """Checks the tokens or labels of one sentence that came as JSON or from Python."""
    items = value.split() if isinstance(value, str) else value
    if isinstance(items, list | tuple) and all(isinstance(item, str | int) for item in items):
        texts = [re.sub("[\t\n\0]", " ", str(item)).strip() for item in items]
        if all(texts):
            return [text.encode(errors="replace") for text in texts]
    raise DataError(place, f"{name} is {show(value)}; give a list of strings that are not blank")
