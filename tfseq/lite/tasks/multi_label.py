"""Any number of labels per text, on LiteRT."""

import numpy as np

from tfseq.answers.multi_label import MultiLabelAnswerer
from tfseq.lite.decoding import real_steps, symbols_at
from tfseq.lite.predictor import LITE_PREDICTORS
from tfseq.lite.tasks.classifier import LiteClassifier, ranked
from tfseq.serving.padding import Arrays


@LITE_PREDICTORS.register("multi_label")
class LiteMultiLabel(MultiLabelAnswerer, LiteClassifier):
    """`MultiLabelPredictor` describes its signatures."""

    def decide(self, outputs: Arrays) -> Arrays:
        logits = outputs[":scores"]
        applies = logits >= np.array(self.settings["threshold_logits"], np.float32)
        length = applies.sum(axis=1, dtype=np.int32)
        width = length.max(initial=1)
        scores = np.where(applies, logits, -np.inf)
        ids, probabilities = ranked(scores, outputs[":probabilities"], width)
        is_given = real_steps(length, width)
        labels = np.where(is_given, symbols_at(self.vocabularies["classes"], ids), b"")
        return {"labels": labels, "probabilities": probabilities * is_given, "length": length}
