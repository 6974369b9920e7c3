"""Reads text files as people save them, and gives UTF-8 with plain line feeds."""

import codecs
import contextlib
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from tfseq.errors import DataError, show
from tfseq.formats.files import read_blocks

log = logging.getLogger(__name__)

MAX_LINE_BYTES = 1 << 24
BOMS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def _check_encoding(name: str) -> None:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError(f"unknown encoding {show(name)}; try 'utf-8' or 'latin-1'") from None


Encoding = Annotated[str, _check_encoding]


def read_text(
    path: Path, encoding: str | None = "utf-8", progress: bool = False
) -> Iterator[bytes]:
    """Yields blocks of UTF-8. A byte-order mark wins over `encoding`; None admits any bytes."""
    blocks = read_blocks(path, progress=progress)
    first = next(blocks, b"")
    for bom, name in BOMS.items():
        if first.startswith(bom):
            first = first[len(bom) :]
            encoding = name if encoding or name != "utf-8" else None
            break
    if encoding and not codecs.lookup(encoding).name.startswith("utf") and not first.isascii():
        with contextlib.suppress(UnicodeDecodeError):
            codecs.getincrementaldecoder("utf-8")().decode(first)
            log.warning("%s looks like UTF-8, but is read as %s; check `encoding`", path, encoding)
    blocks = itertools.chain([first], blocks)
    return _line_feeds(_decoded(blocks, path, encoding) if encoding else blocks)


def _decoded(blocks: Iterator[bytes], path: Path, encoding: str) -> Iterator[bytes]:
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    for block in itertools.chain(filter(None, blocks), [b""]):
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeDecodeError as error:
            line += error.object[: error.start].decode(encoding, "replace").count("\n")
            raise DataError(
                f"{path}:{line}",
                f"byte 0x{error.object[error.start]:02X} is not {encoding}; save the file as "
                "UTF-8, or set the data's `encoding`, for example to 'latin-1' or 'cp1252'",
            ) from None
        except UnicodeError as error:
            raise DataError(path, f"is not {encoding} ({error}); check `encoding`") from None
        if "\0" in text:
            line += text.count("\n", 0, text.index("\0"))
            raise DataError(
                f"{path}:{line}",
                "holds a NUL byte, so it is binary or UTF-16; save it as UTF-8 text, or set the "
                "data's `encoding` to 'utf-16-le'",
            )
        line += text.count("\n")
        # Files that were joined with `cat` keep their marks at the start of a line.
        yield text.replace("\n\ufeff", "\n").encode()


def _line_feeds(blocks: Iterator[bytes]) -> Iterator[bytes]:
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


def read_lines(
    path: Path, encoding: str | None = "utf-8", progress: bool = False
) -> Iterator[bytes]:
    """Yields each line of `read_text` without its line feed."""
    rest, count = b"", 0
    for block in read_text(path, encoding, progress):
        *lines, rest = (rest + block).split(b"\n")
        if len(lines[0] if lines else rest) > MAX_LINE_BYTES:
            problem = f"the line is longer than {MAX_LINE_BYTES >> 20} MiB; split it"
            raise DataError(f"{path}:{count + 1}", problem)
        count += len(lines)
        yield from lines
    if rest:
        yield rest
