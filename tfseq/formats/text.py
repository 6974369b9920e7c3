"""Reads text files as people save them, and gives UTF-8 with plain line feeds."""

import codecs
import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from tfseq.core.errors import DataError, show
from tfseq.formats.files import STDIN, is_workbook, other_format, read_blocks

MAX_LINE_BYTES = 1 << 24
_HEAD = 1 << 19
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
_CHANCE_CHARACTERS = 7  # So many of a multi-byte encoding, such as GBK, can pass for UTF-8.


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding {show(name)}; try 'utf-8' or 'latin-1'") from None


Blocks = Iterator[bytes]
Encoding = Annotated[str, _check_encoding]


def marked_encoding(head: bytes) -> str | None:
    """Returns the codec that a byte-order mark at the start of a file names."""
    return found if (found := json.detect_encoding(head[:4])) in _MARKED else None


def read_text(path: Path, encoding: str | None = "utf-8", progress: bool = False) -> Blocks:
    """Yields blocks of UTF-8. A byte-order mark wins over `encoding`; None admits any bytes."""
    rest = read_blocks(path, progress=progress)
    first = next(rest, b"")
    if problem := other_format(first):
        raise DataError(path, problem)
    marked = marked_encoding(first)
    if not encoding and marked in (None, "utf-8-sig"):
        return _line_feeds(itertools.chain([first.removeprefix(codecs.BOM_UTF8)], rest))
    return _line_feeds(_decoded(itertools.chain([first], rest), path, str(marked or encoding)))


def _decoded(blocks: Blocks, path: Path, encoding: str) -> Blocks:
    line, fix = 1, "save the file as UTF-8, or set the data's `encoding`"
    if not codecs.lookup(encoding).name.startswith("utf"):
        blocks = _unless_utf8(blocks, path, encoding)
    try:
        for text in codecs.iterdecode(blocks, encoding):
            if "\0" in text:
                line += text.count("\n", 0, text.index("\0"))
                problem = f"holds a NUL byte, so it is binary or UTF-16; {fix} to 'utf-16-le'"
                raise DataError(f"{path}:{line}", problem)
            line += text.count("\n")
            # Files that were joined with `cat` keep their marks at the start of a line.
            yield text.replace("\n\ufeff", "\n").encode()
    except UnicodeDecodeError as error:
        line += error.object[: error.start].decode(encoding, "replace").count("\n")
        problem = f"byte 0x{error.object[error.start]:02X} is not {encoding}; {fix}"
        raise DataError(f"{path}:{line}", f"{problem}, such as to 'cp1252'") from None
    except UnicodeError as error:
        raise DataError(path, f"is not {encoding} ({error}); check `encoding`") from None


def _unless_utf8(blocks: Blocks, path: Path, encoding: str) -> Blocks:
    """Refuses text that is mostly UTF-8, which Latin-1 and the like would garble without error."""
    is_multibyte = len("\u4e2d".encode(encoding, "ignore")) > 1
    by_chance = _CHANCE_CHARACTERS if is_multibyte else 0
    valid = 0  # The characters beyond ASCII that are UTF-8.
    invalid = 0
    for block in blocks:
        ascii_count = len(block.decode("ascii", "ignore"))
        utf8_count = len(block.decode("utf-8", "ignore"))
        valid += utf8_count - ascii_count
        invalid += len(block.decode("utf-8", "replace")) - utf8_count
        if valid > invalid + by_chance:
            fix = "set the data's `encoding` to 'utf-8' (to predict, --set train.encoding=utf-8)"
            if invalid:
                fix = f"remove its stray bytes (iconv -c -f utf-8 -t utf-8), and {fix}"
            raise DataError(path, f"holds UTF-8, which {encoding} would garble; {fix}")
        yield block


def _line_feeds(blocks: Blocks) -> Blocks:
    """Turns CRLF into LF. A lone CR ends lines only in a file that starts without any LF."""
    held, classic_mac = b"", None
    for block in blocks:
        if classic_mac is None:
            classic_mac = b"\n" not in block and b"\r" in block
        block = held + block
        held = b"\r" if block.endswith(b"\r") else b""
        block = block[: len(block) - len(held)].replace(b"\r\n", b"\n")
        yield block.replace(b"\r", b"\n") if classic_mac else block
    if held:
        yield b"\n"


def read_lines(path: Path, encoding: str | None = "utf-8", progress: bool = False) -> Blocks:
    """Yields each line of `read_text` without its line feed."""
    return _lines_of(read_text(path, encoding, progress), path)


def read_whole(path: Path, encoding: str) -> str:
    text = b""
    for block in read_text(path, encoding):
        if len(text := text + block) > MAX_LINE_BYTES:
            raise DataError(path, f"is over {MAX_LINE_BYTES >> 20} MiB; split it")
    return text.decode()


def _lines_of(blocks: Blocks, path: Path) -> Blocks:
    rest, count = b"", 0
    for block in blocks:
        *lines, rest = (rest + block).split(b"\n")
        if len(lines[0] if lines else rest) > MAX_LINE_BYTES:
            problem = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB; split it"
            raise DataError(f"{path}:{count + 1}", problem)
        count += len(lines)
        yield from lines
    if rest:
        yield rest


class TextFile:
    """A file whose start can be looked at before it is read, even if it is a pipe.

    Attributes:
        head: Its first half megabyte or more. With `first_line` only that, to answer at once.
    """

    def __init__(self, path: Path, encoding: str = "utf-8", first_line: bool = False) -> None:
        self.path, self.encoding, self.is_workbook = path, encoding, is_workbook(path)
        self._rest = iter(()) if self.is_workbook else read_text(path, encoding)
        self._start, self._whole = b"", True
        for block in self._rest:
            self._start += block
            first_line = first_line and not re.match(
                rb"\s*\[\s*(\n|\{)", self._start
            )  # One JSON value.
            if len(self._start) >= _HEAD or (first_line and b"\n" in block):
                self._whole = False
                break
        self.head = (
            b"".join(self._start.partition(b"\n")[:2]) if first_line else self._start
        ).decode()
        if path != STDIN and path.is_file():
            self._rest = iter(())  # Thousands of files may be looked at, so none stays open.

    def first_lines(self, count: int = 2000) -> list[str]:
        """Returns whole lines of the head, or the start of a longer one."""
        lines = self.head.split("\n", count)
        return (
            lines[:-1]
            if lines[1:] and (lines[count:] or not self._whole or not lines[-1])
            else lines
        )

    def blocks(self, progress: bool = False) -> Blocks:
        if self.path != STDIN and self.path.is_file() and not self.is_workbook:
            return read_text(self.path, self.encoding, progress)
        return itertools.chain([self._start], self._rest)

    def pieces(self) -> Iterator[str]:
        return map(bytes.decode, self.blocks())

    def byte_lines(self, progress: bool = False) -> Blocks:
        return _lines_of(self.blocks(progress), self.path)

    def lines(self) -> Iterator[str]:
        return map(bytes.decode, self.byte_lines())
