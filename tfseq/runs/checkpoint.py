"""Writes and reads checkpoints.

A checkpoint is a NumPy archive, which is a zip file. It has a JSON *record*, and arrays under names
such as "weights/output/W.npy", whose first part is the array's *group*. The zip format gives each
member a CRC. Large arrays pass in blocks of rows, so that none is ever in memory twice.

Weights that do not train may lie in another such file beside it, which the record names.
"""

import dataclasses
import errno
import functools
import json
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple, Protocol, runtime_checkable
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

FROZEN_KEY = "frozen"  # In a record, the name of the file with the weights that do not train.

_RECORD = "record.json"
_READ_SIZE = 1 << 22  # A member is verified in pieces of so many bytes.
_NUMBER_KINDS = "biuf"  # These are NumPy's letters for bool, int, unsigned int and float.
_MAX_LISTED = 3  # An error names so many weights that do not fit, and counts the others.
# These errors say that the file cannot be read just now. It may still be whole.
_UNREADABLE = (errno.EIO, errno.ESTALE, errno.EACCES, errno.EMFILE, errno.ENOMEM, errno.ETIMEDOUT)


class DamagedCheckpoint(DataError):
    """The file is truncated, corrupt, or no checkpoint."""


@dataclasses.dataclass(frozen=True)
class Computed:
    """An array to be written, which exists only a block of rows at a time.

    Attributes:
        shape: The shape of the whole array.
        rows: Takes row numbers, or None for all, and returns those rows.
    """

    shape: tuple[int, ...]
    rows: Callable[[Rows], Any]


@runtime_checkable
class InBlocks(Protocol):
    """An array that is read a block of rows at a time."""

    def blocks(self) -> Iterator[tuple[Rows, np.ndarray]]:
        """Yields the row numbers and the values of each block. None stands for all rows."""


@dataclasses.dataclass(frozen=True)
class Stored:
    """An array in an open archive, which has not been read yet. `np.asarray` reads it whole."""

    archive: ZipFile
    member: str
    shape: tuple[int, ...]
    dtype: np.dtype

    def blocks(self) -> Iterator[tuple[Rows, np.ndarray]]:
        """See `InBlocks`. It keeps no block that it has yielded, since many may be open at once."""
        with self.archive.open(self.member) as file:
            _read_header(file)
            for ids in row_blocks(self.shape):
                shape = self.shape
                if ids is not None:
                    shape = (len(ids), *self.shape[1:])
                num_bytes = math.prod(shape) * self.dtype.itemsize
                yield ids, np.frombuffer(file.read(num_bytes), self.dtype).reshape(shape)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        with self.archive.open(self.member) as file:
            return np.lib.format.read_array(file, allow_pickle=False)


class Checkpoint(NamedTuple):
    """A verified checkpoint. It holds its file open, so it stays readable if that is deleted.

    Attributes:
        path: Where it was read from.
        record: Its JSON data, such as the progress of the run.
        groups: The arrays by group, such as "weights" or "optimizer", and then by name.
    """

    path: Path
    record: dict[str, Any]
    groups: dict[str, dict[str, Stored]]


def write_checkpoint(
    path: Path, record: Mapping[str, Any], groups: Mapping[str, Mapping[str, Any]]
) -> None:
    """Writes the file atomically. Each array may be a tensor, a variable, or `Computed`."""
    members = {}
    for group, arrays in groups.items():
        for name, array in arrays.items():
            members[f"{group}/{name}"] = array
    full_record = {"format_version": FORMAT_VERSION, "members": list(members), **record}
    with atomic_write(path) as file, ZipFile(file, "w") as archive:
        # A ZipInfo has a fixed date, so that equal checkpoints are equal files.
        archive.writestr(ZipInfo(_RECORD), json.dumps(full_record))
        for member, array in members.items():
            with archive.open(f"{member}.npy", "w", force_zip64=True) as member_file:
                _write_array(member_file, array)


def _write_array(file: IO[bytes], array: Any) -> None:
    if isinstance(array, keras.Variable | tf.Variable):
        first_copy = copies_of(array)[0]
        _write_blocks(file, Computed(tuple(array.shape), functools.partial(read_rows, first_copy)))
    elif isinstance(array, Computed):
        _write_blocks(file, array)
    else:
        np.lib.format.write_array(file, np.asarray(array), allow_pickle=False)


def _write_blocks(file: IO[bytes], array: Computed) -> None:
    for index, ids in enumerate(row_blocks(array.shape)):
        block = np.asarray(array.rows(ids))
        if index == 0:  # The header needs the dtype, which only a block shows.
            header = {"descr": block.dtype.str, "fortran_order": False, "shape": array.shape}
            np.lib.format.write_array_header_1_0(file, header)
        file.write(block.tobytes())


