"""Stands in for a dev set that would be too small, by training a model for each fold of the data.

The folds come before the run's own training, and start from the same weights. Their answers on
the examples that they have not seen are pooled. The task fits its calibration on those, and they
give the figures for dev.
"""

import dataclasses
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfseq.config.settings import Settings
from tfseq.core.errors import Interrupted
from tfseq.core.logs import log, progress_bar
from tfseq.core.options import Positive, from_options
from tfseq.core.process import release_freed_memory
from tfseq.core.structs import Batch, Metrics
from tfseq.data.buckets import Buckets
from tfseq.data.folds import NO_FOLD
from tfseq.runs.directory import RunDirectory
from tfseq.runs.out_of_fold import OutOfFold
from tfseq.tasks.base import Details, Scorer, Task
from tfseq.training.cluster import Workers
from tfseq.training.lines import format_duration
from tfseq.training.signals import deferred_signals
from tfseq.training.trainer import Trainer

NUM_FOLDS = 5


@dataclasses.dataclass(frozen=True)
class CrossValidationOptions:
    """The options of the setting `cross_validation`.

    Attributes:
        below: Data with fewer examples is cross-validated.
        enough_examples: No further fold begins once so many examples have been scored.
        enough_batches: Nor does one begin once the folds have trained on so many batches.
    """

    below: Positive = 2000
    enough_examples: Positive = 300
    enough_batches: Positive = 1000

    @classmethod
    def from_settings(cls, settings: Settings) -> "CrossValidationOptions | None":
        return from_options(cls, settings.cross_validation, "cross_validation")


@dataclasses.dataclass
class CrossValidation:
    """Runs the folds. Every worker runs all of them.

    Attributes:
        trainer: It has made no update yet, and is left so.
        data: All the training data.
        folds: The fold of each example, in the order of `data.numbers()`.
        prepare: Is called before the first update of a fold, with the fold's training data.
        output: The run directory, if this process writes to it. It gets each fold's results.
    """

    trainer: Trainer
    data: Buckets
    folds: np.ndarray
    settings: Settings
    workers: Workers
    prepare: Callable[[Buckets], None]
    output: RunDirectory | None

    def run(self, results: OutOfFold) -> OutOfFold:
        """Adds the folds that `results` lack, and fits the task on all of them."""
        wanted = self._wanted_folds()
        fewest = -self.workers.largest(-results.num_folds)
        if fewest < results.num_folds:  # Another worker cannot use them, as its paths differ.
            results = OutOfFold(results.recipe)
        if results.num_folds < len(wanted):
            parent = self.output.path if self.output else None
            with tempfile.TemporaryFile(dir=parent) as file:
                rewind = self.trainer.mark_start(file)
                fold_seconds = None
                for fold in wanted[results.num_folds :]:
                    _log_fold(results.num_folds, len(wanted), fold_seconds)
                    start_time = time.monotonic()
                    training = self.data.part(
                        self.data.numbers()[self.folds != fold], training=True
                    )
                    self.trainer.use_data(training)
                    self.prepare(training)
                    self._train()
                    results = results.with_fold(*self._score(training, fold))
                    if self.output:
                        self.output.write_out_of_fold(results)
                    rewind()
                    release_freed_memory()  # Each fold would otherwise add to the peak.
                    fold_seconds = time.monotonic() - start_time
            self.trainer.use_data(self.data)
        scored = self.data.part(results.numbers, training=False)
        self.trainer.task.fit(scored, _replayed(results, scored))
        self.trainer.progress.folds = results.num_folds
        return results

    def _wanted_folds(self) -> list[int]:
        options = CrossValidationOptions.from_settings(self.settings) or CrossValidationOptions()
        batches_per_step = self.trainer.batches_per_update
        batches_per_fold = self.trainer.last_step * batches_per_step * (1 - 1 / NUM_FOLDS)
        wanted = []
        num_scored = 0
        for fold in np.unique(self.folds[self.folds != NO_FOLD]).tolist():
            wanted.append(fold)
            num_scored += int(np.sum(self.folds == fold))
            is_costly = len(wanted) * batches_per_fold >= options.enough_batches
            if num_scored >= options.enough_examples or is_costly:
                break
        return wanted

    def _train(self) -> None:
        """Trains one fold. If it diverges, so will the run's own training, which reports that."""
        trainer = self.trainer
        progress = trainer.progress
        with deferred_signals() as signals, progress_bar(total=trainer.last_step) as bar:
            while progress.step < trainer.last_step:
                trainer.update()
                bar.update()
                signal_number = self.workers.largest(max(signals, default=0))
                if signal_number:
                    outcome = "the same command goes on with this fold"
                    raise Interrupted(signal_number, f"interrupted in cross-validation; {outcome}")
                if progress.nonfinite >= self.settings.nonfinite_limit:
                    break

    def _score(self, training: Buckets, fold: int) -> tuple[np.ndarray, Details]:
        """Returns the numbers of a fold's examples, and the present weights' details for them."""
        trainer = self.trainer
        held_out = self.data.part(self.data.numbers()[self.folds == fold], training=False)
        with trainer.averaged():
            trainer.task.remember(training, trainer.steps.details)
            parts = [details for _, details in trainer.steps.details(held_out)]
        details = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return held_out.numbers(), details


def _log_fold(num_done: int, num_folds: int, fold_seconds: float | None) -> None:
    """Announces the next fold. `fold_seconds` is the time of the last one, if it is known."""
    line = f"cross-validation: fold {num_done + 1} of {num_folds}"
    if fold_seconds is not None:
        seconds_left = (num_folds - num_done) * fold_seconds
        line += f"; about {format_duration(seconds_left)} until the final training"
    log.info("%s", line)


def evaluate_folds(task: Task, results: OutOfFold, data: Any) -> tuple[Metrics, Scorer]:
    """Returns the metrics of the folds' answers on the training `data`, and their scorer."""
    scored = data.part(results.numbers, training=False)
    scorer = task.scorer(scored)
    for batch, details in _replayed(results, scored):
        scorer.add(batch, details)
    return {**scorer.metrics(), "count": scored.examples, "folds": results.num_folds}, scorer


def _replayed(results: OutOfFold, scored: Buckets) -> Iterator[tuple[Batch, Details]]:
    for index, batch in enumerate(scored):
        yield batch, results.details_of(scored.chosen(0, index))
