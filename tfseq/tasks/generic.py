"""The task for any other data: any fields go in, and what the losses decode comes out."""

import dataclasses
import functools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, DataError, Place, flag, show
from tfseq.core.structs import Batch, Field, Tensor
from tfseq.formats.arrays import ArrayFile, holds_arrays
from tfseq.formats.examples import Example, checked_example
from tfseq.formats.files import STDIN
from tfseq.formats.input_rows import record_rows
from tfseq.formats.objects import rows_of
from tfseq.formats.text import TextFile
from tfseq.formats.texts import input_files
from tfseq.losses.rescaled import Rescaled
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.base import Preprocessor
from tfseq.serving.batches import in_batches
from tfseq.serving.flags import Flags
from tfseq.serving.groups import Outputs
from tfseq.serving.limits import Faults
from tfseq.serving.outputs import Answer, blank_padding, json_line
from tfseq.serving.predictor import Predictor, Request, Requests
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import Arrays, Scales, length_name
from tfseq.serving.text_input import Inputs
from tfseq.tasks.base import TASKS, Task
from tfseq.tasks.target_scales import rescaled_objective

_EXAMPLE_LENGTHS = (3, 0, 7)  # An export is verified on padded rows, and on an empty one.


class GenericPredictor(Predictor):
    """Takes each data key that the network reads, and AXIS_length [B] for each of their time axes.

    Ids that have a vocabulary are given as strings, and floats in their own unit.
    """

    def make_signatures(self) -> dict[str, Any]:
        specs = {}
        for key, field in self._inputs.items():
            dtype = tf.string if self._is_text(key) else field.dtype
            specs[key] = tf.TensorSpec(field.batch_shape, dtype, key)
            if field.time:
                name = length_name(field)
                specs[name] = tf.TensorSpec([None], tf.int32, name)
        # The inputs go by keyword, since a data key need not be a name that Python allows.
        function = tf.function(lambda **request: self._run(request), autograph=False)
        return {"serving_default": function.get_concrete_function(**specs)}

    def _run(self, request: Request) -> Outputs:
        values = {}
        lengths = {}
        for key, field in self._inputs.items():
            x = request[key]
            if field.time:  # A client may pad with anything, such as ids that are out of range.
                lengths[key] = request[length_name(field)]
                blank = self.vocabularies[key].symbols[0] if self._is_text(key) else 0
                x = blank_padding(x, lengths[key], blank)
            values[key] = self.preprocessor.encode_field(key, x)
        return self.decoded(self.heads(Batch(values, lengths)))

    def faults(self, signature: str, request: Request) -> Faults:
        """Finds the rows with an id that its embedding lacks."""
        embedded: set[str] = set()
        for node in self.network.nodes:
            if node.is_embedding:
                embedded.update(node.sources)
        faults = {}
        for key, field in self._inputs.items():
            if f"data:{key}" not in embedded or self._is_text(key):
                continue
            ids = request[key]
            is_wrong = (ids < 0) | (ids >= field.width)
            if field.time:
                is_wrong = blank_padding(is_wrong, request[length_name(field)], False)
            problem = f"{key} must be between 0 and {field.width - 1:,}"
            faults[problem] = tf.reduce_any(is_wrong, axis=list(range(1, ids.shape.rank)))
        return faults

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        lengths = {}
        for key, field in self._inputs.items():
            if field.time:
                steps = tf.shape(request[key])[1]
                lengths[key] = tf.minimum(request[length_name(field)], steps)
        return lengths

    def example_requests(self) -> Requests:
        examples = [self._random_example(length) for length in _EXAMPLE_LENGTHS]
        return {"serving_default": self._request(examples)}

    def _random_example(self, length: int) -> Example:
        rng = np.random.default_rng(length)
        example = Example()
        for key, field in self._inputs.items():
            steps = length if field.time else 1
            values = rng.random((steps, *_step_shape(field)))
            if field.is_ids:
                values *= field.width
            values = values.astype(field.dtype)
            if self._is_text(key):
                symbols = self.vocabularies[key].symbols
                example[key] = [symbols[n % len(symbols)] for n in values]
            else:
                example[key] = values
        return example

    def read(self, flags: Flags, path: Path) -> Inputs:
        _check_flags(flags)
        return ((place, self._example(x, place)) for place, x in self._records(input_files(path)))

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
            for key, field in self._inputs.items():
                if key in file.arrays:
                    sequence = file.sequence(key, number)
                    record[key] = sequence if field.time else sequence[0]
            yield f"{file.path}, {file.name(number)}", record

    def object_rows(self, objects: Any) -> Inputs:
        """As in training, a tuple may have an array for each field."""
        keys = list(self.network.data)
        # With one input, a tuple of lists may as well be so many sequences.
        has_lists = isinstance(objects, tuple) and all(isinstance(x, list) for x in objects)
        if has_lists and len(self._inputs) == 1:
            keys = []
        for index, row in enumerate(rows_of(objects, keys, "texts")):
            yield f"texts[{index}]", row

    def answers(self, flags: Flags, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        _check_flags(flags)
        examples = (self._example(item, place) for place, item in inputs)
        return self.predict(flags, examples, batch_size)

    def line(self, flags: Flags, value: Example, answer: Answer) -> bytes:
        return json_line(answer)

    def predict(self, flags: Flags, inputs: Iterable[Example], batch_size: int) -> Iterator[Answer]:
        def run(examples: list[Example]) -> Iterator[Answer]:
            request = {name: tf.constant(x) for name, x in self._request(examples).items()}
            return self.rows(self.call("serving_default", request))

        def num_steps(example: Example) -> int:
            return max(len(sequence) for sequence in example.values())

        return in_batches(run, inputs, batch_size, num_steps)

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Turns strings into ids. Floats keep their own unit."""
        rows = []
        for place, item in inputs:
            row = {}
            for key, steps in self._example(item, place).items():
                if self._is_text(key):
                    steps = self.preprocessor.encode_field(key, tf.constant(steps, tf.string))
                row[key] = np.asarray(steps if self._inputs[key].time else steps[0])
            rows.append(row)
        return rows

    def input_scales(self) -> Scales:
        scales = {}
        for key, field in self._inputs.items():
            if key in self.vocabularies and not field.is_ids:
                scale: Any = self.vocabularies[key]
                scales[key] = {"mean": scale.mean.tolist(), "spread": scale.spread.tolist()}
        return scales

    def readout(self) -> Readout:
        readout = super().readout()
        loss = self.network.objective.loss
        if not isinstance(loss, Rescaled) or loss.output_scale is None:
            return readout
        offset, factor = loss.output_scale
        return dataclasses.replace(readout, factor=factor.tolist(), offset=offset.tolist())

    def _example(self, item: Any, place: Place) -> Example:
        """Takes a record. If the network has only one input, it also takes that value alone."""
        if len(self._inputs) == 1 and not isinstance(item, Mapping):
            if self._ends_in_a_label(item):
                problem = f"{show(item)} looks like an input with its label"
                raise DataError(place, f"{problem}; give the input alone, or a record")
            item = dict.fromkeys(self._inputs, item)
        return checked_example(item, self._inputs, place)

    def _ends_in_a_label(self, item: Any) -> bool:
        """Whether it is a pair such as ("fine soup", "good"), which would pass for two tokens."""
        labels = self.vocabularies.get("classes")
        if labels is None or labels.unit != "label":
            return False
        if not all(self._is_text(key) for key in self._inputs):
            return False
        return isinstance(item, list) and len(item) == 2 and item[1] in labels.names()

    def _request(self, examples: list[Example]) -> dict[str, np.ndarray]:
        """Pads examples to a request. In an Example, a value without a time axis has one step."""
        request: dict[str, np.ndarray] = {}
        for key, field in self._inputs.items():
            lengths = np.array([len(example[key]) for example in examples], np.int32)
            shape = (len(examples), max(1, lengths.max()), *_step_shape(field))
            if self._is_text(key):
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

    @functools.cached_property
    def _inputs(self) -> dict[str, Field]:
        """The fields that the network reads, as a user gives them."""
        needed = set()
        for node in self.network.nodes:
            needed.update(node.needs())
        inputs = {}
        for key, field in self.network.data.items():
            if f"data:{key}" not in needed:
                continue
            if self._is_text(key):  # Ids without `classes` are checked as strings.
                field = dataclasses.replace(field, classes=None)
            inputs[key] = field
        return inputs

    def _is_text(self, key: str) -> bool:
        """Returns whether a field is given as strings, which its vocabulary turns into ids."""
        return key in self.vocabularies and self.network.data[key].is_ids


def _step_shape(field: Field) -> list[int]:
    """Returns a field's shape without its time axis."""
    return [size for size in field.shape if size]


def _check_flags(flags: Flags) -> None:
    for name in ("format", "column", "header"):
        if getattr(flags, name) is not None:
            raise ConfigError(flag(name), "does not apply to a model that reads JSON; remove it")


@TASKS.register("generic")
class Generic(Task):
    """Has the metrics of its losses, and no others."""

    predictor_class = GenericPredictor

    def __init__(self, network: Network, preprocessor: Preprocessor, settings: Settings) -> None:
        network.objective = rescaled_objective(network, preprocessor.vocabularies)
        super().__init__(network, preprocessor, settings)

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        """Any fields and targets will do."""
