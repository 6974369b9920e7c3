"""Keeps encoded corpora on disk, so that each is read once and memory stays flat."""

import collections
import contextlib
import hashlib
import itertools
import json
import os
import platform
import shutil
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfseq.core.atomic import PARTIAL
from tfseq.core.errors import ConfigError
from tfseq.core.locks import take_lock
from tfseq.core.logs import log

_END = b"\xff"  # Stands for a line end among the words; UTF-8 never has this byte.

_VERSION = 3
_ENTRY = "[0-9a-f]" * 32
_OBJECTS = "objects/" + "[0-9a-f]" * 16
_OWNER_ONLY = 0o700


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
        self.checksums: dict[str, int] = {}  # Much faster to verify than the digests.

    def append(self, name: str, values: np.ndarray) -> None:
        if name not in self._open:
            file = self._stack.enter_context(open(self._folder / name, "wb"))  # noqa: SIM115
            self._open[name] = (file, values.dtype.str, hashlib.sha256())
        file, dtype, digest = self._open[name]
        data = values.astype(dtype, copy=False).tobytes()
        file.write(data)
        digest.update(data)
        self.checksums[name] = zlib.crc32(data, self.checksums.get(name, 0))

    def finish(self) -> dict[str, Any]:
        """Flushes the arrays and returns their index."""
        index = {}
        for name, (file, dtype, digest) in sorted(self._open.items()):
            file.flush()
            os.fsync(file.fileno())
            index[name] = {"dtype": dtype, "bytes": file.tell(), "sha256": digest.hexdigest()}
        return index


Encode = Callable[[Writer], dict[str, Any]]


class Cache:
    """A folder of entries. Deleting it costs only the time to encode again.

    Entries hold whole texts, so only their owner can open them.
    """

    def __init__(self, folder: str | None = None) -> None:
        base = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "tfseq"
        self.folder = Path(folder or base).expanduser()
        self._verified: dict[tuple[str, str], Entry] = {}
        self._close_to_others()

    def objects_folder(self, run: str | None) -> Path:
        """Makes and returns the folder for the data that a run was given as Python objects."""
        name = hashlib.sha256(str(Path(run or "").absolute()).encode()).hexdigest()[:16]
        folder = self.folder.absolute() / "objects" / name
        self.folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        return folder

    def _close_to_others(self) -> None:
        """Mends entries that are open to others. The folder itself may have other uses."""
        for pattern in (_ENTRY, _OBJECTS):
            with contextlib.suppress(OSError):  # It may be another user's, or just pruned.
                for folder in self.folder.glob(pattern):
                    if folder.is_dir() and folder.stat().st_mode & ~_OWNER_ONLY & 0o777:
                        folder.chmod(_OWNER_ONLY)

    def get(self, files: Sequence[Path], recipe: Any, encode: Encode, state: Any = None) -> Entry:
        """Returns the entry for `files`. It calls `encode` if that is missing, stale or damaged.

        `recipe` is JSON data with all else that the result depends on. So is `state`, but like
        a change of the files, another `state` replaces the entry. `encode` returns the facts.
        """
        names, stats = [str(file.resolve()) for file in files], [file.stat() for file in files]
        stamp = _hash([state, [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats]])
        key = _hash([_VERSION, recipe, names])
        if (key, stamp) not in self._verified:
            origin = {"host": platform.node(), "file": names[:1], "recipe": json.dumps(recipe)}
            self._verified[key, stamp] = self._get(self.folder / key, stamp, origin, encode)
        return self._verified[key, stamp]

    def _get(self, folder: Path, stamp: str, origin: dict[str, Any], encode: Encode) -> Entry:
        with contextlib.suppress(OSError, ValueError):
            return _read(folder, stamp)
        try:
            self.folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
            with open(f"{folder}.lock", "w") as lock:
                take_lock(lock, self.folder)
                try:
                    return _read(folder, stamp)  # Another process was first.
                except _Damaged as error:
                    log.warning("%s in the cache is damaged, and is made again", error)
                except (OSError, ValueError):
                    pass
                before = _origin(folder).get("digest")
                _write(folder, stamp, origin, encode)
                entry = _read(folder, stamp, verify=False)
            self._prune({before} - {None, entry.digest})
            return entry
        except OSError as error:
            problem = f"cannot write to {self.folder}: {error.strerror}; choose another folder"
            raise ConfigError("cache_dir", problem) from None

    def _prune(self, gone: set[Any]) -> None:
        """Removes entries of other versions, of deleted files, and those made from removed ones.

        An entry is made from another if its recipe holds that one's digest.
        """
        locks = self.folder.glob(f"{_ENTRY}.lock")
        origins = {lock: _origin(lock.with_suffix("")) for lock in locks}

        def is_stale(origin: dict[str, Any]) -> bool:
            if origin.get("host") == platform.node() and not all(
                map(os.path.exists, origin["file"])
            ):
                return True
            return not origin or any(digest in origin["recipe"] for digest in gone)

        while stale := [lock for lock, origin in origins.items() if is_stale(origin)]:
            for path in stale:
                gone |= {origins.pop(path).get("digest")} - {None}
                with contextlib.suppress(OSError), open(path) as lock:
                    idle = take_lock(lock, self.folder, wait=False)  # Else it is being written.
                    for suffix in ("", PARTIAL) if idle else ():
                        shutil.rmtree(path.with_suffix(suffix), ignore_errors=True)


