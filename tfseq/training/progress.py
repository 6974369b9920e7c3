"""Where a run stands, which a checkpoint holds as JSON, and which checkpoints to keep."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from fractions import Fraction
from typing import Any

from tfseq.config.settings import Settings
from tfseq.core.options import Positive, from_options
from tfseq.core.structs import Metrics


@dataclasses.dataclass
class Progress:
    """The loop's own state."""

    batches_per_epoch: int  # Of this epoch: the unit of `index`.
    step: int = 0  # Updates done, skipped ones included.
    epoch: int = 0  # epoch and index: The place of the next batch, from 0.
    index: int = 0
    sums: dict[str, Any] = dataclasses.field(default_factory=dict)  # Since the last log line.
    epoch_sums: dict[str, Any] = dataclasses.field(default_factory=dict)
    nonfinite: int = 0  # Skipped updates in a row.
    evaluated_step: int = -1  # The step of the latest evaluation.
    # For each one on dev: its step, the selecting metric, that one's cost, and the score.
    evaluations: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    best_steps: list[int] = dataclasses.field(default_factory=list)  # Where the `rank` fell.
    log_position: int = 0  # The length of metrics.jsonl, and below of each event file.
    event_positions: dict[str, int] | None = None
    callbacks: dict[str, Any] = dataclasses.field(default_factory=dict)  # Their records.
    refit: tuple[int, int] | None = None  # The step and the number of the batch where it began.
    surplus: int = 0  # By how many batches the earlier epochs together were longer than this one.

    @property
    def epochs(self) -> float:
        """Passes over the data so far."""
        return self.epoch + self.index / self.batches_per_epoch

    @property
    def batches(self) -> int:
        """The number of the next batch, counted over all epochs."""
        return self.epoch * self.batches_per_epoch + self.surplus + self.index

    def advance(self, batches: int, batches_in: Callable[[int], int]) -> None:
        """Counts one update, which never spans two epochs."""
        self.step += 1
        self.index += batches
        if self.index >= self.batches_per_epoch:
            self.epoch, self.index = self.epoch + 1, 0
            before, self.batches_per_epoch = self.batches_per_epoch, batches_in(self.epoch)
            self.surplus += self.epoch * (before - self.batches_per_epoch)

    def last_step(self, settings: Settings, epochs: float) -> int:
        """Returns the step at which the run ends, if later epochs are as long as this one."""
        if settings.num_steps is not None:
            return settings.num_steps
        group = settings.accum_grad_multiple_step
        per_epoch = -(-self.batches_per_epoch // group)
        done = (self.epoch + 1) * per_epoch + (self.index - self.batches_per_epoch) // group
        return self.step + math.ceil(Fraction(str(epochs)) * per_epoch) - done


def rank(evaluation: Mapping[str, Any]) -> tuple[float, float]:
    """Orders evaluations from the best. The score breaks ties, as while BLEU is still 0."""
    return evaluation["cost"], evaluation.get("score", math.inf)


@dataclasses.dataclass(frozen=True)
class Pruning:
    """The options of `cleanup_old_models`; `keep` lists epochs."""

    keep_last_n: Positive = 2
    keep_best_n: Positive = 4
    keep: list[Positive] | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> "Pruning | None":
        return from_options(cls, settings.cleanup_old_models, "cleanup_old_models")

    def kept(self, steps: list[int], progress: Progress, epochs: list[dict[str, Any]]) -> set[int]:
        """Returns those of the rising `steps` that stay; `epochs` is the rate's history."""
        last = steps[-self.keep_last_n :]
        ranked = sorted(progress.evaluations, key=rank)
        kept = {*last, *(e["step"] for e in ranked[: self.keep_best_n])}
        ended = {n: e for n, e in enumerate(epochs, 1) if e.get("step") in steps}
        scores = {epoch: entry["scores"] for epoch, entry in ended.items()}
        chosen = kept_epochs(scores, self.keep_best_n, self.keep)
        kept |= {entry["step"] for n, entry in ended.items() if n in chosen}
        if progress.refit:  # Dev can be scored only with the weights from before the refit.
            kept.update([best for best in progress.best_steps if best <= progress.refit[0]][-1:])
        # A run that falls back on an older checkpoint needs what was the best then.
        for step in last:
            kept.update([best for best in progress.best_steps if best <= step][-1:])
        return kept


def kept_epochs(scores: dict[int, Metrics], best_n: int, keep: list[int] | None) -> set[int]:
    """Returns the best few by each score and error, and `keep` or else a thinning pattern."""
    kept = set(_pattern(max(scores, default=0)) if keep is None else keep)
    for key in {key for entry in scores.values() for key in entry}:
        values = {epoch: entry[key] for epoch, entry in scores.items() if key in entry}
        if len(set(values.values())) > 1:
            kept.update(sorted(values, key=values.__getitem__)[:best_n])
    return kept


def _pattern(latest: int) -> set[int]:
    every, doubling = 80 << (latest // 240).bit_length(), 20
    for limit, sizes in ((100, (40, 10)), (50, (20, 5)), (10, (4, 5))):
        if latest <= limit:
            every, doubling = sizes
    return {*range(every, latest + 1, every), *(doubling << i for i in range(latest.bit_length()))}
