"""Keeps encoded corpora on disk, so that each is read once and memory stays flat."""

import contextlib
import dataclasses
import fcntl
import hashlib
import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.atomic import PARTIAL
from tfseq.errors import ConfigError

_VERSION = 1


@dataclasses.dataclass(frozen=True)
class Entry:
    """A cached corpus: memory-mapped arrays, facts about them, and a hash of their content."""

    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]
    digest: str


class Writer:
    """Appends to the one-dimensional arrays of a new entry."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._open: dict[str, Any] = {}

    def append(self, name: str, values: np.ndarray) -> None:
        if name not in self._open:
            file = self._stack.enter_context(open(self._folder / name, "wb"))  # noqa: SIM115
            self._open[name] = (file, values.dtype.str, hashlib.sha256())
        file, dtype, digest = self._open[name]
        data = values.astype(dtype, copy=False).tobytes()
        file.write(data)
        digest.update(data)

    def finish(self) -> dict[str, Any]:
        """Flushes the arrays and returns their index."""
        index = {}
        for name, (file, dtype, digest) in sorted(self._open.items()):
            file.flush()
            os.fsync(file.fileno())
            index[name] = {"dtype": dtype, "bytes": file.tell(), "sha256": digest.hexdigest()}
        return index


class Cache:
    """A folder of entries. Deleting it costs only the time to encode again."""

    def __init__(self, folder: str | None = None) -> None:
        base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tfseq"
        self.folder = Path(folder or base).expanduser()

    def get(
        self, files: Sequence[Path], recipe: Any, encode: Callable[[Writer], dict[str, Any]]
    ) -> Entry:
        """Returns the entry for `files`, calling `encode` if there is none or they changed.

        Args:
            files: What `encode` reads.
            recipe: JSON data that holds everything else on which the result depends.
            encode: Writes the arrays, and returns the facts as JSON data.
        """
        stats = [(str(file.resolve()), file.stat()) for file in files]
        stamps = [(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats]
        key = hashlib.sha256(json.dumps([_VERSION, recipe, stamps]).encode()).hexdigest()[:32]
        folder = self.folder / key
        with contextlib.suppress(OSError, ValueError):
            return _read(folder)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with open(self.folder / f"{key}.lock", "w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                with contextlib.suppress(OSError, ValueError):  # Another process was first.
                    return _read(folder)
                _write(folder, encode)
                return _read(folder)
        except OSError as error:
            problem = f"cannot write to {self.folder}: {error.strerror}; choose another folder"
            raise ConfigError("cache_dir", problem) from None


def _write(folder: Path, encode: Callable[[Writer], dict[str, Any]]) -> None:
    partial = folder.with_name(folder.name + PARTIAL)
    for stale in (partial, folder):
        shutil.rmtree(stale, ignore_errors=True)
    partial.mkdir()
    try:
        with contextlib.ExitStack() as stack:
            writer = Writer(partial, stack)
            facts = encode(writer)
            index = {"facts": facts, "arrays": writer.finish()}
        (partial / "index.json").write_text(json.dumps(index))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _read(folder: Path) -> Entry:
    index = json.loads((folder / "index.json").read_bytes())
    arrays: dict[str, np.ndarray] = {}
    for name, about in index["arrays"].items():
        path = folder / name
        if path.stat().st_size != about["bytes"]:
            raise ValueError(f"{path} is truncated")
        dtype = about["dtype"]
        mapped = np.memmap(path, dtype, "r") if about["bytes"] else np.zeros(0, dtype)
        arrays[name] = np.asarray(mapped)
    digest = hashlib.sha256(json.dumps(index["arrays"]).encode()).hexdigest()[:16]
    return Entry(arrays, index["facts"], digest)
