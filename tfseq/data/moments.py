"""Sums the statistics by which features are normalised, a block at a time."""

from typing import Any

import numpy as np

_MIN_STDDEV = 1e-30  # A feature with less is constant, and is only shifted.


class Moments:
    """The mean and the spread of features whose steps have the shape `shape`.

    Sums are taken around the first step, so that a large offset costs no precision.
    """

    def __init__(self, shape: tuple[Any, ...]) -> None:
        self._count = 0
        self._origin = np.zeros(shape)
        self._sum = np.zeros(shape)
        self._sum_of_squares = np.zeros(shape)
        self._peak = np.zeros(shape)

    def add(self, block: np.ndarray) -> None:
        """Adds a block of the shape [steps, *shape]."""
        if not len(block):
            return
        if not self._count:
            self._origin = block[0].astype(np.float64)
        self._count += len(block)
        shifted = block - self._origin
        self._sum += shifted.sum(axis=0)
        self._sum_of_squares += np.square(shifted).sum(axis=0)
        self._peak = np.maximum(self._peak, np.abs(block).max(0))

    def summary(self) -> dict[str, Any]:
        """Returns each feature's mean, standard deviation and largest absolute value, as JSON."""
        mean = self._sum / max(1, self._count)
        mean_square = self._sum_of_squares / max(1, self._count)
        stddev = np.sqrt(np.maximum(mean_square - mean**2, 0))
        return {
            "mean": (mean + self._origin).tolist(),
            "spread": np.where(stddev > _MIN_STDDEV, stddev, 1).tolist(),
            "peak": self._peak.tolist(),
        }
