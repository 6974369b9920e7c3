"""One label per text."""

import functools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from tfseq.core.errors import printable
from tfseq.core.structs import Batch, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.losses.base import Head
from tfseq.preprocess.base import Encoded
from tfseq.serving.groups import Outputs
from tfseq.serving.outputs import Answer
from tfseq.serving.predictor import Request, Requests
from tfseq.tasks.base import TASKS, Details, Scorer
from tfseq.tasks.flags import ClassifierFlags
from tfseq.tasks.scores import AreaUnderCurve, Confidences, Confusions
from tfseq.tasks.text_answers import Signature, WholeTextPredictor
from tfseq.tasks.whole_text import WholeText, WorstErrors

TOP = 5
K = tf.TensorSpec([None], tf.int32, "k")


class ClassScorer(Scorer):
    """Top-5 accuracy, macro-F1, AUC and calibration, with the report and the confusion matrix."""

    def __init__(self, task: WholeText, dataset: Dataset) -> None:
        labels, unseen = task.vocabularies["classes"].names(), list(dataset.unseen_labels)
        self._task, self._names = task, [*labels, *reversed(unseen)]
        self._confusions, self._curves = Confusions(labels, unseen), AreaUnderCurve(len(labels))
        self._confidences, self._mistakes = Confidences(), WorstErrors(dataset)
        self._sums = np.zeros(7)

    def add(self, batch: Batch, details: Details) -> None:
        targets = np.asarray(batch.values["classes"])
        log_p = log_softmax(np.nan_to_num(self._task.blended(details), posinf=0, neginf=0), 1)
        best, known, columns = log_p.argmax(1), targets >= 0, np.arange(log_p.shape[1])
        own = np.take_along_axis(log_p, np.maximum(targets, 0)[:, None], 1)
        ranks = np.sum((log_p > own) | ((log_p == own) & (columns < targets[:, None])), 1)
        # 1 - p of the likeliest class would round to 0.
        is_best = columns == best[:, None]
        rest = logsumexp(np.where(is_best, -np.inf, log_p), 1, keepdims=True)
        others = np.where(is_best, rest, np.log1p(-np.exp(np.where(is_best, -1, log_p))))
        shares, right = np.exp(log_p.max(1)), best == targets
        self._confusions.add(targets, best)
        self._curves.add(log_p - others, targets)
        self._confidences.add(shares, right)
        covered = shares >= self._task.decisions.abstain_below
        parts = targets == targets, known, right, known & (ranks < TOP), covered, covered & right
        self._sums += [*map(np.sum, parts), -own[known].sum()]

        def describe(row: int) -> str:
            names = (printable(self._names[n[row]]) for n in (targets, best))
            return "{:.3f}  {} taken for {}".format(shares[row], *names)

        self._mistakes.add(np.where(right, 0, shares), describe)

    def metrics(self) -> Metrics:
        count, known, right, in_top, covered, covered_right, surprise = self._sums.tolist()
        areas, decisions = self._areas[np.isfinite(self._areas)], self._task.decisions
        found: Metrics = {}
        if decisions.calibration:  # The loss has seen only the raw logits of one layer.
            score = surprise / known if known else np.nan
            found |= {"score": score, "error": 1 - right / count, "accuracy": right / count}
        found["top_5_accuracy"] = in_top / count
        found["macro_f1"] = self._confusions.macro_f1()
        found["auc"] = float(areas.mean()) if len(areas) else np.nan
        found["calibration_error"] = self._confidences.calibration_error()
        if decisions.abstain_below:
            found["coverage"] = covered / count
            found["covered_accuracy"] = covered_right / covered if covered else np.nan
        return found

    def report(self) -> str:
        mistakes = self._mistakes.report("the most confident mistakes")
        parts = self._confusions.report(self._areas), self._confidences.report(), mistakes
        return "\n\n".join(filter(None, parts))

    def pictures(self) -> dict[str, np.ndarray]:
        return {"confusions": self._confusions.picture()}

    @functools.cached_property
    def _areas(self) -> np.ndarray:
        return self._curves.areas()


