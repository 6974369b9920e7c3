"""Finds the words that count most for and against an answer, by leaving each one out.

    weight(word) = score(text) - score(text without that word)

It needs only a function from texts to scores, so it serves any network and any tokenizer.
"""

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np

from tfseq.formats.unicode import UNSPACED

# From N inputs, each a text or the two of a pair, to the scores [N, L] that are to be explained.
Score = Callable[[list[list[str]]], np.ndarray]

# One round scores at most so many variants of a text. A long text gets fewer, down to the minimum,
# so that a round reads about _CHARACTERS_PER_ROUND.
_MAX_VARIANTS = 512
_MIN_VARIANTS = 32
_CHARACTERS_PER_ROUND = 1 << 22
_CHARACTERS_PER_CALL = 1 << 17  # This bounds the memory.
_NARROWING = 8  # One in so many groups goes on to the next round, at either end of the ranking.
_ROUNDING_NOISE = 2e-6  # A smaller change, relative to the scores, is float32's rounding.
_LAST_MARK = 0x1FFFF  # No script has a combining mark beyond this code point.
_LETTER = rf"[^\W{UNSPACED}]"  # A letter or digit of a script that has spaces.


class Word(NamedTuple):
    """A word, whose `key` is in lower case. `side` is 1 in a pair's second text, and else 0."""

    side: int
    key: str


class Weight(NamedTuple):
    side: int
    word: str  # As it is first spelled.
    weight: np.float32


def explain(texts: Sequence[str], score: Score, num_words: int) -> list[list[Weight]]:
    """Returns for each of the L scores up to `num_words` words for it and as many against it.

    A word is left out wherever it occurs, since a repeat would hide it from a pooling layer. If
    there are too many words to try each, whole groups are left out, and only the groups with the
    largest effects are split further. So a text is scored O(log(words)) times in place of O(words).
    The weights that are returned are those of single words in either case.
    """
    variants = _Variants(texts)
    num_groups = _CHARACTERS_PER_ROUND // max(1, variants.size)
    num_groups = min(max(num_groups, _MIN_VARIANTS), _MAX_VARIANTS)
    words = list(variants.spellings)
    while len(words) > num_groups:
        bounds = np.linspace(0, len(words), num_groups + 1).astype(int)
        groups = [words[start:end] for start, end in itertools.pairwise(bounds)]
        effects = _effects(variants, groups, score)
        highest = np.argsort(-effects.max(axis=1), kind="stable")[: num_groups // _NARROWING]
        lowest = np.argsort(effects.min(axis=1), kind="stable")[: num_groups // _NARROWING]
        words = [word for group in sorted({*highest, *lowest}) for word in groups[group]]

    explanations = []
    for weights in _effects(variants, [[word] for word in words], score).T:
        for_it = [n for n in np.argsort(-weights, kind="stable")[:num_words] if weights[n] > 0]
        against = [n for n in np.argsort(weights, kind="stable")[:num_words] if weights[n] < 0]
        listed = []
        for n in for_it + against:
            spelling = variants.spellings[words[n]]
            listed.append(Weight(words[n].side, spelling, np.float32(weights[n])))
        explanations.append(listed)
    return explanations


def _effects(variants: "_Variants", groups: list[list[Word]], score: Score) -> np.ndarray:
    """Returns by how much the scores [G, L] fall without each group of words."""
    left_out = [[], *groups]  # The first variant is the whole text.
    rows = max(1, _CHARACTERS_PER_CALL // max(1, variants.size))
    parts = []
    for start in range(0, len(left_out), rows):
        parts.append(score([variants.without(set(x)) for x in left_out[start : start + rows]]))
    scores = np.nan_to_num(np.concatenate(parts).astype(np.float64), posinf=0, neginf=0)
    effects = scores[0] - scores[1:]
    noise = _ROUNDING_NOISE * np.abs(scores).max(axis=0)
    return np.where(np.abs(effects) > noise, effects, 0)


class _Variants:
    """A text or a pair, split into words, which can be put together again without some."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = list(texts)
        self.size = sum(len(text) for text in texts)
        self.spellings: dict[Word, str] = {}
        self._tokens: list[list[tuple[str, str, Word]]] = []  # Each has the space before it.
        for side, text in enumerate(texts):
            tokens = []
            for space, spelling in _token_pattern().findall(text.rstrip()):
                word = Word(side, spelling.lower())
                self.spellings.setdefault(word, spelling)
                tokens.append((space, spelling, word))
            self._tokens.append(tokens)

    def without(self, words: Collection[Word]) -> list[str]:
        """Returns the texts without these words, and without the space before each of them."""
        texts = []
        for text, tokens in zip(self._texts, self._tokens, strict=True):
            parts: list[str] = []
            follows_gap = False
            for space, spelling, word in tokens:
                if word in words:
                    follows_gap = True
                    continue
                if follows_gap and not parts:
                    space = tokens[0][0]  # The new first word gets the space of the old one.
                elif follows_gap and not space and _would_fuse(parts[-1], spelling):
                    space = " "
                parts.append(space + spelling)
                follows_gap = False
            texts.append("".join(parts) + text[len(text.rstrip()) :])
        return texts


def _would_fuse(before: str, after: str) -> bool:
    """Returns whether both tokens are words, which would be one without a space between them."""
    return bool(re.match(_LETTER, before.lstrip()) and re.match(_LETTER, after))


@functools.cache
def _token_pattern() -> re.Pattern[str]:
    """Matches white space, and then a word or any one character, with their combining marks.

    In a script without spaces, each character is a word.
    """
    characters = map(chr, range(_LAST_MARK))
    marks = "".join(x for x in characters if unicodedata.category(x).startswith("M"))
    letters = rf"(?:{_LETTER}[{marks}]*)+"
    return re.compile(rf"(\s*)({letters}(?:['’]{letters})*|\S[{marks}]*)")
