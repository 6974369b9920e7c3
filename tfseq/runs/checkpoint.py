"""A checkpoint is one NumPy archive: named arrays and a JSON record, each with a CRC."""

import dataclasses
import json
import logging
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.atomic import atomic_write
from tfseq.errors import ConfigError, DataError
from tfseq.runs.directory import FORMAT_VERSION, RunDirectory, check_format

log = logging.getLogger(__name__)

_RECORD = "record.json"


class DamagedCheckpoint(DataError):
    """The file is truncated, corrupt, or no checkpoint."""


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in memory: group ("weights", "optimizer", ...) -> name -> array."""

    path: Path
    record: dict[str, Any]
    groups: dict[str, dict[str, np.ndarray]]


def write_checkpoint(
    path: Path, record: Mapping[str, Any], groups: Mapping[str, Mapping[str, Any]]
) -> None:
    """Writes arrays or variables one at a time, so that no second copy of the model is held."""
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        members = [f"{group}/{name}" for group, arrays in groups.items() for name in arrays]
        head = {"format_version": FORMAT_VERSION, "members": members, **record}
        archive.writestr(zipfile.ZipInfo(_RECORD), json.dumps(head))
        for group, arrays in groups.items():
            for name, array in arrays.items():
                with archive.open(f"{group}/{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def read_checkpoint(path: Path, groups: Iterable[str] | None = None) -> Checkpoint:
    """Reads the record and the arrays of `groups` (default: all), and verifies them."""
    found: dict[str, dict[str, np.ndarray]] = {}
    try:
        with zipfile.ZipFile(path) as archive:
            record = json.loads(archive.read(_RECORD))
            check_format(record["format_version"], path)
            for member in record["members"]:
                group, _, name = member.partition("/")
                if groups is None or group in groups:
                    with archive.open(f"{member}.npy") as file:
                        array = np.lib.format.read_array(file, allow_pickle=False)
                        file.read()  # The CRC is checked at the end of the member.
                    found.setdefault(group, {})[name] = array
    except DataError:
        raise
    except _DAMAGE as error:
        raise DamagedCheckpoint(path, f"is not a whole checkpoint ({error}); use another") from None
    return Checkpoint(path, record, found)


_DAMAGE = (
    OSError,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
    SyntaxError,
    zipfile.BadZipFile,
    zlib.error,
)


def read_latest(run: RunDirectory, groups: Iterable[str] | None = None) -> Checkpoint | None:
    """Returns the newest checkpoint that is whole, or None if the run has not saved yet."""
    steps = run.checkpoint_steps()
    for step in reversed(steps):
        try:
            return read_checkpoint(run.checkpoint(step), groups)
        except DamagedCheckpoint as error:
            if step == steps[0]:
                problem = "has no whole checkpoint; restore one, or train in another folder"
                raise DataError(run.path, f"{problem} ({error})") from None
            log.warning("%s is damaged; trying the checkpoint before it", error.place)
    return None


def assign(variables: Mapping[str, Any], arrays: Mapping[str, np.ndarray], origin: object) -> None:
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
        variable.assign(arrays[name])
