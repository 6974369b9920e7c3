"""One label per text, on LiteRT."""

import functools

import numpy as np

from tfseq.answers.classifier import ClassifierAnswerer
from tfseq.lite.decoding import real_steps, symbols_at
from tfseq.lite.predictor import LITE_PREDICTORS
from tfseq.lite.whole_text import Finish, LiteWholeText
from tfseq.serving.padding import Arrays

_ONE = np.ones(1, np.int32)


@LITE_PREDICTORS.register("classifier")
class LiteClassifier(ClassifierAnswerer, LiteWholeText):
    """`ClassifierPredictor` describes its signatures."""

    @functools.cached_property
    def threshold(self) -> float:
        return self.settings["threshold"]

    def functions(self) -> dict[str, Finish]:
        return {"serving_default": self.decide, "top_k": self.top_k}

    def top_k(self, outputs: Arrays, k: np.ndarray) -> Arrays:
        labels = self.vocabularies["classes"]
        width = min(k.max(initial=1), len(labels))
        ids, probabilities = ranked(outputs[":scores"], outputs[":probabilities"], width)
        is_asked = real_steps(np.maximum(k, 1), width)
        results = {
            "labels": np.where(is_asked, symbols_at(labels, ids), b""),
            "probabilities": probabilities * is_asked,
        }
        if ":familiarity" in outputs:
            results["familiarity"] = outputs[":familiarity"]
            results["confidence"] = probabilities[:, 0] * outputs[":familiarity"]
        return results

    def decide(self, outputs: Arrays) -> Arrays:
        results = self.top_k(outputs, _ONE)
        label = results.pop("labels")[:, 0]
        probability = results.pop("probabilities")[:, 0]
        label[results.get("confidence", probability) < np.float32(self.threshold)] = b""
        return {"label": label, "probability": probability, **results}


def ranked(scores: np.ndarray, values: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids [B, width] of the highest scores [B, C], and their `values`.

    In a tie, the lower id comes first.
    """
    if width == 1:
        ids = scores.argmax(axis=1)[:, None]
    else:
        ids = np.argsort(-scores, axis=1, kind="stable")[:, :width]
    return ids, values[np.arange(len(ids))[:, None], ids]
