"""Scores and continues texts with a language model.

The bodies of its signatures are in text_model.py, and for pretrained models in sliding.py.
"""

import dataclasses
import functools
import math
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.flags import LanguageModelFlags
from tfseq.core.errors import ConfigError, DataError, Line, flag, show
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.options import check_options
from tfseq.core.structs import Tensor
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.formats.texts import input_files
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.batches import RowTooLong, in_batches
from tfseq.serving.flags import Flags
from tfseq.serving.limits import Faults
from tfseq.serving.outputs import Answer, plain, tab_separated
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import TEXT, Predictor
from tfseq.serving.readout import Readout
from tfseq.serving.text_input import Inputs, TextInput
from tfseq.tasks.sliding import SlidingModel
from tfseq.tasks.text_model import TextModel

# The inputs [B] of the signature "sample" beside the text. Each is also a flag.
_SAMPLE_INPUTS = {
    "length": np.int32,
    "temperature": np.float32,
    "top_k": np.int32,
    "top_p": np.float32,
    "seed": np.int64,
}

_EXAMPLE_SYMBOLS = 150  # An export is verified on a text that takes more than one chunk.
_EXAMPLE_SAMPLE_LENGTH = 8


class LanguageModelPredictor(Predictor):
    """Scores texts and continues them."""

    flags = LanguageModelFlags
    stepwise = True

    @functools.cached_property
    def _model(self) -> TextModel:
        """Raises ConfigError for a network that cannot go symbol by symbol."""
        for node in self.network.nodes:
            reads_whole_sequence = node.linked("output") or node.linked("start")
            reads_targets = "data:classes" in node.sources
            if reads_whole_sequence or reads_targets or not self.network.layers[node.name].causal:
                problem = "sees later symbols, so the model cannot score or continue a text"
                fix = "let it read only the steps of `data` so far"
                raise ConfigError(f"network.{node.name}", f"{problem}; {fix}")
        model_class = SlidingModel if self.preprocessor.max_length else TextModel
        model = model_class(self.network, self.preprocessor)
        model.verify_steps()
        return model

    def make_signatures(self) -> dict[str, Any]:
        model = self._model
        controls = [tf.TensorSpec([None], dtype, name) for name, dtype in _SAMPLE_INPUTS.items()]
        state = tf.TensorSpec([None, model.state_size], tf.float32, "state")
        ids = tf.TensorSpec([None], tf.int32, "ids")
        return {
            "serving_default": traced(model.score, TEXT),
            "token_scores": traced(model.score_tokens, TEXT),
            "sample": traced(model.sample, TEXT, *controls),
            "start": traced(model.start, TEXT),
            "step": traced(model.step, TEXT, state),
            "symbols": traced(model.symbols, ids),
        }

    def faults(self, signature: str, request: Request) -> Faults:
        return super().faults(signature, request) | self._model.faults(request)

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        model = self._model
        if signature in ("start", "step"):
            return {"data": model.steps_to_predict(request["text"], request.get("state"))}
        if signature == "symbols" or model.slides:
            return {}
        if signature == "sample":
            return {"data": model.steps_to_sample(request["text"], request["length"])}
        return {"data": model.steps_to_score(request["text"])}

    def example_requests(self) -> Requests:
        symbols = self.vocabularies["data"].symbols
        max_steps = self._model.max_steps
        long_text = b" ".join(symbols[n * 7 % len(symbols)] for n in range(_EXAMPLE_SYMBOLS))
        texts = [b"the end", b"", long_text, "né".encode()]
        # Two texts and a sample must fit the network. No text has more symbols than bytes.
        max_bytes = max(0, max_steps - _EXAMPLE_SAMPLE_LENGTH) // 2
        text = strings(*(text[:max_bytes] for text in texts))
        state = self.signatures["start"](tf.constant(text))["state"].numpy()
        length = min(_EXAMPLE_SAMPLE_LENGTH, max_steps)
        return {
            "serving_default": {"text": text},
            "token_scores": {"text": text},
            "start": {"text": text},
            "step": {"text": text[::-1], "state": state},
            "sample": _sample_request(text, LanguageModelFlags(length=length, top_k=5, top_p=0.9)),
            "symbols": {"ids": np.array([0, len(symbols) - 1], np.int32)},
        }

    @functools.cached_property
    def text_input(self) -> TextInput:
        return TextInput(self.preprocessor.input_format, finds_tables=False, takes_tokens=True)

    def read(self, flags: LanguageModelFlags, path: Path) -> Inputs:
        """Without --score, the prompt is the one input."""
        _check_flags(flags, path)
        if not flags.score:
            yield "the prompt", os.fsencode(flags.prompt)
        elif self.text_input.kind_of_input(flags, path) == "text":
            for file in input_files(path):  # Lines are read as bytes, since a byte model takes any.
                lines = read_lines(file, self.preprocessor.input_format.encoding)
                for number, line in enumerate(lines, 1):
                    yield Line(file, number), line
        else:
            yield from self.text_input.from_file(flags, path)

    def predict(
        self, flags: LanguageModelFlags, inputs: Iterable[bytes], batch_size: int
    ) -> Iterator[Answer]:
        if flags.score:
            return self._noting_impossible(self._scores(inputs, batch_size))
        return ({"text": self.continuation(flags)} for _ in inputs)

    def line(self, flags: LanguageModelFlags, value: bytes, answer: Answer) -> bytes:
        if not flags.score:
            return answer["text"]
        return tab_separated([answer["log_prob"]]) + b"\t" + value.replace(b"\n", rb"\n")

    def answers(
        self, flags: LanguageModelFlags, inputs: Inputs, batch_size: int
    ) -> Iterator[Answer]:
        """Yields the `log_prob` of each text, and with `flags.score` also that of each token."""
        _check_flags(dataclasses.replace(flags, score=True), STDIN)
        texts = self.text_input.from_objects(inputs)
        if flags.score:
            return self.predict(flags, texts, batch_size)
        return self.default_outputs(texts, batch_size)

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Gives the symbols that `score` lists as "classes", and the one before each as "data"."""
        vocabulary = self.vocabularies["data"]
        inputs = list(inputs)
        rows = []
        for (place, _), encoded in zip(inputs, super().encode_objects(inputs, keys), strict=True):
            ids = encoded["data"].tolist()
            if min(ids, default=0) < 0:
                problem = "holds a symbol that the model's vocabulary lacks"
                raise DataError(place, f"{problem}; use only those of the training data")
            if self.preprocessor.max_length:
                # A pretrained model reads a text without its start symbol, which also ends texts.
                ids = [*ids, vocabulary.start_id]
            elif vocabulary.end_id is None:
                ids = [vocabulary.start_id, *ids]
            else:
                ids = [vocabulary.start_id, *ids, vocabulary.end_id]
            rows.append({"data": np.array(ids[:-1]), "classes": np.array(ids[1:])})
        return rows

    def readout(self) -> Readout:
        return Readout("softmax", {self.network.objective.main: 1.0})

    def _noting_impossible(self, scores: Iterable[tuple[bytes, Answer]]) -> Iterator[Answer]:
        """Yields each answer, and then warns of the texts that the vocabulary cannot spell."""
        num_impossible = 0
        first_impossible = b""
        for text, answer in scores:
            if answer["log_prob"] == -math.inf:
                num_impossible += 1
                first_impossible = first_impossible or text
            yield answer
        if num_impossible:
            problem = f"{num_impossible} lines hold a symbol outside the vocabulary, and score -inf"
            log.warning(f"{problem}; the first is {show(first_impossible)}")

    def score(self, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """Yields what --score --jsonl prints for each of some Python objects, for `Run.score`."""
        for _, answer in self._scores(self.text_input.from_objects(inputs), batch_size):
            yield answer

    def _scores(self, texts: Iterable[bytes], batch_size: int) -> Iterator[tuple[bytes, Answer]]:
        """Yields each text with its `log_prob`, `tokens` and `token_log_probs`."""

        def run(batch: list[bytes]) -> Iterator[tuple[bytes, Answer]]:
            outputs = self.call("token_scores", {"text": tf.constant(batch)})
            arrays = {name: x.numpy() for name, x in outputs.items()}
            for row, text in enumerate(batch):
                length = arrays["length"][row]
                tokens = arrays["token_bytes"][row, :length]
                self._note_sliding("a text", length)
                answer = {
                    "log_prob": plain(arrays["log_prob"][row]),
                    "tokens": [token.decode(errors="backslashreplace") for token in tokens],
                    "token_log_probs": plain(arrays["token_log_probs"][row, :length]),
                }
                yield text, answer

        return in_batches(run, texts, batch_size, len)

    def sample(self, **options: Any) -> str:
        """Samples with the checked `options` of its flags, for `Run.sample`."""
        flags = LanguageModelFlags(**check_options(LanguageModelFlags, options, ""))
        return self.continuation(flags).decode(errors="replace")

    def continuation(self, flags: LanguageModelFlags) -> bytes:
        """Returns the prompt with its continuation."""
        prompt = strings(os.fsencode(flags.prompt))
        ids = self.preprocessor(tf.constant(prompt)).sequences["data"].values
        self._note_sliding("the prompt with its continuation", len(ids) + flags.length)
        if np.any(ids < 0):
            problem = f"{show(flags.prompt)} holds a symbol that the model's vocabulary lacks"
            raise DataError("the prompt", f"{problem}; use only those of the training data")
        request = {name: tf.constant(x) for name, x in _sample_request(prompt, flags).items()}
        try:
            return self.call("sample", request)["text_bytes"].numpy()[0]
        except RowTooLong as error:
            raise DataError("the prompt with its continuation", error.problem) from None

    def _note_sliding(self, subject: str, length: int) -> None:
        """Logs a line if a text of `length` pieces exceeds a pretrained model's window."""
        window = self.preprocessor.max_length
        if window and length > window + 1:  # The last piece is predicted, but not read.
            problem = f"{subject} has {length:,} pieces, and the model sees {window:,}"
            log.info(f"{problem}, so its window slides on by {window // 2:,} at a time")


def _check_flags(flags: LanguageModelFlags, path: Path) -> None:
    """Refuses the flags of sampling with --score, and those of scoring without it."""
    if flags.score:
        defaults = LanguageModelFlags()
        for name in ("prompt", *_SAMPLE_INPUTS):
            if getattr(flags, name) != getattr(defaults, name):
                raise ConfigError(flag(name), "is for sampling; remove it, or remove --score")
        return
    scoring_flags = ["input"] if path != STDIN else []
    for field in dataclasses.fields(Flags):
        if field.name != "jsonl" and getattr(flags, field.name) is not None:
            scoring_flags.append(field.name)
    if scoring_flags:
        problem = "needs --score; to continue a text, use --prompt"
        raise ConfigError(flag(scoring_flags[0]), problem)


def _sample_request(text: np.ndarray, flags: LanguageModelFlags) -> dict[str, np.ndarray]:
    """Returns the inputs of "sample" for prompts [B], with the same controls in every row."""
    request = {"text": text}
    for name, dtype in _SAMPLE_INPUTS.items():
        request[name] = np.full(len(text), getattr(flags, name), dtype)
    return request
