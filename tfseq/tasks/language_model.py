"""Predicts the next symbol of a text.

The bodies of its signatures are in text_model.py, and for pretrained models in sliding.py.
"""

import dataclasses
import functools
import math
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, DataError, Line, flag, show
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.options import check_options
from tfseq.core.structs import Batch, Metrics, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.data.streams import language_batch
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.formats.texts import input_files
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.review import layer_that_looks_ahead
from tfseq.preprocess.base import Preprocessor
from tfseq.serving.batches import RowTooLong, in_batches
from tfseq.serving.flags import Flags
from tfseq.serving.limits import Faults
from tfseq.serving.outputs import Answer, plain, tab_separated
from tfseq.serving.predictor import TEXT, Predictor, Request, Requests, strings
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import Arrays
from tfseq.serving.text_input import Inputs, TextInput
from tfseq.tasks.base import TASKS, Details, Scorer, Task
from tfseq.tasks.flags import LanguageModelFlags
from tfseq.tasks.heat_map import Axis, heat_map
from tfseq.tasks.sliding import SlidingModel
from tfseq.tasks.text_model import TextModel
from tfseq.vocab.base import Vocabulary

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

# The samples that training shows have about the same amount of text for every vocabulary.
_SHOWN_BYTES = 300
_SHOWN_WORDS = 60
_SHOWN_TEMPERATURE = 0.8

_SEES_TARGETS = "would see the symbols that it is to predict"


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


