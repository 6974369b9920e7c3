"""Answers with any number of labels per text."""

from typing import Any

import numpy as np

from tfseq.answers.classifier import ClassifierAnswerer
from tfseq.answers.flags import ClassifierFlags
from tfseq.serving.answerer import Request
from tfseq.serving.outputs import Answer


class MultiLabelAnswerer(ClassifierAnswerer):
    """Gives the labels that reach their thresholds, or with --top_k the likeliest ones."""

    def signature_for(self, flags: ClassifierFlags) -> tuple[str, Request]:
        if flags.top_k:
            return super().signature_for(flags)
        return "serving_default", {}

    def answer_of(self, flags: ClassifierFlags, row: Answer) -> Answer:
        answer = {"labels": row["labels"], "probabilities": row["probabilities"]}
        if not flags.jsonl and "length" in row:  # `Run.predict` gives all of "serving_default".
            answer["length"] = row["length"]
        return answer

    def cells(self, flags: ClassifierFlags, answer: Answer) -> list[Any]:
        return super().cells(flags, answer) if flags.top_k else answer["labels"]

    def explained_labels(self, answer: Answer, scores: np.ndarray) -> list[int]:
        """Returns the labels that are listed, or the likeliest one if none is."""
        return [self.label_names.index(x) for x in answer["labels"]] or [int(scores.argmax())]

    def evidence(self, scores: np.ndarray, columns: list[int]) -> np.ndarray:
        """Returns the logits of those columns, which already are their log-odds."""
        return scores[:, columns]
