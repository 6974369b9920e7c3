"""Tells the user how training goes: a bar on a terminal, lines in the log, and the summaries."""

import resource
import sys
import time

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.logs import log, progress_bar
from tfseq.core.structs import Metrics, Sums
from tfseq.training.callbacks import Callback, RunView
from tfseq.training.lines import format_duration, format_metrics, format_position, format_speed
from tfseq.training.trainer import Update

_SECONDS_BEFORE_PLAN = 10  # So long a stretch of updates is timed to say how long the run takes.
_TRAINING_LINE_VERBOSITY = 3  # A lower `log_verbosity` leaves the training lines out of the log.
_COMPILATIONS_VERBOSITY = 4  # From this one on, the log counts compilations.
_MAX_METRICS = 3  # So many fit in the line of an evaluation.
_BAR_FORMAT = "{percentage:3.0f}%|{bar}| step {n}/{total}{postfix}"


class Reporter(Callback):
    """Reports updates and evaluations to the log and to the run's summaries."""

    def __init__(self, run: RunView, settings: Settings) -> None:
        self._trainer = run.trainer
        self._summaries = run.summaries
        self._settings = settings
        self._target_unit = run.trainer.task.target_unit
        self._bar = progress_bar(total=run.last_step, initial=run.step, bar_format=_BAR_FORMAT)
        self._split_width = max(len(split) for split in ["train", *settings.held_out()])
        self._num_updates = 0  # This counts only those of this process, unlike the step.
        self._recent_updates: list[Update] = []  # These have come since the last training line.
        self._compilations = (0, 0)  # What `Trainer.compilations` gave when it was last logged.
        # The estimate of the time that is left rests on the speed since this step and time.
        self._start_step = run.step
        self._start_time = time.monotonic()
        self._has_shown_time_left = False

    def before_training(self, run: RunView) -> None:
        if run.step < run.last_step:
            log.info("training until step %d", run.last_step)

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

        self._advance_bar(metrics, update)
        if not self._has_shown_time_left:
            self._show_plan()
        if run.step % self._settings.log_interval == 0:
            self._report_training()

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        progress = self._trainer.progress
        if progress.sums:
            self._report_training()
        for split in metrics:
            self._log_evaluation(split, metrics[split], run.is_best)
            if self._summaries:
                self._summaries.scalars(split, run.step, metrics[split])
        if self._settings.log_verbosity >= _COMPILATIONS_VERBOSITY:
            self._log_compilations()

    def close(self) -> None:
        self._bar.close()

    def _advance_bar(self, metrics: Metrics, update: Update) -> None:
        parts = []
        if metrics:
            parts += format_metrics(metrics, self._trainer.task.logged_metrics[:1])
            parts.append(format_speed(metrics["count"] / update.seconds, self._target_unit))
        seconds_left = self._seconds_left()
        if seconds_left is not None:
            parts.append(f"{format_duration(seconds_left)} left")
        self._bar.set_postfix_str(", ".join(parts), refresh=False)
        self._bar.update()

    def _show_plan(self) -> None:
        """Says how long the run will take, as soon as enough updates have been timed."""
        seconds_timed = time.monotonic() - self._start_time
        seconds_left = self._seconds_left()
        if seconds_left is None or seconds_timed < _SECONDS_BEFORE_PLAN:
            return
        steps_left = self._trainer.last_step - self._trainer.progress.step
        duration = format_duration(seconds_left)
        log.info("the remaining %s steps will take about %s", f"{steps_left:,}", duration)
        self._has_shown_time_left = True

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
            input_seconds = sum(update.input_seconds for update in updates)
            metrics["input_seconds"] = input_seconds
            metrics["network_seconds"] = seconds - input_seconds

        if self._settings.log_verbosity >= _TRAINING_LINE_VERBOSITY:
            self._log_training(metrics, updates)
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

    def _log_training(self, metrics: Metrics, updates: list[Update]) -> None:
        parts = format_metrics(metrics, self._trainer.task.logged_metrics)
        if updates:
            parts.append(format_speed(metrics["tokens_per_second"], self._target_unit))
        seconds_left = self._seconds_left()
        if seconds_left is not None:
            parts.append(f"{format_duration(seconds_left)} left")
            self._has_shown_time_left = True
        if "skipped_updates" in metrics:
            parts.append(f"skipped_updates {metrics['skipped_updates']:.0f}")
        if updates and self._settings.log_batch_size:
            rows, steps = updates[-1].shape
            parts.append(f"batch {rows} x {steps}")
        if self._settings.tf_log_memory_usage:
            parts.append(f"peak memory {_peak_memory() / 1e9:.2f} GB")
        self._log_line("train", parts)

    def _log_evaluation(self, split: str, metrics: Metrics, is_best: bool) -> None:
        names = list(self._trainer.task.logged_metrics)
        selection_key, selection_metric = self._settings.selection()
        evaluations = self._trainer.progress.evaluations
        if selection_metric is None and evaluations:
            selection_metric = evaluations[-1]["metric"]  # The default can depend on the data.
        if selection_metric and selection_metric not in names:
            names = [*names[: _MAX_METRICS - 1], selection_metric]
        parts = format_metrics(metrics, names)
        if is_best and split == selection_key:
            parts.append("(best)")
        if "folds" in metrics:
            parts.append("(cross-validated)")
        self._log_line(split, parts)

    def _log_line(self, split: str, parts: list[str]) -> None:
        progress = self._trainer.progress
        position = format_position(progress.step, self._trainer.last_step, progress.epochs)
        log.info("%s", "  ".join([position, split.ljust(self._split_width), *parts]))

    def _log_compilations(self) -> None:
        compilations = self._trainer.compilations()
        if compilations != self._compilations:  # After the first steps, they should not grow.
            log.info("compilations so far: %d TensorFlow graphs, %d XLA programs", *compilations)
            self._compilations = compilations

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
