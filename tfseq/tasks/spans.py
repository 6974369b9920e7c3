"""Spans in the usual tag schemes: IO, BIO, BIOES, BILOU, BMES and BMEWO."""

import collections
import re
from collections.abc import Iterable, Sequence

import numpy as np

from tfseq.core.errors import printable
from tfseq.tasks.scores import precision_recall_f1

Tag = tuple[str, str]  # B, I, E, S or O, and the type of the span.
Span = tuple[str, int, int]  # Its type, its first token, and the one after its last.

_FORMS = (r"(?P<at>[BIMELSUW])(?:[-_](?P<type>.+))?", r"(?P<type>.+)[-_](?P<at>[BIMELSUW])")
_SAME = dict(M="I", L="E", U="S", W="S")
_OUTSIDE = "O", ""


def span_tags(labels: Sequence[str]) -> list[Tag | None]:
    """The letter may stand before or after the type, in either case. None is no span tag."""

    def read(form: str) -> list[Tag | None]:
        matches = (re.fullmatch(form, label, re.S | re.I) for label in labels)
        tags = [
            m and (_SAME.get(m["at"].upper(), m["at"].upper()), m["type"] or "_") for m in matches
        ]
        return [_OUTSIDE if x in ("O", "o") else tag for x, tag in zip(labels, tags, strict=True)]

    return min(map(read, _FORMS), key=lambda tags: tags.count(None))


def marks_spans(labels: Sequence[str]) -> bool:
    tags = span_tags(labels)
    return None not in tags and any(tag and tag[0] in "BI" for tag in tags)


def spans_of(tags: Iterable[Tag | None]) -> list[Span]:
    """As in conlleval and seqeval's default mode, an I or E that continues none starts a span."""
    spans, start, before = [], 0, _OUTSIDE
    for place, (at, kind) in enumerate([*(tag or _OUTSIDE for tag in tags), _OUTSIDE]):
        if not (before[0] in "BI" and at in "IE" and kind == before[1]):
            if before[0] != "O":
                spans.append((before[1], start, place))
            start = place
        before = at, kind
    return spans


class SpanScores:
    """A span counts if its type and both of its ends are right.

    Negative ids count from the end of `labels`. What is no span tag counts as O.
    """

    def __init__(self, labels: Sequence[str]) -> None:
        self._tags = span_tags(labels)
        self._true, self._predicted, self._right = (collections.Counter[str]() for _ in range(3))

    def add(self, targets: np.ndarray, predicted: np.ndarray) -> None:
        """Takes the ids [T] of one sentence."""
        true, found = ({*spans_of(self._tags[n] for n in x.tolist())} for x in (targets, predicted))
        self._true.update(span[0] for span in true)
        self._predicted.update(span[0] for span in found)
        self._right.update(span[0] for span in true & found)

    def metrics(self) -> dict[str, float]:
        counts = (counter.total() for counter in (self._true, self._predicted, self._right))
        precision, recall, f1 = precision_recall_f1(*counts)
        return {"span_precision": precision, "span_recall": recall, "span_f1": f1}

    def report(self) -> str:
        """Returns a line for each type of span."""
        lines = [f"{'spans':>15}{'precision':>10}{'recall':>8}{'F1':>7}  type"]
        for kind in sorted({*self._true, *self._predicted}):
            p, r, f = precision_recall_f1(
                self._true[kind], self._predicted[kind], self._right[kind]
            )
            lines.append(f"{self._true[kind]:15}{p:10.3f}{r:8.3f}{f:7.3f}  {printable(kind)}")
        return "\n".join(lines)
