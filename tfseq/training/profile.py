"""Records chosen updates for TensorBoard's profile tab."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfseq.compat import ROOT_TRACE

log = logging.getLogger(__name__)


class Profiler:
    """Profiles the steps [first, last], or one step, into `folder`."""

    def __init__(self, steps: list[int] | int | None, folder: Path | None) -> None:
        first, last = steps if isinstance(steps, list) else (steps or 1, steps or 0)
        self._steps, self._folder, self._on = range(first, last + 1), folder, False

    @contextlib.contextmanager
    def step(self, number: int) -> Iterator[None]:
        """Wraps the update that makes `number` the count of updates done."""
        if number not in self._steps or self._folder is None:
            yield
            return
        if not self._on:
            tf.profiler.experimental.start(str(self._folder))
            self._on = True
        with tf.profiler.experimental.Trace("train", step_num=number, **ROOT_TRACE):
            yield
        if number == self._steps[-1]:
            self.close()

    def close(self) -> None:
        if self._on:
            self._on = False
            tf.profiler.experimental.stop()
            log.info("profile written to %s; TensorBoard needs `pip install xprof`", self._folder)
