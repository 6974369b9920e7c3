"""One label per text."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.compat import traced
from tfseq.data.dataset import Dataset
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.structs import Batch, Metrics, Tensor
from tfseq.tasks.base import TASKS, Scorer, Task
from tfseq.tasks.flags import ClassifierFlags
from tfseq.tasks.limits import in_groups, limited_bytes
from tfseq.tasks.predictor import TEXT, Predictor, Requests, in_batches, json_line, strings
from tfseq.tasks.scores import AreaUnderCurve, Confusions

TOP = 5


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


class ClassifierPredictor(Predictor):
    flags = ClassifierFlags

    def predict(self, flags: ClassifierFlags, path: Path, batch_size: int) -> Iterator[bytes]:
        def run(texts: list[bytes]) -> Iterator[bytes]:
            found = self.signatures["top_k"](tf.constant(texts), tf.constant([flags.top_k or 1]))
            for pairs in map(zip, found["labels"].numpy(), found["probabilities"].numpy()):
                if flags.jsonl:
                    labels, shares = zip(*pairs, strict=True)
                    listed = {"labels": labels, "probabilities": shares} if flags.top_k else {}
                    yield json_line({"label": labels[0], "probability": shares[0], **listed})
                else:
                    yield b"\t".join(b"%s\t%.6f" % x if flags.top_k else x[0] for x in pairs)

        return in_batches(run, self.texts(flags, path), batch_size, len)

    def make_signatures(self) -> dict[str, Any]:
        found = {"serving_default": traced(self._classify, TEXT)}
        if len(self.network.objective.terms) > 1:
            found["outputs"] = traced(lambda text: self._run(text, self.decoded), TEXT)
        return {**found, "top_k": traced(self._top_k, TEXT, tf.TensorSpec([None], tf.int32, "k"))}

    def example_requests(self) -> Requests:
        words = self.vocabularies["data"].symbols
        request = {"text": strings("Is this the end?", "", b" ".join(words[:40]), "né")}
        top_k = {**request, "k": np.full(4, 2, "i4")}
        return {**dict.fromkeys(self.signatures, request), "top_k": top_k}

    def _run(self, text: Tensor, decode: Callable[[dict[str, Head]], Any]) -> dict[str, Tensor]:
        def run(ids: Tensor, lengths: Tensor) -> dict[str, Tensor]:
            return decode(self.heads({"data": ids}, {"data": lengths}))

        return in_groups(run, self.vocabularies["data"].encode(limited_bytes(text, MAX_LINE_BYTES)))

    def _top_k(self, text: Tensor, k: Tensor) -> dict[str, Tensor]:
        """Returns `labels` and `probabilities` [B, K], likeliest first; K is the largest k."""
        objective, labels = self.network.objective, self.vocabularies["classes"].symbols

        def decode(heads: dict[str, Head]) -> dict[str, Tensor]:
            head = heads[objective.main]
            return {"logits": head.logits, "shares": objective.loss.probabilities(head)}

        found = self._run(text, decode)
        count = tf.clip_by_value(tf.reduce_max(k), 1, len(labels))
        top = tf.math.top_k(found["logits"], count).indices
        shares = tf.gather(found["shares"], top, batch_dims=1)
        return {"labels": tf.gather(labels, top), "probabilities": shares}

    def _classify(self, text: Tensor) -> dict[str, Tensor]:
        """Returns the `label` [B] and its `probability` [B]."""
        top = self._top_k(text, tf.constant([1]))
        return {"label": top["labels"][:, 0], "probability": top["probabilities"][:, 0]}


@TASKS.register("classifier")
class Classifier(Task):
    """Predicts "classes" [B] from "data" [B, T]."""

    metrics = dict.fromkeys(["accuracy", "top_5_accuracy", "macro_f1", "auc"], True)
    predictor_class = ClassifierPredictor
    reports = True

    def details(self, batch: Batch, done: Pass) -> dict[str, Tensor]:
        """Returns the likeliest classes, and ln(p / (1 - p)) without rounding p to 1."""
        known = len(self.vocabularies["classes"])
        logits = done.whole.logits[self.network.objective.main][:, :known]
        top = tf.math.top_k(logits, min(TOP, logits.shape[1])).indices
        log_p = tf.nn.log_softmax(logits)
        is_top = tf.range(logits.shape[1]) == top[:, :1]
        rest = tf.reduce_logsumexp(tf.where(is_top, -np.inf, log_p), 1, keepdims=True)
        log_odds = log_p - tf.where(is_top, rest, tf.math.log1p(-tf.exp(log_p)))
        return {"top": top, "log_odds": log_odds}

    def scorer(self, dataset: Dataset) -> Scorer:
        return ClassScorer(self.vocabularies["classes"].names(), list(dataset.unseen_labels))
