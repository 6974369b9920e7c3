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
from typing import IO, Any

from tqdm import tqdm

from tfseq.core.errors import DataError, nearest

BLOCK = 1 << 20
STDIN = Path("<stdin>")
MAX_EXPANSION = 2000  # Text packs about 5:1, and gzip cannot pass 1032:1.
_ALWAYS_UNPACKED = 1 << 30
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
}
_NO_TEXT = {
    rb"version https://git-lfs\S+\s+oid ": "is a Git LFS pointer, not the data; run `git lfs pull`",
    rb"\x93NUMPY": "is a NumPy array; save it as text, or pass it to tfseq.train as `data`",
    rb"PAR1\x15": "is a Parquet file; save it as CSV, or pass a DataFrame to tfseq.train as `data`",
    rb"\xd0\xcf\x11\xe0": "is an old Excel or Word file; save it as CSV, .xlsx or plain text",
    rb"%PDF-\d": "is a PDF file; save its text",
}


def absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def find_files(pattern: str) -> list[Path]:
    """Returns, sorted, the files that a path or glob names. Folders are searched in depth."""
    matches = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
    if not matches:
        folder, name = os.path.split(pattern)
        guess = nearest(name, os.listdir(folder or "."), 0.7) if os.path.isdir(folder) else None
        fix = f"did you mean {guess!r}?" if guess else "check the path"
        raise DataError(pattern, f"no such file or folder; {fix}")
    files = sorted({file for match in matches for file in _walk(Path(match))})
    if not files:
        raise DataError(pattern, "holds no files (hidden ones are left out); check the path")
    return files


def _walk(path: Path) -> Iterator[Path]:
    if path.is_dir():
        for child in path.iterdir():
            if not child.name.startswith(".") and child.resolve() not in child.absolute().parents:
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
    try:
        with contextlib.ExitStack() as stack:
            raw: Any = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
            file: Any = _unpacked(raw, path, member, stack)
            total, bar = 0, stack.enter_context(_bar(path)) if progress else None
            # A pipe gives what it has, so that a line can be answered before the next is sent.
            read = file.read1 if path == STDIN else file.read
            while block := read(BLOCK):
                check_expansion(path, total := total + len(block))
                if bar is not None:
                    bar.update(raw.tell() - bar.n)
                yield block
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as e:
        if reason := getattr(e, "strerror", None):
            raise DataError(path, f"cannot be read: {reason}; check the path") from None
        raise DataError(path, f"the archive is damaged ({e}); get a new copy") from None


def check_expansion(path: Path, size: int) -> None:
    if size > _ALWAYS_UNPACKED and path.is_file() and size > MAX_EXPANSION * path.stat().st_size:
        raise DataError(path, f"unpacks to over {MAX_EXPANSION} times its size; unpack it yourself")


def is_workbook(path: Path) -> bool:
    with contextlib.suppress(OSError, RuntimeError, ValueError, zipfile.BadZipFile):
        if path.is_file():
            with zipfile.ZipFile(path) as archive:
                return "xl/workbook.xml" in archive.namelist()
    return False


def other_format(head: bytes) -> str | None:
    """Words the problem of a file that starts as one that holds no text does."""
    return next((problem for mark, problem in _NO_TEXT.items() if re.match(mark, head)), None)


def _bar(path: Path) -> Any:
    options: dict[str, Any] = dict(unit="B", unit_scale=True, leave=False, disable=None, delay=1)
    return tqdm(total=path.stat().st_size, desc=f"reading {path.name}", **options)


def _unpacked(raw: Any, path: Path, member: str | None, stack: contextlib.ExitStack) -> IO[bytes]:
    head = raw.peek(10)[:10]
    for magic, opener in _OPENERS.items():
        if re.match(magic, head):
            return stack.enter_context(opener(raw))
    if head.startswith(b"\x28\xb5\x2f\xfd"):
        raise DataError(path, "is packed with zstd; unpack it, or use gzip, bzip2 or xz")
    if not head.startswith(b"PK\x03\x04"):
        return raw
    archive = stack.enter_context(zipfile.ZipFile(raw))
    names = [n for n in archive.namelist() if not n.endswith("/") and not n.startswith("__MACOSX")]
    wanted = [name for name in names if member in (None, name)]
    if {"[Content_Types].xml", "mimetype"} & {*names}:
        raise DataError(path, "is a spreadsheet or a document; save it as CSV or plain text")
    if len(wanted) != 1:
        expected = repr(member) if member else "one file"
        raise DataError(path, f"expected {expected} in the archive, found {names[:5]}; unpack it")
    return stack.enter_context(archive.open(wanted[0]))
