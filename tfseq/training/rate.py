"""The learning rate of each step."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from tfseq.config.settings import Settings
from tfseq.core.logs import log
from tfseq.core.options import Positive, Range, Rate, from_options
from tfseq.core.structs import Metrics
from tfseq.returnn.newbob import (
    Control,
    check_no_history,
    listed_rates,
    read_rate_file,
    watched_key,
    write_rate_file,
)
from tfseq.training.progress import Progress, rank


@dataclasses.dataclass(frozen=True)
class Plateau:
    """The options of `learning_rate_plateau`."""

    patience: Positive = 4  # The evaluations in a row without a new best that make the rate fall.
    factor: Annotated[float, Range(1e-6, 1)] = 0.5  # What it is multiplied by each time.
    min_factor: Rate = 0.0  # The lowest that all those factors together may be.

    def scale(self, ranks: Iterable[tuple[float, float]]) -> float:
        """Returns the factor on the rate after these evaluations; a lower rank is better."""
        best = (math.inf, math.inf)
        waited = 0
        scale = 1.0
        for latest in ranks:
            waited += 1
            if latest < best:
                best = latest
                waited = 0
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
        self._plateau = from_options(
            Plateau, settings.learning_rate_plateau, "learning_rate_plateau"
        )
        self._scale, self._scaled_at = 1.0, 0
        self._file = settings.learning_rate_file and Path(settings.learning_rate_file)

    def import_rate_file(self, has_begun: bool) -> None:
        """Takes over the rates that `learning_rate_file` lists, for a run without a checkpoint.

        A run that `has_begun` before may have written the file itself.
        """
        if not self._file:
            return
        if not has_begun:
            check_no_history(self._file)
        recorded = read_rate_file(self._file)
        for epoch, (rate, _) in recorded.items():
            self._entry(epoch - 1)["rate"] = rate
        if recorded:
            log.info("%s fixes the rates of %d epochs", self._file, len(recorded))

    def export_rate_file(self) -> None:
        if self._file:
            ended = [(n, entry) for n, entry in enumerate(self.history) if "step" in entry]
            epochs = {n + 1: (self._epoch_rate(n), entry["scores"]) for n, entry in ended}
            write_rate_file(self._file, epochs)

    def rate(self, progress: Progress, last_step: int) -> float:
        """Returns the rate of the next update. A refit goes through the schedule anew."""
        if self._plateau and self._scaled_at != progress.evaluated_step:
            self._scale = self._plateau.scale(map(rank, progress.evaluations))
            self._scaled_at = progress.evaluated_step
        first = progress.refit[0] if progress.refit else 0
        factor = self._factor(progress.step - first, last_step - first) * self._scale
        return self._epoch_rate(progress.epoch) * factor

    def observe(self, epoch: int, split: str, metrics: Metrics) -> None:
        """Records scores; the latest ones within an epoch stand for it."""
        scores = {f"{split}_{k}": metrics[k] for k in ("score", "error") if k in metrics}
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
