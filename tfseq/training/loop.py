"""Update, log, evaluate, save, repeat."""

import contextlib
import dataclasses
import math
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, Interrupted, RunError, unknown
from tfseq.core.internals import ROOT_TRACE
from tfseq.core.logs import log
from tfseq.core.structs import Metrics
from tfseq.data.dataset import Dataset
from tfseq.runs.checkpoint import read_checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.summaries import Summaries
from tfseq.runs.trained_on import TrainedOn
from tfseq.training.callbacks import Callback, Callbacks, EarlyStopping, RunView
from tfseq.training.cluster import Workers
from tfseq.training.progress import Pruning, rank
from tfseq.training.report import Reporter, Samples
from tfseq.training.trainer import Trainer

_STOPPED = 1 << 20  # Workers agree on a verdict: 0, a signal's number, or this for a callback.


class Definition(Protocol):
    """The files that say what the run is."""

    def begin(self, updates_follow: bool) -> None:
        """Raises ConfigError for settings that cannot take effect."""

    def store(self) -> None:
        """Makes the present settings the run's own. A checkpoint that used them follows."""


@dataclasses.dataclass
class Loop:
    """Drives a trainer to the end of its run."""

    trainer: Trainer  # Fresh or restored.
    held_out: dict[str, Dataset]  # The data sets to evaluate, by key.
    settings: Settings  # The intervals.
    workers: Workers  # They stop together.
    run: RunDirectory | None  # Where to write, or None to keep nothing.
    identity: dict[str, Any]  # Goes into each checkpoint.
    callbacks: Sequence[tuple[Callback, Any]]  # The user's, each with its options.
    definition: Definition
    trained_on: TrainedOn
    kept: RunDirectory | None = None  # Where every worker can read the checkpoints.

    def train(self) -> None:
        progress = self.trainer.progress
        with contextlib.ExitStack() as stack:
            stack.callback(self.trainer.close)
            self._summaries, self._unpruned = None, progress.step or None
            if self.run:
                positions = progress.log_position, progress.event_positions
                self._summaries = Summaries(self.run, progress.step, *positions)
                stack.callback(self._summaries.close)
            self._view = RunView(self.run.path if self.run else None, self.trainer, self._summaries)
            reporter = stack.enter_context(contextlib.closing(Reporter(self._view, self.settings)))
            built_in: list[tuple[Callback, Any]] = [(reporter, None), (Samples(), None)]
            if patience := self.settings.early_stopping:
                built_in.append((EarlyStopping(patience), patience))
            self._built_in = [callback for callback, _ in built_in]
            self._callbacks = Callbacks([*built_in, *self.callbacks], self._view)
            folder = self.run.tensorboard / "train" if self.run else None
            self._profiler = Profiler(self.settings.profile_steps, folder)
            stack.callback(self._profiler.close)
            signals = stack.enter_context(deferred_signals())
            self._callbacks.call("before_training")
            stopped = bool(self.workers.largest(self._callbacks.stopped))
            self.definition.begin(not stopped and progress.step < self.trainer.last_step)
            reporter.show_settings(self._view)
            if self.settings.eval_at_start and progress.step == 0 > progress.evaluated_step:
                self._evaluate()
                self._save()
            while not stopped and progress.step < self.trainer.last_step:
                stopped = self._step(signals)
            if progress.evaluated_step != progress.step:  # It was stopped, or shortened.
                self._evaluate()
                self._save()
            self._prune()
            self.workers.largest(0)  # No worker may leave while the chief still needs it.
        best = f"; the best is step {progress.best_steps[-1]}" if progress.best_steps else ""
        log.info("finished at step %d%s", progress.step, best)

    def _step(self, signals: list[int]) -> bool:
        """Makes one update with all that is due after it, and says whether a callback stops."""
        trainer, progress, settings = self.trainer, self.trainer.progress, self.settings
        if progress.step >= trainer.refit_step:
            self._begin_refit()

        def due(interval: int | None) -> bool:
            return interval is not None and progress.step % interval == 0

        with self._profiler.step(progress.step + 1):
            sums = trainer.update().sums
        if progress.nonfinite >= settings.nonfinite_limit:
            raise RunError(self._divergence())
        self._prune()
        metrics = trainer.task.summarize(sums) if "count" in sums else {}
        self._callbacks.call("after_update", metrics)
        epoch_ended = progress.index == 0
        if epoch_ended:
            sums, progress.epoch_sums = progress.epoch_sums, {}
            trainer.rates.end_epoch(progress.epoch - 1, progress.step)
            if "updates" in sums:
                trainer.rates.observe(progress.epoch - 1, "train", trainer.task.summarize(sums))
        every = settings.eval_steps or 0  # Below 1, it is a share of the run.
        every = math.ceil(every * trainer.last_step if every < 1 else every)
        evaluate = due(every) if every else epoch_ended
        evaluate = evaluate or progress.step == trainer.refit_step
        if evaluate:
            self._evaluate()
        verdict = self.workers.largest(_STOPPED if self._callbacks.stopped else max([0, *signals]))
        interrupted = 0 < verdict < _STOPPED and progress.step < trainer.last_step
        if evaluate or due(settings.save_steps) or interrupted:
            self._save()
        if epoch_ended and self.workers.is_chief:
            trainer.rates.export_rate_file()
        if interrupted:
            self.workers.largest(0)  # The chief has saved.
            saved = "saved; the same command resumes" if settings.model else "`model` is not set"
            raise Interrupted(verdict, f"interrupted at step {progress.step}; {saved}")
        return verdict == _STOPPED

    def _begin_refit(self) -> None:
        progress = self.trainer.progress
        if progress.evaluated_step != progress.step:  # The run was shortened.
            self._evaluate()
            self._save()
        step = [progress.step, *progress.best_steps][-1] if self.kept else progress.step
        log.info("refit: going on from step %d, with dev among the training data", step)
        best = self.kept.checkpoint(step) if self.kept and step != progress.step else None
        self.trainer.begin_refit(read_checkpoint(best) if best else None)

    def _evaluate(self) -> None:
        trainer, progress = self.trainer, self.trainer.progress
        found: dict[str, Metrics] = {}
        datasets = {k: x for k, x in self.held_out.items() if k != "dev" or not progress.refit}
        if progress.refit:  # Nothing is left to judge it by, so the latest is the best.
            progress.best_steps.append(progress.step)
        trained_on = self.trained_on.until(progress.step, bool(progress.refit))
        with trainer.averaged():
            if dev := None if progress.refit else datasets.get(self.settings.selection()[0]):
                trainer.task.fit(dev, trainer.steps.details(dev))
            for key, dataset in datasets.items():
                found[key], self._view.scorers[key] = trainer.steps.evaluate(dataset)
                found[key] |= trained_on.overlap(dataset.fingerprints())
                if progress.step:
                    trainer.rates.observe(math.ceil(progress.epochs) - 1, key, found[key])
                if dataset is dev:
                    self._rank(found[key])
            listeners = self._built_in if progress.refit else None  # The user's rely on dev.
            self._callbacks.call("after_evaluation", found, only=listeners)
        self._view.scorers.clear()
        progress.evaluated_step = progress.step

    def _rank(self, metrics: Metrics) -> None:
        """Records a dev result, and whether it beats all before it."""
        progress, task = self.trainer.progress, self.trainer.task
        known = {**task.metrics, **task.loss.metrics}
        key, name = self.settings.selection()
        name = name or next(name for name in known if name in metrics)
        if name not in metrics:
            raise ConfigError("best_metric", unknown("metric", name, metrics.keys() & known))
        cost = -metrics[name] if known[name] else metrics[name]
        name = name if key == "dev" else f"{key}/{name}"
        cost = cost if math.isfinite(cost) else math.inf
        # Values of another metric, from before a change of `best_metric`, do not compare.
        progress.evaluations = [e for e in progress.evaluations if e["metric"] == name]
        score = metrics["score"] if math.isfinite(metrics["score"]) else math.inf
        evaluation = {"step": progress.step, "metric": name, "cost": cost, "score": score}
        if all(rank(evaluation) < rank(earlier) for earlier in progress.evaluations):
            progress.best_steps.append(progress.step)
        progress.evaluations.append(evaluation)

    def _save(self) -> None:
        progress = self.trainer.progress
        if self.run and self._summaries:
            self.definition.store()
            progress.callbacks = self._callbacks.records()
            progress.log_position, progress.event_positions = self._summaries.positions()
            self.trainer.save(self.run.checkpoint(progress.step), self.identity)
            self._unpruned = progress.step
        # Each worker updates its own weights, and GPUs or unlike processors round differently.
        if self.kept and self.workers.differ(self.trainer.checksum):
            log.info("the workers' weights have drifted apart; all go on from the chief's")
            self.trainer.restore_variables(read_checkpoint(self.kept.checkpoint(progress.step)))

    def _prune(self) -> None:
        """Waits for a finite update after a save: only that shows the saved weights to be good."""
        progress, saved = self.trainer.progress, self._unpruned
        if not self.run or saved is None or progress.nonfinite:
            return
        steps, self._unpruned = self.run.checkpoint_steps(), None
        kept = {step for step in steps if step <= saved}  # Later ones are damaged.
        if pruning := Pruning.from_settings(self.settings):
            kept = pruning.kept(sorted(kept), progress, self.trainer.rates.history)
        for step in set(steps) - kept:
            self.run.checkpoint(step).unlink()

    def _divergence(self) -> str:
        progress = self.trainer.progress
        problem = f"step {progress.step}: stopped after {progress.nonfinite} non-finite updates"
        steps = self.run.checkpoint_steps() if self.run else []
        good = [step for step in steps if step < progress.step - progress.nonfinite]
        advice = f"{problem} in a row. Lower learning_rate, or clip gradients"
        if not self.run or not good:
            return advice
        path = self.run.checkpoint(good[-1])
        return f"{advice}; a new `model` can `load` the last good checkpoint, {path}"


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that receives SIGINT and SIGTERM. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Profiler:
    """Profiles the steps [first, last], or one step, into `folder`."""

    def __init__(self, steps: list[int] | int | None, folder: Path | None) -> None:
        first, last = steps if isinstance(steps, list) else (steps or 1, steps or 0)
        self._steps, self._folder, self._on = range(first, last + 1), folder, False

    @contextlib.contextmanager
    def step(self, number: int) -> Iterator[None]:
        """Wraps the update that makes `number` the count of updates done."""
        if number not in self._steps or self._folder is None:
            yield
            return
        if not self._on:
            tf.profiler.experimental.start(str(self._folder))
            self._on = True
        with tf.profiler.experimental.Trace("train", step_num=number, **ROOT_TRACE):
            yield
        if number == self._steps[-1]:
            self.close()

    def close(self) -> None:
        if self._on:
            self._on = False
            tf.profiler.experimental.stop()
            log.info("profile written to %s; TensorBoard needs `pip install xprof`", self._folder)
