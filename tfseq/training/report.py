"""Tells the user how training goes: a bar on a terminal, and plain lines in any log."""

import contextlib
import json
import resource
import sys
import time
from typing import Any

import tensorflow as tf
from tqdm import tqdm

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.core.rows import copies_of, read_rows
from tfseq.core.structs import Metrics
from tfseq.runs.summaries import MAX_POINTS
from tfseq.training.callbacks import Callback, RunView
from tfseq.training.trainer import Update

_REPORT_LINES = 201  # Of each part. `tfseq-eval --report` writes all.


def format_metrics(metrics: Metrics) -> str:
    """Returns "name value" pairs on one line."""
    forms = {name: "," if isinstance(value, int) else ".5g" for name, value in metrics.items()}
    return "  ".join(f"{name} {value:{forms[name]}}" for name, value in metrics.items())


def _peak_memory() -> int:
    """Returns bytes: of the first GPU if there is one, else of the process."""
    if tf.config.list_logical_devices("GPU"):
        return tf.config.experimental.get_memory_info("GPU:0")["peak"]
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


class Reporter(Callback):
    """Reports updates and evaluations to the log and to the run's summaries."""

    def __init__(self, run: RunView, settings: Settings) -> None:
        trainer = self._trainer = run.trainer
        self._summaries, self._settings = run.summaries, settings
        self._since = (run.step, time.monotonic())
        look = dict[str, Any](disable=None, leave=False, dynamic_ncols=True, smoothing=0.05)
        self._bar = tqdm(total=trainer.last_step, initial=run.step, unit="step", **look)
        self._recent: list[Update] = []
        self._updates, self._compilations = 0, (0, 0)

    def show_settings(self, run: RunView) -> None:
        if self._summaries:
            given = {k: v for k, v in self._settings.values().items() if v is not None}
            text = json.dumps(given, indent=2, ensure_ascii=False)
            self._summaries.text("train", run.step, "config", text)

    def after_update(self, run: RunView, metrics: Metrics) -> None:
        update = self._trainer.latest
        # The first update's time is mostly tracing, which would distort every estimate.
        self._updates += 1
        if self._updates == 1:
            self._since = (self._trainer.progress.step, time.monotonic())
        elif self._updates == 2:
            self._recent.clear()
        self._recent.append(update)
        if metrics:
            speed = f"{metrics['count'] / update.seconds:,.0f} tokens/s"
            self._bar.set_postfix_str(f"loss {metrics['score']:.3f}, {speed}", refresh=False)
        self._bar.update()
        if run.step % self._settings.log_interval == 0:
            self._training_line()

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        if self._trainer.progress.sums:
            self._training_line()
        for split, scorer in run.scorers.items():
            best = "  (best so far)" * (run.is_best and split == self._settings.selection()[0])
            log.info("%s  %s  %s%s", self._where(), split, format_metrics(metrics[split]), best)
            if self._summaries:
                self._summaries.scalars(split, run.step, metrics[split])
                if report := scorer.report():
                    parts = (part.splitlines()[:_REPORT_LINES] for part in report.split("\n\n"))
                    text = "\n\n".join(map("\n".join, parts))
                    self._summaries.text(split, run.step, "report", text)
                for title, picture in scorer.pictures().items():
                    self._summaries.image(split, run.step, title, picture)
        if self._summaries and (run.is_best or not self._trainer.progress.best_steps):
            flat = {f"{k}/{name}": x for k, own in metrics.items() for name, x in own.items()}
            self._summaries.comparison(run.step, self._settings.values(), flat)
        # After the first steps, the counts should not grow.
        if (counts := self._trainer.compilations()) != self._compilations:
            log.info("compilations so far: %d TensorFlow graphs, %d XLA programs", *counts)
            self._compilations = counts

    def _training_line(self) -> None:
        """Reports the updates since the last line."""
        progress, recent = self._trainer.progress, self._recent
        sums, progress.sums, self._recent = progress.sums, {}, []
        metrics: Metrics = {}
        if "updates" in sums:
            metrics = self._trainer.task.summarize(sums)
            metrics["gradient_norm"] = sums["gradient_norm"] / sums["updates"]
        settings = self._settings
        clips = settings.gradient_clip or settings.gradient_clip_norm
        if "clipped" in sums and (clips or settings.gradient_clip_global_norm):
            metrics["clipped_updates"] = sums["clipped"] / sums["updates"]
        if sums.get("exchanged"):
            metrics["bytes_exchanged"] = round(sums["exchanged"] / sums["updates"])
        if "skipped" in sums:
            metrics["skipped_updates"] = sums["skipped"]
        for name, seen in sums.items():
            if name.startswith("seen/") and seen:
                layer = name.removeprefix("seen/")
                metrics[f"clipped_errors/{layer}"] = sums[f"clamped/{layer}"] / seen
        tail = ""
        if recent:
            seconds, waited = (sum(u.seconds for u in recent), sum(u.input_seconds for u in recent))
            metrics["learning_rate"] = recent[-1].rate
            metrics["tokens_per_second"] = sum(u.sums.get("count", 0) for u in recent) / seconds
            tail = f"  (input {waited:.2f} s, network {seconds - waited:.2f} s{self._time_left()})"
        shown = {name: value for name, value in metrics.items() if name != "count"}
        if recent and self._settings.log_batch_size:
            tail += "  batch {} x {}".format(*recent[-1].shape)
        if self._settings.tf_log_memory_usage:
            tail += f"  peak memory {_peak_memory() / 1e9:.2f} GB"
        if self._settings.log_verbosity > 2:
            log.info("%s  train  %s%s", self._where(), format_metrics(shown), tail)
        if self._summaries:
            self._summaries.scalars("train", progress.step, metrics)

    def close(self) -> None:
        self._bar.close()

    def _where(self) -> str:
        progress = self._trainer.progress
        return f"step {progress.step}/{self._trainer.last_step}  epoch {progress.epochs:.2f}"

    def _time_left(self) -> str:
        step, (first, began) = self._trainer.progress.step, self._since
        if step in (first, self._trainer.last_step):
            return ""
        left = (time.monotonic() - began) / (step - first) * (self._trainer.last_step - step)
        return f"; {tqdm.format_interval(left)} left"


class Samples(Callback):
    """After each evaluation, writes the task's samples, and the best model's embeddings."""

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        if not run.summaries:
            return
        task, found = run.trainer.task, {}
        with contextlib.suppress(ConfigError):  # The task has warned that it cannot sample.
            for title, text in task.samples().items():
                run.summaries.text("train", run.step, title, text)
        if run.is_best or not run.trainer.progress.best_steps:
            for node, key, table in task.network.embeddings():
                if key in task.vocabularies and task.vocabularies[key].symbols:
                    # Its first rows are the most frequent words.
                    symbols = task.vocabularies[key].symbols[:MAX_POINTS]
                    rows = read_rows(copies_of(table)[0], tf.range(len(symbols)))
                    found[node.name] = symbols, rows.numpy()
            run.summaries.embeddings(found)
