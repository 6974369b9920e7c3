"""Publishes an export as the next numbered folder, whole or not at all."""

import contextlib
import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tfseq.core.atomic import PARTIAL
from tfseq.core.errors import ConfigError, flag
from tfseq.core.locks import take_lock
from tfseq.serving.versions import next_version


@contextlib.contextmanager
def scratch_folder(base: Path) -> Iterator[Path]:
    """Yields a hidden folder in `base`, and removes it afterwards.

    Exports to one folder take turns, so any other scratch folder there is left from a killed one.
    """
    with contextlib.ExitStack() as stack:
        try:
            base.mkdir(parents=True, exist_ok=True)
            lock = os.open(base, os.O_RDONLY)
            stack.callback(os.close, lock)
            if take_lock(lock, base):
                for stale in base.glob(f".*{PARTIAL}"):
                    shutil.rmtree(stale, ignore_errors=True)
            scratch = Path(tempfile.mkdtemp(suffix=PARTIAL, prefix=".", dir=base))
        except OSError as error:
            problem = f"cannot write to {base}: {error.strerror}; choose another folder"
            raise ConfigError(flag("output"), problem) from None
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch


def publish(saved: Path, base: Path) -> Path:
    """Renames `saved` to the next free version, so that a server sees all of it or nothing."""
    while True:
        target = next_version(base)
        try:
            os.rename(saved, target)
            return target
        except OSError as error:
            is_taken = error.errno in (errno.ENOTEMPTY, errno.EEXIST)  # By another export.
            if not is_taken:
                raise
