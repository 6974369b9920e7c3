"""Writes metrics to metrics.jsonl and to TensorBoard, and all else that TensorBoard shows."""

import contextlib
import json
import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.histogram import metadata as histogram_metadata
from tensorboard.plugins.hparams import api as hparams

from tfseq.core.atomic import naming
from tfseq.core.errors import printable
from tfseq.runs.directory import EVENT_SUFFIX, RunDirectory, tensorflow_writes
from tfseq.runs.projector import Embedding, write_projector

# TensorBoard groups charts by their tags' first parts, sorts the groups, and opens the first two.
MAIN = "1_main"
UPDATE_RATIO = "2_update_ratio"
GATES = "3_gates"
WEIGHTS = "4_weights"
GRADIENTS = "5_gradients"

# These describe the data, not the training, so they get no charts.
UNCHARTED = ("count", "overlap", "folds")

_NUM_BUCKETS = 40
_MAX_QUEUED_EVENTS = 1000  # One call's events should fit, so that they are flushed together.
# These are the control characters but for tab and line feed, and the surrogates.
_UNPRINTABLE = r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]"


class Summaries:
    """Appends to the metrics.jsonl and to the TensorBoard files of a run.

    Each split, such as "train" or "dev", is a TensorBoard run of its own. They have the same tags,
    so their curves share a chart.

    A resumed run repeats the steps after its checkpoint. So the files are first cut back to the
    lengths that `positions` returned for that checkpoint.

    Args:
        log_position: The length of metrics.jsonl in bytes, which is 0 for a new run.
        event_positions: The length of each event file, by name. Other event files are deleted.
        has_tensorboard: If it is False, `scalars` writes only metrics.jsonl, and the callers leave
            out what only TensorBoard would show.
        main_metrics: These metrics also get a chart in the group that opens TensorBoard's page.
    """

    def __init__(
        self,
        run: RunDirectory,
        log_position: int,
        event_positions: Mapping[str, int] | None,
        has_tensorboard: bool = True,
        main_metrics: Collection[str] = (),
    ) -> None:
        self.has_tensorboard = has_tensorboard
        self._main_metrics = main_metrics
        self._run = run
        self._writers: dict[str, Any] = {}  # Each split gets one when it first writes.
        self._metrics_file = open(run.metrics, "ab")  # noqa: SIM115
        length = self._metrics_file.tell()
        self._metrics_file.truncate(min(log_position, length))
        self._metrics_file.seek(0, os.SEEK_END)
        _cut_event_files(run, event_positions or {})

    def scalars(self, split: str, step: int, metrics: Mapping[str, float]) -> None:
        """Adds a line to metrics.jsonl, and a point to each metric's curve."""
        line = json.dumps(metrics_line(split, step, metrics)) + "\n"
        with naming(self._run.metrics):
            self._metrics_file.write(line.encode())
            self._metrics_file.flush()
        if not self.has_tensorboard:
            return
        with self._writing(split, step):
            for name, value in metrics.items():
                if name not in UNCHARTED:
                    _write_scalar(name, value)
                if name in self._main_metrics:
                    _write_scalar(f"{MAIN}/{name}", value)

    def curves(self, group: str, step: int, values: Mapping[str, float]) -> None:
        """Adds a point to each of these curves of training, which only TensorBoard has."""
        with self._writing("train", step):
            for name, value in values.items():
                _write_scalar(f"{group}/{name}", value)

    def histograms(self, group: str, step: int, samples: Mapping[str, np.ndarray]) -> None:
        """Shows how the finite values of each sample are spread."""
        with self._writing("train", step):
            for name, values in samples.items():
                _write_histogram(f"{group}/{name}", values[np.isfinite(values)])

    def graph(self, graph: tf.compat.v1.GraphDef) -> None:
        """Gives TensorBoard's Graphs page its picture."""
        with self._writing("train", 0):
            tf.summary.graph(graph)

    def text(self, split: str, step: int, title: str, text: str) -> None:
        """Shows plain text in TensorBoard."""
        with self._writing(split, step):
            tf.summary.text(title, literal_markdown(text))

    def image(self, split: str, step: int, title: str, picture: np.ndarray) -> None:
        """Shows a picture in TensorBoard, which is uint8 [H, W, 3]."""
        with self._writing(split, step):
            tf.summary.image(title, picture[None])

    def comparison(self, step: int, settings: Mapping[str, Any], best: Mapping[str, float]) -> None:
        """Gives TensorBoard's HParams page this run's row: its settings and its `best` metrics.

        Each of the `settings` is a number, a Boolean or a string.
        """
        with self._writing("best", step):
            hparams.hparams(dict(settings), trial_id=str(self._run.path))
            for name, value in best.items():
                _write_scalar(f"best/{name}", value)

    def embeddings(self, embeddings: Mapping[str, Embedding]) -> None:
        """Replaces what TensorBoard's projector shows with these, by their layers' names."""
        write_projector(self._run.tensorboard / "train", embeddings)

    def positions(self) -> tuple[int, dict[str, int]]:
        """Puts metrics.jsonl on disk, and returns its length and that of each event file."""
        with naming(self._run.metrics):
            os.fsync(self._metrics_file.fileno())
        event_files = self._run.event_files()
        event_positions = {name: path.stat().st_size for name, path in event_files.items()}
        return self._metrics_file.tell(), event_positions

    def close(self) -> None:
        for file in (self._metrics_file, *self._writers.values()):
            # Closing fails only after a failed write, which has raised its own error.
            with contextlib.suppress(OSError, tf.errors.OpError):
                file.close()

    @contextlib.contextmanager
    def _writing(self, split: str, step: int) -> Iterator[None]:
        """Sends the block's calls of tf.summary to this split and step, and then flushes them."""
        folder = self._run.tensorboard / split
        with tensorflow_writes(folder):
            if split not in self._writers:
                self._writers[split] = tf.summary.create_file_writer(
                    str(folder), max_queue=_MAX_QUEUED_EVENTS, filename_suffix=EVENT_SUFFIX
                )
            with self._writers[split].as_default(step):
                yield


