"""Answers records of any fields with what the losses decode."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import ConfigError, DataError, Place, flag, show
from tfseq.core.structs import Field
from tfseq.formats.arrays import ArrayFile, holds_arrays
from tfseq.formats.examples import Example, checked_example
from tfseq.formats.files import STDIN
from tfseq.formats.input_rows import record_rows
from tfseq.formats.objects import rows_of
from tfseq.formats.text import TextFile
from tfseq.formats.texts import input_files
from tfseq.serving.answerer import Answerer
from tfseq.serving.batches import in_batches
from tfseq.serving.flags import Flags
from tfseq.serving.outputs import Answer, json_line
from tfseq.serving.padding import length_name
from tfseq.serving.text_input import Inputs


class GenericAnswerer(Answerer):
    """Reads records from JSON, from files of arrays and from Python objects.

    A runtime defines its attributes.

    Attributes:
        fields: Describes every data key.
        inputs: The fields that the network reads, as a user gives them.
    """

    fields: dict[str, Field]
    inputs: dict[str, Field]

    def read(self, flags: Flags, path: Path) -> Inputs:
        _check_flags(flags)
        return ((place, self.example(x, place)) for place, x in self._records(input_files(path)))

    def _records(self, paths: Sequence[Path]) -> Inputs:
        """Yields each record of some files of JSON or of arrays, after its place."""
        for path in paths:
            if holds_arrays(path):
                yield from self._array_records(ArrayFile(path))
                continue
            file = TextFile(path, first_line=path == STDIN)
            yield from record_rows(file)

    def _array_records(self, file: ArrayFile) -> Inputs:
        for number in range(len(file)):
            record = {}
            for key, field in self.inputs.items():
                if key in file.arrays:
                    sequence = file.sequence(key, number)
                    record[key] = sequence if field.time else sequence[0]
            yield f"{file.path}, {file.name(number)}", record

    def object_rows(self, objects: Any) -> Inputs:
        """As in training, a tuple may have an array for each field."""
        keys = list(self.fields)
        # With one input, a tuple of lists may as well be so many sequences.
        has_lists = isinstance(objects, tuple) and all(isinstance(x, list) for x in objects)
        if has_lists and len(self.inputs) == 1:
            keys = []
        for index, row in enumerate(rows_of(objects, keys, "texts")):
            yield f"texts[{index}]", row

    def answers(self, flags: Flags, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        _check_flags(flags)
        examples = (self.example(item, place) for place, item in inputs)
        return self.predict(flags, examples, batch_size)

    def line(self, flags: Flags, value: Example, answer: Answer) -> bytes:
        return json_line(answer)

    def predict(self, flags: Flags, inputs: Iterable[Example], batch_size: int) -> Iterator[Answer]:
        def run(examples: list[Example]) -> Iterator[Answer]:
            return self.rows(self.ask("serving_default", self.request(examples)))

        def num_steps(example: Example) -> int:
            return max(len(sequence) for sequence in example.values())

        return in_batches(run, inputs, batch_size, num_steps)

    def example(self, item: Any, place: Place) -> Example:
        """Takes a record. If the network has only one input, it also takes that value alone."""
        if len(self.inputs) == 1 and not isinstance(item, Mapping):
            if self._ends_in_a_label(item):
                problem = f"{show(item)} looks like an input with its label"
                raise DataError(place, f"{problem}; give the input alone, or a record")
            item = dict.fromkeys(self.inputs, item)
        return checked_example(item, self.inputs, place)

    def _ends_in_a_label(self, item: Any) -> bool:
        """Whether it is a pair such as ("fine soup", "good"), which would pass for two tokens."""
        labels = self.vocabularies.get("classes")
        if labels is None or labels.unit != "label":
            return False
        if not all(self.is_text(key) for key in self.inputs):
            return False
        return isinstance(item, list) and len(item) == 2 and item[1] in labels.names()

    def request(self, examples: list[Example]) -> dict[str, np.ndarray]:
        """Pads examples to a request. In an Example, a value without a time axis has one step."""
        request: dict[str, np.ndarray] = {}
        for key, field in self.inputs.items():
            lengths = np.array([len(example[key]) for example in examples], np.int32)
            shape = (len(examples), max(1, lengths.max()), *step_shape(field))
            if self.is_text(key):
                padded = np.full(shape, b"", object)
            else:
                padded = np.zeros(shape, field.dtype)
            for row, example in enumerate(examples):
                padded[row, : lengths[row]] = example[key]
            if field.time:
                request[key] = padded
                request[length_name(field)] = lengths
            else:
                request[key] = padded[:, 0]
        return request

    def is_text(self, key: str) -> bool:
        """Returns whether a field is given as strings, which its vocabulary turns into ids."""
        return key in self.vocabularies and self.fields[key].is_ids


def step_shape(field: Field) -> list[int]:
    """Returns a field's shape without its time axis."""
    return [size for size in field.shape if size]


def _check_flags(flags: Flags) -> None:
    for name in ("format", "column", "header"):
        if getattr(flags, name) is not None:
            raise ConfigError(flag(name), "does not apply to a model that reads JSON; remove it")
