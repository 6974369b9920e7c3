"""The task for any other data: any fields go in, and what the losses decode comes out."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.generic import GenericAnswerer, step_shape
from tfseq.config.settings import Settings
from tfseq.core.structs import Batch, Field, Tensor
from tfseq.formats.examples import Example
from tfseq.losses.rescaled import Rescaled
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.base import Preprocessor
from tfseq.serving.answerer import Request, Requests
from tfseq.serving.groups import Outputs
from tfseq.serving.heads import blank_padding
from tfseq.serving.limits import Faults
from tfseq.serving.padding import Arrays, length_name
from tfseq.serving.predictor import Predictor
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import Scales
from tfseq.serving.text_input import Inputs
from tfseq.tasks.base import TASKS, Task
from tfseq.tasks.target_scales import rescaled_objective

_EXAMPLE_LENGTHS = (3, 0, 7)  # An export is verified on padded rows, and on an empty one.


class GenericPredictor(GenericAnswerer, Predictor):
    """Takes each data key that the network reads, and AXIS_length [B] for each of their time axes.

    Ids that have a vocabulary are given as strings, and floats in their own unit.
    """

    def __init__(self, network: Network, preprocessor: Preprocessor) -> None:
        super().__init__(network, preprocessor)
        self.fields = dict(network.data)
        self.inputs = self._read_fields()

    def make_signatures(self) -> dict[str, Any]:
        specs = {}
        for key, field in self.inputs.items():
            dtype = tf.string if self.is_text(key) else field.dtype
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
        for key, field in self.inputs.items():
            x = request[key]
            if field.time:  # A client may pad with anything, such as ids that are out of range.
                lengths[key] = request[length_name(field)]
                blank = self.vocabularies[key].symbols[0] if self.is_text(key) else 0
                x = blank_padding(x, lengths[key], blank)
            values[key] = self.preprocessor.encode_field(key, x)
        return self.decoded(self.heads(Batch(values, lengths)))

    def faults(self, signature: str, request: Request) -> Faults:
        """Finds the rows with an id that its embedding lacks."""
        faults = {}
        for key, problem in self._id_problems().items():
            field = self.inputs[key]
            ids = request[key]
            is_wrong = (ids < 0) | (ids >= field.width)
            if field.time:
                is_wrong = blank_padding(is_wrong, request[length_name(field)], False)
            faults[problem] = tf.reduce_any(is_wrong, axis=list(range(1, ids.shape.rank)))
        return faults

    def _id_problems(self) -> dict[str, str]:
        """Returns the words for an id out of range, for each input that is embedded as ids."""
        embedded: set[str] = set()
        for node in self.network.nodes:
            if node.is_embedding:
                embedded.update(node.sources)
        problems = {}
        for key, field in self.inputs.items():
            if f"data:{key}" in embedded and not self.is_text(key):
                problems[key] = f"{key} must be between 0 and {field.width - 1:,}"
        return problems

    def lite_settings(self) -> dict[str, Any]:
        inputs = {key: dataclasses.asdict(field) for key, field in self.inputs.items()}
        key_by_axis = {field.time: key for key, field in self.inputs.items() if field.time}
        objective = self.network.objective
        keys_along = {}  # By a head's suffix, an input with the same time axis.
        for layer in objective.terms:
            keys_along[objective.suffix(layer)] = key_by_axis.get(
                self.network.fields[layer].time or ""
            )
        return {"inputs": inputs, "id_problems": self._id_problems(), "keys_along": keys_along}

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        lengths = {}
        for key, field in self.inputs.items():
            if field.time:
                steps = tf.shape(request[key])[1]
                lengths[key] = tf.minimum(request[length_name(field)], steps)
        return lengths

    def example_requests(self) -> Requests:
        examples = [self._random_example(length) for length in _EXAMPLE_LENGTHS]
        return {"serving_default": self.request(examples)}

    def _random_example(self, length: int) -> Example:
        rng = np.random.default_rng(length)
        example = Example()
        for key, field in self.inputs.items():
            steps = length if field.time else 1
            values = rng.random((steps, *step_shape(field)))
            if field.is_ids:
                values *= field.width
            values = values.astype(field.dtype)
            if self.is_text(key):
                symbols = self.vocabularies[key].symbols
                example[key] = [symbols[n % len(symbols)] for n in values]
            else:
                example[key] = values
        return example

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Turns strings into ids. Floats keep their own unit."""
        rows = []
        for place, item in inputs:
            row = {}
            for key, steps in self.example(item, place).items():
                if self.is_text(key):
                    steps = self.preprocessor.encode_field(key, tf.constant(steps, tf.string))
                row[key] = np.asarray(steps if self.inputs[key].time else steps[0])
            rows.append(row)
        return rows

    def input_scales(self) -> Scales:
        scales = {}
        for key, field in self.inputs.items():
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

    def _read_fields(self) -> dict[str, Field]:
        """Returns the fields that the network reads, as a user gives them."""
        needed = set()
        for node in self.network.nodes:
            needed.update(node.needs())
        inputs = {}
        for key, field in self.network.data.items():
            if f"data:{key}" not in needed:
                continue
            if self.is_text(key):  # Ids without `classes` are checked as strings.
                field = dataclasses.replace(field, classes=None)
            inputs[key] = field
        return inputs


@TASKS.register("generic")
class Generic(Task):
    """Has the metrics of its losses, and no others."""

    target_unit = "targets"
    predictor_class = GenericPredictor

    def __init__(self, network: Network, preprocessor: Preprocessor, settings: Settings) -> None:
        network.objective = rescaled_objective(network, preprocessor.vocabularies)
        super().__init__(network, preprocessor, settings)

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        """Any fields and targets will do."""
