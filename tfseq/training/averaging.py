"""Averages the weights over updates, at a cost that follows the rows touched.

A rule says how much, c_t, each earlier update counts. An average is kept as
D = sum_t c_t (w_t - w), relative to the present weights w, so that average = w + D / sum_t c_t.
A row that does not move adds nothing to D, whatever happens to the others. All it needs is a
stamp of when it was last seen, from which `catch_up` ages its sums.
"""

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, unknown
from tfseq.core.options import NonNegative, Positive, Range, check_options
from tfseq.core.rows import Rows, read_rows, row_blocks, write_rows
from tfseq.core.structs import Tensor

Clock = dict[str, Any]  # A rule's counters, as JSON data.


@dataclasses.dataclass(frozen=True)
class Exponential:
    """c_t = decay^(updates since t)."""

    decay: Annotated[float, Range(1e-6, 1)] = 0.999
    sums = 1

    def start(self) -> Clock:
        return {"updates": 0}

    def tick(self, clock: Clock) -> Clock:
        """Returns the clock after one more update."""
        return {"updates": clock["updates"] + 1}

    def end_pass(self, clock: Clock, updates: int) -> Clock:
        return clock

    def reading(self, clock: Clock) -> tuple[int, list[float]]:
        """Returns the present stamp, and sum_t c_t for each sum; the first gives the average."""
        return clock["updates"], [(1 - self.decay ** clock["updates"]) / (1 - self.decay)]

    def catch_up(self, sums: list[Tensor], age: Tensor) -> list[Tensor]:
        """Returns `sums` as they stand `age` stamps later."""
        return [sums[0] * tf.exp(tf.cast(age, tf.float32) * math.log(self.decay))]


@dataclasses.dataclass(frozen=True)
class Window:
    """PaddlePaddle's ModelAverage: c_t = 1 in the present window and the one before.

    A window closes after max(lo, min(hi, average_window x all updates)) updates. hi is
    `max_average_window`, or else the length of the last pass. lo is the least of 10,000, a set
    `max_average_window`, and the length of the first pass.
    """

    average_window: NonNegative = 0.5
    max_average_window: Positive | None = None
    sums = 2  # Over both windows, and over the present one.

    def start(self) -> Clock:
        high = self.max_average_window or 1 << 62
        return dict(updates=0, closed=0, now=0, before=0, hi=high, lo=min(10000, high))

    def tick(self, clock: Clock) -> Clock:
        updates, now = clock["updates"] + 1, clock["now"] + 1
        clock = {**clock, "updates": updates, "now": now}
        if now >= max(clock["lo"], min(clock["hi"], int(self.average_window * updates))):
            clock.update(closed=clock["closed"] + 1, before=now, now=0)
        return clock

    def end_pass(self, clock: Clock, updates: int) -> Clock:
        low = min(clock["lo"], clock["updates"])
        return {**clock, "lo": low, "hi": self.max_average_window or updates}

    def reading(self, clock: Clock) -> tuple[int, list[float]]:
        return clock["closed"], [clock["before"] + clock["now"], clock["now"]]

    def catch_up(self, sums: list[Tensor], age: Tensor) -> list[Tensor]:
        both, now = sums
        kept = tf.where(age == 0, both, tf.where(age == 1, now, 0.0))
        return [kept, tf.where(age == 0, now, 0.0)]


Rule = Exponential | Window
RULES = {"exponential": Exponential, "window": Window}


def averaging_rule(setting: str | dict[str, Any] | None) -> Rule | None:
    """Checks the `weight_averaging` setting."""
    if setting is None:
        return None
    options = {"class": setting} if isinstance(setting, str) else dict(setting)
    name = options.pop("class", None)
    if not isinstance(name, str) or name not in RULES:
        raise ConfigError("weight_averaging.class", unknown("average", name, RULES))
    return RULES[name](**check_options(RULES[name], options, "weight_averaging"))


_HELD_IN_MEMORY = 1 << 26  # Bytes; larger raw weights wait in a temporary file.


class Average:
    """Holds the sums D, and the rule's `clock`. `copies` has each weight on each replica."""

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
        stamp, totals = reading
        sums = [x - totals[n] * change for n, x in enumerate(self.sums(name, ids, stamp))]
        self.keep(name, ids, sums, stamp)

    def sums(self, name: str, ids: Rows, stamp: Tensor) -> list[Tensor]:
        """Returns the sums of these rows as they stand at `stamp`."""
        sums = [read_rows(total, ids) for total in self._sums[name]]
        age = stamp - read_rows(self._stamps[name], ids)
        # A GPU has an int64 Max, but no int64 Min.
        return tf.cond(tf.reduce_max(age) > 0, lambda: self.rule.catch_up(sums, age), lambda: sums)

    def keep(self, name: str, ids: Rows, sums: list[Tensor], stamp: Tensor) -> None:
        """Stores new sums for these rows."""
        for total, rows in zip(self._sums[name], sums, strict=True):
            write_rows(total, ids, rows)
        stamps = self._stamps[name]
        write_rows(stamps, ids, tf.fill(stamps.shape, stamp) if ids is None else stamp)

    def value(self, name: str, ids: Rows = None) -> Tensor:
        """Returns the average of one weight."""
        stamp, totals = self.reading()
        offset = self.sums(name, ids, stamp)[0] / tf.maximum(totals[0], 1)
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

    def _assign(self, name: str, ids: Rows, values: Tensor) -> None:
        for copy in self._copies[name]:
            write_rows(copy, ids, values)
