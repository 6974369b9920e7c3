"""The learning rate of each step."""

import dataclasses
import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from tfseq.config.settings import Settings
from tfseq.options import Positive, Range, Rate, check_options
from tfseq.returnn.newbob import Control, listed_rates, watched_key
from tfseq.returnn.rate_file import read_rate_file, write_rate_file
from tfseq.structs import Metrics
from tfseq.training.progress import Progress

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Plateau:
    """The options of `learning_rate_plateau`.

    Attributes:
        patience: The evaluations in a row without a new best that make the rate fall.
        factor: What it is multiplied by each time.
        min_factor: The lowest that all those factors together may be.
    """

    patience: Positive = 4
    factor: Annotated[float, Range(1e-6, 1)] = 0.5
    min_factor: Rate = 0.0

    @classmethod
    def from_setting(cls, given: bool | dict[str, Any]) -> "Plateau | None":
        if isinstance(given, bool):
            return cls() if given else None
        return cls(**check_options(cls, given, "learning_rate_plateau"))

    def scale(self, costs: Iterable[float]) -> float:
        """Returns the factor on the rate after these evaluations; a lower cost is better."""
        best, waited, scale = math.inf, 0, 1.0
        for cost in costs:
            best, waited = (cost, 0) if cost < best else (best, waited + 1)
            if waited == self.patience:
                waited, scale = 0, scale * self.factor
        return max(scale, self.min_factor)


class RateController:
    """rate = the epoch's rate x warm-up x schedule x decay on plateaus.

    An epoch's rate is a function of the settings and of the history before it.

    Attributes:
        history: Per epoch from the first: its "scores", such as "dev_score"; the "step" at which
            it ended; and the "rate" if a `learning_rate_file` fixed it. Checkpoints hold this.
    """

    def __init__(self, settings: Settings, history: list[dict[str, Any]] | None = None) -> None:
        self._settings, self.history = settings, history or []
        key = watched_key(settings, ["train", *settings.held_out()])
        self._control = Control(settings, settings.learning_rate, key)
        self._listed, self._rates = listed_rates(settings), list[float]()
        self._plateau = Plateau.from_setting(settings.learning_rate_plateau)
        self._scale, self._scaled_at = 1.0, 0
        self._file = settings.learning_rate_file and Path(settings.learning_rate_file)

    def import_rate_file(self) -> None:
        """Takes over the rates that `learning_rate_file` already records, for a new run."""
        recorded = read_rate_file(self._file) if self._file else {}
        for epoch, (rate, _) in recorded.items():
            self._entry(epoch - 1)["rate"] = rate
        if recorded:
            log.warning(
                "%s fixes the rates of %d epochs; remove it to undo that", self._file, len(recorded)
            )

    def export_rate_file(self) -> None:
        if self._file:
            ended = [(n, entry) for n, entry in enumerate(self.history) if "step" in entry]
            write_rate_file(
                self._file, {n + 1: (self._epoch_rate(n), e["scores"]) for n, e in ended}
            )

    def rate(self, progress: Progress, last_step: int) -> float:
        """Returns the rate of the next update."""
        if self._plateau and self._scaled_at != progress.evaluated_step:
            self._scale = self._plateau.scale(entry["cost"] for entry in progress.evaluations)
            self._scaled_at = progress.evaluated_step
        factor = self._factor(progress.step, last_step) * self._scale
        return self._epoch_rate(progress.epoch) * factor

    def observe(self, epoch: int, split: str, metrics: Metrics) -> None:
        """Records scores; the latest ones within an epoch stand for it."""
        scores = {
            f"{split}_{name}": metrics[name] for name in ("score", "error") if name in metrics
        }
        self._entry(epoch)["scores"].update(scores)

    def end_epoch(self, epoch: int, step: int) -> None:
        self._entry(epoch)["step"] = step

    def _entry(self, epoch: int) -> dict[str, Any]:
        self.history += [{"scores": {}} for _ in range(len(self.history), epoch + 1)]
        return self.history[epoch]

    def _epoch_rate(self, epoch: int) -> float:
        while (done := len(self._rates)) <= epoch:
            rate = self._entry(done).get("rate", self._listed.get(done + 1))
            if rate is None:
                scores = (self.history[before]["scores"] for before in range(done))
                rate = self._control.next_rate(self._rates, scores)
            self._rates.append(rate)
        return self._rates[epoch]

    def _factor(self, step: int, last_step: int) -> float:
        warmup, schedule = self._settings.warmup, self._settings.learning_rate_schedule
        warmup = round(warmup * last_step if warmup < 1 else warmup)
        warmup = min(warmup, self._settings.max_warmup_steps or warmup)
        if step < warmup:
            return (step + 1) / warmup
        done, span = step - warmup, last_step - warmup
        if isinstance(schedule, list):
            return schedule[done * len(schedule) // span]
        if schedule == "cosine":
            return (1 + math.cos(math.pi * done / span)) / 2
        return 1 - done / span if schedule == "linear" else 1.0
