"""Precision, recall and F1 of labelled spans, by the rules of the CoNLL shared tasks."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from tfseq.tasks.pictures import printable

_TAG = re.compile(r"([BIESLU])(?:[-_](.+))?", re.S)


def marks_spans(labels: Sequence[str]) -> bool:
    """Whether the labels follow BIO, BIOES or BILOU."""
    inside = [_TAG.fullmatch(label) for label in labels if label != "O"]
    return all(inside) and any(match and match[1] in "BI" for match in inside)


class SpanScores:
    """A span counts if its type and both of its ends are right.

    As in conlleval and seqeval's default mode, an I or E that continues nothing starts a span.

    Args:
        labels: By id; negative ids count from the end. What is no span tag counts as O.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        self._tags = [
            (m[1], m[2] or "_") if (m := _TAG.fullmatch(label)) else ("O", "") for label in labels
        ]
        self._true, self._predicted, self._right = (collections.Counter[str]() for _ in range(3))

    def add(self, targets: np.ndarray, predicted: np.ndarray) -> None:
        """Takes the ids [T] of one sentence."""
        true, found = self._spans(targets), self._spans(predicted)
        self._true.update(span[0] for span in true)
        self._predicted.update(span[0] for span in found)
        self._right.update(span[0] for span in true & found)

    def metrics(self) -> dict[str, float]:
        counts = (counter.total() for counter in (self._true, self._predicted, self._right))
        return dict(
            zip(("span_precision", "span_recall", "span_f1"), _shares(*counts), strict=True)
        )

    def report(self) -> str:
        """Returns a line for each type of span."""
        lines = [f"{'spans':>15}{'precision':>10}{'recall':>8}{'F1':>7}  type"]
        for kind in sorted({*self._true, *self._predicted}):
            p, r, f = _shares(self._true[kind], self._predicted[kind], self._right[kind])
            lines.append(f"{self._true[kind]:15}{p:10.3f}{r:8.3f}{f:7.3f}  {printable(kind)}")
        return "\n".join(lines)

    def _spans(self, ids: np.ndarray) -> set[tuple[str, int, int]]:
        spans, start, before = set(), 0, ("O", "")
        for place, (tag, kind) in enumerate([*(self._tags[n] for n in ids.tolist()), ("O", "")]):
            if not (before[0] in "BI" and tag in "IEL" and kind == before[1]):
                if before[0] != "O":
                    spans.add((before[1], start, place))
                start = place
            before = tag, kind
        return spans


def _shares(true: int, predicted: int, right: int) -> tuple[float, float, float]:
    return right / max(1, predicted), right / max(1, true), 2 * right / max(1, true + predicted)