def read_checkpoint(path: Path, groups: Collection[str] | None = None) -> Checkpoint:
    """Opens a checkpoint, and verifies its record and the arrays of `groups`, or else of all.

    Raises:
        DamagedCheckpoint: The file is not whole.
        OSError: It cannot be read just now, so it must not be taken for damaged.
    """
    try:
        return _open_checkpoint(path, groups)
    except (DataError, MemoryError):
        raise
    except Exception as error:
        # A damaged zip header can name any compression, so any library's error may come here.
        if isinstance(error, OSError) and error.errno in _UNREADABLE:
            raise OSError(error.errno, error.strerror, str(path)) from None
        raise DamagedCheckpoint(path, f"is not a whole checkpoint ({error}); use another") from None


def _open_checkpoint(path: Path, groups: Collection[str] | None) -> Checkpoint:
    archive = ZipFile(path)
    record = json.loads(archive.read(_RECORD))
    check_format(record["format_version"], path)
    if record["format_version"] == 1:
        record = migrate.upgrade_record(record, path)
    arrays: dict[str, dict[str, Stored]] = {}
    for member in record["members"]:
        group, _, name = member.partition("/")
        if groups is None or group in groups:
            arrays.setdefault(group, {})[name] = _verified_array(archive, f"{member}.npy")
    if FROZEN_KEY in record and (groups is None or "weights" in groups):
        arrays.setdefault("weights", {}).update(_frozen_weights(path, record[FROZEN_KEY]))
    return Checkpoint(path, record, arrays)


def _frozen_weights(path: Path, file_name: str) -> dict[str, Stored]:
    """Opens the weights that the checkpoint at `path` shares with the others of its run."""
    file = path.with_name(file_name)
    try:
        return read_checkpoint(file, ["weights"]).groups["weights"]
    except DamagedCheckpoint:  # No other checkpoint would do, so this error is of another kind.
        problem = f"is missing or damaged, and holds the frozen weights of {path.name}"
        raise DataError(file, f"{problem}; restore it, or copy it from the run") from None


def _verified_array(archive: ZipFile, member: str) -> Stored:
    with archive.open(member) as file:
        while file.read(_READ_SIZE):  # The zip module checks the CRC when it reaches the end.
            pass
    with archive.open(member) as file:
        shape, dtype = _read_header(file)
    return Stored(archive, member, shape, dtype)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    """Returns the shape and the dtype of a .npy file, and leaves the file at its values."""
    np.lib.format.read_magic(file)
    shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
    if fortran_order or dtype.kind not in _NUMBER_KINDS:
        raise ValueError("an array is not plain numbers")
    return shape, dtype


def read_latest(run: RunDirectory, groups: Collection[str] | None = None) -> Checkpoint | None:
    """Returns the newest checkpoint that is whole, or None if the run has not saved yet."""
    steps = run.checkpoint_steps()
    for step in reversed(steps):
        try:
            checkpoint = read_checkpoint(run.checkpoint(step), groups)
        except DamagedCheckpoint as error:
            has_saved_meanwhile = any(other > steps[-1] for other in run.checkpoint_steps())
            if has_saved_meanwhile:  # A running trainer has pruned the file.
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
    """Sets each variable, on every replica, to the array of its name.

    Names and shapes must agree exactly. `origin` tells the user where the arrays came from.
    """
    _check_fit(variables, arrays, origin)
    for name, variable in variables.items():
        array = arrays[name]
        if isinstance(array, InBlocks):
            for ids, block in array.blocks():
                _assign_rows(variable, ids, block)
        elif isinstance(array, np.ndarray):  # TensorFlow would copy a whole table twice.
            for ids in row_blocks(array.shape):
                _assign_rows(variable, ids, array if ids is None else array[ids])
        else:
            _assign_rows(variable, None, array)


def _assign_rows(variable: Any, ids: Rows, values: Any) -> None:
    for copy in copies_of(variable):
        write_rows(copy, ids, values)


def _check_fit(variables: Mapping[str, Any], arrays: Mapping[str, Any], origin: Place) -> None:
    problems = [f"it lacks {name}" for name in variables if name not in arrays]
    problems += [f"the network lacks {name}" for name in arrays if name not in variables]
    for name, variable in variables.items():
        if name not in arrays:
            continue
        stored_shape = list(arrays[name].shape)
        shape = list(variable.shape)
        if stored_shape != shape:
            problems.append(f"{name} is {stored_shape} there and {shape} in the network")
    if not problems:
        return
    listing = "; ".join(problems[:_MAX_LISTED])
    if len(problems) > _MAX_LISTED:
        listing += f" and {len(problems) - _MAX_LISTED} more"
    raise ConfigError(origin, f"does not fit: {listing}. Use the network it was trained with")
