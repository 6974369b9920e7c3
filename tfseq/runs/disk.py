"""Gives TensorFlow's failures to write the form of Python's own."""

import contextlib
import errno
import os
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

_CAUSES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO)


@contextlib.contextmanager
def tensorflow_writes(path: Path) -> Iterator[None]:
    """Raises OSError for a write to `path` that the system refuses."""
    try:
        yield
    except tf.errors.OpError as error:
        for cause in _CAUSES:
            if os.strerror(cause) in error.message:
                raise OSError(cause, os.strerror(cause), str(path)) from None
        raise
