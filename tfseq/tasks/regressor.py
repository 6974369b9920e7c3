"""One number per text."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Batch, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.serving.groups import Outputs
from tfseq.serving.outputs import Answer
from tfseq.tasks.base import TASKS, Details, Scorer
from tfseq.tasks.flags import WholeTextFlags
from tfseq.tasks.text_answers import Signature, WholeTextPredictor
from tfseq.tasks.whole_text import WholeText, WorstErrors


class NumberScorer(Scorer):
    """Keeps every label and prediction, since ranks need them all."""

    def __init__(self, task: WholeText, dataset: Dataset) -> None:
        self._task, self._mistakes, self._parts = task, WorstErrors(dataset), list[np.ndarray]()
        self._scale: Any = task.vocabularies["classes"]

    def add(self, batch: Batch, details: Details) -> None:
        self._parts.append(np.stack([batch.values["classes"], self._task.blended(details)[:, 0]]))
        true, found = self._scale.restored(self._parts[-1])
        self._mistakes.add(
            np.abs(true - found), lambda n: f"{true[n]:.5g} taken for {found[n]:.5g}"
        )

    def metrics(self) -> Metrics:
        from scipy.stats import rankdata  # It takes a while to import.

        both = np.concatenate(self._parts, 1)
        score = float(np.mean(np.square(both[0] - both[1])))
        with warnings.catch_warnings():  # A constant has no correlation.
            warnings.simplefilter("ignore")
            pearson, spearman = (
                float(np.corrcoef(x)[0, 1]) for x in (both, rankdata(both, axis=1))
            )
        found = {"score": score} if self._task.decisions.calibration else {}
        return found | dict(mse=score * self._scale.spread**2, pearson=pearson, spearman=spearman)

    def report(self) -> str:
        return self._mistakes.report("the largest errors")


class RegressorPredictor(WholeTextPredictor):
    flags = WholeTextFlags

    def functions(self) -> dict[str, Signature]:
        return {"serving_default": Signature(lambda text: self.run(text, self._value))}

    def printed(self, flags: WholeTextFlags, row: Answer) -> tuple[Answer, bytes]:
        return row, b"%.7g" % row["value"]

    def decoded(self, heads: dict[str, Head]) -> Outputs:
        return super().decoded(
            {k: x._replace(output=self._restored(k, x.output)) for k, x in heads.items()}
        )

    def _value(self, heads: dict[str, Head]) -> Outputs:
        outputs, main = {name: x.output for name, x in heads.items()}, self.network.objective.main
        return {"value": self._restored(main, tf.squeeze(self.decisions.blended(outputs, main), 1))}

    def _restored(self, layer: str, values: Tensor) -> Tensor:
        scale: Any = self.vocabularies["classes"]
        is_label = self.network.objective.terms[layer].target == "classes"
        return scale.restored(values) if is_label else values


@TASKS.register("regressor")
class Regressor(WholeText):
    """Predicts "classes" [B], a number with mean 0 and variance 1 in the training data."""

    metrics = {"mse": False, "pearson": True, "spearman": True}
    predictor_class = RegressorPredictor
    id_keys = ("data",)

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        heads = self.network.heads(run)
        return {name: heads[name].output for name in super().details(batch, run)}

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        def cost(z: np.ndarray) -> tuple[float, np.ndarray]:
            return np.sum(np.square(z - targets[:, None])), 2 * (z - targets[:, None])

        if self.decisions.calibration:
            targets, outputs = self.collected(dev, batches)
            self.decisions.fit_weights(outputs, self.network.objective.main, cost, with_bias=True)

    def scorer(self, dataset: Dataset) -> Scorer:
        return NumberScorer(self, dataset)
