"""Keeps the worst errors of an evaluation, to quote their texts in its report."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tfseq.data.dataset import Dataset

_NUM_SHOWN = 20  # They fit on one screen.


class _Error(NamedTuple):
    """Sorts with the worst first, and then in the order of the data."""

    negative_severity: float
    batch_index: int
    row: int
    description: str


class WorstErrors:
    """Follows one evaluation of `dataset`, which must give it every batch in turn."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._worst: list[_Error] = []
        self._batch_index = 0

    def add(self, severities: np.ndarray, describe: Callable[[int], str]) -> None:
        """Takes how bad each row [B] is, where 0 is no error, and a function that words a row."""
        errors = []
        for row in np.argsort(-severities)[:_NUM_SHOWN].tolist():
            if severities[row] > 0:
                errors.append(
                    _Error(-float(severities[row]), self._batch_index, row, describe(row))
                )
        self._worst = heapq.nsmallest(_NUM_SHOWN, self._worst + errors)
        self._batch_index += 1

    def report(self, title: str) -> str:
        """Returns the title and a line for each error, or nothing if there was none."""
        if not self._worst:
            return ""
        lines = [title]
        for error in self._worst:
            text = self._dataset.quote(error.batch_index, error.row)
            lines.append(f"{error.description}  {text}")
        return "\n".join(lines)
