"""One label per text, on LiteRT."""

import functools

import numpy as np

from tfseq.answers.classifier import ClassifierAnswerer
from tfseq.lite.decoding import real_steps, symbols_at
from tfseq.lite.predictor import LITE_PREDICTORS
from tfseq.lite.whole_text import Finish, LiteWholeText
from tfseq.serving.padding import Arrays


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
        return results | _doubts(outputs, probabilities[:, 0])

    def decide(self, outputs: Arrays) -> Arrays:
        ids = outputs[":scores"].argmax(axis=1)
        label = symbols_at(self.vocabularies["classes"], ids)
        probability = outputs[":probabilities"][np.arange(len(ids)), ids]
        results = {"label": label, "probability": probability} | _doubts(outputs, probability)
        label[results.get("confidence", probability) < np.float32(self.threshold)] = b""
        return results


def _doubts(outputs: Arrays, probability: np.ndarray) -> Arrays:
    """Returns `familiarity` and `confidence` [B] if the model has them, given the best label's."""
    if ":familiarity" not in outputs:
        return {}
    familiarity = outputs[":familiarity"]
    return {"familiarity": familiarity, "confidence": probability * familiarity}


def ranked(scores: np.ndarray, values: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns the ids [B, width] of the highest scores [B, C], and their `values`.

    In a tie, the lower id comes first.
    """
    if width == 1:
        ids = scores.argmax(axis=1)[:, None]
    else:
        ids = np.argsort(-scores, axis=1, kind="stable")[:, :width]
    return ids, values[np.arange(len(ids))[:, None], ids]
