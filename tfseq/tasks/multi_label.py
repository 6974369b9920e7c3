"""Any number of labels per text."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # It imports each of its parts on first use.
import tensorflow as tf

from tfseq.answers.multi_label import MultiLabelAnswerer
from tfseq.core.errors import printable
from tfseq.core.structs import Batch, Metrics
from tfseq.data.dataset import Dataset
from tfseq.losses.base import Head
from tfseq.preprocess.base import Encoded
from tfseq.serving.groups import Outputs
from tfseq.serving.readout import Readout
from tfseq.tasks.base import TASKS, Details, Scorer
from tfseq.tasks.classifier import ClassifierPredictor
from tfseq.tasks.decisions import Decisions
from tfseq.tasks.scores import LabelCounts
from tfseq.tasks.whole_text import WholeText
from tfseq.tasks.worst_errors import WorstErrors

_DEFAULT_THRESHOLD = 0.5  # The probability from which a label is given, until dev has chosen one.
_CANDIDATES = np.linspace(-8, 8, 161)  # The logits that can be thresholds.
_NOISE = 0.4  # The standard deviation by which the logits are blurred.
_NORMAL_SLOPE = 1.7  # sigmoid(1.7 x) is close to the normal distribution function.
_PRIOR_TEXTS = 10  # With this many dev texts, a label's own F1 counts as much as the mean of all.


def best_thresholds(logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Returns for each label [C] the probability from which giving it makes the best F1.

    With few texts, F1 is a ragged function of the threshold, and its peak is mostly chance. So the
    logits are blurred, and each label's curve of F1 is mixed with the mean curve of all labels.

    Args:
        logits: Those of N texts, as [N, C].
        targets: Whether each label applies, as bool [N, C].
    """
    num_labels = targets.shape[1]
    if not targets.any():
        return np.full(num_labels, _DEFAULT_THRESHOLD)

    # Each logit is rounded to the nearest of the K candidates, and counted in a histogram [C, K].
    midpoints = (_CANDIDATES[1:] + _CANDIDATES[:-1]) / 2
    flat_bins = np.searchsorted(midpoints, logits) + np.arange(num_labels) * len(_CANDIDATES)

    def histogram(bins: np.ndarray) -> np.ndarray:
        return np.bincount(bins, minlength=num_labels * len(_CANDIDATES)).reshape(num_labels, -1)

    # Entry [i, j] is the probability that candidate i, once blurred, lies above candidate j.
    passes = scipy.special.expit((_CANDIDATES[:, None] - _CANDIDATES) * _NORMAL_SLOPE / _NOISE)
    num_predicted = histogram(flat_bins.ravel()) @ passes
    num_right = histogram(flat_bins[targets]) @ passes
    num_true = targets.sum(axis=0)[:, None]
    f1 = 2 * num_right / np.maximum(num_true + num_predicted, 1e-9)

    mean_f1 = f1[targets.any(axis=0)].mean(axis=0)
    mixed_f1 = num_true * f1 + _PRIOR_TEXTS * mean_f1
    return scipy.special.expit(_CANDIDATES[mixed_f1.argmax(axis=1)])


def _threshold_logits(decisions: Decisions, num_labels: int) -> np.ndarray:
    """Returns the logit [C] from which each label is given."""
    thresholds = decisions.fitted.get("thresholds", [_DEFAULT_THRESHOLD] * num_labels)
    return scipy.special.logit(thresholds).astype(np.float32)


