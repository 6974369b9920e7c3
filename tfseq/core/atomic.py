"""Writes files so that a crash leaves either the old content or the new."""

import contextlib
import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIAL = ".tfseq-partial"


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Makes `path` the place of an OSError. That of a failed write has none."""
    try:
        yield
    except OSError as error:
        error.filename = str(path) if error.errno else None
        raise


@contextlib.contextmanager
def atomic_write(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    """Yields a file that becomes `path` once the block has ended without an error.

    It is created with `mode`, less the process's umask.
    """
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
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
