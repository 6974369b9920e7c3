"""Spans in the usual tag schemes: IO, BIO, BIOES, BILOU, BMES and BMEWO."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tfseq.core.structs import Tensor


class Tag(NamedTuple):
    """A label such as B-PER. Its letter is B(egin), I(nside), E(nd), S(ingle) or O(utside)."""

    letter: str
    span_type: str


class Span(NamedTuple):
    """The tokens from `start` up to, but without, `end`."""

    span_type: str
    start: int
    end: int


class Tagged(NamedTuple):
    """What a tagger says about N tokens. Each field is [N].

    Attributes:
        ids: Those of their labels.
        probabilities: The probability of each label.
        conditionals: The probability of each label, given that of the token before it.
    """

    ids: Tensor
    probabilities: Tensor
    conditionals: Tensor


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


def tags_for_spans(labels: Sequence[str]) -> list[Tag]:
    """Returns the tag of each label. If the labels mark no spans, each token is one."""
    if marks_spans(labels):
        return [tag for tag in span_tags(labels) if tag]
    return [Tag("S", label) for label in labels]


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
