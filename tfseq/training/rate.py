"""Computes the learning rate of each step, which the trainer asks for before every update."""

import dataclasses
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from tfseq.config.settings import Settings
from tfseq.core.logs import log
from tfseq.core.options import Positive, Range, Rate, from_options
from tfseq.core.structs import Metrics
from tfseq.returnn.rate_control import Control, listed_rates, watched_key
from tfseq.returnn.rate_file import EpochData, check_no_history, read_rate_file, write_rate_file
from tfseq.training.progress import Progress, rank


@dataclasses.dataclass(frozen=True)
class Plateau:
    """The options of `learning_rate_plateau`.

    Attributes:
        patience: After so many evaluations in a row without a new best, the rate falls.
        factor: Each time that it falls, the rate is multiplied by this.
        min_factor: The product of all those factors stays at least this high.
    """

    patience: Positive = 4
    factor: Annotated[float, Range(1e-6, 1)] = 0.5
    min_factor: Rate = 0.0

    def scale(self, ranks: Iterable[tuple[float, float]]) -> float:
        """Returns the factor on the rate after evaluations with these `ranks`; lower is better."""
        best = (math.inf, math.inf)
        waited = 0
        scale = 1.0
        for latest in ranks:
            if latest < best:
                best = latest
                waited = 0
            else:
                waited += 1
            if waited == self.patience:
                scale *= self.factor
                waited = 0
        return max(scale, self.min_factor)


class RateController:
    """Gives the rate as a product: the epoch's rate x warm-up or schedule x decay on plateaus.

    The epoch's rate is `learning_rate`, unless RETURNN's `learning_rates`, `learning_rate_file` or
    `learning_rate_control` set one for each epoch. It is a function of the settings and of the
    `history` before that epoch, so a resumed run computes the same rates again.

    Attributes:
        history: A dict for each epoch from the first, which checkpoints hold as JSON. It has the
            epoch's "scores", such as "dev_score"; the "step" at which it ended, once it has; and
            its "rate", if a `learning_rate_file` fixed that.
    """

    def __init__(self, settings: Settings, history: list[dict[str, Any]] | None = None) -> None:
        self.history = history or []
        self._settings = settings

        score_key = watched_key(settings, ["train", *settings.held_out()])
        self._control = Control(settings, settings.learning_rate, score_key)
        self._listed_rates = listed_rates(settings)
        self._epoch_rates: list[float] = []  # Those that have been computed so far.
        self._rate_file: Path | None = None
        if settings.learning_rate_file:
            self._rate_file = Path(settings.learning_rate_file)

        self._plateau = from_options(
            Plateau, settings.learning_rate_plateau, "learning_rate_plateau"
        )
        self._plateau_scale = 1.0
        self._plateau_scale_step = 0  # The latest evaluation that this scale takes into account.

    def rate(self, progress: Progress, last_step: int) -> float:
        """Returns the rate of the next update, for a schedule that ends at `last_step`."""
        if self._plateau and self._plateau_scale_step != progress.evaluated_step:
            ranks = [rank(evaluation) for evaluation in progress.evaluations]
            self._plateau_scale = self._plateau.scale(ranks)
            self._plateau_scale_step = progress.evaluated_step
        first_step = 0
        if progress.refit:  # The refit, which trains on dev too, goes through the schedule anew.
            first_step, _ = progress.refit
        factor = self._schedule_factor(progress.step - first_step, last_step - first_step)
        factor *= self._plateau_scale
        return self._epoch_rate(progress.epoch) * factor

    def observe(self, epoch: int, split: str, metrics: Metrics) -> None:
        """Records the score and error on one data set. An epoch's latest ones stand for it."""
        scores = self._record(epoch)["scores"]
        for name in ("score", "error"):
            if name in metrics:
                scores[f"{split}_{name}"] = metrics[name]

    def end_epoch(self, epoch: int, step: int) -> None:
        self._record(epoch)["step"] = step

    def import_rate_file(self, has_begun: bool) -> None:
        """Takes over the rates that `learning_rate_file` lists, for a run without a checkpoint.

        A file with scores in it is refused, unless this run `has_begun` before and so may have
        written them itself.
        """
        if self._rate_file is None:
            return
        if not has_begun:
            check_no_history(self._rate_file)
        epochs = read_rate_file(self._rate_file)
        for number, data in epochs.items():
            self._record(number - 1)["rate"] = data.rate  # The file counts epochs from 1.
        if epochs:
            log.info("%s fixes the rates of %d epochs", self._rate_file, len(epochs))

    def export_rate_file(self) -> None:
        """Writes the epochs that have ended into `learning_rate_file`, if that is set."""
        if self._rate_file is None:
            return
        epochs = {}
        for epoch, record in enumerate(self.history):
            if "step" in record:
                epochs[epoch + 1] = EpochData(self._epoch_rate(epoch), record["scores"])
        write_rate_file(self._rate_file, epochs)

    def _record(self, epoch: int) -> dict[str, Any]:
        """Returns the epoch's dict in `history`, which grows to hold it."""
        while len(self.history) <= epoch:
            self.history.append({"scores": {}})
        return self.history[epoch]

    def _epoch_rate(self, epoch: int) -> float:
        while len(self._epoch_rates) <= epoch:
            self._epoch_rates.append(self._next_epoch_rate())
        return self._epoch_rates[epoch]

    def _next_epoch_rate(self) -> float:
        """Returns the rate of the first epoch that `_epoch_rates` lacks."""
        epoch = len(self._epoch_rates)
        record = self._record(epoch)
        if "rate" in record:
            return record["rate"]
        if epoch + 1 in self._listed_rates:
            return self._listed_rates[epoch + 1]
        # This is lazy, since a restart comes here for every epoch and a constant rate reads none.
        scores = (self.history[earlier]["scores"] for earlier in range(epoch))
        return self._control.next_rate(self._epoch_rates, scores)

    def _schedule_factor(self, step: int, num_steps: int) -> float:
        """Returns the factor of the warm-up, or after it of the schedule, at `step` from 0."""
        warmup_steps = self._warmup_steps(num_steps)
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        decay_step = step - warmup_steps
        num_decay_steps = num_steps - warmup_steps
        schedule = self._settings.learning_rate_schedule
        if isinstance(schedule, list):  # Each factor holds for an equal part of the steps.
            return schedule[decay_step * len(schedule) // num_decay_steps]
        if schedule == "cosine":
            return (1 + math.cos(math.pi * decay_step / num_decay_steps)) / 2
        if schedule == "linear":
            return 1 - decay_step / num_decay_steps
        return 1.0

    def _warmup_steps(self, num_steps: int) -> int:
        warmup = self._settings.warmup
        if warmup < 1:  # Then it is a share of the run.
            warmup *= num_steps
        if self._settings.max_warmup_steps:
            return min(round(warmup), self._settings.max_warmup_steps)
        return round(warmup)
