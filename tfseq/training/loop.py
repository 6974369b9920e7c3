"""The training loop: update, log, evaluate, save, and repeat until the run ends.

A run may end with a *refit*, which goes back to the best weights and trains on the dev set too.
Of several workers, only the *chief* writes the run directory.
"""

import contextlib
import dataclasses
import math
from collections.abc import Sequence
from typing import Any, Protocol

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, Interrupted, RunError, unknown
from tfseq.core.logs import log
from tfseq.core.structs import Metrics
from tfseq.data.dataset import Dataset
from tfseq.runs.checkpoint import read_checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.out_of_fold import OutOfFold
from tfseq.runs.summaries import Summaries
from tfseq.runs.trained_on import TrainedOn
from tfseq.tasks.base import Scorer
from tfseq.training.board import Board, main_metrics
from tfseq.training.callback_list import CallbackList
from tfseq.training.callbacks import Callback, RunView
from tfseq.training.cluster import Workers
from tfseq.training.cross_validation import evaluate_folds
from tfseq.training.early_stopping import EarlyStopping
from tfseq.training.inspection import Inspector
from tfseq.training.profiler import Profiler
from tfseq.training.progress import Pruning, rank
from tfseq.training.report import Reporter
from tfseq.training.samples import Samples
from tfseq.training.signals import deferred_signals
from tfseq.training.trainer import Trainer

# Each worker names its reason to stop as a number, and the largest holds for all. Between these two
# lie the numbers of the signals.
_NO_REASON = 0
_STOPPED_BY_CALLBACK = 1 << 20


class Definition(Protocol):
    """The files that say what the run is, such as its settings. jobs/rerun.py writes them."""

    def resume_finished(self) -> None:
        """Is called if no update will follow. Raises ConfigError for settings without an effect."""

    def store(self) -> None:
        """Is called before each save, to store the settings that the checkpoint rests on."""


