"""File locks, which end with the process that holds them."""

import errno
import fcntl
from pathlib import Path
from typing import Any

from tfseq.core.logs import log

# How file systems say that they have no locks. NFS gives EBADF for the lock of a folder.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)


def take_lock(file: Any, folder: Path, wait: bool = True) -> bool:
    """Takes the lock of an open file, which guards `folder`, and returns True.

    If another process holds the lock, it waits, or without `wait` raises BlockingIOError. On a
    file system without locks, as Lustre is by default, it warns and returns False.
    """
    operation = fcntl.LOCK_EX
    if not wait:
        operation |= fcntl.LOCK_NB
    try:
        fcntl.flock(file, operation)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        problem = f"{folder} is on a file system without locks ({error.strerror})"
        log.warning("%s; let only one process write there at a time", problem)
        return False
    return True
