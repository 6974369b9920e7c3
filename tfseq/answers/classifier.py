"""Answers with one label per text."""

import functools
from typing import Any

import numpy as np

from tfseq.answers.flags import ClassifierFlags
from tfseq.answers.probabilities import log_odds, log_softmax
from tfseq.answers.whole_text import WholeTextAnswerer
from tfseq.serving.answerer import Request
from tfseq.serving.outputs import Answer


class ClassifierAnswerer(WholeTextAnswerer):
    """Asks the signature "top_k"."""

    flags = ClassifierFlags

    @functools.cached_property
    def threshold(self) -> float:
        """The confidence from which a label is given. A runtime defines it."""
        raise NotImplementedError

    def signature_for(self, flags: ClassifierFlags) -> tuple[str, Request]:
        return "top_k", {"k": np.array([flags.top_k or 1], np.int32)}

    def answer_of(self, flags: ClassifierFlags, row: Answer) -> Answer:
        """Returns the best `label` and its `probability`, and with --top_k also the ranking."""
        answer = {"label": row["labels"][0], "probability": row["probabilities"][0]}
        if "confidence" in row:
            answer["familiarity"] = row["familiarity"]
            answer["confidence"] = row["confidence"]
        confidence = answer.get("confidence", answer["probability"])
        if np.float32(confidence) < np.float32(self.threshold):  # As in "serving_default".
            answer["label"] = ""
        return (answer | row) if flags.top_k else answer

    def cells(self, flags: ClassifierFlags, answer: Answer) -> list[Any]:
        if not flags.top_k:
            return [answer["label"]]
        pairs = zip(answer["labels"], answer["probabilities"], strict=True)
        return [cell for pair in pairs for cell in pair]

    def explained_labels(self, answer: Answer, scores: np.ndarray) -> list[int]:
        """Returns the label that was given, or the likeliest one if the model abstains."""
        if answer["label"]:
            return [self.label_names.index(answer["label"])]
        return [int(scores.argmax())]

    def evidence(self, scores: np.ndarray, columns: list[int]) -> np.ndarray:
        """Returns log-odds, which still move where a probability is as good as 1."""
        return log_odds(log_softmax(scores))[:, columns]
