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

from tfseq.errors import DataError, nearest

BLOCK = 1 << 20
STDIN = Path("<stdin>")
MAX_EXPANSION = 2000  # Text packs about 5:1, and gzip cannot pass 1032:1.
_ALWAYS_UNPACKED = 1 << 30
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b\x08": gzip.open,
    rb"BZh[1-9](1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ\x00": lzma.open,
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
            size = path.stat().st_size if path.is_file() else None
            limit = 0 if size is None else max(_ALWAYS_UNPACKED, MAX_EXPANSION * size)
            # A pipe gives what it has, so that a line can be answered before the next is sent.
            read = file.read1 if path == STDIN else file.read
            while block := read(BLOCK):
                total += len(block)
                if 0 < limit < total:
                    problem = f"unpacks to over {MAX_EXPANSION} times its size; unpack it yourself"
                    raise DataError(path, problem)
                if bar is not None:
                    bar.update(raw.tell() - bar.n)
                yield block
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as e:
        if reason := getattr(e, "strerror", None):
            raise DataError(path, f"cannot be read: {reason}; check the path") from None
        raise DataError(path, f"the archive is damaged ({e}); get a new copy") from None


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
    if len(wanted) != 1:
        expected = repr(member) if member else "one file"
        raise DataError(path, f"expected {expected} in the archive, found {names[:5]}; unpack it")
    return stack.enter_context(archive.open(wanted[0]))
