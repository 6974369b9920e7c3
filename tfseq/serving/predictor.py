"""A task's signatures in TensorFlow.

Each is a traced function from a request, such as {"text": strings [B]}, to outputs. It runs the
preprocessor and then the network. A SavedModel holds the signatures, and the Answerer calls the
same ones, so both give the same answers.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.internals import lean_optimization
from tfseq.core.structs import Batch, Tensor
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.network.lengths import tightest_limit
from tfseq.network.model import Network
from tfseq.preprocess.base import Encoded, Preprocessor
from tfseq.serving.answerer import Answerer, Request, Requests
from tfseq.serving.batches import RowTooLong, StepLimit
from tfseq.serving.graphs import Graph, network_graph, parts_of_pass
from tfseq.serving.heads import decode_heads, known_heads
from tfseq.serving.limits import Faults, too_many_bytes
from tfseq.serving.padding import NETWORK, Arrays
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import Scales, unpadded_rows
from tfseq.serving.text_input import Inputs

TEXT = tf.TensorSpec([None], tf.string, "text")


class Predictor(Answerer):
    """Computes signatures with only what a run directory holds.

    Each task has a subclass, whose first base is the task's Answerer.

    Attributes:
        stepwise: Whether its signatures carry state from one call to the next.
        file_input: If "serving_default" takes a file's bytes, a name for such a file.
    """

    file_input: ClassVar[str | None] = None
    stepwise: ClassVar[bool] = False
    preprocessor: Preprocessor

    def __init__(self, network: Network, preprocessor: Preprocessor) -> None:
        objective = network.objective
        super().__init__(preprocessor, [objective.suffix(layer) for layer in objective.terms])
        self.network = network

    # What a task defines.

    def make_signatures(self) -> dict[str, Any]:
        """Returns the traced functions by name. "serving_default" is one of them."""
        raise NotImplementedError

    def example_requests(self) -> Requests:
        """Returns a request for each signature, as arrays, on which an export is verified."""
        raise NotImplementedError

    # What a task may replace. These serve a model that reads one "text" per row.

    def encode(self, signature: str, request: Request) -> Encoded:
        """Returns what the network reads for a request."""
        return self.preprocessor(request["text"])

    def faults(self, signature: str, request: Request) -> Faults:
        """Finds the rows that are past a stated limit, on which the signature would fail."""
        if "text" not in request:
            return {}
        return too_many_bytes(request["text"], self.max_bytes)

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        """Returns the steps [B] that the network takes for rows without faults, by data key."""
        max_length = self.preprocessor.max_length
        if max_length and all(limit.steps >= max_length for limit in self.step_limits.values()):
            return {}  # The preprocessor makes every input fit.
        sequences = self.encode(signature, request).sequences
        return {key: rows.row_lengths() for key, rows in sequences.items()}

    def parts(self) -> dict[str, "Predictor"]:
        """Returns the other models that its signatures use, by the names of their tasks."""
        return {}

    # What a task may replace for its Keras model, and for `Run.activations`.

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Returns what the network reads for each of some Python objects, with at least `keys`."""
        texts = tf.constant(list(self.text_input.from_objects(inputs)), tf.string)
        return unpadded_rows(self.preprocessor(texts).sequences)

    def input_scales(self) -> Scales:
        """Returns how the floats of `encode_objects` are standardised before the first layer."""
        return {}

    def readout(self) -> Readout:
        """Describes the numbers that answers are made of."""
        readout = Readout.of_main_head(self.network)
        objective = self.network.objective
        vocabulary = self.vocabularies.get(objective.terms[objective.main].target)
        if vocabulary:  # That of a float target has no symbols, and is false.
            return dataclasses.replace(readout, num_known=len(vocabulary))
        return readout

    # What a task may replace for its light export. lite/tasks/ has the other side.

    def lite_graphs(self) -> dict[str, Graph]:
        """Returns the functions of numbers from which the runtime computes the signatures."""
        return {NETWORK: network_graph(self.network, self.lite_outputs, self.lite_max_steps())}

    def lite_outputs(self, forward: Pass) -> dict[str, Tensor]:
        """Returns the outputs of the graph NETWORK: what the losses decode, and the logits."""
        heads = known_heads(self.network, self.vocabularies, forward)
        return self.decoded(heads) | parts_of_pass(forward, logits=heads)

    def lite_max_steps(self) -> int | None:
        """Returns the most steps that a row of the graph NETWORK has, if there is a limit."""
        return None

    def lite_settings(self) -> dict[str, Any]:
        """Returns what the runtime needs beside the graphs and the preprocessor, as JSON data."""
        return {}

    # What the tasks, the commands and the export use.

    def input_specs(self, signature: str) -> dict[str, tf.TensorSpec]:
        function = self.signatures[signature]
        if hasattr(function, "get_concrete_function"):
            function = function.get_concrete_function()
        return {spec.name: spec for spec in tf.nest.flatten(function.structured_input_signature)}

    def ask(
        self, signature: str, request: Arrays, function: Callable[..., Any] | None = None
    ) -> Arrays:
        """Is `call` for arrays."""
        tensors = {name: tf.constant(x, _tensor_type(x)) for name, x in request.items()}
        return {name: x.numpy() for name, x in self.call(signature, tensors, function).items()}

    def call(
        self, signature: str, request: Request, function: Callable[..., Any] | None = None
    ) -> dict[str, Tensor]:
        """Runs a signature, or a `function` like it. Raises RowTooLong for a layer's limit."""
        try:
            with lean_optimization():
                return (function or self.signatures[signature])(**request)
        except tf.errors.InvalidArgumentError:
            for problem, rows in self.too_many_steps(signature, request).items():
                if np.any(rows):
                    raise RowTooLong(int(np.argmax(rows)), problem) from None
            raise

    def too_many_steps(self, signature: str, request: Request) -> Faults:
        """Finds the rows that are longer than a layer takes, as one with learned positions."""
        if not self.step_limits:  # Then the request need not be encoded a second time.
            return {}
        faults = {}
        for key, lengths in self.lengths(signature, request).items():
            if key in self.step_limits:
                limit = self.step_limits[key]
                faults[limit.problem] = lengths > limit.steps
        return faults

    @functools.cached_property
    def step_limits(self) -> dict[str, StepLimit]:
        """For each data key that has one, the limit of the layer that takes the fewest steps."""
        limits = {}
        for key, field in self.network.data.items():
            if field.time and (tightest := tightest_limit(self.network, field.time, self.stepwise)):
                node, limit = tightest
                problem = f"has too many steps: {limit.problem(node.path)}"
                limits[key] = StepLimit(limit.steps, problem)
        return limits

    def run_network(self, inputs: Batch) -> Pass:
        """Runs the network on inputs alone. It need not read every key that they have."""
        values = {key: x for key, x in inputs.values.items() if key in self.network.data}
        return self.network.run(Batch(values, inputs.lengths), {})

    def heads(self, inputs: Batch) -> dict[str, Head]:
        """Runs the network, and returns the results of each layer that has a loss."""
        return known_heads(self.network, self.vocabularies, self.run_network(inputs))

    def decoded(self, heads: dict[str, Head]) -> dict[str, Tensor]:
        return decode_heads(heads, self.network.objective, self.vocabularies)


def traced_request(run: Callable[[Request], Any], *specs: tf.TensorSpec) -> Any:
    """Returns a signature with the inputs `specs`, which hands them to `run` as one dict."""
    names = [spec.name for spec in specs]

    def signature(*inputs: Tensor) -> Any:
        return run(dict(zip(names, inputs, strict=True)))

    # TensorFlow reads the names of a signature's inputs from those of the function's parameters.
    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names
    ]
    signature.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return traced(signature, *specs)


def _tensor_type(x: np.ndarray) -> tf.DType:
    return tf.string if x.dtype == object else tf.as_dtype(x.dtype)
