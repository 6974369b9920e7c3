"""Watches sentence pairs for signs that the two sides do not belong together.

A sentence and its translation have similar lengths. So within a window of pairs, the lengths of
the two sides correlate. If they correlate better with one side shifted by a few lines, a line is
missing. `Checks.pairs` reports what is found here.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfseq.formats.marks import marked_sentence

_WINDOW = 64  # Pairs whose lengths are compared at a time.
_MIN_WINDOW = 24  # Fewer pairs could correlate by chance.
_MAX_SHIFT = 3  # The sides are compared up to this many lines apart.
_MIN_SPREAD = 1e-2  # Lengths that vary less than this say nothing.

# These are correlations of the lengths within a window.
_UNRELATED = 0.35
_RELATED = 0.6
_CERTAINLY_RELATED = 0.9
_MIN_GAIN_BY_SHIFT = 0.4

# The alignment is lost after this many unrelated windows in a row, if enough were related before.
_UNRELATED_WINDOWS = 6
_RELATED_WINDOWS = 3

# A side is constant if it has so few distinct sentences while the other has so many.
_MAX_DISTINCT_CONSTANT = 3
_MIN_DISTINCT_VARIED = 20

# A first pair of single words may be a header if nearly all sources below it have spaces.
_MIN_SHARE_SPACED = 0.9
_MIN_ROWS_BELOW_HEADER = 4
_NAME = re.compile(r"[^\W\d][\w-]*")

FileAndLine = tuple[object, int]


class Alignment:
    """Follows the pairs of a corpus, a block at a time.

    Attributes:
        found: What looks wrong, as JSON for the cache. "shifted", "lost" and "last" are each a
            [file, line]. "header" has such a "place" and the "cells". "constant" is a sentence.
            "marks" has a "place" and the "problem".
    """

    def __init__(self) -> None:
        self.found: dict[str, Any] = {}
        self._is_first_block = True
        self._num_related = 0
        self._unrelated_in_a_row = 0

    def add(
        self, places: Sequence[FileAndLine], sides: Sequence[Sequence[str]], first: bool
    ) -> None:
        """Takes some thousand pairs in order. `sides` are their sources and their targets.

        `first` says that they start a table in which no header was found.
        """
        sources, targets = sides
        if first:
            self._find_header(places[0], sources, targets)
        if self._is_first_block:
            self._is_first_block = False
            self._find_marks(places, sides)
        if not self._num_related:
            self._find_constant_side(sources, targets)
        window = min(_WINDOW, len(sources))
        if window < _MIN_WINDOW:
            return
        source_lengths = np.log1p([len(text) for text in sources])
        target_lengths = np.log1p([len(text) for text in targets])
        correlations = []
        for shift in range(-_MAX_SHIFT, _MAX_SHIFT + 1):
            shifted_lengths = np.roll(target_lengths, shift)
            correlations.append(_correlations(source_lengths, shifted_lengths, window))
        window_starts = places[::window]
        self._find_shift(np.array(correlations), window_starts)
        self._find_loss(correlations[_MAX_SHIFT], window_starts)

    def note_blank_end(self, place: FileAndLine) -> None:
        """Notes that the last pair of two aligned files has only one side."""
        self.found["last"] = _as_json(place)

    def _find_header(
        self, place: FileAndLine, sources: Sequence[str], targets: Sequence[str]
    ) -> None:
        """Notes a first pair of single words above sentences, since it may name the columns."""
        cells = [sources[0].strip(), targets[0].strip()]
        below = sources[1:]
        if len(below) < _MIN_ROWS_BELOW_HEADER or not all(map(_NAME.fullmatch, cells)):
            return
        if sum(" " in text.strip() for text in below) > _MIN_SHARE_SPACED * len(below):
            self.found.setdefault("header", {"place": _as_json(place), "cells": cells})

    def _find_marks(self, places: Sequence[FileAndLine], sides: Sequence[Sequence[str]]) -> None:
        """Notes what another tool has left in the sentences, such as the @@ of cut words."""
        for sentences in sides:
            marked = marked_sentence(sentences)
            if marked:
                index, problem = marked
                self.found["marks"] = {"place": _as_json(places[index]), "problem": problem}

    def _find_constant_side(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        constant, varied = sorted([sources, targets], key=lambda side: len(set(side)))
        is_constant = len(set(constant)) <= _MAX_DISTINCT_CONSTANT
        if is_constant and len(set(varied)) >= _MIN_DISTINCT_VARIED:
            self.found.setdefault("constant", constant[0].strip())

    def _find_shift(self, correlations: np.ndarray, window_starts: Sequence[FileAndLine]) -> None:
        """Notes the first window whose sides agree much better once one is shifted.

        `correlations` is [shifts, windows].
        """
        unshifted = correlations[_MAX_SHIFT]
        best = correlations.max(axis=0)
        best_shift = correlations.argmax(axis=0)
        looks_shifted = (best > _RELATED) & (best > unshifted + _MIN_GAIN_BY_SHIFT)
        # One window can agree by chance, so it must do so very well, or the next one must too.
        is_certain = best > _CERTAINLY_RELATED
        if len(best) > 1:
            is_certain |= np.roll(looks_shifted, -1) & (np.roll(best_shift, -1) == best_shift)
        windows = np.flatnonzero(looks_shifted & is_certain)
        if len(windows):
            self.found.setdefault("shifted", _as_json(window_starts[windows[0]]))

    def _find_loss(self, correlations: np.ndarray, window_starts: Sequence[FileAndLine]) -> None:
        """Notes where sides that were aligned stop agreeing.

        `correlations` is [windows], for the sides without a shift.
        """
        for window, correlation in enumerate(correlations):
            if correlation > _RELATED:
                self._num_related += 1
            if correlation > _UNRELATED:
                self._unrelated_in_a_row = 0
            else:
                self._unrelated_in_a_row += 1
            was_aligned = self._num_related >= _RELATED_WINDOWS
            if was_aligned and self._unrelated_in_a_row == _UNRELATED_WINDOWS:
                first_unrelated = max(0, window - _UNRELATED_WINDOWS + 1)
                self.found.setdefault("lost", _as_json(window_starts[first_unrelated]))


def _as_json(place: FileAndLine) -> list[Any]:
    path, line = place
    return [str(path), line]


def _correlations(first: np.ndarray, second: np.ndarray, window: int) -> np.ndarray:
    """Returns the correlation within each whole window, and 1 where the values hardly vary."""
    first = _centred_windows(first, window)
    second = _centred_windows(second, window)
    covariance = (first * second).mean(axis=1)
    spread = first.std(axis=1) * second.std(axis=1)
    return np.where(spread > _MIN_SPREAD, covariance / np.maximum(spread, _MIN_SPREAD), 1)


def _centred_windows(values: np.ndarray, window: int) -> np.ndarray:
    num_windows = len(values) // window
    windows = values[: num_windows * window].reshape(num_windows, window)
    return windows - windows.mean(axis=1, keepdims=True)
