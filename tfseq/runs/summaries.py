"""Writes the same numbers to metrics.jsonl and to TensorBoard."""

import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter

from tfseq.atomic import atomic_write
from tfseq.runs.directory import RunDirectory
from tfseq.runs.projector import write_projector

_SUFFIX = ".tfseq"


class Summaries:
    """The records of a run. Each split is a TensorBoard run with the same tags, so they overlay.

    Args:
        run: Where to write.
        step: The step that training starts from; anything recorded later is removed.
        position: The `position` at that step.
    """

    def __init__(self, run: RunDirectory, step: int, position: int) -> None:
        self._run, self._writers = run, dict[str, Any]()
        self._file = open(run.metrics, "ab")  # noqa: SIM115
        self._file.truncate(min(position, self._file.tell()))
        self._file.seek(0, os.SEEK_END)
        for path in run.tensorboard.glob(f"*/events.out.tfevents.*{_SUFFIX}"):
            _drop_later_events(path, step)

    def scalars(self, split: str, step: int, metrics: Mapping[str, float]) -> None:
        self._file.write(json.dumps(metrics_line(split, step, metrics)).encode() + b"\n")
        self._file.flush()
        with self._writer(split).as_default(step):
            for name, value in metrics.items():
                tf.summary.scalar(name, tf.constant(value, tf.float64))  # May pass float32's range.

    def text(self, split: str, step: int, title: str, text: str) -> None:
        with self._writer(split).as_default(step):
            tf.summary.text(title, literal_markdown(text))

    def image(self, split: str, step: int, title: str, picture: Any) -> None:
        """Takes uint8 [H, W, 3]."""
        with self._writer(split).as_default(step):
            tf.summary.image(title, picture[None])

    def embeddings(self, embeddings: Mapping[str, Any]) -> None:
        """Replaces what the projector shows; see `write_projector`."""
        write_projector(self._run.tensorboard / "train", embeddings)

    def position(self) -> int:
        """Puts everything on disk, and returns the length of metrics.jsonl."""
        os.fsync(self._file.fileno())
        for writer in self._writers.values():
            writer.flush()
        return self._file.tell()

    def close(self) -> None:
        self._file.close()
        for writer in self._writers.values():
            writer.close()

    def _writer(self, split: str) -> Any:
        if split not in self._writers:
            folder = str(self._run.tensorboard / split)
            writer = tf.summary.create_file_writer(folder, max_queue=0, filename_suffix=_SUFFIX)
            self._writers[split] = writer
        return self._writers[split]


def metrics_line(split: str, step: int, metrics: Mapping[str, float]) -> dict[str, Any]:
    """Returns an object of metrics.jsonl. JSON has no NaN, so that becomes null."""
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    return {"step": step, "split": split, **finite}


def literal_markdown(text: str) -> str:
    """Returns Markdown that shows `text` as it is: an indented block, where nothing is markup."""
    visible = re.sub(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)
    return "\n".join(f"    {line}" for line in visible.split("\n"))


def _drop_later_events(path: Path, step: int) -> None:
    """Rewrites the file: not all of TensorBoard's loaders honour a restart marker."""
    if step == 0:
        path.unlink()
        return
    whole = sum(len(data) + 16 for data in _records(path)) == path.stat().st_size
    if whole and all(Event.FromString(data).step <= step for data in _records(path)):
        return
    with atomic_write(path) as file:
        writer = RecordWriter(file)
        for data in _records(path):
            if Event.FromString(data).step > step:
                break
            writer.write(data)


def _records(path: Path) -> Iterator[bytes]:
    """Yields a TFRecord file's records, up to any damage at its end."""
    try:
        yield from tf.data.TFRecordDataset(str(path)).as_numpy_iterator()
    except tf.errors.DataLossError:
        return
