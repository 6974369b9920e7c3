"""The task of predicting the next symbol of a text. language_predictor.py serves it."""

import collections
import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.answers.flags import LanguageModelFlags
from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, flag
from tfseq.core.structs import Batch, Metrics, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.data.streams import language_batch
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.review import layer_that_looks_ahead
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.running_text import RunningText
from tfseq.tasks.base import TASKS, Details, Scorer, Task
from tfseq.tasks.heat_map import Axis, heat_map
from tfseq.tasks.language_predictor import LanguageModelPredictor
from tfseq.tasks.lite_scores import target_log_probs
from tfseq.vocab.base import Vocabulary

# The samples that training shows have about the same amount of text for every vocabulary.
_SHOWN_BYTES = 300
_SHOWN_WORDS = 60
_SHOWN_TEMPERATURE = 0.8

_SEES_TARGETS = "would see the symbols that it is to predict"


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
        rows = Axis("predicted", [names[symbol] if symbol >= 0 else "" for symbol in self._targets])
        return {"attention": heat_map(self._weights, columns, rows)}


@TASKS.register("language_model")
class LanguageModel(Task):
    """Predicts "classes" [B, T], which is "data" [B, T] one step later."""

    metrics = {"score": False, "perplexity": False, "bits_per_byte": False}
    predictor_class = LanguageModelPredictor
    supervised = False
    adapts = True
    preprocessor: RunningText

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
        if self.preprocessor.chat.is_default:  # The end of an answer counts as a line feed does.
            symbol_sizes[self.preprocessor.chat.end_ids] = 1
        targets = batch.values["classes"]
        is_real = tf.sequence_mask(batch.lengths["classes"], tf.shape(targets)[1]) & (targets >= 0)
        sizes = tf.gather(symbol_sizes, tf.maximum(targets, 0))
        return {"bytes": tf.reduce_sum(sizes * tf.cast(is_real, tf.float64))}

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

    def lite_metrics(self, lite: Any, dataset: Dataset) -> Metrics:
        if not self.loss.in_nats:
            raise ConfigError(flag("int8"), "is measured by cross-entropy; export in float32")
        total: Sums = collections.defaultdict(float)
        for batch, log_probs in target_log_probs(lite.steps, dataset, self.network.carried):
            loss = -log_probs.sum(dtype=np.float64)
            sums = {"loss": loss, "scored": len(log_probs), "count": len(log_probs)}
            for name, x in (sums | self.sums(batch)).items():
                total[name] += float(x)
        return self.summarize(total)

    def samples(self) -> dict[str, str]:
        if self.preprocessor.chat.is_default:  # It has not learned to begin a text.
            return {}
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
