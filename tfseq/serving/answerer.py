"""What `tfseq-predict` and `Run.predict` ask of a trained model, whichever runtime it is on.

A signature is a function from a request, such as {"text": strings [B]}, to outputs. An Answerer is
all that lies above the signatures: it reads inputs, batches them, asks a signature, and yields
answers. It needs no TensorFlow. A `Predictor` gives it signatures in TensorFlow, and a
`LitePredictor` gives it the same ones on LiteRT.

answering.py adds the columns that are kept, and answer_files.py writes files.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from tfseq.core.structs import Tensor
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.serving.batches import in_batches, size_of_text
from tfseq.serving.flags import Flags
from tfseq.serving.outputs import Answer, split_rows
from tfseq.serving.padding import Arrays
from tfseq.serving.text_input import Inputs, TextInput
from tfseq.serving.unreadable import ReadabilityWatch

Request = dict[str, Tensor]  # The inputs of a signature by name, each with the batch axis first.
Requests = dict[str, Request]  # By signature.


class Answerer:
    """Answers inputs through signatures. Each task has a subclass in tfseq/answers/.

    Attributes:
        flags: The flags of `tfseq-predict` that apply.
        max_bytes: The limit on one text.
        preprocessor: A Preprocessor, or its plain form. An Answerer reads only its settings.
        suffixes: How the names of each head's outputs end; see `Objective.suffix`.
        readability: It warns of inputs that a pretrained encoder cannot read, if it is given them.
    """

    flags: ClassVar[type[Flags]] = Flags
    max_bytes: ClassVar[int] = MAX_LINE_BYTES

    def __init__(self, preprocessor: Any, suffixes: Sequence[str]) -> None:
        self.preprocessor = preprocessor
        self.vocabularies = preprocessor.vocabularies
        self.suffixes = suffixes
        self.readability = ReadabilityWatch(preprocessor)

    # What a runtime defines.

    @functools.cached_property
    def signatures(self) -> dict[str, Any]:
        return self.make_signatures()

    def make_signatures(self) -> dict[str, Any]:
        """Returns the signatures by name. "serving_default" is one of them."""
        raise NotImplementedError

    def ask(self, signature: str, request: Arrays) -> Arrays:
        """Runs a signature. Raises RowTooLong for a row that is past a layer's limit."""
        raise NotImplementedError

    # What a task defines.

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

    def for_file(self, options: dict[str, Any]) -> dict[str, Any]:
        """Returns the options of `Run.predict`, with any that go without saying for a file."""
        return options

    def streams(self, flags: Any, path: Path, is_typed: bool) -> Iterator[Iterator[str]] | None:
        """Returns each answer for a terminal in parts, as it is written, or None if it cannot.

        `is_typed` says that the inputs come from a terminal too.
        """
        return None

    # What the tasks use.

    def default_outputs(self, texts: Iterable[bytes], batch_size: int) -> Iterator[Answer]:
        """Yields the outputs of `serving_default` for each text."""

        def run(batch: list[bytes]) -> Iterator[Answer]:
            return self.rows(self.ask("serving_default", {"text": strings(*batch)}))

        return in_batches(run, texts, batch_size, size_of_text)

    def rows(self, outputs: dict[str, Tensor]) -> Iterator[Answer]:
        """Splits the outputs of a signature into one answer per row."""
        return split_rows(outputs, self.suffixes)


def strings(*texts: bytes | str) -> np.ndarray:
    """Returns texts as an array for a request."""
    return np.array([text.encode() if isinstance(text, str) else text for text in texts], object)
