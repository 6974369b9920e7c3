"""Averages the weights over updates, at a cost that follows the rows touched."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.rows import Rows, read_rows, row_blocks, write_rows
from tfseq.structs import Tensor
from tfseq.training.windows import Rule

_HELD_IN_MEMORY = 1 << 26  # Bytes; larger raw weights wait in a temporary file.


class Average:
    """Holds the sums that windows.py describes.

    Args:
        rule: How updates count.
        copies: Weight name -> its variable on each replica.

    Attributes:
        clock: The rule's counters.
    """

    def __init__(self, rule: Rule, copies: Mapping[str, Sequence[tf.Variable]]) -> None:
        self.rule, self.clock, self._copies = rule, rule.start(), copies
        self._sums, self._stamps = {}, {}
        for name, (weight, *_) in copies.items():
            self._sums[name] = [tf.Variable(tf.zeros(weight.shape)) for _ in range(rule.sums)]
            per_row = [*weight.shape[:1], *[1] * (weight.shape.rank - 1)]
            self._stamps[name] = tf.Variable(tf.zeros(per_row, tf.int64))

    def variables(self) -> dict[str, tf.Variable]:
        """Returns the state, by "weight/part"."""
        found = {f"{name}/stamps": stamps for name, stamps in self._stamps.items()}
        for name, sums in self._sums.items():
            found.update({f"{name}/{index}": total for index, total in enumerate(sums)})
        return found

    def reading(self) -> tuple[Tensor, Tensor]:
        """Returns what `moved` needs to know of the clock."""
        stamp, totals = self.rule.reading(self.clock)
        return tf.constant(stamp, tf.int64), tf.constant(totals, tf.float32)

    def moved(self, name: str, ids: Rows, change: Tensor, reading: Any) -> None:
        """Records, before the clock ticks, that the rows `ids` (None: all) grew by `change`."""
        (stamp, totals), sums, stamps = reading, self._sums[name], self._stamps[name]
        if ids is not None:
            for index, rows in enumerate(self._current(name, ids, stamp)):
                sums[index].scatter_update(tf.IndexedSlices(rows - totals[index] * change, ids))
            stamps.scatter_update(tf.IndexedSlices(stamp, ids))
            return

        def age() -> None:
            for total, aged in zip(sums, self._current(name, None, stamp), strict=True):
                total.assign(aged)
            stamps.assign(tf.fill(stamps.shape, stamp))

        tf.cond(tf.reduce_min(stamps) < stamp, age, lambda: None)
        for index, total in enumerate(sums):
            tf.raw_ops.ResourceApplyGradientDescent(
                var=total.handle, alpha=totals[index], delta=change
            )

    def value(self, name: str, ids: Rows = None) -> Tensor:
        """Returns the average of one weight."""
        stamp, totals = self.reading()
        offset = self._current(name, ids, stamp)[0] / tf.maximum(totals[0], 1)
        return read_rows(self._copies[name][0], ids) + offset

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Gives every replica the average, and afterwards the raw weights again, bit for bit."""
        replaced = []
        with tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY) as raw:
            try:
                for name, (weight, *_) in self._copies.items():
                    for ids in row_blocks(weight.shape):
                        np.save(raw, read_rows(weight, ids))
                        replaced.append((name, ids))
                        self._assign(name, ids, self.value(name, ids))
                yield
            finally:
                raw.seek(0)
                for name, ids in replaced:
                    self._assign(name, ids, np.load(raw))

    def _current(self, name: str, ids: Rows, stamp: Tensor) -> list[Tensor]:
        age = stamp - read_rows(self._stamps[name], ids)
        return self.rule.catch_up([read_rows(total, ids) for total in self._sums[name]], age)

    def _assign(self, name: str, ids: Rows, values: Tensor) -> None:
        for copy in self._copies[name]:
            write_rows(copy, ids, values)
