"""One label per text."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.data.dataset import Dataset
from tfseq.network.calls import Caller
from tfseq.options import Size
from tfseq.structs import Batch, Tensor
from tfseq.tasks.base import TASKS, Metrics, Scorer, Task
from tfseq.tasks.batching import in_batches
from tfseq.tasks.class_scores import AreaUnderCurve, Confusions
from tfseq.tracing import traced

TOP = 5


@dataclasses.dataclass(frozen=True)
class ClassifierOptions:
    """The flags of `tfseq-predict`."""

    top_k: Size | None = None


class ClassScorer(Scorer):
    """Top-5 accuracy, macro-F1 and AUC, with the per-class report and the confusion matrix."""

    def __init__(self, labels: list[str], unseen: list[str]) -> None:
        self._confusions, self._curves = Confusions(labels, unseen), AreaUnderCurve(len(labels))
        self._in_top = self._count = 0

    def add(self, batch: Batch, details: dict[str, np.ndarray]) -> None:
        targets, top = np.asarray(batch.values["classes"]), details["top"]
        self._confusions.add(targets, top[:, 0])
        self._curves.add(details["log_odds"], targets)
        self._in_top += int(np.sum(top == targets[:, None]))
        self._count += len(targets)

    def metrics(self) -> Metrics:
        areas = self._areas[np.isfinite(self._areas)]
        return {
            "top_5_accuracy": self._in_top / self._count,
            "macro_f1": self._confusions.macro_f1(),
            "auc": float(areas.mean()) if len(areas) else np.nan,
        }

    def report(self) -> str:
        return self._confusions.report(self._areas)

    def pictures(self) -> dict[str, np.ndarray]:
        return {"confusions": self._confusions.picture()}

    @functools.cached_property
    def _areas(self) -> np.ndarray:
        return self._curves.areas()


@TASKS.register("classifier")
class Classifier(Task):
    """Predicts "classes" [B] from "data" [B, T]."""

    metrics: ClassVar = {
        **dict.fromkeys(["accuracy", "top_5_accuracy", "macro_f1", "auc"], True),
        **Task.metrics,
    }
    predict_options = ClassifierOptions
    reports = True

    def summarize(self, sums: dict[str, Any]) -> Metrics:
        metrics = super().summarize(sums)
        return {**metrics, "accuracy": 1 - metrics["error"]}

    def details(self, batch: Batch, done: Caller) -> dict[str, Tensor]:
        """Returns the likeliest classes, and ln(p / (1 - p)) without rounding p to 1."""
        logits = done.whole.logits[self.network.main_loss][:, : len(self.vocabularies["classes"])]
        top = tf.math.top_k(logits, min(TOP, logits.shape[1])).indices
        log_p = tf.nn.log_softmax(logits)
        is_top = tf.range(logits.shape[1]) == top[:, :1]
        rest = tf.reduce_logsumexp(tf.where(is_top, -np.inf, log_p), 1, keepdims=True)
        return {
            "top": top,
            "log_odds": log_p - tf.where(is_top, rest, tf.math.log1p(-tf.exp(log_p))),
        }

    def scorer(self, dataset: Dataset) -> Scorer:
        labels = [symbol.decode() for symbol in self.vocabularies["classes"].symbols]
        return ClassScorer(labels, list(dataset.unseen_labels))

    def predict(self, options: ClassifierOptions, path: Path, batch_size: int) -> Iterator[bytes]:
        def run(texts: list[bytes]) -> Iterator[bytes]:
            found = self._functions["top_k"](tf.constant(texts), tf.constant([options.top_k or 1]))
            for pairs in map(zip, found["labels"].numpy(), found["probabilities"].numpy()):
                shown = [b"%s\t%.6f" % pair if options.top_k else pair[0] for pair in pairs]
                yield b"\t".join(shown)

        return in_batches(run, self.checked_lines(path), batch_size, len)

    def signatures(self) -> dict[str, Any]:
        return self._functions

    def example_requests(self) -> dict[str, dict[str, np.ndarray]]:
        words = self.vocabularies["data"].symbols
        text = np.array([b"Is this the end?", b"", b" ".join(words[:40]), "né".encode()], object)
        return {
            "serving_default": {"text": text},
            "top_k": {"text": text, "k": np.full(4, 2, "i4")},
        }

    def _top_k(self, text: Tensor, k: Tensor) -> dict[str, Tensor]:
        """Returns `labels` and `probabilities` [B, K], likeliest first; K is the largest k."""
        ids = self.vocabularies["data"].encode(text)  # type: ignore[attr-defined]
        padded = tf.pad(ids.to_tensor(), [[0, 0], [0, 1]])  # A batch of empty texts has no steps.
        lengths = tf.cast(ids.row_lengths(), tf.int32)
        batch = Batch({"data": padded}, {"data": lengths}, tf.zeros_like(padded, tf.bool))
        labels = self.vocabularies["classes"].symbols
        logits = self.network.run(batch, {}).logits[self.network.main_loss][:, : len(labels)]
        top = tf.math.top_k(logits, tf.clip_by_value(tf.reduce_max(k), 1, len(labels)))
        probabilities = tf.exp(top.values - tf.reduce_logsumexp(logits, 1, keepdims=True))
        return {"labels": tf.gather(labels, top.indices), "probabilities": probabilities}

    def _classify(self, text: Tensor) -> dict[str, Tensor]:
        """Returns the `label` [B] and its `probability` [B]."""
        top = self._top_k(text, tf.constant([1]))
        return {"label": top["labels"][:, 0], "probability": top["probabilities"][:, 0]}

    @functools.cached_property
    def _functions(self) -> dict[str, Any]:
        text, k = tf.TensorSpec([None], tf.string, "text"), tf.TensorSpec([None], tf.int32, "k")
        return {
            "serving_default": traced(self._classify, text),
            "top_k": traced(self._top_k, text, k),
        }
