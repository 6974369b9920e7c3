"""Any fields in, and what the losses decode out."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, DataError, Line, Place, show
from tfseq.core.structs import Batch, Field, Tensor
from tfseq.formats.arrays import ArrayFile, holds_arrays
from tfseq.formats.examples import Example, checked_example
from tfseq.formats.files import STDIN
from tfseq.formats.records import json_kind, read_records
from tfseq.formats.text import TextFile
from tfseq.formats.texts import input_files
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.base import Preprocessor
from tfseq.serving.batches import in_batches
from tfseq.serving.flags import Flags
from tfseq.serving.limits import Faults
from tfseq.serving.outputs import Answer, blank_padding, json_line
from tfseq.serving.predictor import Predictor, Request, Requests
from tfseq.serving.text_input import Inputs
from tfseq.tasks.base import TASKS, Task
from tfseq.tasks.target_scales import rescaled_objective


class GenericPredictor(Predictor):
    """Takes each data key that the network reads, and AXIS_length for each of their time axes."""

    def predict(self, flags: Flags, path: Path, batch_size: int) -> Iterator[bytes]:
        for name in (x for x in ("format", "column") if getattr(flags, x) is not None):
            raise ConfigError(f"--{name}", "does not apply to a model that reads JSON; remove it")

        def records(own: Path) -> Iterator[tuple[Place, Any]]:
            if holds_arrays(own):
                return self._sequences(ArrayFile(own))
            file = TextFile(own, first_line=own == STDIN)
            found = read_records(file, json_kind(file) or "JSON Lines")
            return ((Line(own, line), record) for line, record in found)

        inputs = itertools.chain.from_iterable(map(records, input_files(path)))
        return map(json_line, self.answers(inputs, batch_size))

    def _sequences(self, file: ArrayFile) -> Iterator[tuple[Place, Any]]:
        for number in range(len(file)):
            found = {key: file.sequence(key, number) for key in self._inputs if key in file.arrays}
            record = {key: x if self._inputs[key].time else x[0] for key, x in found.items()}
            yield f"{file.path}, {file.name(number)}", record

    def answers(self, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        def run(examples: list[Example]) -> Iterator[dict[str, Any]]:
            request = {name: tf.constant(x) for name, x in self._request(examples).items()}
            return self.rows(self.call("serving_default", request))

        def example(place: Place, given: Any) -> Example:
            alone = len(self._inputs) == 1 and not isinstance(given, Mapping)
            if alone and self._ends_in_a_label(given):
                problem = f"{show(given)} looks like an input with its label"
                raise DataError(place, f"{problem}; give the input alone, or a record")
            return checked_example(
                dict.fromkeys(self._inputs, given) if alone else given, self._inputs, place
            )

        examples = itertools.starmap(example, inputs)
        return in_batches(run, examples, batch_size, lambda x: max(map(len, x.values())))

    def _ends_in_a_label(self, row: Any) -> bool:
        """A pair such as ("fine soup", "good") would pass for two tokens."""
        labels = self.vocabularies.get("classes")
        if labels is None or labels.unit != "label" or not all(map(self._is_text, self._inputs)):
            return False
        return isinstance(row, list) and len(row) == 2 and row[1] in labels.names()

    def make_signatures(self) -> dict[str, Any]:
        specs = {}
        for key, field in self._inputs.items():
            dtype = tf.string if self._is_text(key) else field.dtype
            specs[key] = tf.TensorSpec(field.batch_shape, dtype, key)
            if field.time:
                name = f"{field.time}_length"
                specs[name] = tf.TensorSpec([None], tf.int32, name)
        function = tf.function(lambda **given: self._decode(given), autograph=False)
        return {"serving_default": function.get_concrete_function(**specs)}

    def faults(self, signature: str, request: Request) -> Faults:
        found = {}
        embedded = {name for x in self.network.nodes if x.is_embedding for name in x.sources}
        for key, field in self._inputs.items():
            x, name = request[key], f"{field.time}_length"
            if f"data:{key}" in embedded and not self._is_text(key):
                wrong = (x < 0) | (x >= field.width)
                wrong = blank_padding(wrong, request[name], False) if field.time else wrong
                wrong = tf.reduce_any(wrong, list(range(1, x.shape.rank)))
                found[f"{key} must be between 0 and {field.width - 1:,}"] = wrong
        return found

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        lengths = {}
        for key, field in self._inputs.items():
            if field.time:
                steps = tf.shape(request[key])[1]
                lengths[key] = tf.minimum(request[f"{field.time}_length"], steps)
        return lengths

    def example_requests(self) -> Requests:
        def example(length: int) -> Example:
            found, rng = Example(), np.random.default_rng(length)
            for key, field in self._inputs.items():
                shape = (length if field.time else 1, *filter(None, field.shape))
                values = (rng.random(shape) * (field.width if field.is_ids else 1)).astype(
                    field.dtype
                )
                symbols = self._is_text(key) and self.vocabularies[key].symbols
                found[key] = [symbols[n % len(symbols)] for n in values] if symbols else values
            return found

        return {"serving_default": self._request([example(length) for length in (3, 0, 7)])}

    def _is_text(self, key: str) -> bool:
        return key in self.vocabularies and self.network.data[key].is_ids

    @functools.cached_property
    def _inputs(self) -> dict[str, Field]:
        """Ids with a vocabulary have no `classes` here, since they are given as strings."""
        read = {name for node in self.network.nodes for name in node.needs()}
        return {
            key: dataclasses.replace(field, classes=None) if self._is_text(key) else field
            for key, field in self.network.data.items()
            if f"data:{key}" in read
        }

    def _request(self, examples: list[Example]) -> dict[str, np.ndarray]:
        request: dict[str, np.ndarray] = {}
        for key, field in self._inputs.items():
            lengths = np.array([len(example[key]) for example in examples], np.int32)
            shape = (len(examples), max(1, lengths.max()), *filter(None, field.shape))
            blank = np.array(b"", object) if self._is_text(key) else np.zeros((), field.dtype)
            padded = np.full(shape, blank)
            for row, example in zip(padded, examples, strict=True):
                row[: len(example[key])] = example[key]
            request[key] = padded if field.time else padded[:, 0]
            request |= {f"{field.time}_length": lengths} if field.time else {}
        return request

    def _decode(self, given: dict[str, Tensor]) -> dict[str, Tensor]:
        values, lengths = {}, {}
        for key, field in self._inputs.items():
            x = given[key]
            if field.time:
                lengths[key] = given[f"{field.time}_length"]
                blank = self.vocabularies[key].symbols[0] if self._is_text(key) else 0
                x = blank_padding(x, lengths[key], blank)
            values[key] = self.preprocessor.encode_field(key, x)
        return self.decoded(self.heads(Batch(values, lengths)))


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