class ClassifierPredictor(WholeTextPredictor):
    flags = ClassifierFlags

    def functions(self) -> dict[str, Signature]:
        return {"serving_default": Signature(self.decide), "top_k": Signature(self.top_k, (K,))}

    def example_requests(self) -> Requests:
        requests = super().example_requests()
        if "top_k" in requests:
            rows = len(requests["top_k"]["text"])
            requests["top_k"] = requests["top_k"] | {"k": np.full(rows, 2, np.int32)}
        return requests

    def signature_for(self, flags: ClassifierFlags) -> tuple[str, Request]:
        return "top_k", {"k": tf.constant([flags.top_k or 1])}

    def printed(self, flags: ClassifierFlags, row: Answer) -> tuple[Answer, bytes]:
        share = row["probabilities"][0]
        label = row["labels"][0] if share >= np.float32(self.decisions.abstain_below) else ""
        answer = {"label": label, "probability": share}
        return (answer | row, ranking_line(row)) if flags.top_k else (answer, label.encode())

    def scores(self, heads: dict[str, Head]) -> Outputs:
        """Returns the `logits` by which labels are ranked, and their `shares`, both [B, C]."""
        logits, objective = self.blended(heads), self.network.objective
        if self.decisions.calibration:
            return {"logits": logits, "shares": tf.nn.softmax(logits)}
        return {"logits": logits, "shares": objective.loss.probabilities(heads[objective.main])}

    def top_k(self, text: Encoded, k: Tensor) -> Outputs:
        """Returns `labels` and `probabilities` [B, K], likeliest first, and blank past each k."""
        found, labels = self.run(text, self.scores), self.vocabularies["classes"].symbols
        count = tf.clip_by_value(tf.reduce_max(k), 1, len(labels))
        top = tf.math.top_k(found["logits"], count).indices
        shares = tf.gather(found["shares"], top, batch_dims=1)
        asked = tf.sequence_mask(tf.maximum(k, 1), count)
        names = tf.where(asked, tf.gather(labels, top), "")
        return {"labels": names, "probabilities": tf.where(asked, shares, 0.0)}

    def decide(self, text: Encoded) -> Outputs:
        """Returns the `label` [B], which is empty if it abstains, and its `probability` [B]."""
        top = self.top_k(text, tf.constant([1]))
        label, share = top["labels"][:, 0], top["probabilities"][:, 0]
        label = tf.where(share < self.decisions.abstain_below, b"", label)
        return {"label": label, "probability": share}


def ranking_line(row: Answer) -> bytes:
    pairs = zip(row["labels"], row["probabilities"], strict=True)
    return "\t".join(f"{label}\t{share:.6f}" for label, share in pairs).encode()


@TASKS.register("classifier")
class Classifier(WholeText):
    """Predicts "classes" [B] from "data" [B, T], and from its n-grams if there are any."""

    metrics = dict.fromkeys(["accuracy", "top_5_accuracy", "macro_f1", "auc"], True)
    metrics["calibration_error"] = False
    predictor_class = ClassifierPredictor
    own_settings = ("calibration", "abstain_below")

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        if not self.decisions.calibration:
            return
        targets, logits = self.collected(dev, batches)
        known = targets >= 0
        wanted = targets[known, None] == np.arange(len(self.vocabularies["classes"]))

        def cost(z: np.ndarray) -> tuple[float, np.ndarray]:
            log_p = log_softmax(z, 1)
            return -log_p[wanted].sum(), np.exp(log_p) - wanted

        logits = {name: x[known] for name, x in logits.items()}
        self.decisions.fit_weights(logits, self.network.objective.main, cost, with_bias=False)

    def scorer(self, dataset: Dataset) -> Scorer:
        return ClassScorer(self, dataset)
