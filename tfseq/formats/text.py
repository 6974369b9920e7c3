"""Reads text files as people save them, and gives UTF-8 with plain line feeds."""

import codecs
import functools
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.files import STDIN, is_workbook, other_format, read_blocks, read_magic

MAX_LINE_BYTES = 1 << 24
_HEAD_BYTES = 1 << 19  # So much of a file is enough to tell its format and layout.
_MARKED_ENCODINGS = ("utf-8-sig", "utf-16", "utf-32")
_JSON_ARRAY_START = re.compile(rb"\s*\[\s*(\n|\{)")
_ENCODING_FIX = "save the file as UTF-8, or set the data's `encoding`"


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding {show(name)}; try 'utf-8' or 'latin-1'") from None


Blocks = Iterator[bytes]
Encoding = Annotated[str, _check_encoding]


def marked_encoding(head: bytes) -> str | None:
    """Returns the codec that a byte-order mark at the start of a file names."""
    encoding = json.detect_encoding(head[:4])  # This is the library's table of the marks.
    return encoding if encoding in _MARKED_ENCODINGS else None


def read_text(path: Path, encoding: str | None = "utf-8", progress: bool = False) -> Blocks:
    """Yields blocks of UTF-8. A byte-order mark wins over `encoding`; None admits any bytes."""
    return _with_line_feeds(_decoded_blocks(path, encoding, progress))


def _decoded_blocks(path: Path, encoding: str | None, progress: bool) -> Blocks:
    rest = read_blocks(path, progress=progress)
    first = next(rest, b"")
    problem = other_format(first)
    if problem:
        raise DataError(path, problem)
    if encoding is None:
        first = first.removeprefix(codecs.BOM_UTF8)
    encoding = marked_encoding(first) or encoding
    blocks: Blocks = itertools.chain([first], rest)
    if encoding is not None:
        blocks = _as_utf8(blocks, path, encoding)
    return blocks


def _as_utf8(blocks: Blocks, path: Path, encoding: str) -> Blocks:
    """Decodes the blocks, and counts their lines so that an error can name one."""
    line = 1
    try:
        for text in codecs.iterdecode(blocks, encoding):
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                problem = f"holds a NUL byte, so it is binary or UTF-16; {_ENCODING_FIX}"
                raise DataError(Line(path, line), f"{problem} to 'utf-16-le'", setting="encoding")
            line += text.count("\n")
            # Files that were joined with `cat` keep their marks at the start of a line.
            yield text.replace("\n\ufeff", "\n").encode()
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        problem = f"byte 0x{error.object[error.start]:02X} is not {encoding}"
        fix = f"{_ENCODING_FIX}, such as to 'cp1252'"
        raise DataError(Line(path, line), f"{problem}; {fix}", setting="encoding") from None
    except UnicodeError as error:
        problem = f"is not {encoding} ({error}); check `encoding`"
        raise DataError(path, problem, setting="encoding") from None


def _with_line_feeds(blocks: Blocks) -> Blocks:
    """Turns CRLF into LF. A lone CR ends lines only in a file that starts without any LF.

    Python's universal newlines would also end a line at a stray CR within a text. That would cut
    a row of a table in two, and shift one of two aligned files against the other.
    """
    ends_in_cr = False
    cr_ends_lines = None
    for block in blocks:
        if cr_ends_lines is None:
            cr_ends_lines = b"\r" in block and b"\n" not in block
        if ends_in_cr:
            block = b"\r" + block
        ends_in_cr = block.endswith(b"\r")  # Its LF may be in the next block.
        block = block.removesuffix(b"\r").replace(b"\r\n", b"\n")
        if cr_ends_lines:
            block = block.replace(b"\r", b"\n")
        yield block
    if ends_in_cr:
        yield b"\n"


def read_lines(path: Path, encoding: str | None = "utf-8", progress: bool = False) -> Blocks:
    """Yields each line of `read_text` without its line feed."""
    return _lines_of(read_text(path, encoding, progress), path)


