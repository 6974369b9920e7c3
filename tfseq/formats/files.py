"""Finds data files, and reads their bytes through any compression."""

import bz2
import contextlib
import glob
import gzip
import lzma
import os
import re
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, MissingFile, nearest
from tfseq.core.logs import progress_bar

BLOCK = 1 << 20
STDIN = Path("<stdin>")
MAX_EXPANSION = 2000  # Text packs about 5:1, and gzip cannot pass 1032:1.

_ALWAYS_UNPACKED = 1 << 30  # Up to this unpacked size, MAX_EXPANSION does not apply.
_MAGIC_BYTES = 16
_MIN_NAME_SIMILARITY = 0.7  # A file is suggested for a mistyped name only if it is this close.
_ARCHIVE_ERRORS = (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile)

# Each key is a pattern for the first bytes of a file.
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_NO_TEXT = {
    rb"version https://git-lfs\S+\s+oid ": "is a Git LFS pointer, not the data; run `git lfs pull`",
    rb"\x93NUMPY": "is a NumPy array; save it as text, or pass it to tfseq.train as `data`",
    rb"PAR1\x15": "is a Parquet file; give it as a table, and neither packed nor through a pipe",
    rb"\xd0\xcf\x11\xe0": "is an old Excel or Word file; save it as CSV, .xlsx or plain text",
    rb"%PDF-\d": "is a PDF file; save its text",
}
_JOB_MARKERS = ("_SUCCESS", "_metadata", "_common_metadata")  # Spark and Dask leave these.
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_ZIP_MAGIC = b"PK\x03\x04"


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def find_files(pattern: str) -> list[Path]:
    """Returns, sorted, the files that a path or glob names. Folders are searched in depth."""
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    if not matches:
        raise MissingFile(pattern, f"no such file or folder; {_fix_for_missing(pattern)}")
    files = sorted({file for match in matches for file in _walk(Path(match))})
    if not files:
        raise DataError(pattern, "holds no files (hidden ones are left out); check the path")
    return files


def _fix_for_missing(pattern: str) -> str:
    folder, name = os.path.split(pattern)
    if os.path.isdir(folder):
        guess = nearest(name, os.listdir(folder), _MIN_NAME_SIMILARITY)
        if guess:
            return f"did you mean {guess!r}?"
    return "check the path"


def _walk(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in path.iterdir():
            is_hidden = child.name.startswith(".") or child.name in _JOB_MARKERS
            links_upwards = child.resolve() in child.absolute().parents
            if not is_hidden and not links_upwards:
                yield from _walk(child)
    elif path.is_file():
        yield path
    else:
        raise DataError(path, "is not a regular file; save the data to one")


def read_blocks(path: Path, member: str | None = None, progress: bool = False) -> Iterator[bytes]:
    """Yields a file's bytes, unpacking gzip, bzip2, xz and zip whatever the file is called.

    A zip archive must hold just one file, unless `member` names one. With `progress`, a
    terminal shows a bar if reading takes a while.
    """
    with _reading_errors(path), contextlib.ExitStack() as stack:
        raw: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
        file = _unpacked(raw, path, member, stack)
        bar = stack.enter_context(_progress_bar(path)) if progress else None
        # A pipe gives what it has, so that a line can be answered before the next is sent.
        read = file.read1 if path == STDIN else file.read
        size = 0
        while block := read(BLOCK):
            size += len(block)
            check_expansion(path, size)
            if bar is not None:
                bar.update(raw.tell() - bar.n)
            yield block


def read_magic(path: Path) -> bytes:
    """Returns the first few bytes of a file, without unpacking it."""
    with _reading_errors(path), open(path, "rb") as file:
        return file.read(_MAGIC_BYTES)


@contextlib.contextmanager
def _reading_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise MissingFile(path, f"cannot be read: {error.strerror}; check the path") from None
    except _ARCHIVE_ERRORS as error:
        if isinstance(error, OSError) and error.strerror:
            raise DataError(path, f"cannot be read: {error.strerror}; check the path") from None
        raise DataError(path, f"the archive is damaged ({error}); get a new copy") from None


def check_expansion(path: Path, size: int) -> None:
    """Refuses an archive that unpacks to `size` bytes, if real data would not pack so well."""
    if size > _ALWAYS_UNPACKED and path.is_file() and size > MAX_EXPANSION * path.stat().st_size:
        raise DataError(path, f"unpacks to over {MAX_EXPANSION} times its size; unpack it yourself")


def is_workbook(path: Path) -> bool:
    with contextlib.suppress(OSError, RuntimeError, ValueError, zipfile.BadZipFile):
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                return "xl/workbook.xml" in archive.namelist()
    return False


def other_format(head: bytes) -> str | None:
    """Returns the problem of a file whose first bytes show that it holds no text."""
    for pattern, problem in _NO_TEXT.items():
        if re.match(pattern, head):
            return problem
    return None


def _progress_bar(path: Path) -> Any:
    return progress_bar(
        total=path.stat().st_size,
        desc=f"reading {path.name}",
        unit="B",
        unit_scale=True,
        delay=1,
    )


def _unpacked(raw: Any, path: Path, member: str | None, stack: contextlib.ExitStack) -> Any:
    """Returns a binary file with the content of `raw`, which `stack` will close."""
    magic = raw.peek(_MAGIC_BYTES)[:_MAGIC_BYTES]
    for pattern, opener in _OPENERS.items():
        if re.match(pattern, magic):
            return stack.enter_context(opener(raw))
    if magic.startswith(_ZSTD_MAGIC):
        raise DataError(path, "is packed with zstd; unpack it, or use gzip, bzip2 or xz")
    if magic.startswith(_ZIP_MAGIC):
        archive = stack.enter_context(zipfile.ZipFile(raw))
        return stack.enter_context(archive.open(_member_to_read(archive, path, member)))
    return raw


def _member_to_read(archive: zipfile.ZipFile, path: Path, member: str | None) -> str:
    names = [name for name in archive.namelist() if not name.endswith("/")]
    names = [name for name in names if not name.startswith("__MACOSX")]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise DataError(path, "is a spreadsheet or a document; save it as CSV or plain text")
    wanted = [name for name in names if member is None or name == member]
    if len(wanted) != 1:
        expected = repr(member) if member else "one file"
        raise DataError(path, f"expected {expected} in the archive, found {names[:5]}; unpack it")
    return wanted[0]
