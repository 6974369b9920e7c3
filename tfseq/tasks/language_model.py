"""Next-symbol prediction."""

import itertools
import logging
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.network.model import Network
from tfseq.structs import Metrics, Sums
from tfseq.tasks.base import TASKS, Task
from tfseq.tasks.flags import LanguageModelFlags
from tfseq.tasks.predictor import TEXT, Predictor, Requests, strings
from tfseq.tasks.text_model import TextModel
from tfseq.tracing import traced

log = logging.getLogger(__name__)

_CONTROLS = dict(
    length="int32", temperature="float32", top_k="int32", top_p="float32", seed="int64"
)


class LanguageModelPredictor(Predictor):
    flags = LanguageModelFlags

    def predict(self, flags: LanguageModelFlags, path: Path, batch_size: int) -> Iterator[bytes]:
        if not flags.score:
            if path != STDIN:
                raise ConfigError("--input", "needs --score; to continue a text, use --prompt")
            yield self.sample(flags)
            return
        for name, value in vars(LanguageModelFlags(score=True)).items():
            if getattr(flags, name) != value:
                raise ConfigError(f"--{name}", "is for sampling; remove it, or remove --score")
        lines, impossible = read_lines(path, self.reading.get("encoding")), 0
        while batch := list(itertools.islice(lines, batch_size)):
            scores = self.signatures["serving_default"](tf.constant(batch))["log_prob"].numpy()
            impossible += np.isneginf(scores).sum()
            yield from (b"%.6f\t%s" % pair for pair in zip(scores, batch, strict=True))
        if impossible:
            log.warning("%d lines hold a byte outside the vocabulary, and score -inf", impossible)

    def make_signatures(self) -> dict[str, Any]:
        if name := _looks_ahead(self.network):
            problem = "sees later symbols, so the model cannot score or continue a text"
            raise ConfigError(f"network.{name}", f"{problem}; only tfseq-eval can use it")
        model = TextModel(self.network, self.vocabularies["data"])
        model.verify_steps()
        controls = [tf.TensorSpec([None], dtype, name) for name, dtype in _CONTROLS.items()]
        return {
            "serving_default": traced(model.score, TEXT),
            "sample": traced(model.sample, TEXT, *controls),
            "start": traced(model.start, TEXT),
            "step": traced(model.step, TEXT, tf.TensorSpec([None, model.state_size], name="state")),
            "symbols": traced(model.symbols, tf.TensorSpec([None], tf.int32, "ids")),
        }

    def example_requests(self) -> Requests:
        symbols = self.vocabularies["data"].symbols
        mixed = b" ".join(symbols[i * 7 % len(symbols)] for i in range(150))
        text = strings("the end", "", mixed, "né")
        state = self.signatures["start"](tf.constant(text))["state"].numpy()
        flags = LanguageModelFlags(length=8, top_k=5, top_p=0.9)
        return {
            "serving_default": {"text": text},
            "start": {"text": text},
            "step": {"text": text[::-1], "state": state},
            "sample": _sample_request(text, flags),
            "symbols": {"ids": np.array([0, len(symbols) - 1], np.int32)},
        }

    def sample(self, flags: LanguageModelFlags) -> bytes:
        """Returns the prompt with its continuation."""
        prompt = strings(os.fsencode(flags.prompt))
        if skipped := np.sum(self.vocabularies["data"].encode(tf.constant(prompt)).values < 0):
            log.warning("the model skips %d prompt bytes that are outside its vocabulary", skipped)
        request = {k: tf.constant(v) for k, v in _sample_request(prompt, flags).items()}
        return self.signatures["sample"](**request)["text_bytes"].numpy()[0]


@TASKS.register("language_model")
class LanguageModel(Task):
    """Predicts "classes", which is "data" one step later."""

    metrics = {"score": False, "perplexity": False, "bits_per_byte": False}
    predictor_class = LanguageModelPredictor

    def lacking_metrics(self) -> dict[str, str]:
        of_bytes = self.vocabularies["data"].unit == "byte" and self.loss.in_nats
        return {} if of_bytes else {"bits_per_byte": "needs a byte corpus and cross-entropy"}

    def summarize(self, sums: Sums) -> Metrics:
        metrics = super().summarize(sums)
        if not self.lacking_metrics():
            metrics["bits_per_byte"] = metrics["score"] / math.log(2)
        return metrics

    def notes(self) -> Iterator[str]:
        if name := _looks_ahead(self.network):
            yield f"network.{name} sees later symbols, so the scores are not a language model's"
        for name, memory in self.network.blueprint.memories.items():
            if not memory.specs.keys() <= self.network.carried.keys():
                yield (
                    f"network.{name} forgets its state after each chunk, so scores depend on "
                    "seq_len; initial_state='keep_over_epoch' carries it"
                )

    def samples(self) -> dict[str, str]:
        if _looks_ahead(self.network):
            return {}
        length = 300 if self.vocabularies["data"].unit == "byte" else 60
        text = self.predictor.sample(LanguageModelFlags(length=length, temperature=0.8))
        return {"sample": text.decode(errors="replace")}


def _looks_ahead(network: Network) -> str | None:
    """Returns a layer that sees the symbols that the model is to predict, if there is one."""
    for node in network.nodes:
        whole = node.linked("output") or node.linked("start")
        if whole or not network.by_name[node.name].causal or "data:classes" in node.sources:
            return node.name
    return None


def _sample_request(text: np.ndarray, flags: LanguageModelFlags) -> dict[str, np.ndarray]:
    controls = {k: np.full(len(text), getattr(flags, k), dtype) for k, dtype in _CONTROLS.items()}
    return {"text": text, **controls}
