"""Writes files so that a crash leaves either the old content or the new."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".tfseq-partial"  # The suffix of a file that is still being written.


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Adds `path` to an OSError of the block, since that of a failed write names no file."""
    try:
        yield
    except OSError as error:
        # An error without an errno would lose its message if it had a file name.
        error.filename = str(path) if error.errno else None
        raise


@contextlib.contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yields a file that becomes `path` once the block has ended without an error.

    It is created with `mode`, less the process's umask.
    """
    # The hash keeps the name short, however long that of `path` is.
    partial = path.with_name(f".{os.getpid()}-{abs(hash(path.name))}{PARTIAL}")
    try:
        opener = functools.partial(os.open, mode=mode)
        with naming(path), open(partial, "wb", opener=opener) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)
    _sync_folder(path.parent)


def _sync_folder(folder: Path) -> None:
    """Writes a folder's entries to the disk, so that a rename in it survives a power cut."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