class LabelScorer(Scorer):
    """Precision, recall and F1, of each label and of all together, with the worst mistakes."""

    def __init__(self, task: WholeText, dataset: Dataset) -> None:
        labels = task.vocabularies["classes"].names()
        self._task = task
        self._thresholds = _threshold_logits(task.decisions, len(labels))
        self._names = [printable(label) for label in labels]
        self._counts = LabelCounts(len(labels) + len(dataset.unseen_labels))
        # No batch has a column for a label that training lacked. It is missed every time.
        for number, label in enumerate(dataset.unseen_labels, len(labels)):
            self._names.append(f"{printable(label)} (unseen)")
            self._counts.true[number] = dataset.label_counts[label]
        self._worst_errors = WorstErrors(dataset)
        self._cross_entropy = 0.0
        self._num_texts = 0

    def add(self, batch: Batch, details: Details) -> None:
        targets = np.asarray(batch.values["classes"]) > 0
        logits = self._task.blended(details)
        predicted = logits >= self._thresholds
        num_labels = logits.shape[1]
        self._counts.true[:num_labels] += targets.sum(axis=0)
        self._counts.predicted[:num_labels] += predicted.sum(axis=0)
        self._counts.right[:num_labels] += np.sum(targets & predicted, axis=0)

        wrong_answer_logits = np.where(targets, -logits, logits)
        self._cross_entropy += np.logaddexp(0, wrong_answer_logits).sum()
        self._num_texts += len(logits)
        severities = np.where(predicted != targets, scipy.special.expit(wrong_answer_logits), 0)

        def describe(row: int) -> str:
            label = severities[row].argmax()
            mistake = "missed" if targets[row, label] else "wrongly given"
            return f"{scipy.special.expit(logits[row, label]):.3f}  {self._names[label]} {mistake}"

        self._worst_errors.add(severities.max(axis=1), describe)

    def metrics(self) -> Metrics:
        metrics: Metrics = {}
        if self._task.decisions.calibration:  # The loss has seen only the raw logits of one layer.
            metrics["score"] = float(self._cross_entropy / self._num_texts)
        precision, recall, f1 = self._counts.micro_scores()
        metrics["macro_f1"] = self._counts.macro_f1()
        metrics["micro_f1"] = f1
        metrics["micro_precision"] = precision
        metrics["micro_recall"] = recall
        return metrics

    def report(self) -> str:
        lines = [f"{'count':>9}{'precision':>10}{'recall':>8}{'F1':>7}{'threshold':>10}  label"]
        for label in self._counts.most_errors_first():
            precision, recall, f1 = self._counts.scores(label)
            threshold = "-"
            if label < len(self._thresholds):
                threshold = f"{scipy.special.expit(self._thresholds[label]):.3f}"
            scores = f"{self._counts.true[label]:9}{precision:10.3f}{recall:8.3f}{f1:7.3f}"
            lines.append(f"{scores}{threshold:>10}  {self._names[label]}")
        mistakes = self._worst_errors.report("the most confident mistakes")
        if mistakes:
            lines += ["", mistakes]
        return "\n".join(lines)


class MultiLabelPredictor(MultiLabelAnswerer, ClassifierPredictor):
    """Its "serving_default" gives the labels that reach their thresholds. "top_k" ignores those."""

    def scores(self, heads: dict[str, Head]) -> Outputs:
        logits = self.blended(heads)
        return {"logits": logits, "probabilities": tf.sigmoid(logits)}

    def lite_settings(self) -> dict[str, Any]:
        thresholds = _threshold_logits(self.decisions, len(self.label_names))
        return {"threshold_logits": thresholds.tolist()}

    def readout(self) -> Readout:
        weights, bias = self.decisions.weights_and_bias(self.network.objective.main)
        return Readout("sigmoid", weights, bias)

    def decide(self, encoded: Encoded) -> Outputs:
        """Returns `labels` and `probabilities` [B, K], likeliest first, and their `length` [B]."""
        labels = self.vocabularies["classes"].symbols
        logits = self.run(encoded, self.scores)["logits"]
        applies = logits >= _threshold_logits(self.decisions, len(labels))
        length = tf.math.count_nonzero(applies, axis=1, dtype=tf.int32)
        width = tf.maximum(tf.reduce_max(length), 1)
        top = tf.math.top_k(tf.where(applies, logits, -np.inf), width)
        names = tf.where(tf.sequence_mask(length, width), tf.gather(labels, top.indices), b"")
        return {"labels": names, "probabilities": tf.sigmoid(top.values), "length": length}


@TASKS.register("multi_label")
class MultiLabel(WholeText):
    """Predicts "classes" [B, C], which is 1 for each label that applies."""

    metrics = {"macro_f1": True, "micro_f1": True, "micro_precision": True, "micro_recall": True}
    logged_metrics = ("score", "macro_f1", "micro_f1")
    predictor_class = MultiLabelPredictor
    id_keys = ("data",)

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        """Calibrates the logits if the config asks for it, and then chooses the thresholds."""
        targets, logits = self.examples_to_fit(dev, batches)

        def binary_cross_entropy(blended: np.ndarray) -> tuple[float, np.ndarray]:
            loss = np.sum(np.logaddexp(0, blended) - targets * blended)
            return loss, scipy.special.expit(blended) - targets

        self.decisions.fitted = {}
        if self.decisions.calibration:
            main = self.network.objective.main
            self.decisions.fit_weights(logits, main, binary_cross_entropy, with_bias=True)
        thresholds = best_thresholds(self.blended(logits), targets > 0)
        self.decisions.fitted = {**self.decisions.fitted, "thresholds": thresholds.tolist()}

    def scorer(self, dataset: Dataset) -> Scorer:
        return LabelScorer(self, dataset)
