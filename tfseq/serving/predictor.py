"""What `tfseq-predict`, `Run.predict` and the export ask of a trained model.

A signature is a traced function from a request, such as {"text": strings [B]}, to outputs. It runs
the preprocessor and then the network. An export saves the signatures, and `predict` and `answers`
call the same ones, so all three give the same answers.

A predictor only reads inputs and yields answers. answering.py adds the columns that are kept, and
answer_files.py writes files.
"""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.internals import lean_optimization
from tfseq.core.structs import Batch, Tensor
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.layers.base import Limit
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.network.lengths import tightest_limit
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.base import Encoded, Preprocessor
from tfseq.serving.batches import SIZE_PER_ROW, RowTooLong, in_batches
from tfseq.serving.flags import Flags
from tfseq.serving.limits import Faults, too_many_bytes
from tfseq.serving.outputs import Answer, decode_heads, known_heads, split_rows
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import Arrays, Scales, unpadded_rows
from tfseq.serving.text_input import Inputs, TextInput
from tfseq.serving.unreadable import ReadabilityWatch

Request = dict[str, Tensor]  # The inputs of a signature by name, each with the batch axis first.
Requests = dict[str, Request]  # By signature.

TEXT = tf.TensorSpec([None], tf.string, "text")

_BYTES_PER_ROW = 512  # A longer text takes the place of several in a batch.


class Predictor:
    """Answers requests with only what a run directory holds. Each task has a subclass.

    Attributes:
        flags: The flags of `tfseq-predict` that apply.
        max_bytes: The limit on one text.
        stepwise: Whether its signatures carry state from one call to the next.
        readability: It warns of inputs that a pretrained encoder cannot read, if it is given them.
    """

    flags: ClassVar[type[Flags]] = Flags
    max_bytes: ClassVar[int] = MAX_LINE_BYTES
    stepwise: ClassVar[bool] = False

    def __init__(self, network: Network, preprocessor: Preprocessor) -> None:
        self.network = network
        self.preprocessor = preprocessor
        self.vocabularies = preprocessor.vocabularies
        self.readability = ReadabilityWatch(preprocessor)

    # What a task defines.

    def make_signatures(self) -> dict[str, Any]:
        """Returns the traced functions by name. "serving_default" is one of them."""
        raise NotImplementedError

    def example_requests(self) -> Requests:
        """Returns a request for each signature, as arrays, on which an export is verified."""
        raise NotImplementedError

    def predict(self, flags: Any, inputs: Iterable[Any], batch_size: int) -> Iterator[Answer]:
        """Yields exactly one answer for each input that `read` gives, in their order.

        With `flags.jsonl`, all answers have the same fields, and those are what the user gets.
        """
        raise NotImplementedError

    def line(self, flags: Any, value: Any, answer: Answer) -> bytes:
        """Returns what is printed without --jsonl for one input, without the last line feed."""
        raise NotImplementedError

    # What a task may replace. These serve a model that reads one "text" per row.

    @functools.cached_property
    def text_input(self) -> TextInput:
        return TextInput(self.preprocessor.input_format)

    def read(self, flags: Any, path: Path) -> Inputs:
        """Yields (place, input) for each input of a file. Messages name the place, as its line."""
        return self.text_input.from_file(flags, path)

    def object_rows(self, objects: Any) -> Inputs:
        """Yields each row of the Python objects that `Run.predict` is given, after its place."""
        for index, row in enumerate(self.text_input.rows(objects)):
            yield f"texts[{index}]", row

    def answers(self, flags: Any, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """Yields exactly one answer for each of some Python objects, for `Run.predict`."""
        return self.predict(flags, self.text_input.from_objects(inputs), batch_size)

    def default_outputs(self, texts: Iterable[bytes], batch_size: int) -> Iterator[Answer]:
        """Yields the outputs of `serving_default` for each text."""

        def run(batch: list[bytes]) -> Iterator[Answer]:
            return self.rows(self.call("serving_default", {"text": tf.constant(batch)}))

        return in_batches(run, texts, batch_size, size_of_text)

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
        if max_length and all(limit.steps >= max_length for _, limit in self._limits.values()):
            return {}  # The preprocessor makes every input fit.
        sequences = self.encode(signature, request).sequences
        return {key: rows.row_lengths() for key, rows in sequences.items()}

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

    # What the tasks, the commands and the export use.

    @functools.cached_property
    def signatures(self) -> dict[str, Any]:
        return self.make_signatures()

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
        if not self._limits:  # Then the request need not be encoded a second time.
            return {}
        faults = {}
        for key, lengths in self.lengths(signature, request).items():
            if key in self._limits:
                node, limit = self._limits[key]
                faults[f"has too many steps: {limit.problem(node.path)}"] = lengths > limit.steps
        return faults

    @functools.cached_property
    def _limits(self) -> dict[str, tuple[Node, Limit]]:
        """The layer that takes the fewest steps of each data key, if any has a limit."""
        limits = {}
        for key, field in self.network.data.items():
            if field.time and (tightest := tightest_limit(self.network, field.time, self.stepwise)):
                limits[key] = tightest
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

    def rows(self, outputs: dict[str, Tensor]) -> Iterator[Answer]:
        """Splits the outputs of a signature into one answer per row."""
        return split_rows(outputs, self.network.objective)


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


def size_of_text(text: bytes) -> int:
    """Returns a text's size for `in_batches`, which gives a row to each SIZE_PER_ROW of size.

    It is for models that answer at every step, or search, and so need much memory for each byte.
    """
    return len(text) * SIZE_PER_ROW // _BYTES_PER_ROW


def strings(*texts: bytes | str) -> np.ndarray:
    """Returns texts as an array for an example request."""
    return np.array([text.encode() if isinstance(text, str) else text for text in texts], object)
