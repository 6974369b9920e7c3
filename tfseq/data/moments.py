"""The statistics by which features are normalised, summed a block at a time."""

from typing import Any

import numpy as np

_LEAST_SPREAD = 1e-30  # A feature with less is constant, and is only shifted.


class Moments:
    """Sums are taken around the first step, so that a large offset costs no precision.

    Args:
        shape: Of one step.
    """

    def __init__(self, shape: tuple[Any, ...]) -> None:
        self._count = 0
        self._origin = np.zeros(shape)
        self._sums = np.zeros((2, *shape))
        self._peak = np.zeros(shape)

    def add(self, block: np.ndarray) -> None:
        """Takes [steps, *shape]."""
        if not len(block):
            return
        if not self._count:
            self._origin = block[0].astype(np.float64)
        self._count += len(block)
        shifted = block - self._origin
        self._sums += [shifted.sum(0), np.square(shifted).sum(0)]
        self._peak = np.maximum(self._peak, np.abs(block).max(0))

    def summary(self) -> dict[str, Any]:
        """Returns each feature's mean, standard deviation and largest absolute value, as JSON."""
        mean, square = self._sums / max(1, self._count)
        spread = np.sqrt(np.maximum(square - mean**2, 0))
        return {
            "mean": (mean + self._origin).tolist(),
            "spread": np.where(spread > _LEAST_SPREAD, spread, 1).tolist(),
            "peak": self._peak.tolist(),
        }
