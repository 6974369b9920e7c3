"""Spans in the usual tag schemes: IO, BIO, BIOES, BILOU, BMES and BMEWO."""

import collections
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tfseq.core.errors import printable
from tfseq.tasks.scores import precision_recall_f1


class Tag(NamedTuple):
    """A label such as B-PER. Its letter is B(egin), I(nside), E(nd), S(ingle) or O(utside)."""

    letter: str
    span_type: str


class Span(NamedTuple):
    """The tokens from `start` up to, but without, `end`."""

    span_type: str
    start: int
    end: int


_LETTER_FIRST = r"(?P<letter>[BIMELSUW])(?:[-_](?P<type>.+))?"  # B-PER, or B alone.
_LETTER_LAST = r"(?P<type>.+)[-_](?P<letter>[BIMELSUW])"  # PER-B.
_SYNONYMS = {"M": "I", "L": "E", "U": "S", "W": "S"}  # Middle, last, unit and whole.
_NO_TYPE = "_"
_OUTSIDE = Tag("O", "")


def span_tags(labels: Sequence[str]) -> list[Tag | None]:
    """Returns the tag of each label, or None for a label that is no span tag.

    The letter may be in either case. It stands before or after the type, as fits more labels.
    """
    letter_first = [_parse(label, _LETTER_FIRST) for label in labels]
    letter_last = [_parse(label, _LETTER_LAST) for label in labels]
    if letter_last.count(None) < letter_first.count(None):
        return letter_last
    return letter_first


def _parse(label: str, pattern: str) -> Tag | None:
    if label in ("O", "o"):
        return _OUTSIDE
    match = re.fullmatch(pattern, label, re.DOTALL | re.IGNORECASE)
    if not match:
        return None
    letter = match["letter"].upper()
    return Tag(_SYNONYMS.get(letter, letter), match["type"] or _NO_TYPE)


def marks_spans(labels: Sequence[str]) -> bool:
    """Whether all labels are span tags, and some span can have several tokens."""
    tags = span_tags(labels)
    return None not in tags and any(tag and tag.letter in "BI" for tag in tags)


def spans_of(tags: Iterable[Tag | None]) -> list[Span]:
    """Returns the spans of one sentence. None counts as O.

    As in conlleval and in seqeval's default mode, an I or E that continues no span starts one.
    """
    spans = []
    start = 0
    previous = _OUTSIDE
    for position, tag in enumerate([*tags, _OUTSIDE]):  # The added O ends the last span.
        tag = tag or _OUTSIDE
        can_continue = previous.letter in "BI" and tag.letter in "IE"
        if not (can_continue and tag.span_type == previous.span_type):
            if previous.letter != "O":
                spans.append(Span(previous.span_type, start, position))
            start = position
        previous = tag
    return spans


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
