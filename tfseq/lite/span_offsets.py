"""Finds the spans of tagged tokens in their raw text, as tasks/span_offsets.py does in ops."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfseq.answers.spans import Tag, Tagged, spans_of
from tfseq.vocab.plain.tokenizer import PlainTokenizer, TokenizerRules
from tfseq.vocab.plain.unicode import Unicode, num_characters


class LocatedSpan(NamedTuple):
    """`start` and `end` count the characters of the whole text."""

    start: int
    end: int
    label: bytes
    text: bytes
    probability: float


class SpanLocator:
    """`tags` has the tag of each label's id."""

    def __init__(self, tags: Sequence[Tag], unicode: Unicode) -> None:
        self._tags = tags
        # It turns each space of Unicode into one of ASCII.
        self._spaces = PlainTokenizer(TokenizerRules.of("whitespace"), unicode)

    def __call__(
        self, text: bytes, sentences: Sequence[Sequence[bytes]], tagged: Tagged
    ) -> list[LocatedSpan]:
        """The N tokens of `sentences` hold all characters of the text but white space, in order."""
        characters = text.decode()
        starts, ends = self._token_offsets(text, list(itertools.chain.from_iterable(sentences)))
        tags = [self._tags[number] for number in tagged.ids.tolist()]
        probabilities = tagged.probabilities.tolist()
        conditionals = tagged.conditionals.tolist()

        spans = []
        offset = 0  # The tokens of the earlier sentences.
        for sentence in sentences:
            for span in spans_of(tags[offset : offset + len(sentence)]):
                first = offset + span.start
                last = offset + span.end - 1
                start = starts[first]
                end = max(ends[last], start)  # A token of a file may be nothing but white space.
                probability = probabilities[first] * math.prod(conditionals[first + 1 : last + 1])
                covered = characters[start:end].encode()
                spans.append(LocatedSpan(start, end, span.span_type.encode(), covered, probability))
            offset += len(sentence)
        return spans

    def _token_offsets(self, text: bytes, tokens: list[bytes]) -> tuple[list[int], list[int]]:
        """Returns where each token starts and ends. Counting visible characters finds them."""
        spaced = self._spaces.separated(text).decode()
        points = np.frombuffer(spaced.encode("utf-32-le"), "<u4")
        is_space = (points == ord(" ")) | ((points >= ord("\t")) & (points <= ord("\r")))
        visible = np.flatnonzero(~is_space)

        bare_tokens = (b"".join(self._spaces.separated(token).split()) for token in tokens)
        passed = np.cumsum([0, *map(num_characters, bare_tokens)])
        # Entry n of these belongs to the place at which n visible characters have passed.
        next_starts = np.append(visible, len(points))
        last_ends = np.append(0, visible + 1)
        return next_starts[passed[:-1]].tolist(), last_ends[passed[1:]].tolist()
