"""Any number of labels per text."""

from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from scipy.special import expit, logit

from tfseq.core.errors import printable
from tfseq.core.structs import Batch, Metrics
from tfseq.data.dataset import Dataset
from tfseq.losses.base import Head
from tfseq.preprocess.base import Encoded
from tfseq.serving.groups import Outputs
from tfseq.serving.outputs import Answer
from tfseq.serving.predictor import Request
from tfseq.tasks.base import TASKS, Details, Scorer
from tfseq.tasks.classifier import ClassifierPredictor, ranking_line
from tfseq.tasks.decisions import Decisions
from tfseq.tasks.flags import ClassifierFlags
from tfseq.tasks.scores import precision_recall_f1
from tfseq.tasks.whole_text import WholeText, WorstErrors

_GRID = np.linspace(-8, 8, 161)  # The logits that can be thresholds.
_BLUR = 0.4  # In logits.
_TRUST = 10  # With this many dev texts, a label's own F1 counts as much as the mean of all.


def best_thresholds(logits: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Takes [N, C] twice, and returns for each label the probability that gives the best F1.

    Few texts make a ragged curve, so the logits are blurred, and each label's curve of F1 is
    mixed with the mean of all.
    """
    if not wanted.any():
        return np.full(wanted.shape[1], 0.5)
    bins = np.searchsorted((_GRID[1:] + _GRID[:-1]) / 2, logits)
    cells, size = bins + np.arange(logits.shape[1]) * len(_GRID), logits.shape[1] * len(_GRID)
    passes = expit((_GRID[:, None] - _GRID) * 1.7 / _BLUR)  # By a text's bin, and the threshold.
    predicted, right = (
        np.bincount(x, minlength=size).reshape(-1, len(_GRID)) @ passes
        for x in (cells.ravel(), cells[wanted])
    )
    true = wanted.sum(0)[:, None]
    f1 = 2 * right / np.maximum(true + predicted, 1e-9)
    return expit(_GRID[np.argmax(true * f1 + _TRUST * f1[true[:, 0] > 0].mean(0), 1)])


def _least_logits(decisions: Decisions, labels: int) -> np.ndarray:
    return logit(decisions.fitted.get("thresholds", [0.5] * labels)).astype(np.float32)


class LabelScorer(Scorer):
    """Counts for each label how often it is true, is predicted, and is both."""

    def __init__(self, task: WholeText, dataset: Dataset) -> None:
        labels, unseen = task.vocabularies["classes"].names(), dataset.unseen_labels
        self._task, self._least = task, _least_logits(task.decisions, len(labels))
        self._names = [*map(printable, labels), *(f"{printable(x)} (unseen)" for x in unseen)]
        self._counts, self._mistakes = np.zeros((3, len(self._names)), int), WorstErrors(dataset)
        self._counts[0, len(labels) :] = [dataset.label_counts[label] for label in unseen]
        self._surprise = self._texts = 0.0

    def add(self, batch: Batch, details: Details) -> None:
        wanted, z = np.asarray(batch.values["classes"]) > 0, self._task.blended(details)
        found, against = z >= self._least, np.where(wanted, -z, z)
        self._counts[:, : z.shape[1]] += np.sum([wanted, found, wanted & found], 1)
        self._surprise += np.logaddexp(0, against).sum()
        self._texts += len(z)
        sizes = np.where(found != wanted, expit(against), 0)

        def describe(row: int) -> str:
            label = sizes[row].argmax()
            what = "missed" if wanted[row, label] else "wrongly given"
            return f"{expit(z[row, label]):.3f}  {self._names[label]} {what}"

        self._mistakes.add(sizes.max(1), describe)

    def metrics(self) -> Metrics:
        true, predicted, right = self._counts[:, self._counts.any(0)]
        precision, recall, f1 = precision_recall_f1(*self._counts.sum(1).tolist())
        calibrated = self._task.decisions.calibration
        return {
            **({"score": float(self._surprise / self._texts)} if calibrated else {}),
            "macro_f1": float(np.mean(2 * right / (true + predicted))) if len(true) else np.nan,
            **{"micro_f1": f1, "micro_precision": precision, "micro_recall": recall},
        }

    def report(self) -> str:
        lines = [f"{'count':>9}{'precision':>10}{'recall':>8}{'F1':>7}{'threshold':>10}  label"]
        true, predicted, right = self._counts
        for c in np.argsort(2 * right - true - predicted, kind="stable"):
            p, r, f = precision_recall_f1(*self._counts[:, c])
            least = f"{expit(self._least[c]):.3f}" if c < len(self._least) else "-"
            lines.append(f"{true[c]:9}{p:10.3f}{r:8.3f}{f:7.3f}{least:>10}  {self._names[c]}")
        mistakes = self._mistakes.report("the most confident mistakes")
        return "\n\n".join(filter(None, ["\n".join(lines), mistakes]))


class MultiLabelPredictor(ClassifierPredictor):
    def signature_for(self, flags: ClassifierFlags) -> tuple[str, Request]:
        return super().signature_for(flags) if flags.top_k else ("serving_default", {})

    def printed(self, flags: ClassifierFlags, row: Answer) -> tuple[Answer, bytes]:
        line = ranking_line(row) if flags.top_k else "\t".join(row["labels"]).encode()
        return {key: row[key] for key in ("labels", "probabilities")}, line

    def scores(self, heads: dict[str, Head]) -> Outputs:
        logits = self.blended(heads)
        return {"logits": logits, "shares": tf.sigmoid(logits)}

    def decide(self, text: Encoded) -> Outputs:
        """Returns `labels` and `probabilities` [B, K], likeliest first, and their `length` [B]."""
        logits, labels = self.run(text, self.scores)["logits"], self.vocabularies["classes"].symbols
        found = logits >= _least_logits(self.decisions, len(labels))
        length = tf.math.count_nonzero(found, 1, dtype=tf.int32)
        width = tf.maximum(tf.reduce_max(length), 1)
        top = tf.math.top_k(tf.where(found, logits, -np.inf), width)
        names = tf.where(tf.sequence_mask(length, width), tf.gather(labels, top.indices), b"")
        return {"labels": names, "probabilities": tf.sigmoid(top.values), "length": length}


@TASKS.register("multi_label")
class MultiLabel(WholeText):
    """Predicts "classes" [B, C], which is 1 for each label that applies."""

    metrics = dict.fromkeys(["macro_f1", "micro_f1", "micro_precision", "micro_recall"], True)
    predictor_class = MultiLabelPredictor
    id_keys = ("data",)

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        targets, logits = self.collected(dev, batches)

        def cost(z: np.ndarray) -> tuple[float, np.ndarray]:
            return np.sum(np.logaddexp(0, z) - targets * z), expit(z) - targets

        self.decisions.fitted = {}
        if self.decisions.calibration:
            self.decisions.fit_weights(logits, self.network.objective.main, cost, with_bias=True)
        thresholds = best_thresholds(self.blended(logits), targets > 0)
        self.decisions.fitted = {**self.decisions.fitted, "thresholds": thresholds.tolist()}

    def scorer(self, dataset: Dataset) -> Scorer:
        return LabelScorer(self, dataset)