class _Damaged(ValueError):
    """A file of an entry is not what was written."""


def _hash(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:32]


def _digest(arrays: dict[str, Any]) -> str:
    return _hash(arrays)[:16]


def _origin(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return _checked_json(folder / "origin.json")
    return {}


def _checked_json(path: Path) -> dict[str, Any]:
    checksum, _, text = path.read_bytes().partition(b"\n")
    if checksum != b"%d" % zlib.crc32(text):
        raise _Damaged(path)
    return json.loads(text)


def _write(folder: Path, stamp: str, origin: dict[str, Any], encode: Encode) -> None:
    partial = folder.with_name(folder.name + PARTIAL)
    for stale in (partial, folder):
        shutil.rmtree(stale, ignore_errors=True)
    partial.mkdir(_OWNER_ONLY)
    try:
        with contextlib.ExitStack() as stack:
            writer = Writer(partial, stack)
            facts, arrays = encode(writer), writer.finish()
        index = {"facts": facts, "arrays": arrays, "checksums": writer.checksums, "stamp": stamp}
        origin["digest"] = _digest(arrays)
        for name, data in (("index.json", index), ("origin.json", origin)):
            text = json.dumps(data).encode()
            (partial / name).write_bytes(b"%d\n%s" % (zlib.crc32(text), text))
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _read(folder: Path, stamp: str, verify: bool = True) -> Entry:
    index = _checked_json(folder / "index.json")
    if index["stamp"] != stamp:
        raise ValueError("its files have changed")
    arrays: dict[str, np.ndarray] = {}
    for name, about in index["arrays"].items():
        with open(folder / name, "rb") as file:
            checksum = 0
            while verify and (block := file.read(1 << 20)):
                checksum = zlib.crc32(block, checksum)
            if verify and (checksum, file.tell()) != (index["checksums"][name], about["bytes"]):
                raise _Damaged(folder / name)
            dtype = about["dtype"]
            mapped = np.memmap(file, dtype, "r") if about["bytes"] else np.zeros(0, dtype)
        arrays[name] = np.asarray(mapped)
    return Entry(arrays, index["facts"], _digest(index["arrays"]))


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

    def write_labels(self, writer: Writer) -> dict[str, int]:
        """Stores the words as "names", so that the digest covers them, and returns their counts."""
        names, counts = self.tally()
        writer.append("names", np.frombuffer(b"\n".join(names), np.uint8))
        return dict(zip(map(bytes.decode, names), counts.tolist(), strict=True))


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
