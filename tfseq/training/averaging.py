"""Averages the weights over updates, at a cost that follows the rows that an update touches.

With w_t the weights after update t, and c_t how much a rule lets that update count:

    average = sum_t c_t w_t / C        C = sum_t c_t

Keeping sum_t c_t w_t would touch every row of an embedding table at each update. So what is kept
is the sum D of the distances from the present weights w:

    D = sum_t c_t (w_t - w)            average = w + D / C

A row that does not move adds nothing to D, although its old terms still age. Each row therefore has
a *stamp*, which says when its sums were last written, and it is aged only when it is next read.
The rule's *clock* holds the counters from which the present stamp and C follow.
"""

import contextlib
import dataclasses
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, unknown
from tfseq.core.options import NonNegative, Positive, Range, check_options
from tfseq.core.rows import Rows, read_rows, row_blocks, write_rows
from tfseq.core.structs import Tensor

Clock = dict[str, int]  # Checkpoints hold it as JSON, so its keys are part of their format.

_HELD_IN_MEMORY = 1 << 26  # `in_place` moves its backup of the weights to disk above this size.
_MIN_WINDOW = 10_000  # PaddlePaddle's `min_average_window`, in updates.
_UNLIMITED = 1 << 62  # JSON has no infinity.


@dataclasses.dataclass(frozen=True)
class Exponential:
    """The exponential moving average: c_t = decay^(updates since t).

    Its stamp is the number of updates so far.
    """

    decay: Annotated[float, Range(1e-6, 1)] = 0.999
    num_sums: ClassVar[int] = 1

    def start(self) -> Clock:
        """Returns the clock before the first update."""
        return {"updates": 0}

    def tick(self, clock: Clock) -> Clock:
        """Returns the clock after one more update."""
        return {"updates": clock["updates"] + 1}

    def end_epoch(self, clock: Clock, updates: int) -> Clock:
        """Returns the clock after the end of an epoch, which had so many `updates`."""
        return clock

    def stamp(self, clock: Clock) -> int:
        return clock["updates"]

    def totals(self, clock: Clock) -> list[float]:
        """Returns the total C for each sum D. The first of them gives the average."""
        return [(1 - self.decay ** clock["updates"]) / (1 - self.decay)]

    def aged(self, sums: list[Tensor], age: Tensor) -> list[Tensor]:
        """Returns the `sums` of rows that have not moved for `age` stamps."""
        factor = tf.exp(tf.cast(age, tf.float32) * math.log(self.decay))
        return [sums[0] * factor]


@dataclasses.dataclass(frozen=True)
class Window:
    """PaddlePaddle's ModelAverage: c_t = 1 in the present window and the one before, and else 0.

    A window closes after max(lo, min(hi, average_window * updates)) updates. The methods are those
    of `Exponential`, and the stamp is the number of closed windows. The clock has these counters:

        updates: The number of updates so far.
        closed: The number of windows that have closed.
        now: The number of updates in the present window.
        before: The number of updates in the window before it.
        hi: `max_average_window` if that is set, or else the length of the last epoch.
        lo: The least of 10,000, `max_average_window` and the length of the first epoch.
    """

    average_window: NonNegative = 0.5
    max_average_window: Positive | None = None
    num_sums: ClassVar[int] = 2  # One runs over both windows, and one over the present window.

    def start(self) -> Clock:
        longest = self.max_average_window or _UNLIMITED
        shortest = min(_MIN_WINDOW, longest)
        return {"updates": 0, "closed": 0, "now": 0, "before": 0, "hi": longest, "lo": shortest}

    def tick(self, clock: Clock) -> Clock:
        clock = dict(clock)
        clock["updates"] += 1
        clock["now"] += 1
        length = int(self.average_window * clock["updates"])
        length = max(clock["lo"], min(clock["hi"], length))
        if clock["now"] >= length:
            clock["closed"] += 1
            clock["before"] = clock["now"]
            clock["now"] = 0
        return clock

    def end_epoch(self, clock: Clock, updates: int) -> Clock:
        clock = dict(clock)
        clock["lo"] = min(clock["lo"], clock["updates"])
        clock["hi"] = self.max_average_window or updates
        return clock

    def stamp(self, clock: Clock) -> int:
        return clock["closed"]

    def totals(self, clock: Clock) -> list[float]:
        return [clock["before"] + clock["now"], clock["now"]]

    def aged(self, sums: list[Tensor], age: Tensor) -> list[Tensor]:
        both_windows, present_window = sums
        # When a window closes, the present one becomes the one before. After two, nothing is left.
        after_closing = tf.where(age == 1, present_window, 0.0)
        return [
            tf.where(age == 0, both_windows, after_closing),
            tf.where(age == 0, present_window, 0.0),
        ]


Rule = Exponential | Window
RULES = {"exponential": Exponential, "window": Window}