def metrics_line(split: str, step: int, metrics: Mapping[str, float]) -> dict[str, Any]:
    """Returns an object of metrics.jsonl. JSON has no NaN or infinity, so those become null."""
    line: dict[str, Any] = {"step": step, "split": split}
    for name, value in metrics.items():
        line[name] = value if math.isfinite(value) else None
    return line


def literal_markdown(text: str) -> str:
    """Returns Markdown that shows `text` as it is: an indented block, where nothing is markup."""
    visible = re.sub(_UNPRINTABLE, lambda match: printable(match[0]), text)
    return "\n".join(f"    {line}" for line in visible.split("\n"))


def _cut_event_files(run: RunDirectory, lengths: Mapping[str, int]) -> None:
    """Cuts each event file back to its length in `lengths`, and deletes those without one.

    TensorBoard has a marker for restarts, but not all of its loaders honour that.
    """
    for name, path in run.event_files().items():
        length = lengths.get(name, 0)
        if length == 0:
            path.unlink()
        elif length < path.stat().st_size:
            os.truncate(path, length)


def _write_scalar(name: str, value: float) -> None:
    tf.summary.scalar(name, tf.constant(value, tf.float64))  # It may be too large for float32.


def _write_histogram(name: str, values: np.ndarray) -> None:
    """Counts with NumPy, which is many times as fast as `tf.summary.histogram` outside a graph."""
    if values.size == 0:
        return
    edges = np.linspace(float(values.min()), float(values.max()), _NUM_BUCKETS + 1)
    counts, _ = np.histogram(values, edges)
    buckets = np.stack([edges[:-1], edges[1:], counts], axis=1)
    metadata = histogram_metadata.create_summary_metadata(display_name=None, description=None)
    tf.summary.write(name, buckets, metadata=metadata)
