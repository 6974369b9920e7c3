"""Tells the user how training goes: a bar on a terminal, lines in the log, and the summaries."""

import resource
import sys
import time

import tensorflow as tf
from tqdm import tqdm

from tfseq.config.settings import Settings
from tfseq.core.logs import log, progress_bar
from tfseq.core.structs import Metrics, Sums
from tfseq.training.callbacks import Callback, RunView
from tfseq.training.trainer import Update

_SECONDS_BEFORE_PLAN = 10  # So long a stretch of updates is timed to say how long the run takes.
_TRAINING_LINE_VERBOSITY = 3  # A lower `log_verbosity` leaves the training lines out of the log.


def format_metrics(metrics: Metrics) -> str:
    """Returns "name value" pairs on one line."""
    pairs = []
    for name, value in metrics.items():
        if isinstance(value, int):
            pairs.append(f"{name} {value:,}")
        else:
            pairs.append(f"{name} {value:.5g}")
    return "  ".join(pairs)


class Reporter(Callback):
    """Reports updates and evaluations to the log and to the run's summaries."""

    def __init__(self, run: RunView, settings: Settings) -> None:
        self._trainer = run.trainer
        self._summaries = run.summaries
        self._settings = settings
        self._bar = progress_bar(
            total=run.last_step,
            initial=run.step,
            unit="step",
            dynamic_ncols=True,
            smoothing=0.05,
        )
        self._num_updates = 0  # This counts only those of this process, unlike the step.
        self._recent_updates: list[Update] = []  # These have come since the last training line.
        self._compilations = (0, 0)  # What `Trainer.compilations` gave when it was last logged.
        # The estimate of the time that is left rests on the speed since this step and time.
        self._start_step = run.step
        self._start_time = time.monotonic()
        self._has_shown_plan = False

    def after_update(self, run: RunView, metrics: Metrics) -> None:
        update = self._trainer.latest
        # The first update's time is mostly tracing, which would distort every estimate.
        self._num_updates += 1
        if self._num_updates == 1:
            self._start_step = run.step
            self._start_time = time.monotonic()
        elif self._num_updates == 2:
            self._recent_updates.clear()
        self._recent_updates.append(update)

        if metrics:
            speed = f"{metrics['count'] / update.seconds:,.0f} tokens/s"
            self._bar.set_postfix_str(f"loss {metrics['score']:.3f}, {speed}", refresh=False)
        self._bar.update()
        if not self._has_shown_plan:
            self._show_plan()
        if run.step % self._settings.log_interval == 0:
            self._report_training()

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        progress = self._trainer.progress
        if progress.sums:
            self._report_training()
        selection_key, _ = self._settings.selection()
        for split in metrics:
            line = f"{self._position()}  {split}  {format_metrics(metrics[split])}"
            if run.is_best and split == selection_key:
                line += "  (best so far)"
            log.info("%s", line)
            if self._summaries:
                self._summaries.scalars(split, run.step, metrics[split])

        compilations = self._trainer.compilations()
        if compilations != self._compilations:  # After the first steps, they should not grow.
            log.info("compilations so far: %d TensorFlow graphs, %d XLA programs", *compilations)
            self._compilations = compilations

    def close(self) -> None:
        self._bar.close()

    def _show_plan(self) -> None:
        """Says how long the run will take, as soon as enough updates have been timed."""
        seconds_timed = time.monotonic() - self._start_time
        seconds_left = self._seconds_left()
        if seconds_left is None or seconds_timed < _SECONDS_BEFORE_PLAN:
            return
        steps_left = self._trainer.last_step - self._trainer.progress.step
        duration = tqdm.format_interval(seconds_left)
        log.info("the remaining %s steps will take about %s", f"{steps_left:,}", duration)
        self._has_shown_plan = True

    def _report_training(self) -> None:
        """Reports the updates since the last training line, and starts the sums of the next."""
        progress = self._trainer.progress
        updates = self._recent_updates
        metrics = self._training_metrics(progress.sums)
        progress.sums = {}
        self._recent_updates = []
        if updates:  # Just after a resume, there may be sums but no updates of this process.
            tokens = sum(update.sums.get("count", 0) for update in updates)
            seconds = sum(update.seconds for update in updates)
            metrics["learning_rate"] = updates[-1].rate
            metrics["tokens_per_second"] = tokens / seconds

        if self._settings.log_verbosity >= _TRAINING_LINE_VERBOSITY:
            shown = {name: value for name, value in metrics.items() if name != "count"}
            parts = [self._position(), "train", format_metrics(shown), *self._remarks(updates)]
            log.info("%s", "  ".join(parts))
        if self._summaries:
            self._summaries.scalars("train", progress.step, metrics)

    def _training_metrics(self, sums: Sums) -> Metrics:
        """Forms the metrics from the `sums` of some updates, which `Trainer.update` has made."""
        settings = self._settings
        metrics: Metrics = {}
        if "updates" in sums:  # Otherwise all of them were skipped.
            num_updates = sums["updates"]
            metrics = self._trainer.task.summarize(sums)
            metrics["gradient_norm"] = sums["gradient_norm"] / num_updates
            clips_gradients = (
                settings.gradient_clip
                or settings.gradient_clip_norm
                or settings.gradient_clip_global_norm
            )
            if clips_gradients and "clipped" in sums:
                metrics["clipped_updates"] = sums["clipped"] / num_updates
            if sums.get("exchanged"):
                metrics["bytes_exchanged"] = round(sums["exchanged"] / num_updates)
        if "skipped" in sums:
            metrics["skipped_updates"] = sums["skipped"]
        # A recurrent cell may clamp the errors, which are the gradients that flow back through it.
        # For each such layer, the sums count the values "seen" and those "clamped".
        for name, num_errors in sums.items():
            if name.startswith("seen/") and num_errors:
                layer = name.removeprefix("seen/")
                metrics[f"clipped_errors/{layer}"] = sums[f"clamped/{layer}"] / num_errors
        return metrics

    def _remarks(self, updates: list[Update]) -> list[str]:
        """Returns what a training line says after its metrics."""
        remarks = []
        if updates:
            input_seconds = sum(update.input_seconds for update in updates)
            network_seconds = sum(update.seconds for update in updates) - input_seconds
            times = f"input {input_seconds:.2f} s, network {network_seconds:.2f} s"
            seconds_left = self._seconds_left()
            if seconds_left is not None:
                times += f"; {tqdm.format_interval(seconds_left)} left"
            remarks.append(f"({times})")
        if updates and self._settings.log_batch_size:
            rows, steps = updates[-1].shape
            remarks.append(f"batch {rows} x {steps}")
        if self._settings.tf_log_memory_usage:
            remarks.append(f"peak memory {_peak_memory() / 1e9:.2f} GB")
        return remarks

    def _position(self) -> str:
        progress = self._trainer.progress
        return f"step {progress.step}/{self._trainer.last_step}  epoch {progress.epochs:.2f}"

    def _seconds_left(self) -> float | None:
        """Returns None at the end of the run, and before any step has been timed."""
        step = self._trainer.progress.step
        steps_timed = step - self._start_step
        steps_left = self._trainer.last_step - step
        if steps_timed == 0 or steps_left == 0:
            return None
        seconds_per_step = (time.monotonic() - self._start_time) / steps_timed
        return seconds_per_step * steps_left


def _peak_memory() -> int:
    """Returns the most bytes in use so far, on the first GPU or else in this process."""
    if tf.config.list_logical_devices("GPU"):
        return tf.config.experimental.get_memory_info("GPU:0")["peak"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "darwin":
        return peak
    return peak * 1024  # Linux counts kilobytes.
