"""Keeps encoded corpora on disk, so that each is read once and memory stays flat."""

import collections
import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfseq.atomic import PARTIAL
from tfseq.errors import ConfigError

_END = b"\xff"  # Stands for a line end among the words; UTF-8 never has this byte.

_VERSION = 1


class Entry(NamedTuple):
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

        `recipe` is JSON data with all else that the result depends on. `encode` returns the facts.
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


class WordCounter:
    """Numbers words from 1, as they appear. 0 is a line end."""

    def __init__(self) -> None:
        self._numbers = collections.defaultdict(itertools.count(1).__next__, {_END: 0})
        self._counts = np.zeros(1, np.int64)

    def __len__(self) -> int:
        return len(self._numbers) - 1

    def add_words(self, words: list[bytes]) -> np.ndarray:
        """Returns the int32 numbers of `words`."""
        ids = np.fromiter(map(self._numbers.__getitem__, words), np.int32, len(words))
        if len(self._counts) < len(self._numbers):
            self._counts = np.pad(self._counts, (0, len(self._numbers)))
        np.add.at(self._counts, ids, 1)
        return ids

    def add_text(self, text: bytes) -> np.ndarray:
        """Returns the numbers of the words and line ends in `text`."""
        return self.add_words(text.replace(b"\n", b" " + _END + b" ").split())

    def add_lines(self, text: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Returns the numbers of the words in whole lines, and how many each line has."""
        ids = self.add_text(text)
        return ids[ids > 0], np.diff(np.flatnonzero(ids == 0), prepend=-1) - 1

    def tally(self) -> tuple[list[bytes], np.ndarray]:
        """Returns the words and their counts, in which word number n is at n - 1."""
        return list(self._numbers)[1:], self._counts[1 : len(self._numbers)]

    def write(self, writer: Writer) -> None:
        """Stores the tally as "words" and "counts"."""
        words, counts = self.tally()
        writer.append("counts", counts)
        writer.append("words", np.frombuffer(b"\n".join(words), np.uint8))


def words_of(entry: Entry) -> list[bytes]:
    """Returns what `WordCounter.write` stored."""
    text = entry.arrays["words"].tobytes()
    return text.split(b"\n") if text else []


class SequenceWriter:
    """Stores the two arrays of a Sequences, under the given names."""

    def __init__(self, writer: Writer, ids: str = "ids", starts: str = "starts") -> None:
        self._writer, self._names, self._size = writer, (ids, starts), 0
        writer.append(ids, np.zeros(0, np.int32))
        writer.append(starts, np.zeros(1, np.int64))

    def append(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self._writer.append(self._names[0], ids)
        self._writer.append(self._names[1], self._size + np.cumsum(lengths))
        self._size += len(ids)
