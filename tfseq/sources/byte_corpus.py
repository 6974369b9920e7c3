"""Reads files into the cache as one array of bytes, and checks that they are text."""

import codecs
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.logs import log
from tfseq.data.cache import Entry, Writer
from tfseq.formats.checks import Checks
from tfseq.formats.files import other_format
from tfseq.formats.text import marked_encoding

_MAX_BINARY_SHARE = 0.01  # Of a folder's bytes, so much may lie in files that are no text.


def write_bytes(
    files: list[Path], read_file: Callable[[Path], Iterator[bytes]], writer: Writer
) -> dict[str, Any]:
    """Joins the files as "bytes". Returns the "values" that occur, and the facts of `_Survey`."""
    counts = np.zeros(256, np.int64)
    survey = _Survey()
    writer.append("bytes", np.zeros(0, np.uint8))
    for file in files:
        for block in survey.watch(file, read_file(file), is_alone=len(files) == 1):
            values = np.frombuffer(block, np.uint8)
            counts += np.bincount(values, minlength=256)
            writer.append("bytes", values)
    return {"values": np.flatnonzero(counts).tolist(), **vars(survey)}


def check_is_text(entry: Entry, checks: Checks, training: bool) -> None:
    """Reports what `write_bytes` has noted of files that are no plain text."""
    survey = entry.facts
    binary = survey["first_binary"]
    if binary:
        is_much = survey["binary_bytes"] > _MAX_BINARY_SHARE * len(entry.arrays["bytes"])
        refuse = binary["is_certain"] or is_much
        checks.report("binary", binary["problem"], refuse, binary["file"])
    wrapped = survey["first_wrapped"]
    if wrapped:
        checks.report("binary", wrapped["problem"], place=wrapped["file"])
    if training and survey["oddity"]:
        log.warning("%s. A byte model learns the bytes as they are", survey["oddity"])


@dataclasses.dataclass
class _Survey:
    """What reading notes for the checks, from the start of each file.

    Attributes:
        first_binary: The first file that is no text, its problem, and whether that is certain.
        binary_bytes: The size of all such files.
        first_wrapped: The first file whose text is in UTF-16, UTF-32 or a tar archive. Its bytes
            are not those that prompts will have.
        oddity: Describes the first byte-order mark or CRLF line end.
    """

    first_binary: dict[str, Any] | None = None
    binary_bytes: int = 0
    first_wrapped: dict[str, str] | None = None
    oddity: str | None = None

    def watch(self, file: Path, blocks: Iterator[bytes], is_alone: bool) -> Iterator[bytes]:
        """Passes on the blocks of a file. `is_alone` says that the corpus has no other."""
        problem = None
        for number, block in enumerate(blocks):
            if number == 0:
                problem = other_format(block)
                self._note_start(file, block)
            if problem:
                self.binary_bytes += len(block)
            if problem and not self.first_binary:
                # A large folder may hold a few stray files. A Git LFS pointer means missing data.
                is_certain = is_alone or block.startswith(b"version https://git-lfs")
                self.first_binary = dict(file=str(file), problem=problem, is_certain=is_certain)
            yield block

    def _note_start(self, file: Path, head: bytes) -> None:
        if not self.oddity and head.startswith(codecs.BOM_UTF8):
            self.oddity = f"{file} starts with a utf-8 byte-order mark (BOM)"
        if not self.oddity and b"\r\n" in head:
            self.oddity = f"{file} has CRLF line ends"
        if not self.first_wrapped:
            problem = _wrapping(head)
            if problem:
                self.first_wrapped = {"file": str(file), "problem": problem}


def _wrapping(head: bytes) -> str | None:
    """Describes the problem of a file whose text is in UTF-16, UTF-32 or an archive."""
    encoding = marked_encoding(head)
    if encoding and not encoding.startswith("utf-8"):
        return f"starts with a {encoding} byte-order mark (BOM); convert it to UTF-8"
    if head[257:262] == b"ustar":  # The magic word of a tar header.
        return "is a tar archive, headers included; unpack it"
    return None
