"""Unicode's normalisation form C (UAX #15), from the tables that an export has stored."""

import functools
import itertools

from tfseq.vocab.plain.patterns import Patterns
from tfseq.vocab.plain.tables import Tables

PAIR_FACTOR = 1 << 21  # It exceeds every code point, so first * this + second names a pair.

# Korean syllables are in no table. They compose by arithmetic, from a lead, a vowel and a tail.
FIRST_LEAD = 0x1100
FIRST_VOWEL = 0x1161
NO_TAIL = 0x11A7  # The tails follow it.
FIRST_SYLLABLE = 0xAC00
NUM_LEADS = 19
NUM_VOWELS = 21
NUM_TAILS = 28  # This counts the absence of a tail too.
NUM_SYLLABLES = NUM_LEADS * NUM_VOWELS * NUM_TAILS


class Composer:
    """`tables` has the fields of `CompositionData` in tfseq/vocab/composition.py."""

    def __init__(self, tables: Tables, patterns: Patterns) -> None:
        self._tables = tables
        self._patterns = patterns

    def __call__(self, text: bytes) -> bytes:
        if text.isascii() or not self._patterns.matches(text, self._may_change):
            return text
        points = []
        for point in map(ord, text.decode(errors="replace")):
            points += self._parts.get(point, [point])
        composed = self._with_pairs_composed(self._with_sorted_marks(points))
        return "".join(map(chr, composed)).encode()

    @functools.cached_property
    def _may_change(self) -> str:
        return self._tables["may_change"]

    @functools.cached_property
    def _parts(self) -> dict[int, list[int]]:
        return dict(self._tables["parts"])

    @functools.cached_property
    def _pairs(self) -> dict[int, int]:
        return dict(self._tables["pairs"])

    @functools.cached_property
    def _classes(self) -> dict[int, int]:
        return dict(self._tables["classes"])

    def _with_sorted_marks(self, points: list[int]) -> list[int]:
        result: list[int] = []
        for are_marks, group in itertools.groupby(points, self._classes.__contains__):
            run = list(group)
            if are_marks:
                run.sort(key=self._classes.__getitem__)
            result += run
        return result

    def _with_pairs_composed(self, points: list[int]) -> list[int]:
        result = points[:1]
        base_place = 0  # That of the last letter.
        for point in points[1:]:
            mark_class = self._classes.get(point, 0)
            # A mark of the same or a higher class between the two keeps them apart.
            if base_place == len(result) - 1 or self._classes[result[-1]] < mark_class:
                base = result[base_place]
                composite = self._pairs.get(base * PAIR_FACTOR + point) or _syllable(base, point)
                if composite:
                    result[base_place] = composite
                    continue
            if not mark_class:
                base_place = len(result)
            result.append(point)
        return result


def _syllable(first: int, second: int) -> int:
    """Returns the syllable that a lead and a vowel, or a syllable and a tail, make, or else 0."""
    lead = first - FIRST_LEAD
    vowel = second - FIRST_VOWEL
    if 0 <= lead < NUM_LEADS and 0 <= vowel < NUM_VOWELS:
        return FIRST_SYLLABLE + (lead * NUM_VOWELS + vowel) * NUM_TAILS
    syllable = first - FIRST_SYLLABLE
    tail = second - NO_TAIL
    if 0 <= syllable < NUM_SYLLABLES and syllable % NUM_TAILS == 0 and 0 < tail < NUM_TAILS:
        return first + tail
    return 0
