"""Next-symbol prediction."""

import functools
import itertools
import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, show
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
from tfseq.network.review import layer_that_looks_ahead
from tfseq.serving.batches import RowTooLong, in_batches
from tfseq.serving.limits import Faults
from tfseq.serving.outputs import Answer, json_line
from tfseq.serving.predictor import TEXT, Predictor, Request, Requests, strings
from tfseq.serving.text_input import Inputs, TextInput
from tfseq.tasks.base import TASKS, Scorer, Task
from tfseq.tasks.flags import LanguageModelFlags
from tfseq.tasks.heat_map import Axis, heat_map
from tfseq.tasks.sliding import SlidingModel
from tfseq.tasks.text_model import TextModel
from tfseq.vocab.base import Vocabulary

_CONTROLS = dict(length="i4", temperature="f4", top_k="i4", top_p="f4", seed="i8")


class LanguageModelPredictor(Predictor):
    flags = LanguageModelFlags
    stepwise = True

    @functools.cached_property
    def text_input(self) -> TextInput:
        return TextInput(self.preprocessor.input_format, finds_tables=False, takes_tokens=True)

    def predict(self, flags: LanguageModelFlags, path: Path, batch_size: int) -> Iterator[bytes]:
        if not flags.score:
            given = {"input": path != STDIN, "format": flags.format, "column": flags.column}
            for name in (name for name, value in given.items() if value):
                raise ConfigError(f"--{name}", "needs --score; to continue a text, use --prompt")
            yield (
                json_line({"text": self.continuation(flags)})
                if flags.jsonl
                else self.continuation(flags)
            )
            return
        for name in ("prompt", *_CONTROLS):
            if getattr(flags, name) != getattr(LanguageModelFlags, name):
                raise ConfigError(f"--{name}", "is for sampling; remove it, or remove --score")
        lines: Iterator[bytes]
        if flags.format in (None, "text") and flags.column is None:  # A byte model takes any bytes.
            files = (
                read_lines(file, self.preprocessor.input_format.encoding)
                for file in input_files(path)
            )
            lines = itertools.chain.from_iterable(files)
        else:
            lines = self.text_input.from_file(flags, path)
        impossible, first = 0, b""
        for text, answer in self.scores(lines, batch_size):
            if answer["log_prob"] == -math.inf:
                impossible, first = impossible + 1, first or text
            yield json_line(answer) if flags.jsonl else b"%.6f\t%s" % (answer["log_prob"], text)
        if impossible:
            problem = (
                "%d lines hold a symbol outside the vocabulary, and score -inf; the first is %s"
            )
            log.warning(problem, impossible, show(first))

    def scores(self, texts: Iterable[bytes], batch_size: int) -> Iterator[tuple[bytes, Answer]]:
        """Yields each text with its `log_prob`, `tokens` and `token_log_probs`."""

        def run(batch: list[bytes]) -> Iterator[tuple[bytes, Answer]]:
            found = self.call("token_scores", {"text": tf.constant(batch)})
            found = {name: x.numpy() for name, x in found.items()}
            for row, (text, length) in enumerate(zip(batch, found["length"], strict=True)):
                tokens = found["token_bytes"][row, :length]
                self._note_sliding("a text", length)
                answer = {
                    "log_prob": float(found["log_prob"][row]),
                    "tokens": [token.decode(errors="backslashreplace") for token in tokens],
                    "token_log_probs": found["token_log_probs"][row, :length].tolist(),
                }
                yield text, answer

        return in_batches(run, texts, batch_size, len)

    def _note_sliding(self, what: str, length: int) -> None:
        if (window := self.preprocessor.max_length) and length > window + 1:
            problem = f"{what} has {length:,} pieces, and the model sees {window:,}"
            log.info(f"{problem}, so its window slides on by {window // 2:,} at a time")

    @functools.cached_property
    def _model(self) -> TextModel:
        """Refuses a network that cannot go symbol by symbol."""
        for node in self.network.nodes:
            whole = node.linked("output") or node.linked("start") or "data:classes" in node.sources
            if whole or not self.network.layers[node.name].causal:
                problem = "sees later symbols, so the model cannot score or continue a text"
                fix = "let it read only the steps of `data` so far"
                raise ConfigError(f"network.{node.name}", f"{problem}; {fix}")
        model_class = SlidingModel if self.preprocessor.max_length else TextModel
        model = model_class(self.network, self.preprocessor)
        model.verify_steps()
        return model

    def make_signatures(self) -> dict[str, Any]:
        model = self._model
        controls = [tf.TensorSpec([None], np.dtype(x), name) for name, x in _CONTROLS.items()]
        return {
            "serving_default": traced(model.score, TEXT),
            "token_scores": traced(model.score_tokens, TEXT),
            "sample": traced(model.sample, TEXT, *controls),
            "start": traced(model.start, TEXT),
            "step": traced(model.step, TEXT, tf.TensorSpec([None, model.state_size], name="state")),
            "symbols": traced(model.symbols, tf.TensorSpec([None], tf.int32, "ids")),
        }

    def faults(self, signature: str, request: Request) -> Faults:
        return super().faults(signature, request) | self._model.faults(request)

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        if "text" not in request:
            return {}
        steps = self._model.steps(signature in ("serving_default", "token_scores"), request)
        return {} if steps is None else {"data": steps}

    def example_requests(self) -> Requests:
        symbols = self.vocabularies["data"].symbols
        mixed = b" ".join(symbols[i * 7 % len(symbols)] for i in range(150))
        room = max(0, self._model.most_steps - 8) // 2  # No text has more symbols than bytes.
        text = strings(*(x[:room] for x in (b"the end", b"", mixed, "né".encode())))
        state = self.signatures["start"](tf.constant(text))["state"].numpy()
        flags = LanguageModelFlags(length=min(8, self._model.most_steps), top_k=5, top_p=0.9)
        requests = dict.fromkeys(["serving_default", "token_scores", "start"], {"text": text})
        requests.update(
            step={"text": text[::-1], "state": state}, sample=_sample_request(text, flags)
        )
        return {**requests, "symbols": {"ids": np.array([0, len(symbols) - 1], np.int32)}}

    def continuation(self, flags: LanguageModelFlags) -> bytes:
        """Returns the prompt with its continuation."""
        prompt = strings(os.fsencode(flags.prompt))
        ids = self.preprocessor(tf.constant(prompt)).sequences["data"].values
        self._note_sliding("the prompt with its continuation", len(ids) + flags.length)
        if np.any(ids < 0):
            problem = f"{show(flags.prompt)} holds a symbol that the model's vocabulary lacks"
            raise DataError("the prompt", f"{problem}; use only those of the training data")
        request = {k: tf.constant(v) for k, v in _sample_request(prompt, flags).items()}
        try:
            return self.call("sample", request)["text_bytes"].numpy()[0]
        except RowTooLong as error:
            raise DataError("the prompt with its continuation", error.problem) from None

    def score(self, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """Yields the answer of `scores` for each of some Python objects, for `Run.score`."""
        for _, answer in self.scores(self.text_input.from_objects(inputs), batch_size):
            yield answer

    def sample(self, **options: Any) -> str:
        """Samples with the checked `options` of its flags, for `Run.sample`."""
        flags = LanguageModelFlags(**check_options(LanguageModelFlags, options, ""))
        return self.continuation(flags).decode(errors="replace")


class _AttentionScorer(Scorer):
    """Draws where the first steps of the first row look."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._first = vocabulary, list[Any]()

    def add(self, batch: Batch, details: dict[str, np.ndarray]) -> None:
        if details and not self._first:
            steps = min(int(batch.lengths["data"][0]), details["attention"].shape[1])
            ids = (np.asarray(batch.values[key][0, :steps]) for key in ("data", "classes"))
            self._first = [details["attention"][0, :steps, :steps], *ids]

    def pictures(self) -> dict[str, np.ndarray]:
        if not self._first:
            return {}
        names, (weights, *ids) = self._vocabulary.names(), self._first
        read, predicted = ([names[n] for n in own] for own in ids)
        return {"attention": heat_map(weights, Axis("read", read), Axis("predicted", predicted))}


@TASKS.register("language_model")
class LanguageModel(Task):
    """Predicts "classes", which is "data" one step later."""

    metrics = {"score": False, "perplexity": False, "bits_per_byte": False}
    predictor_class = LanguageModelPredictor
    supervised = False
    adapts = True

    def __init__(self, network: Network, *others: Any) -> None:
        super().__init__(network, *others)
        for node in network.nodes:
            layer, along = network.layers[node.name], network.fields["data:data"].time
            fix = layer.causal_fix
            if any(network.fields[name].time == along for name in node.linked("output").values()):
                fix = fix and "remove what it attends to, and use `self_attention`"
            elif layer.causal or network.time_axis(node) != along:
                continue
            if fix:
                raise ConfigError(node.path, f"would see the symbols that it is to predict; {fix}")

    def lacking_metrics(self) -> dict[str, str]:
        of_bytes = self.vocabularies["data"].lossless and self.loss.in_nats
        return {} if of_bytes else {"bits_per_byte": "needs a byte corpus and cross-entropy"}

    def sums(self, batch: Batch) -> Sums:
        if self.vocabularies["data"].unit != "piece":
            return {}
        ids, sizes = batch.values["classes"], list(map(len, self.vocabularies["data"].symbols))
        real = tf.sequence_mask(batch.lengths["classes"], tf.shape(ids)[1], tf.float64)
        return {"bytes": tf.reduce_sum(tf.gather(np.array(sizes, float), ids) * real)}

    def summarize(self, sums: Sums) -> Metrics:
        metrics = super().summarize(sums)
        if not self.lacking_metrics():
            per_byte = float(sums["count"] / sums["bytes"]) if sums.get("bytes") else 1
            metrics["bits_per_byte"] = metrics["score"] * per_byte / math.log(2)
        return metrics

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        shown = (x for x in reversed(self.network.nodes) if x.name in run.whole.attention)
        node = next((x for x in shown if not x.linked("output")), None)
        return {"attention": run.whole.attention[node.name]} if node else {}

    def scorer(self, dataset: Dataset) -> Scorer:
        return _AttentionScorer(self.vocabularies["data"])

    def check_scores(self) -> None:
        if self._serving_error and (node := layer_that_looks_ahead(self.network)):
            fix = "let it read only earlier steps, or train on masked words"
            raise ConfigError(node.path, f"would see the symbols that it is to predict; {fix}")

    @functools.cached_property
    def _serving_error(self) -> ConfigError | None:
        """Says why the network cannot go symbol by symbol. One that can sees no later symbol."""
        try:
            _ = self.predictor.signatures  # Making them checks the layers.
        except ConfigError as error:
            return error
        return None

    def notes(self) -> Iterator[str]:
        try:
            self.check_scores()
        except ConfigError as error:  # Only a run that a release began gets this far.
            yield f"the model's scores are invalid: {error}"
        if self._serving_error:
            yield f"the model cannot be served: {self._serving_error}"
        chunked = self.preprocessor.max_length  # Its positions leave it no choice.
        whole = "lines" in self.network.cuts.values()
        for name, memory in () if chunked or whole else self.network.memories.items():
            if not memory.specs.keys() <= self.network.carried.keys():
                problem = "forgets its state after each chunk, so scores depend on seq_len"
                yield f"network.{name} {problem}; initial_state='keep_over_epoch' carries it"

    def segments(self, dataset: Dataset, size: int) -> Iterator[Batch]:
        """Cuts the row anew, at each sequence's start and every `size` steps after it.

        If a layer would forget at the new cuts, the batches stay as they are.
        """
        carried = self.network.carried.keys()
        forgets = any(memory.specs.keys() - carried for memory in self.network.memories.values())
        if forgets or not dataset.rows:
            yield from dataset
            return
        segment: list[tuple[bool, int, int]] = []
        for starts_sequence, symbol, target in _steps_of_row(dataset):
            if segment and (starts_sequence or len(segment) == size):
                yield _batch_of_steps(segment)
                segment = []
            segment.append((starts_sequence, symbol, target))
        yield _batch_of_steps(segment)

    def samples(self) -> dict[str, str]:
        length = 300 if self.vocabularies["data"].unit == "byte" else 60
        length = self.network.most_steps(self.network.nodes, length)
        text = self.predictor.continuation(LanguageModelFlags(length=length, temperature=0.8))
        return {"sample": text.decode(errors="replace")}


def _steps_of_row(dataset: Dataset) -> Iterator[tuple[bool, int, int]]:
    """Yields for each step of the first row whether a sequence starts, its input and its target."""
    for batch in dataset:
        length = batch.lengths["data"][0]
        resets = batch.reset["data"][0, :length]
        inputs = batch.values["data"][0, :length]
        targets = batch.values["classes"][0, :length]
        yield from zip(resets, inputs, targets, strict=True)


def _batch_of_steps(steps: list[tuple[bool, int, int]]) -> Batch:
    resets, inputs, targets = np.transpose(steps)[:, None]
    return language_batch(inputs, targets, np.array([len(steps)]), resets > 0)


def _sample_request(text: np.ndarray, flags: LanguageModelFlags) -> dict[str, np.ndarray]:
    controls = {k: np.full(len(text), getattr(flags, k), dtype) for k, dtype in _CONTROLS.items()}
    return {"text": text, **controls}
