"""A checkpoint is one NumPy archive: named arrays and a JSON record, each with a CRC."""

import dataclasses
import errno
import functools
import json
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile, ZipInfo

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.atomic import atomic_write
from tfseq.core.errors import ConfigError, DataError, Place
from tfseq.core.logs import log
from tfseq.core.rows import Rows, copies_of, read_rows, row_blocks, write_rows
from tfseq.runs import migrate
from tfseq.runs.directory import FORMAT_VERSION, RunDirectory, check_format

_RECORD = "record.json"


class DamagedCheckpoint(DataError):
    """The file is truncated, corrupt, or no checkpoint."""


@dataclasses.dataclass(frozen=True)
class Computed:
    """An array that exists only a block of rows at a time."""

    shape: tuple[int, ...]
    rows: Callable[[Rows], Any]


@dataclasses.dataclass(frozen=True)
class Stored:
    """An array in an open archive. `np.asarray` reads it whole."""

    archive: ZipFile
    member: str
    shape: tuple[int, ...]

    def blocks(self) -> Iterator[tuple[Rows, np.ndarray]]:
        """Yields the array by `row_blocks`."""
        with self.archive.open(self.member) as file:
            _, dtype = _read_header(file)
            for ids in row_blocks(self.shape):
                shape = self.shape if ids is None else (len(ids), *self.shape[1:])
                data = file.read(math.prod(shape) * dtype.itemsize)
                yield ids, np.frombuffer(data, dtype).reshape(shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        with self.archive.open(self.member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


class Checkpoint(NamedTuple):
    """A verified checkpoint: group ("weights", "optimizer", ...) -> name -> array.

    It holds the file open, so it stays readable if a trainer prunes it.
    """

    path: Path
    record: dict[str, Any]
    groups: dict[str, dict[str, Stored]]


def write_checkpoint(
    path: Path, record: Mapping[str, Any], groups: Mapping[str, Mapping[str, Any]]
) -> None:
    """Writes arrays, variables and Computed ones, without a second copy of any large one."""
    with atomic_write(path) as file, ZipFile(file, "w") as archive:
        members = [f"{group}/{name}" for group, arrays in groups.items() for name in arrays]
        head = {"format_version": FORMAT_VERSION, "members": members, **record}
        archive.writestr(ZipInfo(_RECORD), json.dumps(head))
        for group, arrays in groups.items():
            for name, array in arrays.items():
                with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as member:
                    _write_array(member, array)


def _write_array(file: IO[bytes], array: Any) -> None:
    if isinstance(array, keras.Variable | tf.Variable):
        array = Computed(tuple(array.shape), functools.partial(read_rows, copies_of(array)[0]))
    if not isinstance(array, Computed):
        return np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)
    for number, ids in enumerate(row_blocks(array.shape)):
        block = np.asarray(array.rows(ids))
        if number == 0:
            header = {"descr": block.dtype.str, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(block.tobytes())


def read_checkpoint(path: Path, groups: Iterable[str] | None = None) -> Checkpoint:
    """Reads the record and the arrays of `groups` (default: all), and verifies them."""
    found: dict[str, dict[str, Stored]] = {}
    try:
        archive = ZipFile(path)
        record = json.loads(archive.read(_RECORD))
        check_format(record["format_version"], path)
        if record["format_version"] == 1:
            record = migrate.upgrade_record(record, path)
        for member in record["members"]:
            group, _, name = member.partition("/")
            if groups is None or group in groups:
                with archive.open(f"{member}.npy") as file:
                    while file.read(1 << 22):  # The CRC is checked at the end of the member.
                        pass
                with archive.open(f"{member}.npy") as file:
                    shape, _ = _read_header(file)
                found.setdefault(group, {})[name] = Stored(archive, f"{member}.npy", shape)
    except (DataError, MemoryError):
        raise
    except Exception as error:  # A damaged header can name any method, and so any library's error.
        # A file that cannot be read just now may be whole, so it must stay.
        if isinstance(error, OSError) and error.errno in _UNREADABLE:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise DamagedCheckpoint(path, f"is not a whole checkpoint ({error}); use another") from None
    return Checkpoint(path, record, found)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    np.lib.format.read_magic(file)
    shape, transposed, dtype = np.lib.format.read_array_header_1_0(file)
    if transposed or dtype.kind not in "biuf":
        raise ValueError("an array is not plain numbers")
    return shape, dtype


_UNREADABLE = (errno.EIO, errno.ESTALE, errno.EACCES, errno.EMFILE, errno.ENOMEM, errno.ETIMEDOUT)


def read_latest(run: RunDirectory, groups: Iterable[str] | None = None) -> Checkpoint | None:
    """Returns the newest checkpoint that is whole, or None if the run has not saved yet."""
    steps = run.checkpoint_steps()
    for step in reversed(steps):
        try:
            checkpoint = read_checkpoint(run.checkpoint(step), groups)
        except DamagedCheckpoint as error:
            if run.checkpoint_steps()[-1:] > steps[-1:]:  # A trainer has saved, and pruned it.
                return read_latest(run, groups)
            if step == steps[0]:
                problem = "has no whole checkpoint; restore one, or train in another folder"
                raise DataError(run.path, f"{problem} ({error})") from None
            log.warning("%s is damaged; trying the checkpoint before it", error.place)
            continue
        if checkpoint.record["format_version"] == 1:
            migrate.supply_event_positions(checkpoint.record, run.event_files())
        return checkpoint
    return None


def assign(variables: Mapping[str, Any], arrays: Mapping[str, Any], origin: Place) -> None:
    """Sets each variable to the array of its name. Names and shapes must agree exactly."""
    problems = [f"it lacks {name}" for name in variables if name not in arrays]
    problems += [f"the network lacks {name}" for name in arrays if name not in variables]
    problems += [
        f"{name} is {list(arrays[name].shape)} there and {list(variable.shape)} in the network"
        for name, variable in variables.items()
        if name in arrays and arrays[name].shape != tuple(variable.shape)
    ]
    if problems:
        more = f" and {len(problems) - 3} more" if len(problems) > 3 else ""
        listing = "; ".join(problems[:3]) + more
        raise ConfigError(origin, f"does not fit: {listing}. Use the network it was trained with")
    for name, variable in variables.items():
        array = arrays[name]
        for ids, block in array.blocks() if isinstance(array, Stored) else [(None, array)]:
            for copy in copies_of(variable):
                write_rows(copy, ids, block)
