"""Tells the user how training goes: a bar on a terminal, and plain lines in any log."""

import logging
import resource
import sys
import time

import tensorflow as tf
from tqdm import tqdm

from tfseq.config.settings import Settings
from tfseq.rows import copies_of, read_rows
from tfseq.runs.summaries import MAX_POINTS, Summaries
from tfseq.tasks.base import Metrics, Scorer
from tfseq.training.trainer import Trainer, Update

log = logging.getLogger(__name__)

_REPORT_LINES = 201  # `tfseq-eval --report` writes all.


def format_metrics(metrics: Metrics) -> str:
    """Returns "name value" pairs on one line."""
    return "  ".join(
        f"{name} {value:,}" if isinstance(value, int) else f"{name} {value:.5g}"
        for name, value in metrics.items()
    )


def _peak_memory() -> int:
    """Returns bytes: of the first GPU if there is one, else of the process."""
    if tf.config.list_logical_devices("GPU"):
        return tf.config.experimental.get_memory_info("GPU:0")["peak"]
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )


class Reporter:
    """Reports updates and evaluations to the log and to `summaries`."""

    def __init__(self, trainer: Trainer, summaries: Summaries | None, settings: Settings) -> None:
        self._trainer, self._summaries, self._settings = trainer, summaries, settings
        self._since = (trainer.progress.step, time.monotonic())
        self._bar = tqdm(
            total=trainer.last_step,
            initial=trainer.progress.step,
            unit="step",
            disable=None,
            leave=False,
            dynamic_ncols=True,
            smoothing=0.05,
        )
        self._recent: list[Update] = []
        self._updates, self._compilations = 0, (0, 0)

    def updated(self, update: Update) -> None:
        """Moves the bar."""
        # The first update's time is mostly tracing, which would distort every estimate.
        self._updates += 1
        if self._updates == 1:
            self._since = (self._trainer.progress.step, time.monotonic())
        elif self._updates == 2:
            self._recent.clear()
        self._recent.append(update)
        if "count" in update.sums:
            loss = update.sums["loss"] / max(1, update.sums["count"])
            speed = update.sums["count"] / update.seconds
            self._bar.set_postfix_str(f"loss {loss:.3f}, {speed:,.0f} tokens/s", refresh=False)
        self._bar.update()

    def training_line(self) -> None:
        """Reports the updates since the last line."""
        progress, recent = self._trainer.progress, self._recent
        sums, progress.sums, self._recent = progress.sums, {}, []
        metrics: Metrics = {}
        if "updates" in sums:
            metrics = self._trainer.task.summarize(sums)
            metrics["gradient_norm"] = sums["gradient_norm"] / sums["updates"]
        settings = self._settings
        clips = (
            settings.gradient_clip,
            settings.gradient_clip_norm,
            settings.gradient_clip_global_norm,
        )
        if "clipped" in sums and any(clips):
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

    def evaluated(self, split: str, metrics: Metrics, scorer: Scorer, best: bool) -> None:
        mark = "  (best so far)" if best else ""
        log.info("%s  %s  %s%s", self._where(), split, format_metrics(metrics), mark)
        if self._summaries:
            step = self._trainer.progress.step
            self._summaries.scalars(split, step, metrics)
            if lines := scorer.report().splitlines():
                self._summaries.text(split, step, "report", "\n".join(lines[:_REPORT_LINES]))
            for title, picture in scorer.pictures().items():
                self._summaries.image(split, step, title, picture)

    def embeddings(self) -> None:
        """Shows the first rows of each table, which are the most frequent words."""
        if not self._summaries:
            return
        task, found = self._trainer.task, {}
        for node, key, table in task.network.embeddings():
            symbols = task.vocabularies[key].symbols[:MAX_POINTS]
            found[node.name] = (
                symbols,
                read_rows(copies_of(table)[0], tf.range(len(symbols))).numpy(),
            )
        self._summaries.embeddings(found)

    def samples(self) -> None:
        if self._summaries:
            for title, text in self._trainer.task.samples().items():
                self._summaries.text("train", self._trainer.progress.step, title, text)

    def compilations(self) -> None:
        """Logs the counts when they have grown, which after the first steps they should not."""
        if (counts := self._trainer.compilations()) != self._compilations:
            log.info("compilations so far: %d TensorFlow graphs, %d XLA programs", *counts)
            self._compilations = counts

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
