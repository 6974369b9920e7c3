"""The learning rate of each step."""

import math
from typing import Any

from tfseq.config.settings import Settings
from tfseq.tasks.base import Metrics


class RateController:
    """rate = the epoch's rate x warm-up x schedule.

    Attributes:
        history: Per epoch from the first: its rate and its scores, such as "dev_score".
            Checkpoints hold this list.
    """

    def __init__(self, settings: Settings, history: list[dict[str, Any]] | None = None) -> None:
        self._settings, self.history = settings, history or []

    def rate(self, step: int, last_step: int, epoch: int) -> float:
        """Returns the rate of the update that follows `step` updates, in `epoch` (from 0)."""
        while len(self.history) <= epoch:
            self.history.append({"rate": self._settings.learning_rate, "scores": {}})
        self.history[epoch]["rate"] = self._settings.learning_rate
        return self.history[epoch]["rate"] * self._factor(step, last_step)

    def observe(self, epoch: int, split: str, metrics: Metrics) -> None:
        """Records scores; the latest ones within an epoch stand for it."""
        self.history[epoch]["scores"].update({f"{split}_{k}": v for k, v in metrics.items()})

    def _factor(self, step: int, last_step: int) -> float:
        warmup, schedule = self._settings.warmup, self._settings.learning_rate_schedule
        warmup = round(warmup * last_step if warmup < 1 else warmup)
        if step < warmup:
            return (step + 1) / warmup
        done, span = step - warmup, last_step - warmup
        if isinstance(schedule, list):
            return schedule[done * len(schedule) // span]
        if schedule == "cosine":
            return (1 + math.cos(math.pi * done / span)) / 2
        return 1 - done / span if schedule == "linear" else 1.0
