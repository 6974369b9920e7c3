"""Keeps encoded corpora on disk, so that each is read once and memory stays flat.

An entry is a folder with a raw file for each array. Its `index.json` has the arrays' dtypes and
checksums, and the *facts*, which are any JSON data that the entry's writer wants to keep. Its
`origin.json` says what it was made from, so that it can be pruned.
"""

import contextlib
import hashlib
import json
import mmap
import os
import platform
import shutil
import stat
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfseq.core.atomic import PARTIAL
from tfseq.core.errors import ConfigError
from tfseq.core.locks import take_lock
from tfseq.core.logs import log

_VERSION = 7  # Raise it when the stored form of any entry changes. It does not enter the digests.
_KEY_DIGITS = 32
_DIGEST_DIGITS = 16
_ENTRY_GLOB = "[0-9a-f]" * _KEY_DIGITS
_OBJECTS_GLOB = "objects/" + "[0-9a-f]" * _DIGEST_DIGITS
_OWNER_ONLY = 0o700
_READ_BYTES = 1 << 20


class Entry(NamedTuple):
    """A cached corpus: memory-mapped arrays, facts about them, and a hash of their content."""

    arrays: dict[str, np.ndarray]
    facts: dict[str, Any]
    digest: str


class _OpenArray(NamedTuple):
    file: Any
    dtype: str
    sha256: Any


