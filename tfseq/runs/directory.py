"""The layout of a run directory. docs/runs.md describes the format."""

import contextlib
import dataclasses
import errno
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.atomic import PARTIAL, atomic_write
from tfseq.core.errors import ConfigError, DataError
from tfseq.core.locks import take_lock
from tfseq.preprocess.base import Preprocessor
from tfseq.runs import migrate
from tfseq.runs.defaults import RunDefaults
from tfseq.runs.out_of_fold import OutOfFold
from tfseq.runs.privacy import withheld_rights, withhold
from tfseq.runs.trained_on import TrainedOn
from tfseq.vocab.base import Vocabularies, Vocabulary

FORMAT_VERSION = 2
EVENT_SUFFIX = ".tfseq"  # Marks the event files that tfseq may cut or delete.

_CHECKPOINT_NAME = re.compile(r"step-(\d+)\.npz")
_OWN_NAMES = (
    "config.json",
    "task.json",
    "preprocessor.json",
    "vocabularies.json",
    "trained_on.npz",
    "folds.npz",
    "metrics.jsonl",
    "train.log",
    "checkpoints",
    "tensorboard",
)
_WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EACCES, errno.EROFS, errno.EIO)
# The errors that come of using JSON with missing or wrong entries.
_DAMAGE = (LookupError, TypeError, ValueError, AttributeError)


def check_format(version: object, path: Path) -> None:
    """Refuses files from a later release."""
    if version not in range(1, FORMAT_VERSION + 1):
        problem = f"has format version {version}, and this tfseq reads up to {FORMAT_VERSION}"
        raise DataError(path, f"{problem}; upgrade tfseq")


