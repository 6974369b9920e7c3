"""File locks, which end with the process that holds them."""

import errno
import fcntl
from pathlib import Path
from typing import Any

from tfseq.core.logs import log

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EBADF)  # NFS: of a folder.


def take_lock(file: Any, folder: Path, wait: bool = True) -> bool:
    """Takes the lock of an open file, or without `wait` raises BlockingIOError.

    Returns False, after a warning, on a file system without locks, as Lustre is by default.
    """
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        problem = f"{folder} is on a file system without locks ({error.strerror})"
        log.warning("%s; let only one process write there at a time", problem)
        return False
    return True
