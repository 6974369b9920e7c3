"""Where a run stands. A checkpoint holds all of it, as JSON."""

import dataclasses
import math
from fractions import Fraction
from typing import Any

from tfseq.config.settings import Settings


@dataclasses.dataclass
class Progress:
    """The loop's own state.

    Attributes:
        batches_per_epoch: The unit of `index`.
        step: Updates done, skipped ones included.
        epoch, index: The place of the next batch, from 0.
        sums: The training sums since the last line of the log.
        epoch_sums: The training sums of this epoch.
        nonfinite: Skipped updates in a row.
        evaluated_step: The step of the latest evaluation.
        evaluations: For each evaluation on dev: its step, the selecting metric, and that
            metric's value with the sign that makes lower better.
        best_steps: The steps at which that metric improved; the last is the best.
        log_position, event_positions: The length of metrics.jsonl, and of each event file.
        callbacks: Their records.
    """

    batches_per_epoch: int
    step: int = 0
    epoch: int = 0
    index: int = 0
    sums: dict[str, Any] = dataclasses.field(default_factory=dict)
    epoch_sums: dict[str, Any] = dataclasses.field(default_factory=dict)
    nonfinite: int = 0
    evaluated_step: int = 0
    evaluations: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_steps: list[int] = dataclasses.field(default_factory=list)
    log_position: int = 0
    event_positions: dict[str, int] | None = None
    callbacks: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def epochs(self) -> float:
        """Passes over the data so far."""
        return self.epoch + self.index / self.batches_per_epoch

    def advance(self, batches: int) -> None:
        """Counts one update, which never spans two epochs."""
        self.step += 1
        self.index += batches
        if self.index >= self.batches_per_epoch:
            self.epoch, self.index = self.epoch + 1, 0

    def last_step(self, settings: Settings) -> int:
        """Returns the step at which the run ends."""
        if settings.num_steps:
            return settings.num_steps
        group = settings.accum_grad_multiple_step
        per_epoch = -(-self.batches_per_epoch // group)
        done = (self.epoch + 1) * per_epoch + (self.index - self.batches_per_epoch) // group
        return self.step + math.ceil(Fraction(str(settings.num_epochs)) * per_epoch) - done
