"""The search of CTC in NumPy. It keeps the same prefixes as TensorFlow's decoders do."""

import heapq
from typing import NamedTuple

import numpy as np

_NONE = -1  # The label and the parent of the empty prefix.


def best_labels(log_probs: np.ndarray, beam_width: int) -> list[int]:
    """Returns the likeliest labels for float32 [T, C], where the last class is the blank."""
    if beam_width == 1:
        ids = log_probs.argmax(axis=1)
        is_new = np.diff(ids, prepend=_NONE) != 0
        return ids[is_new & (ids != log_probs.shape[1] - 1)].tolist()
    prefixes = _Prefixes()
    certain = np.zeros(1, np.float32)
    beam = _Beam([0], blank=certain, label=certain - np.inf, total=certain)
    for step in log_probs:
        beam = _advanced(beam, step, prefixes, beam_width)
    return prefixes.spelled(beam.prefixes[0])


class _Prefixes:
    """Numbers the label sequences that a search has met. The empty one is 0."""

    def __init__(self) -> None:
        self.parents = [_NONE]
        self.labels = [_NONE]
        self._children: dict[tuple[int, int], int] = {}

    def child(self, parent: int, label: int) -> int:
        number = self._children.setdefault((parent, label), len(self.parents))
        if number == len(self.parents):
            self.parents.append(parent)
            self.labels.append(label)
        return number

    def spelled(self, number: int) -> list[int]:
        labels = []
        while number:
            labels.append(self.labels[number])
            number = self.parents[number]
        return labels[::-1]


class _Beam(NamedTuple):
    """K prefixes, the best first, and ln p [K] of their alignments by how those end."""

    prefixes: list[int]
    blank: np.ndarray
    label: np.ndarray
    total: np.ndarray


def _advanced(beam: _Beam, step: np.ndarray, prefixes: _Prefixes, width: int) -> _Beam:
    """Returns the beam after one more step, whose log-probabilities are [C]."""
    places = {prefix: place for place, prefix in enumerate(beam.prefixes)}
    labels = np.array([prefixes.labels[prefix] for prefix in beam.prefixes])
    parents = np.array([places.get(prefixes.parents[prefix], _NONE) for prefix in beam.prefixes])

    # A prefix grows by any label. To repeat its last one, it must end in a blank.
    is_repeat = labels[:, None] == np.arange(len(step) - 1)
    grown = np.where(is_repeat, beam.blank[:, None], beam.total[:, None]) + step[:-1]
    # It stays by a blank or by its last label, and also comes anew from its parent.
    label = beam.label + step[labels]
    has_parent = parents != _NONE
    label[has_parent] = np.logaddexp(label[has_parent], grown[parents, labels][has_parent])
    blank = beam.total + step[-1]
    total = np.logaddexp(blank, label)

    known_children = np.full(grown.shape, _NONE)
    known_children[parents[has_parent], labels[has_parent]] = np.flatnonzero(has_parent)
    best = _best_entries(beam.total, total, grown, known_children, width)

    numbers = []
    for _, place, new_label in best:
        prefix = beam.prefixes[place]
        numbers.append(prefix if new_label == _NONE else prefixes.child(prefix, new_label))
    totals, origins, new_labels = (np.array(column) for column in zip(*best, strict=True))
    totals = totals.astype(np.float32)
    stays = new_labels == _NONE
    blanks = np.where(stays, blank[origins], np.float32(-np.inf))
    return _Beam(numbers, blanks, np.where(stays, label[origins], totals), totals)


def _best_entries(
    before: np.ndarray, staying: np.ndarray, grown: np.ndarray, children: np.ndarray, width: int
) -> list[tuple[float, int, int]]:
    """Returns the `width` best as (ln p, the place of a prefix, the label it grows by or _NONE).

    As in TensorFlow, the prefixes grow one after another. One that has dropped out by the time that
    its parent grows does not grow itself.

    Args:
        before, staying: ln p [K] of the prefixes, before and after the step.
        grown: ln p [K, C - 1] of each prefix with each label after it.
        children: Where such a sequence is in the beam already, its place there.
    """
    entries = [(total, place, _NONE) for place, total in enumerate(staying.tolist())]
    heapq.heapify(entries)
    lowest = entries[0][0] if len(entries) == width else -np.inf
    may_matter = (grown > lowest) | (children != _NONE)
    places, labels = np.nonzero(may_matter)
    columns = (places, labels, grown[may_matter], children[may_matter])
    totals_before = before.tolist()
    dropped = set()
    growing = _NONE
    may_grow = False
    for place, label, total, child in zip(*(x.tolist() for x in columns), strict=True):
        if place != growing:
            growing = place
            may_grow = totals_before[place] > lowest
        if not may_grow:
            continue
        if child != _NONE:
            if child in dropped:
                totals_before[child] = -np.inf
        elif total > lowest:
            heapq.heappush(entries, (total, place, label))
            if len(entries) > width:
                _, worst, worst_label = heapq.heappop(entries)
                if worst_label == _NONE:
                    dropped.add(worst)
            if len(entries) == width:
                lowest = entries[0][0]
    return sorted(entries, reverse=True)