def averaging_rule(setting: str | dict[str, Any] | None) -> Rule | None:
    """Checks the `weight_averaging` setting, and returns the rule that it names."""
    if setting is None:
        return None
    if isinstance(setting, str):
        setting = {"class": setting}
    options = dict(setting)
    name = options.pop("class", None)
    if not isinstance(name, str) or name not in RULES:
        raise ConfigError("weight_averaging.class", unknown("average", name, RULES))
    cls = RULES[name]
    return cls(**check_options(cls, options, "weight_averaging"))


class ClockReading(NamedTuple):
    """What the graph of an update needs to know of the clock."""

    stamp: Tensor  # The present stamp, an int64 scalar.
    totals: Tensor  # The total C of each sum, float32 [num_sums].


class Average:
    """Holds the sums D and the stamps of each weight, and the `clock` of the `rule`.

    Wherever a method takes `ids`, they are row numbers, and None stands for all rows.

    Args:
        copies: Each weight's variable on each replica, by the weight's name.
    """

    def __init__(self, rule: Rule, copies: Mapping[str, Sequence[tf.Variable]]) -> None:
        self.rule = rule
        self.clock = rule.start()
        self._copies = copies
        self._sums: dict[str, list[tf.Variable]] = {}
        self._stamps: dict[str, tf.Variable] = {}
        for name, variables in copies.items():
            shape = variables[0].shape
            self._sums[name] = [tf.Variable(tf.zeros(shape)) for _ in range(rule.num_sums)]
            other_axes = [1] * (shape.rank - 1)  # A row's stamp broadcasts over its entries.
            self._stamps[name] = tf.Variable(tf.zeros([*shape[:1], *other_axes], tf.int64))

    def variables(self) -> dict[str, tf.Variable]:
        """Returns what a checkpoint holds, by the names "WEIGHT/stamps" and "WEIGHT/INDEX"."""
        variables = {f"{name}/stamps": stamps for name, stamps in self._stamps.items()}
        for name, sums in self._sums.items():
            for index, variable in enumerate(sums):
                variables[f"{name}/{index}"] = variable
        return variables

    def tick(self) -> None:
        """Counts an update, after all its changes have been recorded."""
        self.clock = self.rule.tick(self.clock)

    def end_epoch(self, updates: int) -> None:
        self.clock = self.rule.end_epoch(self.clock, updates)

    def read_clock(self) -> ClockReading:
        stamp = tf.constant(self.rule.stamp(self.clock), tf.int64)
        totals = tf.constant(self.rule.totals(self.clock), tf.float32)
        return ClockReading(stamp, totals)

    def record_change(self, name: str, ids: Rows, change: Tensor, reading: ClockReading) -> None:
        """Notes that an update has added `change` to these rows: D = D - C change."""
        new_sums = []
        for index, old_sum in enumerate(self.read_sums(name, ids, reading.stamp)):
            new_sums.append(old_sum - reading.totals[index] * change)
        self.write_sums(name, ids, new_sums, reading.stamp)

    def read_sums(self, name: str, ids: Rows, stamp: Tensor) -> list[Tensor]:
        """Returns the sums of these rows, aged to the present `stamp`."""
        sums = [read_rows(variable, ids) for variable in self._sums[name]]
        age = stamp - read_rows(self._stamps[name], ids)
        any_is_stale = tf.reduce_max(age) > 0  # A GPU has an int64 Max, but no int64 Min.
        return tf.cond(any_is_stale, lambda: self.rule.aged(sums, age), lambda: sums)

    def write_sums(self, name: str, ids: Rows, sums: list[Tensor], stamp: Tensor) -> None:
        """Stores the sums of these rows, and gives them the present `stamp`."""
        for variable, rows in zip(self._sums[name], sums, strict=True):
            write_rows(variable, ids, rows)
        stamps = self._stamps[name]
        if ids is None:  # Only a write by rows broadcasts a scalar.
            stamp = tf.fill(stamps.shape, stamp)
        write_rows(stamps, ids, stamp)

    def value(self, name: str, ids: Rows = None) -> Tensor:
        """Returns the average of these rows, w + D / C."""
        reading = self.read_clock()
        distances = self.read_sums(name, ids, reading.stamp)[0]
        total = tf.maximum(reading.totals[0], 1)  # Before the first update, D and C are both 0.
        return read_rows(self._copies[name][0], ids) + distances / total

    @contextlib.contextmanager
    def in_place(self) -> Iterator[None]:
        """Gives every replica the average, and afterwards the raw weights again, bit for bit."""
        replaced = []
        with tempfile.SpooledTemporaryFile(_HELD_IN_MEMORY) as backup:
            try:
                for name, variables in self._copies.items():
                    weight = variables[0]
                    for ids in row_blocks(weight.shape):
                        np.save(backup, read_rows(weight, ids))
                        replaced.append((name, ids))
                        self._assign(name, ids, self.value(name, ids))
                yield
            finally:
                backup.seek(0)
                for name, ids in replaced:
                    self._assign(name, ids, np.load(backup))

    def _assign(self, name: str, ids: Rows, values: Tensor) -> None:
        for variable in self._copies[name]:
            write_rows(variable, ids, values)
