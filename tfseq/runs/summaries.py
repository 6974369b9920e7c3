"""Writes the same numbers to metrics.jsonl and to TensorBoard."""

import contextlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins.hparams import api as hparams

from tfseq.core.atomic import atomic_write, naming
from tfseq.core.errors import printable
from tfseq.runs.directory import EVENT_SUFFIX, RunDirectory, tensorflow_writes

Positions = Mapping[str, int]


class Summaries:
    """The records of a run. Each split is a TensorBoard run with the same tags, so they overlay.

    Training starts from `step`, which had the given `positions`. What lies beyond is removed.
    """

    def __init__(
        self, run: RunDirectory, step: int, log_position: int, event_positions: Positions | None
    ) -> None:
        self._run, self._writers = run, dict[str, Any]()
        self._file = open(run.metrics, "ab")  # noqa: SIM115
        self._file.truncate(min(log_position, self._file.tell()))
        self._file.seek(0, os.SEEK_END)
        # Files are cut, since not all of TensorBoard's loaders honour a restart marker.
        for name, path in self._run.event_files().items():
            size = (event_positions or {}).get(name)
            if not size:
                path.unlink()
            elif size < path.stat().st_size:
                os.truncate(path, size)

    def scalars(self, split: str, step: int, metrics: Mapping[str, float]) -> None:
        with naming(self._run.metrics):
            self._file.write(json.dumps(metrics_line(split, step, metrics)).encode() + b"\n")
            self._file.flush()
        with self._writing(split, step):
            for name, value in metrics.items():
                tf.summary.scalar(name, tf.constant(value, tf.float64))  # May pass float32's range.

    def text(self, split: str, step: int, title: str, text: str) -> None:
        with self._writing(split, step):
            tf.summary.text(title, literal_markdown(text))

    def image(self, split: str, step: int, title: str, picture: Any) -> None:
        """Takes uint8 [H, W, 3]."""
        with self._writing(split, step):
            tf.summary.image(title, picture[None])

    def comparison(self, step: int, settings: Mapping[str, Any], best: Mapping[str, float]) -> None:
        """Gives the HParams page a row. Nested settings get the dotted keys of `--set`."""
        with self._writing("best", step):
            hparams.hparams(dict(_flattened(settings)), trial_id=str(self._run.path))
            for name, value in best.items():
                tf.summary.scalar(f"best/{name}", tf.constant(value, tf.float64))

    def embeddings(self, embeddings: Mapping[str, Any]) -> None:
        """Replaces what the projector shows; see `write_projector`."""
        write_projector(self._run.tensorboard / "train", embeddings)

    def positions(self) -> tuple[int, dict[str, int]]:
        """Returns the length of metrics.jsonl, which it puts on disk, and of each event file."""
        with naming(self._run.metrics):
            os.fsync(self._file.fileno())
        sizes = {name: path.stat().st_size for name, path in self._run.event_files().items()}
        return self._file.tell(), sizes

    def close(self) -> None:
        for file in (self._file, *self._writers.values()):
            with contextlib.suppress(OSError, tf.errors.OpError):  # The write has reported it.
                file.close()

    @contextlib.contextmanager
    def _writing(self, split: str, step: int) -> Iterator[None]:
        folder = self._run.tensorboard / split
        with tensorflow_writes(folder):
            if split not in self._writers:
                self._writers[split] = tf.summary.create_file_writer(
                    str(folder), max_queue=1000, filename_suffix=EVENT_SUFFIX
                )
            with self._writers[split].as_default(step):  # Its end flushes the writer.
                yield


def _flattened(settings: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{path}{key}.")
        elif value is not None:
            text = json.dumps(value) if isinstance(value, list) else value
            yield printable(f"{path}{key}"), printable(text) if isinstance(text, str) else text


def metrics_line(split: str, step: int, metrics: Mapping[str, float]) -> dict[str, Any]:
    """Returns an object of metrics.jsonl. JSON has no NaN, so that becomes null."""
    finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
    return {"step": step, "split": split, **finite}


def literal_markdown(text: str) -> str:
    """Returns Markdown that shows `text` as it is: an indented block, where nothing is markup."""
    visible = re.sub(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]", lambda m: ascii(m[0])[1:-1], text)
    return "\n".join(f"    {line}" for line in visible.split("\n"))


MAX_POINTS = 5000


def write_projector(folder: Path, embeddings: Mapping[str, Any]) -> None:
    """`embeddings` maps a layer's name to its symbols and their vectors [N, D]."""
    folder.mkdir(parents=True, exist_ok=True)
    entries = []
    for number, (name, (symbols, vectors)) in enumerate(embeddings.items()):
        paths = f"vectors-{number}.tsv", f"symbols-{number}.tsv"
        with atomic_write(folder / paths[0]) as file:
            np.savetxt(file, vectors, "%.4g", "\t")
        with atomic_write(folder / paths[1]) as file:
            file.write("".join(f"{_visible(symbol)}\n" for symbol in symbols).encode())
        fields = zip(("tensor_name", "tensor_path", "metadata_path"), (name, *paths), strict=True)
        text = " ".join(f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in fields)
        entries.append(f"embeddings {{ {text} }}\n")
    with atomic_write(folder / "projector_config.pbtxt") as file:
        file.write("".join(entries).encode())


def _visible(symbol: bytes) -> str:
    """The projector skips blank lines, and splits at tabs."""
    text = symbol.decode(errors="backslashreplace")
    return text if text.isprintable() and text.strip() else ascii(text)