class Writer:
    """Appends to the one-dimensional arrays of a new entry."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self._folder = folder
        self._stack = stack
        self._arrays: dict[str, _OpenArray] = {}
        self.checksums: dict[str, int] = {}  # Much faster to verify than the digests.

    def append(self, name: str, values: np.ndarray) -> None:
        """Adds values to an array. The first call sets its dtype."""
        if name not in self._arrays:
            file = self._stack.enter_context(open(self._folder / name, "wb"))  # noqa: SIM115
            self._arrays[name] = _OpenArray(file, values.dtype.str, hashlib.sha256())
        array = self._arrays[name]
        data = values.astype(array.dtype, copy=False).tobytes()
        array.file.write(data)
        array.sha256.update(data)
        self.checksums[name] = zlib.crc32(data, self.checksums.get(name, 0))

    def finish(self) -> dict[str, Any]:
        """Flushes the arrays and returns their index."""
        index = {}
        for name, (file, dtype, sha256) in sorted(self._arrays.items()):
            file.flush()
            os.fsync(file.fileno())
            index[name] = {"dtype": dtype, "bytes": file.tell(), "sha256": sha256.hexdigest()}
        return index


Encode = Callable[[Writer], dict[str, Any]]  # It writes the arrays, and returns the facts as JSON.


class Cache:
    """A folder of entries. Deleting it costs only the time to encode again.

    Entries hold whole texts, so only their owner can open them.
    """

    def __init__(self, folder: str | None = None) -> None:
        if not folder:
            folder = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "tfseq")
        self.folder = Path(folder).expanduser()
        self._verified: dict[tuple[str, str], Entry] = {}
        self._close_to_others()

    def objects_folder(self, run: str | None) -> Path:
        """Makes and returns the folder for the data that a run was given as Python objects."""
        run_path = str(Path(run or "").absolute())
        name = hashlib.sha256(run_path.encode()).hexdigest()[:_DIGEST_DIGITS]
        folder = self.folder.absolute() / "objects" / name
        self.folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        folder.mkdir(_OWNER_ONLY, parents=True, exist_ok=True)
        return folder

    def _close_to_others(self) -> None:
        """Makes each entry private to its owner.

        The cache's folder keeps its mode, since it may have other uses.
        """
        for pattern in (_ENTRY_GLOB, _OBJECTS_GLOB):
            with contextlib.suppress(OSError):  # It may be another user's, or just pruned.
                for folder in self.folder.glob(pattern):
                    if folder.is_dir() and folder.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                        folder.chmod(_OWNER_ONLY)

    def get(self, files: Sequence[Path], recipe: Any, encode: Encode, state: Any = None) -> Entry:
        """Returns the entry for `files`. It calls `encode` if that is missing, stale or damaged.

        `recipe` is JSON data with all else that the result depends on. So is `state`, but like
        a change of the files, another `state` replaces the entry.
        """
        paths = [str(file.resolve()) for file in files]
        key = _hash([_VERSION, recipe, paths])  # It names the entry.
        stamp = _hash([state, [_file_stamp(file) for file in files]])  # It tells if that is stale.
        if (key, stamp) not in self._verified:
            origin = {"host": platform.node(), "file": paths[:1], "recipe": json.dumps(recipe)}
            self._verified[key, stamp] = self._get(self.folder / key, stamp, origin, encode)
        return self._verified[key, stamp]

    def _get(self, folder: Path, stamp: str, origin: dict[str, Any], encode: Encode) -> Entry:
        """Reads the entry in `folder`. If that fails, it writes it anew, and prunes the cache."""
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
                old_digest = _origin(folder).get("digest")
                _write(folder, stamp, origin, encode)
                entry = _read(folder, stamp, verify=False)
            replaced = set()
            if old_digest is not None and old_digest != entry.digest:
                replaced.add(old_digest)
            self._prune(replaced)
            return entry
        except OSError as error:
            problem = f"cannot write to {self.folder}: {error.strerror}; choose another folder"
            raise ConfigError("cache_dir", problem) from None

    def _prune(self, gone: set[str]) -> None:
        """Removes the entries that lack an origin, or whose file or parent entry is gone.

        `gone` has the digests of the entries that were removed so far.
        """
        folders = [lock.with_suffix("") for lock in self.folder.glob(f"{_ENTRY_GLOB}.lock")]
        origins = {folder: _origin(folder) for folder in folders}
        while stale := [folder for folder in origins if _is_stale(origins[folder], gone)]:
            for folder in stale:
                origin = origins.pop(folder)
                if "digest" in origin:
                    gone.add(origin["digest"])
                self._remove(folder)

    def _remove(self, folder: Path) -> None:
        """Removes an entry, unless another process is writing it."""
        with contextlib.suppress(OSError), open(f"{folder}.lock") as lock:
            if take_lock(lock, self.folder, wait=False):
                shutil.rmtree(folder, ignore_errors=True)
                shutil.rmtree(f"{folder}{PARTIAL}", ignore_errors=True)


class _Damaged(ValueError):
    """A file of an entry is not what was written."""


def _is_stale(origin: dict[str, Any], gone: set[str]) -> bool:
    if not origin:
        return True
    # Another host that shares the cache may see other files.
    if origin["host"] == platform.node() and not all(map(os.path.exists, origin["file"])):
        return True
    # An entry is made from another if its recipe holds that one's digest.
    return any(digest in origin["recipe"] for digest in gone)


def _file_stamp(file: Path) -> list[int]:
    status = file.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _hash(data: Any) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:_KEY_DIGITS]


def _digest(array_index: dict[str, Any]) -> str:
    return _hash(array_index)[:_DIGEST_DIGITS]


def _origin(folder: Path) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):
        return _read_json(folder / "origin.json")
    return {}


def _write_json(path: Path, data: dict[str, Any]) -> None:
    """Writes JSON below a line with its checksum."""
    text = json.dumps(data).encode()
    path.write_bytes(b"%d\n%s" % (zlib.crc32(text), text))


def _read_json(path: Path) -> dict[str, Any]:
    checksum, _, text = path.read_bytes().partition(b"\n")
    if checksum != b"%d" % zlib.crc32(text):
        raise _Damaged(path)
    return json.loads(text)


def _write(folder: Path, stamp: str, origin: dict[str, Any], encode: Encode) -> None:
    """Writes an entry under another name, and renames it once it is whole."""
    partial = folder.with_name(folder.name + PARTIAL)
    shutil.rmtree(partial, ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)
    partial.mkdir(_OWNER_ONLY)
    try:
        with contextlib.ExitStack() as stack:
            writer = Writer(partial, stack)
            facts = encode(writer)
            arrays = writer.finish()
        index = {"facts": facts, "arrays": arrays, "checksums": writer.checksums, "stamp": stamp}
        _write_json(partial / "index.json", index)
        _write_json(partial / "origin.json", {**origin, "digest": _digest(arrays)})
        partial.rename(folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _read(folder: Path, stamp: str, verify: bool = True) -> Entry:
    index = _read_json(folder / "index.json")
    if index["stamp"] != stamp:
        raise ValueError("its files have changed")
    arrays = {}
    for name, stored in index["arrays"].items():
        with open(folder / name, "rb") as file:
            if verify:
                checksum = _checksum(file)
                if checksum != index["checksums"][name] or file.tell() != stored["bytes"]:
                    raise _Damaged(folder / name)
            if stored["bytes"]:
                arrays[name] = np.asarray(np.memmap(file, stored["dtype"], "r"))
            else:  # An empty file cannot be mapped.
                arrays[name] = np.zeros(0, stored["dtype"])
    return Entry(arrays, index["facts"], _digest(index["arrays"]))


def release(array: np.ndarray) -> None:
    """Gives back the pages of an entry's array that have been read. They load again on demand."""
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, mmap.mmap):
        owner.madvise(mmap.MADV_DONTNEED)


def _checksum(file: Any) -> int:
    checksum = 0
    while block := file.read(_READ_BYTES):
        checksum = zlib.crc32(block, checksum)
    return checksum