def read_whole(path: Path, encoding: str, keeps_line_ends: bool = False) -> str:
    """Returns a file as one text, which has the limit of a line."""
    blocks = _decoded_blocks(path, encoding, progress=False)
    if not keeps_line_ends:
        blocks = _with_line_feeds(blocks)
    text = b""
    for block in blocks:
        text += block
        if len(text) > MAX_LINE_BYTES:
            raise DataError(path, f"is over {MAX_LINE_BYTES >> 20} MiB; split it")
    return text.decode()


def _lines_of(blocks: Blocks, path: Path) -> Blocks:
    unfinished = b""
    num_lines = 0
    for block in blocks:
        lines = (unfinished + block).split(b"\n")
        # Only the line that began in an earlier block can be longer than a block.
        if len(lines[0]) > MAX_LINE_BYTES:
            problem = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB; split it"
            raise DataError(Line(path, num_lines + 1), problem)
        unfinished = lines.pop()
        num_lines += len(lines)
        yield from lines
    if unfinished:
        yield unfinished


class _Start(NamedTuple):
    """What was read of a file in order to look at it."""

    data: bytes
    head: str
    is_whole: bool  # The file has nothing more.
    rest: Blocks  # The blocks that follow, for a pipe.


class TextFile:
    """A file whose start can be looked at before it is read, even if it is a pipe.

    Nothing is read until it is asked for, so a binary format can use `path` and `magic` alone.

    Args:
        first_line: Look only at the first line, so that a pipe's line is answered at once.

    Attributes:
        companions: The further files of its data set that its format reads together with it.
    """

    def __init__(self, path: Path, encoding: str = "utf-8", first_line: bool = False) -> None:
        self.companions: list[TextFile] = []
        self.path = path
        self.encoding = encoding
        self._first_line = first_line

    @functools.cached_property
    def magic(self) -> bytes:
        """The first few bytes as they are on disk. A pipe has none."""
        return read_magic(self.path) if self._is_on_disk() else b""

    @functools.cached_property
    def is_workbook(self) -> bool:
        return is_workbook(self.path)

    @property
    def head(self) -> str:
        """The first half megabyte or more. It is empty for a workbook."""
        return self._start.head

    def first_lines(self, count: int = 2000) -> list[str]:
        """Returns whole lines of the head, or the start of a longer one."""
        lines = self.head.split("\n", count)
        last_is_a_line = len(lines) <= count and self._start.is_whole and lines[-1] != ""
        if len(lines) > 1 and not last_is_a_line:
            lines.pop()
        return lines

    def blocks(self, progress: bool = False) -> Blocks:
        """Yields the whole file in UTF-8. A pipe can be read only once."""
        if self._is_on_disk() and not self.is_workbook:
            return read_text(self.path, self.encoding, progress)
        return itertools.chain([self._start.data], self._start.rest)

    def pieces(self) -> Iterator[str]:
        """Yields the blocks of the whole file as strings. One may end within a line."""
        return map(bytes.decode, self.blocks())

    def byte_lines(self, progress: bool = False) -> Blocks:
        return _lines_of(self.blocks(progress), self.path)

    def lines(self) -> Iterator[str]:
        return map(bytes.decode, self.byte_lines())

    def _is_on_disk(self) -> bool:
        return self.path != STDIN and self.path.is_file()

    @functools.cached_property
    def _start(self) -> _Start:
        if self.is_workbook:
            return _Start(b"", "", is_whole=True, rest=iter(()))
        blocks = read_text(self.path, self.encoding)
        data = b""
        is_whole = True
        first_line = self._first_line
        for block in blocks:
            data += block
            if _JSON_ARRAY_START.match(data):  # It is one value, so no line has its own answer.
                first_line = False
            if len(data) >= _HEAD_BYTES or (first_line and b"\n" in block):
                is_whole = False
                break
        head = data
        if first_line and b"\n" in data:
            head = data[: data.index(b"\n") + 1]
        if self._is_on_disk():
            blocks = iter(())  # Thousands of files may be looked at, so none stays open.
        return _Start(data, head.decode(), is_whole, blocks)
