"""One number per text.

The network predicts the label after it is standardised. The "vocabulary" of "classes" holds the
training labels' mean and spread, and its `restored` turns a number back into the label's own unit.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.regressor import RegressorAnswerer
from tfseq.core.structs import Batch, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.preprocess.base import Encoded
from tfseq.serving.groups import Outputs
from tfseq.serving.readout import Readout
from tfseq.tasks.base import TASKS, Details, Scorer
from tfseq.tasks.text_answers import Signature, WholeTextPredictor
from tfseq.tasks.whole_text import WholeText
from tfseq.tasks.worst_errors import WorstErrors


class NumberScorer(Scorer):
    """The squared error and two correlations. It keeps every number, since ranks need them all."""

    def __init__(self, task: WholeText, dataset: Dataset) -> None:
        self._task = task
        self._scale: Any = task.vocabularies["classes"]
        self._worst_errors = WorstErrors(dataset)
        self._targets: list[np.ndarray] = []
        self._predictions: list[np.ndarray] = []

    def add(self, batch: Batch, details: Details) -> None:
        targets = np.asarray(batch.values["classes"], np.float64)
        predictions = self._task.blended(details)[:, 0]
        self._targets.append(targets)
        self._predictions.append(predictions)
        labels = self._scale.restored(targets)
        answers = self._scale.restored(predictions)

        def describe(row: int) -> str:
            return f"{labels[row]:.5g} taken for {answers[row]:.5g}"

        self._worst_errors.add(np.abs(labels - answers), describe)

    def metrics(self) -> Metrics:
        from scipy.stats import rankdata  # It takes a while to import.

        targets = np.concatenate(self._targets)
        predictions = np.concatenate(self._predictions)
        standardised_mse = float(np.mean(np.square(targets - predictions)))
        metrics: Metrics = {}
        if self._task.decisions.calibration:  # The loss has seen only the raw output of one layer.
            metrics["score"] = standardised_mse
        metrics["mse"] = standardised_mse * self._scale.spread**2
        metrics["pearson"] = correlation(targets, predictions)
        metrics["spearman"] = correlation(rankdata(targets), rankdata(predictions))
        return metrics

    def report(self) -> str:
        return self._worst_errors.report("the largest errors")


def correlation(x: np.ndarray, y: np.ndarray) -> float:
    """Returns Pearson's r of two arrays [N]. It is NaN if one of them is constant."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return float(np.corrcoef(x, y)[0, 1])


class RegressorPredictor(RegressorAnswerer, WholeTextPredictor):
    """Its signatures answer in the unit of the training labels."""

    def functions(self) -> dict[str, Signature]:
        return {"serving_default": Signature(self.estimate)}

    def raw_scores(self, encoded: Encoded) -> Outputs:
        return {"scores": self.estimate(encoded)["value"][:, None]}

    def estimate(self, encoded: Encoded) -> Outputs:
        """Returns the calibrated `value` [B]."""
        return self.run(encoded, lambda heads: {"value": tf.squeeze(self._values(heads), axis=1)})

    def lite_scores(self, heads: dict[str, Head]) -> Outputs:
        return {"scores": self._values(heads)}

    def _values(self, heads: dict[str, Head]) -> Tensor:
        """Returns the calibrated values as [B, 1]."""
        main = self.network.objective.main
        outputs = {layer: head.output for layer, head in heads.items()}
        return self._restored(main, self.decisions.blended(outputs, main))

    def readout(self) -> Readout:
        weights, bias = self.decisions.weights_and_bias(self.network.objective.main)
        scale: Any = self.vocabularies["classes"]
        return Readout("values", weights, bias, factor=scale.spread, offset=scale.mean)

    def decoded(self, heads: dict[str, Head]) -> Outputs:
        restored = {}
        for layer, head in heads.items():
            restored[layer] = head._replace(output=self._restored(layer, head.output))
        return super().decoded(restored)

    def _restored(self, layer: str, values: Tensor) -> Tensor:
        """Returns a layer's values in the label's unit, if it is the label that they predict."""
        if self.network.objective.terms[layer].target != "classes":
            return values
        scale: Any = self.vocabularies["classes"]
        return scale.restored(values)


@TASKS.register("regressor")
class Regressor(WholeText):
    """Predicts "classes" [B], a number with mean 0 and variance 1 in the training data."""

    metrics = {"mse": False, "pearson": True, "spearman": True}
    logged_metrics = ("score", "pearson", "spearman")
    predictor_class = RegressorPredictor
    id_keys = ("data",)

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        """Returns each answering layer's output [B, 1], which is after its activation."""
        heads = self.network.heads(run)
        layers = self.decisions.starting_weights(self.network.objective.main)
        return {layer: heads[layer].output for layer in layers}

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        """Calibrates the outputs by least squares."""
        if not self.decisions.calibration:
            return
        targets, outputs = self.examples_to_fit(dev, batches)

        def squared_error(blended: np.ndarray) -> tuple[float, np.ndarray]:
            errors = blended - targets[:, None]
            return np.sum(np.square(errors)), 2 * errors

        main = self.network.objective.main
        self.decisions.fit_weights(outputs, main, squared_error, with_bias=True)

    def scorer(self, dataset: Dataset) -> Scorer:
        return NumberScorer(self, dataset)