class _AttentionScorer(Scorer):
    """Draws where the first steps of the first row look."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._weights: np.ndarray | None = None
        self._inputs = np.zeros(0, np.int32)
        self._targets = np.zeros(0, np.int32)

    def add(self, batch: Batch, details: Details) -> None:
        if self._weights is not None or "attention" not in details:
            return
        steps = min(int(batch.lengths["data"][0]), details["attention"].shape[1])
        self._weights = details["attention"][0, :steps, :steps]
        self._inputs = np.asarray(batch.values["data"][0, :steps])
        self._targets = np.asarray(batch.values["classes"][0, :steps])

    def pictures(self) -> dict[str, np.ndarray]:
        if self._weights is None:
            return {}
        names = self._vocabulary.names()
        columns = Axis("read", [names[symbol] for symbol in self._inputs])
        rows = Axis("predicted", [names[symbol] for symbol in self._targets])
        return {"attention": heat_map(self._weights, columns, rows)}


@TASKS.register("language_model")
class LanguageModel(Task):
    """Predicts "classes" [B, T], which is "data" [B, T] one step later."""

    metrics = {"score": False, "perplexity": False, "bits_per_byte": False}
    predictor_class = LanguageModelPredictor
    supervised = False
    adapts = True

    def __init__(self, network: Network, preprocessor: Preprocessor, settings: Settings) -> None:
        super().__init__(network, preprocessor, settings)
        for node in network.nodes:
            self._check_is_causal(node)
        if "bits_per_byte" not in self.lacking_metrics():
            self.logged_metrics = ("bits_per_byte",)
        elif self.loss.in_nats:
            self.logged_metrics = ("score", "perplexity")

    def _check_is_causal(self, node: Node) -> None:
        """Refuses a layer that is known to look ahead in the text, and that can say how to mend it.

        Others, such as a user's layers, are left to `check_scores`, which tries them out.
        """
        layer = self.network.layers[node.name]
        if not layer.causal_fix:
            return
        text_axis = self.network.fields["data:data"].time
        attended_axes = [self.network.fields[name].time for name in node.linked("output").values()]
        if text_axis in attended_axes:
            fix = "remove what it attends to, and use `self_attention`"
            raise ConfigError(node.path, f"{_SEES_TARGETS}; {fix}")
        if not layer.causal and self.network.time_axis(node) == text_axis:
            raise ConfigError(node.path, f"{_SEES_TARGETS}; {layer.causal_fix}")

    def check_scores(self) -> None:
        if not self._serving_error:  # A network that can go symbol by symbol sees no later one.
            return
        node = layer_that_looks_ahead(self.network)
        if node:
            fix = "let it read only earlier steps, or train on masked words"
            raise ConfigError(node.path, f"{_SEES_TARGETS}; {fix}")

    @functools.cached_property
    def _serving_error(self) -> ConfigError | None:
        """The reason why the network cannot go symbol by symbol, if there is one."""
        try:
            _ = self.predictor.signatures  # Making them checks the layers.
        except ConfigError as error:
            return error
        return None

    def notes(self) -> Iterator[str]:
        try:
            self.check_scores()
        except ConfigError as error:  # A new run is refused for this, but a stored one opens.
            yield f"the model's scores are invalid: {error}"
        if self._serving_error:
            yield f"the model cannot be served: {self._serving_error}"
        is_pretrained = bool(self.preprocessor.max_length)  # Its positions leave it no choice.
        reads_whole_lines = "lines" in self.network.cuts.values()
        if is_pretrained or reads_whole_lines:
            return
        for name in self._forgetful_layers():
            problem = "forgets its state after each chunk, so scores depend on seq_len"
            yield f"network.{name} {problem}; initial_state='keep_over_epoch' carries it"

    def _forgetful_layers(self) -> list[str]:
        """Returns the layers that have a state, but do not carry all of it to the next chunk."""
        carried = self.network.carried.keys()
        memories = self.network.memories
        return [name for name, memory in memories.items() if memory.specs.keys() - carried]

    def lacking_metrics(self) -> dict[str, str]:
        if self.vocabularies["data"].lossless and self.loss.in_nats:
            return {}
        return {"bits_per_byte": "needs a byte corpus and cross-entropy"}

    def sums(self, batch: Batch) -> Sums:
        """Counts the "bytes" of the targets, if a symbol can have several."""
        vocabulary = self.vocabularies["data"]
        if vocabulary.unit != "piece":
            return {}
        symbol_sizes = np.array([len(symbol) for symbol in vocabulary.symbols], np.float64)
        targets = batch.values["classes"]
        mask = tf.sequence_mask(batch.lengths["classes"], tf.shape(targets)[1], tf.float64)
        return {"bytes": tf.reduce_sum(tf.gather(symbol_sizes, targets) * mask)}

    def summarize(self, sums: Sums) -> Metrics:
        metrics = super().summarize(sums)
        if "bits_per_byte" not in self.lacking_metrics():
            symbols_per_byte = 1.0
            if sums.get("bytes"):
                symbols_per_byte = float(sums["count"] / sums["bytes"])
            metrics["bits_per_byte"] = metrics["score"] * symbols_per_byte / math.log(2)
        return metrics

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        """Returns the `attention` [B, T, T] of the last layer of self-attention, if any."""
        for node in reversed(self.network.nodes):
            if node.name in run.whole.attention and not node.linked("output"):
                return {"attention": run.whole.attention[node.name]}
        return {}

    def scorer(self, dataset: Dataset) -> Scorer:
        return _AttentionScorer(self.vocabularies["data"])

    def samples(self) -> dict[str, str]:
        length = _SHOWN_BYTES if self.vocabularies["data"].unit == "byte" else _SHOWN_WORDS
        length = self.network.most_steps(self.network.nodes, length)
        flags = LanguageModelFlags(length=length, temperature=_SHOWN_TEMPERATURE)
        return {"sample": self.predictor.continuation(flags).decode(errors="replace")}

    def segments(self, dataset: Dataset, size: int) -> Iterator[Batch]:
        """Cuts the row anew, at each sequence's start and every `size` steps after it.

        If a layer would forget at the new cuts, the batches stay as they are.
        """
        if self._forgetful_layers() or not dataset.rows:
            yield from dataset
            return
        segment: list[_Step] = []
        for step in _steps_of_row(dataset):
            if segment and (step.starts_sequence or len(segment) == size):
                yield _batch_of_steps(segment)
                segment = []
            segment.append(step)
        yield _batch_of_steps(segment)


class _Step(NamedTuple):
    starts_sequence: bool
    input_id: int
    target_id: int


def _steps_of_row(dataset: Dataset) -> Iterator[_Step]:
    """Yields the steps of the first row, through all batches."""
    for batch in dataset:
        length = batch.lengths["data"][0]
        resets = batch.reset["data"][0, :length]
        inputs = batch.values["data"][0, :length]
        targets = batch.values["classes"][0, :length]
        yield from map(_Step, resets, inputs, targets)


def _batch_of_steps(steps: list[_Step]) -> Batch:
    """Returns a batch of one row."""
    resets = np.array([[step.starts_sequence for step in steps]], bool)
    inputs = np.array([[step.input_id for step in steps]])
    targets = np.array([[step.target_id for step in steps]])
    return language_batch(inputs, targets, np.array([len(steps)]), resets)
