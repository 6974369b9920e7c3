"""Next-symbol prediction."""

import dataclasses
import functools
import itertools
import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.options import Count, NonNegative, Range
from tfseq.tasks.base import TASKS, Metrics, Task
from tfseq.tasks.text_model import MAX_SAMPLE_LENGTH, TextModel
from tfseq.tracing import traced
from tfseq.vocab.base import TextVocabulary

log = logging.getLogger(__name__)


def _check_top_p(value: float) -> None:
    if not 0 < value <= 1:
        raise ValueError(f"must be above 0 and at most 1, got {value}")


@dataclasses.dataclass(frozen=True)
class LanguageModelOptions:
    """The flags of `tfseq-predict`."""

    score: bool = False
    prompt: str = ""
    length: Annotated[int, Range(0, MAX_SAMPLE_LENGTH + 1)] = 300
    temperature: NonNegative = 1.0
    top_k: Annotated[int, Range(0, 1 << 31)] = 0
    top_p: Annotated[float, _check_top_p] = 1.0
    seed: Count = 0


@TASKS.register("language_model")
class LanguageModel(Task):
    """Predicts "classes", which is "data" one step later."""

    metrics: ClassVar = {**Task.metrics, "perplexity": False, "bits_per_byte": False}
    predict_options = LanguageModelOptions

    @property
    def vocabulary(self) -> TextVocabulary:
        return self.vocabularies["data"]  # type: ignore[return-value]

    def lacking_metrics(self) -> dict[str, str]:
        return {} if self.vocabulary.unit == "byte" else {"bits_per_byte": "needs a byte corpus"}

    def summarize(self, sums: dict[str, Any]) -> Metrics:
        metrics = super().summarize(sums)
        if self.vocabulary.unit == "byte":
            metrics["bits_per_byte"] = metrics["score"] / math.log(2)
        return {**metrics, "perplexity": math.exp(min(metrics["score"], 700))}

    def looks_ahead(self) -> str | None:
        """Returns a layer that sees the symbols that the model is to predict, if there is one."""
        for node in self.network.nodes:
            causal = getattr(self.network.by_name[node.name], "causal", True)
            if not causal or "data:classes" in node.sources:
                return node.name
        return None

    def notes(self) -> Iterator[str]:
        if name := self.looks_ahead():
            yield f"network.{name} sees later symbols, so the scores are not a language model's"
        for name in self.network.recurrent_layers().keys() - self.state_sizes().keys():
            yield (
                f"network.{name} forgets its state after each chunk, so scores depend on seq_len; "
                "initial_state='keep_over_epoch' carries it"
            )

    def samples(self) -> dict[str, str]:
        if self.looks_ahead():
            return {}
        length = 300 if self.vocabulary.unit == "byte" else 60
        text = self.sample(LanguageModelOptions(length=length, temperature=0.8))
        return {"sample": text.decode(errors="replace")}

    def predict(
        self, options: LanguageModelOptions, path: Path, batch_size: int
    ) -> Iterator[bytes]:
        if not options.score:
            if path != STDIN:
                raise ConfigError("--input", "needs --score; to continue a text, use --prompt")
            yield self.sample(options)
            return
        for name, value in vars(LanguageModelOptions(score=True)).items():
            if getattr(options, name) != value:
                raise ConfigError(f"--{name}", "is for sampling; remove it, or remove --score")
        lines, impossible = read_lines(path, getattr(self.source, "encoding", None)), 0
        while batch := list(itertools.islice(lines, batch_size)):
            scores = self._functions["serving_default"](tf.constant(batch))["log_prob"].numpy()
            impossible += np.isneginf(scores).sum()
            yield from (b"%.6f\t%s" % pair for pair in zip(scores, batch, strict=True))
        if impossible:
            log.warning("%d lines hold a byte outside the vocabulary, and score -inf", impossible)

    def signatures(self) -> dict[str, Any]:
        return self._functions

    def example_requests(self) -> dict[str, dict[str, np.ndarray]]:
        symbols = self.vocabulary.symbols
        mixed = b" ".join(symbols[i * 7 % len(symbols)] for i in range(150))
        text = np.array([b"the end", b"", mixed, "né".encode()], object)
        state = self._functions["start"](tf.constant(text))["state"].numpy()
        options = LanguageModelOptions(length=8, top_k=5, top_p=0.9)
        return {
            "serving_default": {"text": text},
            "start": {"text": text},
            "step": {"text": text[::-1], "state": state},
            "sample": _sample_request(text, options),
            "symbols": {"ids": np.array([0, len(symbols) - 1], np.int32)},
        }

    def sample(self, options: LanguageModelOptions) -> bytes:
        """Returns the prompt with its continuation."""
        prompt = np.array([os.fsencode(options.prompt)], object)
        if skipped := np.sum(self.vocabulary.encode(tf.constant(prompt)).values < 0):
            log.warning("the model skips %d prompt bytes that are outside its vocabulary", skipped)
        request = {k: tf.constant(v) for k, v in _sample_request(prompt, options).items()}
        return self._functions["sample"](**request)["text_bytes"].numpy()[0]

    @functools.cached_property
    def _functions(self) -> dict[str, Any]:
        if name := self.looks_ahead():
            problem = "sees later symbols, so the model cannot score or continue a text"
            raise ConfigError(f"network.{name}", f"{problem}; only tfseq-eval can use it")
        model = TextModel(self.network, self.vocabulary)
        text = tf.TensorSpec([None], tf.string, "text")
        state = tf.TensorSpec([None, model.state_size], tf.float32, "state")
        controls = [tf.TensorSpec([None], dtype, name) for name, dtype in _CONTROLS.items()]
        inputs: dict[str, Any] = {
            "serving_default": (model.score, [text]),
            "sample": (model.sample, [text, *controls]),
            "start": (model.start, [text]),
            "step": (model.step, [text, state]),
            "symbols": (model.symbols, [tf.TensorSpec([None], tf.int32, "ids")]),
        }
        return {name: traced(f, *specs) for name, (f, specs) in inputs.items()}


_CONTROLS = {
    "length": "int32",
    "temperature": "float32",
    "top_k": "int32",
    "top_p": "float32",
    "seed": "int64",
}


def _sample_request(text: np.ndarray, options: LanguageModelOptions) -> dict[str, np.ndarray]:
    controls = {k: np.full(len(text), getattr(options, k), dtype) for k, dtype in _CONTROLS.items()}
    return {"text": text, **controls}
