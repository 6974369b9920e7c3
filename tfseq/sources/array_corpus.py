"""Reads HDF or .npz files as one corpus, and checks every number in them.

The features stay in their files, from which batches read them. The cache holds only an index.
"""

import dataclasses
import functools
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import DataError, show
from tfseq.core.structs import Field
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import SequenceWriter
from tfseq.data.fingerprints import fingerprint_arrays
from tfseq.data.holdout import Labels
from tfseq.data.moments import Moments
from tfseq.data.ordered import Corpus
from tfseq.formats.arrays import ArrayFile
from tfseq.preprocess.base import Preprocessor
from tfseq.sources.split import Part

_NUMBERS_PER_BLOCK = 1 << 20
_SEQUENCES_PER_BLOCK = 256
_MAX_OPEN_FILES = 128  # This is well below the usual limit of a process.


@dataclasses.dataclass(frozen=True)
class ArrayCorpus:
    """The N sequences of some files, numbered from 0 in the order of `paths`."""

    paths: list[Path]
    fields: dict[str, Field]
    cache: Cache

    @functools.cached_property
    def index(self) -> Entry:
        """The cache entry that `_write_index` makes. Its digest covers every number."""
        return self.cache.get(self.paths, ["array index", repr(self.fields)], self._write_index)

    @property
    def num_sequences(self) -> int:
        return int(self.index.arrays["firsts"][-1])

    def label_names(self) -> Iterator[tuple[Path, dict[str, list[str]]]]:
        """Yields each file with the names that it gives its ids, by data key."""
        return zip(self.paths, self.index.facts["labels"], strict=True)

    def sequences(self, preprocessor: Preprocessor) -> Corpus:
        """Returns all sequences for a batcher. The preprocessor scales those that are read."""
        firsts = self.index.arrays["firsts"]
        open_file = functools.lru_cache(_MAX_OPEN_FILES)(ArrayFile)

        def locate(number: int) -> tuple[ArrayFile, int]:
            file_number = int(np.searchsorted(firsts, number, "right")) - 1
            return open_file(self.paths[file_number]), number - firsts[file_number]

        def read(key: str, number: int) -> np.ndarray:
            file, number_in_file = locate(number)
            field = self.fields[key]
            steps = file.sequence(key, number_in_file).astype(field.dtype)
            if field.is_ids:
                return steps
            return preprocessor.encode_field(key, steps)

        def name(number: int) -> str:
            file, number_in_file = locate(number)
            return f"{file.name(number_in_file)} in {file.path.name}"

        lengths = {key: self.index.arrays[f"lengths {n}"] for n, key in enumerate(self.fields)}
        return Corpus(lengths, read, name, lengths["data"])

    def moments(self, key: str, part: Part) -> dict[str, Any]:
        """Returns the "mean", "spread" and "peak" of a float key, over the sequences of `part`."""
        field = self.fields[key]

        def measure(writer: Writer) -> dict[str, Any]:
            moments = Moments(field.shape)
            for path, first_sequence in zip(self.paths, self.index.arrays["firsts"], strict=False):
                file = ArrayFile(path)
                first_step = 0
                for block in _checked_blocks(file, key, field):
                    steps = np.arange(first_step, first_step + len(block))
                    sequence_numbers = first_sequence + _sequence_at(file, key, steps)
                    moments.add(block[part.chosen[sequence_numbers]])
                    first_step += len(block)
            return moments.summary()

        recipe = [*self._recipe("moments"), key, part.suffix]
        return self.cache.get([], recipe, measure).facts

    def fingerprints(self) -> np.ndarray:
        """Returns a hash, uint64 [N], of each sequence's "data". Other keys may be targets."""

        def write(writer: Writer) -> dict[str, Any]:
            for file in map(ArrayFile, self.paths):
                writer.append("fingerprints", fingerprint_arrays(file.sequences("data")))
            return {}

        return self.cache.get([], self._recipe("array fingerprints"), write).arrays["fingerprints"]

    def labels(self) -> Labels | None:
        """Returns the ids of "classes" in each sequence, which a split must keep in training."""
        if "classes" not in self.fields or not self.fields["classes"].is_ids:
            return None

        def write(writer: Writer) -> dict[str, Any]:
            sequences = SequenceWriter(writer)
            for file in map(ArrayFile, self.paths):
                for first in range(0, len(file), _SEQUENCES_PER_BLOCK):
                    starts = file.starts["classes"][first : first + _SEQUENCES_PER_BLOCK + 1]
                    ids = file.steps("classes", starts[0], starts[-1])
                    sequences.append(*_distinct_ids(ids, np.diff(starts)))
            return {}

        arrays = self.cache.get([], self._recipe("array labels"), write).arrays
        return Labels.of_sequences(arrays["ids"], arrays["starts"], np.bincount(arrays["ids"]))

    def _recipe(self, name: str) -> list[str]:
        """Returns what identifies the cache entry `name` that is made from these files."""
        return [name, self.index.digest, repr(self.fields)]

    def _write_index(self, writer: Writer) -> dict[str, Any]:
        """Checks the files, and returns the names of each one's ids as the fact "labels".

        It stores the "lengths n" [N] of the n-th field, the number of each file's first sequence
        as "firsts", which ends with N, and a hash of all numbers as "content".
        """
        content = hashlib.sha256()
        firsts = [0]
        label_names = []
        for file in map(ArrayFile, self.paths):
            for number, (key, field) in enumerate(self.fields.items()):
                for block in _checked_blocks(file, key, field):
                    content.update(block.data)
                writer.append(f"lengths {number}", file.lengths[key])
            firsts.append(firsts[-1] + len(file))
            label_names.append(file.labels)
        writer.append("firsts", np.array(firsts))
        writer.append("content", np.frombuffer(content.digest(), np.uint8))
        return {"labels": label_names}