@dataclasses.dataclass
class Loop:
    """Drives a trainer to the end of its run. Every worker runs one.

    Attributes:
        trainer: A fresh trainer, or one that has been restored.
        held_out: The data sets to evaluate, by key.
        settings: They say how often to evaluate and to save.
        workers: The processes of the run, which stop together.
        run: The run directory, or None if this process does not write to it.
        shared_run: The run directory as every worker reads it, or None if nothing is saved.
        identity: What a run must share with this one to resume it. Each checkpoint holds it.
        callbacks: The user's callbacks, each with its options.
        definition: The files that say what the run is.
        trained_on: The examples that training sees. An evaluation reports how many of its own
            examples are among them.
        out_of_fold: The results of a cross-validation, which stand for dev at the last step.
    """

    trainer: Trainer
    held_out: dict[str, Dataset]
    settings: Settings
    workers: Workers
    run: RunDirectory | None
    shared_run: RunDirectory | None
    identity: dict[str, Any]
    callbacks: Sequence[tuple[Callback, Any]]
    definition: Definition
    trained_on: TrainedOn
    out_of_fold: OutOfFold | None = None

    def train(self) -> None:
        """Returns when the run has ended. Raises Interrupted, after a save, if a signal comes."""
        progress = self.trainer.progress
        with contextlib.ExitStack() as cleanup:
            self._open(cleanup)
            self._callback_list.before_training()
            stopped = self._agreed_stop_reason(signals=[]) == _STOPPED_BY_CALLBACK
            if stopped or progress.step >= self.trainer.last_step:
                self.definition.resume_finished()
            self._board.show_definition(self._view)

            if self.settings.eval_at_start and progress.step == 0:
                self._evaluate_and_save_once()
            while not stopped and progress.step < self.trainer.last_step:
                stopped = self._step()
            self._evaluate_and_save_once()
            self._prune_checkpoints()
            self.workers.wait_for_all()  # No worker may leave while the chief still needs it.

        if progress.best_step is None:
            log.info("finished at step %d", progress.step)
        else:
            log.info("finished at step %d; the best is step %d", progress.step, progress.best_step)

    def _open(self, cleanup: contextlib.ExitStack) -> None:
        """Makes the parts that live as long as the loop runs. `cleanup` closes them."""
        progress = self.trainer.progress
        cleanup.callback(self.trainer.close)
        # This is the step of the last save, until the checkpoints before it have been pruned.
        self._step_to_prune_at = progress.step or None

        self._summaries = None
        directory = None
        profile_folder = None
        if self.run:
            directory = self.run.path
            profile_folder = self.run.tensorboard / "train"
            self._summaries = Summaries(
                self.run,
                progress.log_position,
                progress.event_positions,
                self.settings.tensorboard,
                main_metrics(self.trainer.task, self.settings),
            )
            cleanup.callback(self._summaries.close)
        self._view = RunView(directory, self.trainer, self._summaries)

        self._reporter = Reporter(self._view, self.settings)
        cleanup.callback(self._reporter.close)
        self._board = Board(self.settings)
        built_in: list[tuple[Callback, Any]] = [
            (self._reporter, None),
            (self._board, None),
            (Samples(), None),
        ]
        self._inspector = None
        if self._summaries and self._summaries.has_tensorboard:
            self._inspector = Inspector(self.trainer, self._summaries)
            built_in.append((self._inspector, None))
        patience = self.settings.early_stopping
        if patience:
            built_in.append((EarlyStopping(patience), patience))
        self._built_in_callbacks = [callback for callback, _ in built_in]
        self._callback_list = CallbackList([*built_in, *self.callbacks], self._view)

        self._profiler = Profiler(self.settings.profile_steps, profile_folder)
        cleanup.callback(self._profiler.close)
        self._signals = cleanup.enter_context(deferred_signals())

    # One step.

    def _step(self) -> bool:
        """Makes one update and does all that is due after it. Returns whether a callback stops."""
        trainer = self.trainer
        progress = trainer.progress
        if progress.step >= trainer.refit_step:
            self._begin_refit()
        if self._inspector and self._is_evaluation_next():
            self._inspector.watch_next_update()
        self._update()
        epoch_ended = progress.index == 0
        if epoch_ended:
            self._end_epoch()
        evaluation_is_due = self._is_evaluation_due(progress.step, epoch_ended)
        if evaluation_is_due:
            self._evaluate()

        stop_reason = self._agreed_stop_reason(self._signals)
        got_signal = stop_reason not in (_NO_REASON, _STOPPED_BY_CALLBACK)
        interrupted = got_signal and progress.step < trainer.last_step
        save_steps = self.settings.save_steps
        save_is_due = save_steps is not None and progress.step % save_steps == 0
        if evaluation_is_due or save_is_due or interrupted:
            self._save()
        if epoch_ended and self.workers.is_chief:
            trainer.rates.export_rate_file()
        if interrupted:
            self.workers.wait_for_all()  # Then the chief has saved.
            raise self._interruption(stop_reason)
        return stop_reason == _STOPPED_BY_CALLBACK

    def _update(self) -> None:
        progress = self.trainer.progress
        with self._profiler.step(progress.step + 1):
            update = self.trainer.update()
        if progress.nonfinite >= self.settings.nonfinite_limit:
            raise self._divergence()
        self._prune_checkpoints()
        metrics: Metrics = {}
        if "count" in update.sums:  # A skipped update has counted nothing.
            metrics = self.trainer.task.summarize(update.sums)
        self._callback_list.after_update(metrics)

    def _end_epoch(self) -> None:
        """Hands the training metrics of the epoch to the control of the learning rate."""
        trainer = self.trainer
        progress = trainer.progress
        ended_epoch = progress.epoch - 1
        sums = progress.epoch_sums
        progress.epoch_sums = {}
        trainer.rates.end_epoch(ended_epoch, progress.step)
        if "updates" in sums:  # Otherwise all of the epoch's updates were skipped.
            trainer.rates.observe(ended_epoch, "train", trainer.task.summarize(sums))

    def _agreed_stop_reason(self, signals: list[int]) -> int:
        """Returns _NO_REASON, a signal's number or _STOPPED_BY_CALLBACK, alike on all workers."""
        if self._callback_list.stopped:
            return self.workers.largest(_STOPPED_BY_CALLBACK)
        return self.workers.largest(max(signals, default=_NO_REASON))

    def _begin_refit(self) -> None:
        """Has the trainer go on with all the data, from the best checkpoint if there is one."""
        progress = self.trainer.progress
        # A run that was shortened on resuming may be past `refit_step`, with no evaluation here.
        self._evaluate_and_save_once()
        start_step = progress.step
        best = None
        if self.shared_run and progress.best_step not in (None, progress.step):
            start_step = progress.best_steps[-1]
            best = read_checkpoint(self.shared_run.checkpoint(start_step))
        log.info("refit: going on from step %d, with dev among the training data", start_step)
        self.trainer.begin_refit(best)

    def _interruption(self, signal_number: int) -> Interrupted:
        if self.settings.model:
            outcome = "saved; the same command resumes"
        else:
            outcome = "`model` is not set"
        step = self.trainer.progress.step
        return Interrupted(signal_number, f"interrupted at step {step}; {outcome}")

    def _divergence(self) -> RunError:
        progress = self.trainer.progress
        problem = f"stopped after {progress.nonfinite} non-finite updates in a row"
        message = f"step {progress.step}: {problem}. Lower learning_rate, or clip gradients"
        if self.run:
            last_finite_update = progress.step - progress.nonfinite
            # Only a finite update after a checkpoint shows that its weights are good.
            good_steps = [step for step in self.run.checkpoint_steps() if step < last_finite_update]
            if good_steps:
                path = self.run.checkpoint(good_steps[-1])
                message += f"; a new `model` can `load` the last good checkpoint, {path}"
        return RunError(message)

    # Evaluation.

    def _is_evaluation_next(self) -> bool:
        """Says whether an evaluation is planned right after the coming update."""
        step = self.trainer.progress.step + 1
        if step == self.trainer.last_step:
            return True
        return self._is_evaluation_due(step, self.trainer.next_update_ends_epoch())

    def _is_evaluation_due(self, step: int, epoch_ended: bool) -> bool:
        if step == self.trainer.refit_step:
            return True
        interval = self.settings.eval_steps or 0
        if interval < 1:  # It is a fraction of the run.
            interval *= self.trainer.last_step
        if interval == 0:
            is_regular = epoch_ended
            is_before_regular = self.trainer.progress.epoch == 0
        else:
            is_regular = step % math.ceil(interval) == 0
            is_before_regular = step < interval
        is_early = is_before_regular and _is_doubling(step, self.settings.first_eval_step)
        return is_regular or is_early

    def _evaluate_and_save_once(self) -> None:
        """Does nothing if the present step has already been evaluated."""
        progress = self.trainer.progress
        if progress.evaluated_step != progress.step:
            self._evaluate()
            self._save()

    def _evaluate(self) -> None:
        """Scores the held-out data sets with the averaged weights, and tells the callbacks."""
        trainer = self.trainer
        progress = trainer.progress
        datasets = dict(self.held_out)
        selection_key, _ = self.settings.selection()
        selects_best = selection_key in datasets and not progress.refit
        listeners = None
        if progress.refit:
            # Dev is now training data. So the latest weights count as the best, and the user's
            # callbacks, which rely on dev, are left out.
            datasets.pop("dev", None)
            progress.best_steps.append(progress.step)
            listeners = self._built_in_callbacks

        is_last = progress.step >= trainer.last_step
        with trainer.averaged():
            if selects_best:
                dev = datasets[selection_key]
                trainer.task.remember(trainer.data, trainer.steps.details)
                # The task may choose values on dev, such as a classifier's calibration.
                trainer.task.fit(dev, trainer.steps.details(dev))
            elif is_last:
                trainer.task.refresh(trainer.data, trainer.steps.details)
            metrics = {key: self._score(key, dataset) for key, dataset in datasets.items()}
            if is_last and self.out_of_fold:
                results = evaluate_folds(trainer.task, self.out_of_fold, trainer.data)
                metrics["dev"], self._view.scorers["dev"] = results
            if selects_best:
                self._record_evaluation(metrics[selection_key], self._view.scorers[selection_key])
            self._callback_list.after_evaluation(metrics, only=listeners)
        self._view.scorers.clear()
        progress.evaluated_step = progress.step

    def _score(self, key: str, dataset: Dataset) -> Metrics:
        """Returns one data set's metrics, and hands them to the control of the learning rate."""
        trainer = self.trainer
        progress = trainer.progress
        metrics, scorer = trainer.steps.evaluate(dataset)
        self._view.scorers[key] = scorer
        trained_on = self.trained_on.until(progress.step, refitted=bool(progress.refit))
        metrics |= trained_on.overlap(dataset.fingerprints())
        if progress.step > 0:
            epoch_of_last_update = math.ceil(progress.epochs) - 1
            trainer.rates.observe(epoch_of_last_update, key, metrics)
        return metrics

    def _record_evaluation(self, metrics: Metrics, scorer: Scorer) -> None:
        """Records a result on the data that selects checkpoints, and whether it is the best."""
        progress = self.trainer.progress
        name, cost = self._selection_cost(metrics, scorer)
        evaluation = {
            "step": progress.step,
            "metric": name,
            "cost": _finite_or_worst(cost),
            "score": _finite_or_worst(metrics["score"]),
        }
        # Values of another metric, from before a change of `best_metric`, do not compare.
        earlier = [entry for entry in progress.evaluations if entry["metric"] == name]
        if all(rank(evaluation) < rank(entry) for entry in earlier):
            progress.best_steps.append(progress.step)
        progress.evaluations = [*earlier, evaluation]

    def _selection_cost(self, metrics: Metrics, scorer: Scorer) -> tuple[str, float]:
        """Returns the name of the `best_metric`, and its value such that lower is better."""
        task = self.trainer.task
        higher_is_better = {**task.metrics, **task.loss.metrics}
        available = [name for name in higher_is_better if name in metrics]
        key, name = self.settings.selection()
        if name is None:
            name = available[0]
            # A run that has been choosing by this metric keeps it, and with it its best checkpoint.
            if all(entry["metric"] != name for entry in self.trainer.progress.evaluations):
                name = scorer.fitting_metric() or name
        if name not in available:
            raise ConfigError("best_metric", unknown("metric", name, available))
        cost = metrics[name]
        if higher_is_better[name]:
            cost = -cost
        if key != "dev":
            name = f"{key}/{name}"
        return name, cost

    # Checkpoints.

    def _save(self) -> None:
        progress = self.trainer.progress
        if self.run and self._summaries:
            self.definition.store()
            progress.callbacks = self._callback_list.records()
            progress.log_position, progress.event_positions = self._summaries.positions()
            self.trainer.save(self.run.checkpoint(progress.step), self.identity)
            self._step_to_prune_at = progress.step
        # Each worker updates its own weights, and GPUs or unlike processors round differently.
        if self.shared_run and self.workers.differ(self.trainer.checksum):
            log.info("the workers' weights have drifted apart; all go on from the chief's")
            checkpoint = read_checkpoint(self.shared_run.checkpoint(progress.step))
            self.trainer.restore_variables(checkpoint)

    def _prune_checkpoints(self) -> None:
        """Deletes the checkpoints that the last save has made needless.

        It waits for a finite update after that save, since only that shows the weights to be good.
        """
        progress = self.trainer.progress
        saved_step = self._step_to_prune_at
        if not self.run or saved_step is None or progress.nonfinite:
            return
        self._step_to_prune_at = None
        all_steps = self.run.checkpoint_steps()
        # A later checkpoint is damaged, or the run would have resumed from it.
        whole_steps = [step for step in all_steps if step <= saved_step]
        kept_steps = set(whole_steps)
        pruning = Pruning.from_settings(self.settings)
        if pruning:
            kept_steps = pruning.kept(whole_steps, progress, self.trainer.rates.history)
        for step in all_steps:
            if step not in kept_steps:
                self.run.checkpoint(step).unlink()


def _finite_or_worst(cost: float) -> float:
    return cost if math.isfinite(cost) else math.inf


def _is_doubling(step: int, first_step: int | None) -> bool:
    """Says whether `step` is `first_step`, or twice that, or four times that, and so on."""
    if first_step is None:
        return False
    doubling = first_step
    while doubling < step:
        doubling *= 2
    return doubling == step
