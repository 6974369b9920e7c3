"""The rules that say how much each earlier update counts in the average of the weights.

An average is kept as D = sum_t c_t (w_t - w), relative to the present weights w, so that
average = w + D / sum_t c_t. A row that does not move adds nothing to D, whatever happens to the
others. All it needs is a stamp of when it was last seen, from which `catch_up` ages its sums.
"""

import dataclasses
import math
from typing import Annotated, Any

import tensorflow as tf

from tfseq.errors import ConfigError, unknown
from tfseq.options import NonNegative, Positive, Range, check_options
from tfseq.structs import Tensor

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
        return {
            "updates": 0,
            "closed": 0,
            "now": 0,
            "before": 0,
            "hi": high,
            "lo": min(10000, high),
        }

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
        return [
            tf.where(age == 0, both, tf.where(age == 1, now, 0.0)),
            tf.where(age == 0, now, 0.0),
        ]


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
