"""The layout of a run directory. docs/runs.md describes the format."""

import contextlib
import errno
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.atomic import PARTIAL, atomic_write
from tfseq.core.errors import ConfigError, DataError
from tfseq.core.locks import take_lock
from tfseq.runs.privacy import withheld_rights, withhold
from tfseq.runs.trained_on import TrainedOn
from tfseq.vocab.base import Vocabularies, Vocabulary

_CAUSES = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO)

FORMAT_VERSION = 1

_CHECKPOINT = re.compile(r"step-(\d+)\.npz")
_OWN_NAMES = (
    "config.json task.json vocabularies.json trained_on.npz metrics.jsonl train.log "
    "checkpoints tensorboard"
).split()


def check_format(version: object, path: Path) -> None:
    """Refuses files from a later release."""
    if version != FORMAT_VERSION:
        problem = f"has format version {version}, and this tfseq reads {FORMAT_VERSION}"
        raise DataError(path, f"{problem}; upgrade tfseq")


class RunDirectory:
    """Everything in it is named relative to `path`, so the folder can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.metrics = self.path / "metrics.jsonl"
        self.log = self.path / "train.log"
        self.tensorboard = self.path / "tensorboard"
        self._marker = self.path / "tfseq.json"
        self._trained_on = self.path / "trained_on.npz"
        self._withheld = 0  # The mode bits that no file of the run may have.

    def exists(self) -> bool:
        """Whether tfseq has started a run here."""
        if not self._marker.is_file():
            return False
        check_format(self._read(self._marker).get("format_version"), self.path)
        return True

    @contextlib.contextmanager
    def claim(self, data: Iterable[Path] = ()) -> Iterator[None]:
        """Creates the run, and keeps other trainers out. The lock dies with the process.

        The run quotes the files of its `data`, so it becomes no more readable than those.
        """
        if not self.exists():
            for name in _OWN_NAMES:
                if (self.path / name).exists():
                    problem = f"{self.path} holds a {name} that tfseq did not write"
                    raise ConfigError("model", f"{problem}; choose another folder")
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = open(self.path / ".lock", "a")  # noqa: SIM115
        except OSError as error:
            problem = f"cannot write to {self.path}: {error.strerror}; choose another folder"
            raise ConfigError("model", problem) from None
        with lock:
            try:
                take_lock(lock, self.path, wait=False)
            except BlockingIOError:
                problem = f"another process is training in {self.path}; wait, or choose another"
                raise ConfigError("model", problem) from None
            self._write(self._marker, {"format_version": FORMAT_VERSION})
            self._make_private(withheld_rights(data, self.path))
            for leftover in self.path.rglob(f".*{PARTIAL}"):
                if leftover.is_file():
                    leftover.unlink()
            yield

    def _make_private(self, withheld: int) -> None:
        """Makes the run's folders and logs, and takes the `withheld` rights from its parts."""
        self._withheld = withheld
        for folder in (self.path / "checkpoints", self.tensorboard):
            folder.mkdir(0o777 & ~withheld, exist_ok=True)
        for file in (self.metrics, self.log):
            file.touch(0o666 & ~withheld)
        has_other_files = False
        for path in self.path.iterdir():
            if path.name in _OWN_NAMES or path == self._marker:
                withhold(path, withheld)
            elif path.name != ".lock":
                has_other_files = True
        if not has_other_files and self.path.stat().st_uid == os.geteuid():
            withhold(self.path, withheld)

    def write_trained_on(self, trained_on: TrainedOn) -> None:
        with atomic_write(self._trained_on, 0o666 & ~self._withheld) as file:
            trained_on.write(file)

    def read_trained_on(self) -> TrainedOn | None:
        """Returns None for a run that has no such record."""
        return TrainedOn.read(self._trained_on) if self._trained_on.exists() else None

    def write_settings(self, settings: Settings) -> None:
        self._write(self.path / "config.json", settings.values(), indent=2)

    def has_settings(self) -> bool:
        return (self.path / "config.json").exists()

    def read_settings(self) -> dict[str, Any]:
        return self._read(self.path / "config.json")

    def has_moved_with(self, stored_path: str, path: str) -> bool:
        """Whether `path` lies beside the run as `stored_path` did when the settings were stored."""
        if not os.path.isabs(stored_path) or not self.has_settings():
            return False
        before = os.path.relpath(stored_path, self.read_settings()["model"])
        return before == os.path.relpath(os.path.expanduser(path), self.path)

    def write_task(self, about: dict[str, Any]) -> None:
        self._write(self.path / "task.json", about, indent=2)

    def read_task(self) -> dict[str, Any]:
        """Returns nothing for a run that lacks the file; its data classes are all built in."""
        path = self.path / "task.json"
        return self._read(path) if path.exists() else {}

    def write_vocabularies(self, vocabularies: Vocabularies) -> None:
        """Keys that share a vocabulary name the first of them, in place of a copy."""
        first = {id(vocabulary): key for key, vocabulary in reversed(vocabularies.items())}
        named = vocabularies.items()
        data = {k: v.to_json() if first[id(v)] == k else first[id(v)] for k, v in named}
        self._write(self.path / "vocabularies.json", data)

    def read_vocabularies(self) -> Vocabularies:
        path, found = self.path / "vocabularies.json", Vocabularies()
        for key, data in self._read(path).items():
            try:
                found[key] = found[data] if isinstance(data, str) else Vocabulary.from_json(data)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise DataError(path, f"{key!r} is damaged ({error}); restore the file") from None
        return found

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}.npz"

    def checkpoint_steps(self) -> list[int]:
        """Returns the steps that have a checkpoint, in rising order."""
        names = (path.name for path in (self.path / "checkpoints").glob("*"))
        steps = ((int(match[1]), match[0]) for match in map(_CHECKPOINT.fullmatch, names) if match)
        return sorted(step for step, name in steps if self.checkpoint(step).name == name)

    def _write(self, path: Path, data: Any, indent: int | None = None) -> None:
        with atomic_write(path, 0o666 & ~self._withheld) as file:
            file.write(json.dumps(data, indent=indent).encode() + b"\n")

    def _read(self, path: Path) -> dict[str, Any]:
        try:
            return dict(json.loads(path.read_bytes()))
        except (OSError, ValueError, TypeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise DataError(path, f"cannot be read ({reason}); restore the file") from None


@contextlib.contextmanager
def tensorflow_writes(path: Path) -> Iterator[None]:
    """Raises OSError for a write to `path` that the system refuses."""
    try:
        yield
    except tf.errors.OpError as error:
        for cause in _CAUSES:
            if os.strerror(cause) in error.message:
                raise OSError(cause, os.strerror(cause), str(path)) from None
        raise