def _distinct_ids(ids: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sorted, distinct ids of each of N sequences, end to end, and their counts [N]."""
    ids = ids.astype(np.int64)
    num_ids = ids.max(initial=0) + 1
    sequence_numbers = np.repeat(np.arange(len(lengths)), lengths)
    pairs = np.unique(sequence_numbers * num_ids + ids)  # One number for a sequence and an id.
    return pairs % num_ids, np.bincount(pairs // num_ids, minlength=len(lengths))


def _checked_blocks(file: ArrayFile, key: str, field: Field) -> Iterator[np.ndarray]:
    """Yields all steps of a key in blocks, and refuses the first sequence that misfits `field`."""
    _check_shape(file, key, field)
    _check_lengths(file, key, field)
    numbers_per_step = 1
    if not field.is_ids:
        numbers_per_step = field.width or 1
    steps_per_block = max(1, _NUMBERS_PER_BLOCK // numbers_per_step)
    for first_step in range(0, len(file.arrays[key]), steps_per_block):
        block = file.steps(key, first_step, first_step + steps_per_block)
        _check_values(file, key, field, block, first_step)
        yield np.ascontiguousarray(block, field.dtype)


def _check_shape(file: ArrayFile, key: str, field: Field) -> None:
    if key in file.passed_over:  # The file has it, but in a form that no network could read.
        raise DataError(file.path, file.passed_over[key])
    if key not in file.arrays:
        raise DataError(file.path, f"lacks {key!r}; it has {show(list(file.arrays))}")
    array = file.arrays[key]
    has_floats_for_ids = field.is_ids and array.dtype.kind == "f"
    if array.shape[1:] == field.shape and not has_floats_for_ids:
        return
    expected = "ids" if field.is_ids else f"{field.width} features"
    actual = f"{array.shape[1]} features" if array.ndim > 1 else f"one {array.dtype}"
    raise _sequence_error(
        file, key, 0, f"has {actual} per step, but the training data has {expected}"
    )


def _check_lengths(file: ArrayFile, key: str, field: Field) -> None:
    """Refuses a sequence that is not as long as its time axis. Without one, its length is 1."""
    lengths = file.lengths[key]
    if field.time:
        expected = file.lengths.get(field.time, lengths)
    else:
        expected = np.ones_like(lengths)
    wrong = np.flatnonzero(lengths != expected)
    if len(wrong):
        number = wrong[0]
        problem = f"has {lengths[number]:,} steps; it needs {expected[number]:,}"
        raise _sequence_error(file, key, number, problem)


def _check_values(
    file: ArrayFile, key: str, field: Field, block: np.ndarray, first_step: int
) -> None:
    """Refuses an id that is out of range, and a number that is not finite as a float32."""
    lowest: Any
    highest: Any
    if field.is_ids:
        lowest = 0
        highest = field.width - 1
        expected = f"ids from 0 to {highest}"
    else:
        lowest = np.finfo(np.float32).min
        highest = np.finfo(np.float32).max
        expected = "finite numbers"
    if lowest <= block.min(initial=0) and block.max(initial=0) <= highest:  # NaN fails both.
        return
    is_valid = (lowest <= block) & (block <= highest)
    position = tuple(np.argwhere(~is_valid)[0])
    step_in_file = first_step + position[0]
    number = _sequence_at(file, key, step_in_file)
    step = step_in_file - file.starts[key][number]
    problem = f"holds {block[position]} at step {step:,}; give {expected}"
    raise _sequence_error(file, key, number, problem)


def _sequence_at(file: ArrayFile, key: str, steps: Any) -> Any:
    """Returns the number of the sequence to which a step of the file belongs, or of several."""
    return np.searchsorted(file.starts[key], steps, "right") - 1


def _sequence_error(file: ArrayFile, key: str, number: int, problem: str) -> DataError:
    return DataError(file.path, f"{key!r} of {file.name(int(number))} {problem}")
