"""Records where a run stands, and decides from that which checkpoints to keep.

Each checkpoint holds the `Progress` as JSON, so the names of its fields are part of the format.
"""

import dataclasses
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any, Literal

from tfseq.config.settings import Settings
from tfseq.core.options import Positive, from_options
from tfseq.core.structs import Metrics
from tfseq.returnn.cleanup import epochs_in_pattern


@dataclasses.dataclass
class Progress:
    """The state of the training loop, apart from the weights and the optimizer.

    Attributes:
        batches_per_epoch: The length of the present epoch. Epochs may differ in length.
        step: The number of updates so far, skipped ones included.
        epoch: The epoch of the next batch, from 0.
        index: The place of the next batch within that epoch, from 0.
        sums: The sums behind the training metrics, since the last log line.
        epoch_sums: The same sums since the epoch began.
        nonfinite: The number of updates in a row that were skipped because they were not finite.
        evaluated_step: The step of the latest evaluation.
        evaluations: A dict for each evaluation on dev. It has the "step", the name of the "metric"
            that selects checkpoints, its value as a "cost" (lower is better), and the "score".
        best_steps: The steps at which the run was better than ever before, in rising order.
        log_position: The length of metrics.jsonl, to which a resumed run cuts it back.
        event_positions: The same for each of TensorBoard's event files.
        callbacks: What each callback needs to resume, by its name.
        refit: The `step` and the `batches` at which the refit began, once it has. The refit is the
            last part of a run, which trains on the dev set too.
        surplus: What must be added to `epoch` * `batches_per_epoch` to give the number of batches
            in the earlier epochs. It is 0 while all epochs have one length.
        folds: The number of folds of the cross-validation that came before the run, if any.
    """

    batches_per_epoch: int
    step: int = 0
    epoch: int = 0
    index: int = 0
    sums: dict[str, Any] = dataclasses.field(default_factory=dict)
    epoch_sums: dict[str, Any] = dataclasses.field(default_factory=dict)
    nonfinite: int = 0
    evaluated_step: int = -1
    evaluations: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_steps: list[int] = dataclasses.field(default_factory=list)
    log_position: int = 0
    event_positions: dict[str, int] | None = None
    callbacks: dict[str, Any] = dataclasses.field(default_factory=dict)
    refit: tuple[int, int] | None = None
    surplus: int = 0
    folds: int = 0

    @property
    def epochs(self) -> float:
        """The number of passes over the data so far, with the fraction of the present one."""
        return self.epoch + self.index / self.batches_per_epoch

    @property
    def batches(self) -> int:
        """The number of batches so far, over all epochs."""
        in_earlier_epochs = self.epoch * self.batches_per_epoch + self.surplus
        return in_earlier_epochs + self.index

    @property
    def best_step(self) -> int | None:
        """The step of the best evaluation so far, or None if there has been none."""
        if not self.best_steps:
            return None
        return self.best_steps[-1]

    def advance(self, batches: int, batches_in: Callable[[int], int]) -> None:
        """Counts one update of so many `batches`. An update never spans two epochs.

        `batches_in` gives the length of an epoch from its number.
        """
        self.step += 1
        self.index += batches
        if self.index < self.batches_per_epoch:
            return
        self.epoch += 1
        self.index = 0
        next_length = batches_in(self.epoch)
        self.surplus += self.epoch * (self.batches_per_epoch - next_length)
        self.batches_per_epoch = next_length

    def last_step(self, settings: Settings, epochs: float) -> int:
        """Returns the step at which a run of `epochs` ends, if later epochs keep this length."""
        if settings.num_steps is not None:
            return settings.num_steps
        batches_per_step = settings.accum_grad_multiple_step
        steps_per_epoch = math.ceil(self.batches_per_epoch / batches_per_step)
        steps_left_in_epoch = math.ceil((self.batches_per_epoch - self.index) / batches_per_step)
        # Both totals are counted as if all epochs were like this one. Only their difference is
        # used, because earlier epochs may have had another length.
        steps_so_far = (self.epoch + 1) * steps_per_epoch - steps_left_in_epoch
        exact_epochs = Fraction(str(epochs))  # In floats, 1.1 * 100 would round up to 111.
        steps_in_run = math.ceil(exact_epochs * steps_per_epoch)
        return self.step + steps_in_run - steps_so_far


