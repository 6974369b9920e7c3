"""Runs TensorFlow's profiler during the steps that the `profile_steps` setting names."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import tensorflow as tf

from tfseq.core.internals import ROOT_TRACE
from tfseq.core.logs import log


class Profiler:
    """Writes one profile for TensorBoard.

    Args:
        steps: One step, or [first, last]. None profiles nothing.
        folder: Where the profile goes. None profiles nothing either.
    """

    def __init__(self, steps: list[int] | int | None, folder: Path | None) -> None:
        if not steps or folder is None:
            self._steps = range(0)
        elif isinstance(steps, list):
            first, last = steps
            self._steps = range(first, last + 1)
        else:
            self._steps = range(steps, steps + 1)
        self._folder = folder
        self._is_running = False

    @contextlib.contextmanager
    def step(self, number: int) -> Iterator[None]:
        """Wraps the update with this number, counted from 1."""
        if number not in self._steps:
            yield
            return
        if not self._is_running:
            tf.profiler.experimental.start(str(self._folder))
            self._is_running = True
        with tf.profiler.experimental.Trace("train", step_num=number, **ROOT_TRACE):
            yield
        if number == self._steps[-1]:
            self.close()

    def close(self) -> None:
        """Writes the profile, if one is being taken."""
        if self._is_running:
            self._is_running = False
            tf.profiler.experimental.stop()
            log.info("profile written to %s; TensorBoard needs `pip install xprof`", self._folder)