class RunDirectory:
    """Reads and writes the files of a run. Their names are relative, so the folder can be moved."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        self.metrics = self.path / "metrics.jsonl"
        self.log = self.path / "train.log"
        self.tensorboard = self.path / "tensorboard"
        self.vocabularies = self.path / "vocabularies.json"
        self._marker = self.path / "tfseq.json"
        self._settings = self.path / "config.json"
        self._description = self.path / "task.json"
        self._preprocessor = self.path / "preprocessor.json"
        self._trained_on = self.path / "trained_on.npz"
        self._out_of_fold = self.path / "folds.npz"
        self._withheld = 0  # The mode bits that no file of the run may have.

    def exists(self) -> bool:
        """Whether tfseq has started a run here."""
        if not self._marker.is_file():
            return False
        check_format(self._format_version(), self.path)
        return True

    def has_saved(self) -> bool:
        """Whether it has a checkpoint. Until then, training may begin again with any settings."""
        return self.exists() and bool(self.checkpoint_steps())

    @contextlib.contextmanager
    def claim(self, data: Iterable[Path] = ()) -> Iterator[None]:
        """Creates the run, and keeps other trainers out. The lock dies with the process.

        A run holds text from the files of its `data`, so only those who may read them may read it.
        """
        if not self.exists():
            self._check_is_unused()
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
            if not self.has_saved():
                self._write(self._marker, {"format_version": FORMAT_VERSION})
            self._make_private(withheld_rights(data, self.path))
            for leftover in self.path.rglob(f".*{PARTIAL}"):
                if leftover.is_file():
                    leftover.unlink()
            yield

    def upgrade(self) -> None:
        """Rewrites a run of format 1 in today's. If it is cut short, the run still opens."""
        if self._format_version() == FORMAT_VERSION:
            return
        defaults = dataclasses.asdict(self.read_defaults())
        self.write_preprocessor(self.read_preprocessor())
        marker = {"format_version": FORMAT_VERSION, "defaults": defaults}
        self._write(self._marker, marker, indent=2)

    def read_defaults(self) -> RunDefaults:
        """Returns the settings and options that the run keeps from the release that began it."""
        if not self.has_saved():
            return RunDefaults()
        if self._format_version() == 1:
            return migrate.implied_defaults(self.read_description(), self._read(self._settings))
        return RunDefaults(**self._read(self._marker).get("defaults", {}))

    def has_settings(self) -> bool:
        return self._settings.exists()

    def write_settings(self, settings: Settings) -> None:
        self._write(self._settings, settings.values(), indent=2)

    def read_settings(self) -> dict[str, Any]:
        values = self._read(self._settings)
        return values | self.read_defaults().settings_under(values)

    def has_moved_with(self, stored_path: str, path: str) -> bool:
        """Whether `path` lies beside the run as `stored_path` did when the settings were stored."""
        if not os.path.isabs(stored_path) or not self.has_settings():
            return False
        before = os.path.relpath(stored_path, self.read_settings()["model"])
        return before == os.path.relpath(os.path.expanduser(path), self.path)

    def write_description(self, description: dict[str, Any]) -> None:
        self._write(self._description, description, indent=2)

    def read_description(self) -> dict[str, Any]:
        """Returns what `Experiment.description` gave, or nothing if the run lacks that file."""
        if not self._description.exists():
            return {}
        return self._read(self._description)

    def write_preprocessor(self, preprocessor: Preprocessor) -> None:
        """Writes its config and its vocabularies.

        A vocabulary that several data keys share is stored once. The later keys name the first.
        """
        first_keys: dict[int, str] = {}
        stored: dict[str, Any] = {}
        for key, vocabulary in preprocessor.vocabularies.items():
            first_key = first_keys.setdefault(id(vocabulary), key)
            stored[key] = vocabulary.to_json() if first_key == key else first_key
        # The config comes first. A run of format 1 has it only inside the vocabularies' file, so an
        # upgrade that is cut short between the two writes would otherwise lose it.
        self._write(self._preprocessor, preprocessor.get_config(), indent=2)
        self._write(self.vocabularies, stored)

    def read_preprocessor(self) -> Preprocessor:
        stored = self._read(self.vocabularies)
        if self._format_version() == 1:
            vocabularies = self._vocabularies(stored, migrate.upgrade_vocabulary)
            if not self._preprocessor.exists():
                description = self.read_description()
                settings = self._read(self._settings)
                return migrate.upgrade_preprocessor(vocabularies, stored, description, settings)
        else:
            vocabularies = self._vocabularies(stored, dict)
        config = self._read(self._preprocessor)
        try:
            return Preprocessor.from_config(config, vocabularies)
        except _DAMAGE as error:
            raise DataError(self._preprocessor, f"is damaged ({error}); restore the file") from None

    def write_trained_on(self, trained_on: TrainedOn) -> None:
        with atomic_write(self._trained_on, 0o666 & ~self._withheld) as file:
            trained_on.write(file)

    def read_trained_on(self) -> TrainedOn | None:
        """Returns None for a run that has no such record."""
        if not self._trained_on.exists():
            return None
        return TrainedOn.read(self._trained_on)

    def write_out_of_fold(self, results: OutOfFold) -> None:
        with atomic_write(self._out_of_fold, 0o666 & ~self._withheld) as file:
            results.write(file)

    def read_out_of_fold(self) -> OutOfFold | None:
        """Returns None for a run in which no fold of a cross-validation has ended."""
        if not self._out_of_fold.exists():
            return None
        return OutOfFold.read(self._out_of_fold)

    def checkpoint(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step:08d}.npz"

    def checkpoint_steps(self) -> list[int]:
        """Returns the steps that have a checkpoint, in rising order."""
        steps = []
        for path in (self.path / "checkpoints").glob("*"):
            match = _CHECKPOINT_NAME.fullmatch(path.name)
            if match and self.checkpoint(int(match[1])).name == path.name:
                steps.append(int(match[1]))
        return sorted(steps)

    def event_files(self) -> dict[str, Path]:
        """Returns the event files that tfseq wrote, by their path within TensorBoard's folder."""
        paths = self.tensorboard.glob(f"*/events.out.tfevents.*{EVENT_SUFFIX}")
        return {f"{path.parent.name}/{path.name}": path for path in paths}

    def _format_version(self) -> object:
        return self._read(self._marker).get("format_version")

    def _vocabularies(
        self, stored: dict[str, Any], upgraded: Callable[[Any], dict[str, Any]]
    ) -> Vocabularies:
        """Makes the vocabularies of their `stored` JSON, which `upgraded` puts in today's form."""
        vocabularies: Vocabularies = {}
        for key, data in stored.items():
            try:
                if isinstance(data, str):
                    vocabularies[key] = vocabularies[data]
                else:
                    vocabularies[key] = Vocabulary.from_json(upgraded(data))
            except _DAMAGE as error:
                problem = f"{key!r} is damaged ({error}); restore the file"
                raise DataError(self.vocabularies, problem) from None
        return vocabularies

    def _check_is_unused(self) -> None:
        for name in _OWN_NAMES:
            if (self.path / name).exists():
                problem = f"{self.path} holds a {name} that tfseq did not write"
                raise ConfigError("model", f"{problem}; choose another folder")

    def _make_private(self, withheld: int) -> None:
        """Makes the run's folders and logs, and takes the `withheld` rights from its parts.

        The run's own folder loses them too, if it is this user's and holds nothing else.
        """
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
    """Raises OSError for a write to `path` that the system refuses.

    TensorFlow passes on the system's words for the cause, but not its number.
    """
    try:
        yield
    except tf.errors.OpError as error:
        for cause in _WRITE_ERRORS:
            if os.strerror(cause) in error.message:
                raise OSError(cause, os.strerror(cause), str(path)) from None
        raise