def rank(evaluation: Mapping[str, Any]) -> tuple[float, float]:
    """Returns the key that sorts evaluations, best first.

    The score breaks ties, which are common while a metric such as BLEU is still 0.
    """
    return evaluation["cost"], evaluation.get("score", math.inf)


@dataclasses.dataclass(frozen=True)
class Pruning:
    """The options of `cleanup_old_models`, which say what checkpoints to keep.

    Attributes:
        keep_last_n: So many of the latest checkpoints stay.
        keep_best_n: So many of the best stay, by the metric that selects checkpoints. Of the
            checkpoints that end an epoch, so many of the best by each score and error stay too.
        keep: The checkpoints at the ends of these epochs stay, counted from 1. "returnn" stands for
            RETURNN's pattern, which thins out as the run grows.
    """

    keep_last_n: Positive = 2
    keep_best_n: Positive = 4
    keep: list[Positive] | Literal["returnn"] | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Pruning | None":
        """Returns None if the run keeps all its checkpoints."""
        return from_options(cls, settings.cleanup_old_models, "cleanup_old_models")

    def kept(self, steps: list[int], progress: Progress, epochs: list[dict[str, Any]]) -> set[int]:
        """Returns the steps whose checkpoints stay.

        Args:
            steps: The steps that have a checkpoint, in rising order.
            progress: Where the run stands.
            epochs: `RateController.history`, which has each epoch's last step and its scores.
        """
        latest_steps = steps[-self.keep_last_n :]
        best_evaluations = sorted(progress.evaluations, key=rank)[: self.keep_best_n]
        kept = set(latest_steps)
        kept.update(evaluation["step"] for evaluation in best_evaluations)
        kept.update(self._kept_epoch_ends(steps, epochs))

        # A run that falls back on one of the latest checkpoints needs what was the best then.
        # After a refit, dev can be scored only with the best weights from before it.
        return_points = list(latest_steps)
        if progress.refit:
            refit_step, _ = progress.refit
            return_points.append(refit_step)
        for step in return_points:
            best_until_then = [best for best in progress.best_steps if best <= step]
            if best_until_then:
                kept.add(best_until_then[-1])
        return kept

    def _kept_epoch_ends(self, steps: list[int], epochs: list[dict[str, Any]]) -> set[int]:
        """Returns those of the `steps` that stay because an epoch that is kept ended there."""
        end_steps = {}
        scores = {}
        for epoch, record in enumerate(epochs, start=1):
            if record.get("step") in steps:
                end_steps[epoch] = record["step"]
                scores[epoch] = record["scores"]

        kept_epochs = _best_epochs(scores, self.keep_best_n)
        if self.keep == "returnn":
            kept_epochs.update(epochs_in_pattern(latest_epoch=max(end_steps, default=0)))
        elif self.keep:
            kept_epochs.update(self.keep)
        return {step for epoch, step in end_steps.items() if epoch in kept_epochs}


def _best_epochs(scores: Mapping[int, Metrics], count: int) -> set[int]:
    """Returns the `count` best epochs by each of their scores, such as "dev_error"."""
    values_by_name: dict[str, dict[int, float]] = {}
    for epoch, metrics in scores.items():
        for name, value in metrics.items():
            values_by_name.setdefault(name, {})[epoch] = value

    best = set()
    for values in values_by_name.values():
        if len(set(values.values())) > 1:  # A score that never changes prefers no epoch.
            lowest_first = sorted(values, key=lambda epoch: values[epoch])
            best.update(lowest_first[:count])
    return best
