"""Scores the spans that a tagger finds."""

import collections
from collections.abc import Sequence

import numpy as np

from tfseq.answers.spans import Span, span_tags, spans_of
from tfseq.core.errors import printable
from tfseq.tasks.scores import precision_recall_f1


class SpanScores:
    """Counts spans by type. A predicted span is right if its type and both of its ends are.

    Negative ids count from the end of `labels`. What is no span tag counts as O.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        self._tags = span_tags(labels)
        self._true: collections.Counter[str] = collections.Counter()
        self._predicted: collections.Counter[str] = collections.Counter()
        self._right: collections.Counter[str] = collections.Counter()

    def add(self, targets: np.ndarray, predicted: np.ndarray) -> None:
        """Takes the true and the predicted ids [T] of one sentence."""
        true_spans = self._spans(targets)
        predicted_spans = self._spans(predicted)
        self._true.update(span.span_type for span in true_spans)
        self._predicted.update(span.span_type for span in predicted_spans)
        self._right.update(span.span_type for span in true_spans & predicted_spans)

    def metrics(self) -> dict[str, float]:
        precision, recall, f1 = precision_recall_f1(
            self._true.total(), self._predicted.total(), self._right.total()
        )
        return {"span_precision": precision, "span_recall": recall, "span_f1": f1}

    def report(self) -> str:
        """Returns a line for each type of span."""
        lines = [f"{'spans':>15}{'precision':>10}{'recall':>8}{'F1':>7}  type"]
        for span_type in sorted({*self._true, *self._predicted}):
            count = self._true[span_type]
            precision, recall, f1 = precision_recall_f1(
                count, self._predicted[span_type], self._right[span_type]
            )
            scores = f"{count:15}{precision:10.3f}{recall:8.3f}{f1:7.3f}"
            lines.append(f"{scores}  {printable(span_type)}")
        return "\n".join(lines)

    def _spans(self, ids: np.ndarray) -> set[Span]:
        return set(spans_of([self._tags[label] for label in ids.tolist()]))
