"""Finds the recordings to transcribe, in files, folders and tables, and in Python objects."""

import contextlib
import itertools
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import ConfigError, DataError, Line, Place, flag, show
from tfseq.core.logs import log
from tfseq.formats.audio import Recording, Sound, begins_as_audio, is_audio
from tfseq.formats.audio_tables import AUDIO_NAMES, AudioTable, audio_role
from tfseq.formats.files import STDIN, find_files, read_magic
from tfseq.formats.text import TextFile
from tfseq.serving.flags import Flags, column_of
from tfseq.serving.text_input import Inputs

_MAX_CHANNELS = 8


def recordings_in(path: Path, flags: Flags) -> Inputs:
    """Yields (place, recording) for an audio file, a table, a folder, a glob or a pipe.

    If a folder or a glob has audio files, its other files are passed over.
    """
    is_pipe = path == STDIN or (path.exists() and not path.is_file() and not path.is_dir())
    is_table = flags.format == "table" or flags.column is not None or flags.header is not None
    if is_pipe:
        if is_table:
            raise ConfigError(flag("input"), "is a pipe, but a table must be a file; save it")
        yield from _piped(path)
        return
    files = find_files(str(path))
    audio_files = [file for file in files if is_audio(file.name) or _begins_as_audio(file)]
    if flags.format == "files":
        audio_files = files
    if audio_files and not is_table and flags.format != "text":
        for file in audio_files:
            yield str(file), Recording(file, str(file), file)
        return
    for file in sorted(set(files) - set(audio_files)) or files:
        if flags.format == "text":
            yield from _listed(TextFile(file).lines(), file, file.parent)
            continue
        role = audio_role(column_of(flags.column), "--column")
        table = AudioTable.open(TextFile(file), role, header=flags.header)
        log.info("%s: read as %s", file, table.table.about(audio=[table.audio_column]))
        yield from table.recordings()


def recording_of(item: Any, place: Place) -> Recording:
    """Takes a path, a file's bytes, a pair of samples and their rate, or a record with one."""
    if isinstance(item, str | os.PathLike):
        return Recording(place, os.fspath(item), Path(item).expanduser())
    if isinstance(item, bytes | bytearray):
        return Recording(place, str(place), bytes(item))
    if isinstance(item, Mapping):
        return _recording_in(item, place)
    if isinstance(item, list | tuple) and len(item) == 2:
        first, second = item
        if isinstance(first, str | os.PathLike | bytes):  # The other is its transcript.
            return recording_of(first, place)
        if np.ndim(first) == 0:  # SciPy and Gradio have the rate first.
            first, second = second, first
        if np.ndim(first) and np.ndim(second) == 0:
            return Recording(place, str(place), _sound(first, second, place))
    expected = "a path, an audio file's bytes, or a pair (samples, rate)"
    raise DataError(place, f"expected {expected}, got {show(item)}")


def _recording_in(record: Mapping[Any, Any], place: Place) -> Recording:
    if "array" in record and "sampling_rate" in record:  # As in Hugging Face's data sets.
        return recording_of((record["array"], record["sampling_rate"]), place)
    if record.get("bytes"):
        return recording_of(record["bytes"], place)
    values = {str(name).lower(): value for name, value in record.items()}
    # A table without names has the path first, and the column that `column` names comes alone.
    names = [name for name in (*AUDIO_NAMES, "0") if name in values] or list(values)
    if not names or (len(names) > 1 and names[0] not in (*AUDIO_NAMES, "0")):
        problem = f"cannot tell which of {show(names)} is the recording; name it as `column`"
        raise DataError(place, problem)
    recording = recording_of(values[names[0]], place)
    if "offset" not in values or isinstance(recording.content, Sound):
        return recording
    offset = values["offset"] or 0.0
    duration = values.get("duration") or None
    if not all(isinstance(x, int | float) and 0 <= x < np.inf for x in (offset, duration or 0)):
        raise DataError(place, "its offset or its duration is no number of seconds")
    return Recording(place, recording.name, recording.content, offset, duration)


def _sound(samples: Any, rate: Any, place: Place) -> Sound:
    """Takes floats or 16- or 32-bit integers, as [N], [N, channels] or [channels, N]."""
    samples = np.asarray(samples)
    if samples.dtype in (np.int16, np.int32):
        samples = samples / -float(np.iinfo(samples.dtype).min)
    has_channels = samples.ndim == 2 and 0 < min(samples.shape) <= _MAX_CHANNELS
    if samples.dtype.kind != "f" or not (samples.ndim == 1 or has_channels):
        problem = f"has samples of the type {samples.dtype} and the shape {samples.shape}"
        raise DataError(place, f"{problem}; give floats from -1 to 1, as [samples]")
    if not isinstance(rate, int | float | np.number) or not float(rate).is_integer():
        raise DataError(place, f"has the rate {show(rate)}; give the samples of a second")
    if has_channels:
        samples = samples.mean(axis=int(np.argmin(samples.shape)))
    return Sound(samples.astype(np.float32), int(rate))


def _begins_as_audio(file: Path) -> bool:
    return begins_as_audio(read_magic(file))


def _piped(path: Path) -> Inputs:
    """A pipe has one recording, or a path on each line."""
    with contextlib.ExitStack() as stack:
        pipe = sys.stdin.buffer if path == STDIN else stack.enter_context(open(path, "rb"))
        first_line = pipe.readline()
        if begins_as_audio(first_line) or first_line.startswith(b"RIFF"):
            yield str(path), Recording(path, str(path), first_line + pipe.read())
            return
        lines = itertools.chain([first_line], pipe)
        yield from _listed(map(os.fsdecode, lines), path, Path())


def _listed(lines: Iterator[str], path: Path, folder: Path) -> Inputs:
    for number, line in enumerate(lines, 1):
        name = line.strip().removeprefix("\ufeff")
        if name:
            place = Line(path, number)
            yield place, Recording(place, name, folder / name)
