"""Numbers as labels and as features."""

from typing import Any

import numpy as np

from tfseq.structs import Tensor
from tfseq.vocab.base import VOCABULARIES, Vocabulary


@VOCABULARIES.register("numbers")
class NumberScale(Vocabulary):
    """The network sees (label - mean) / spread, so that no setting depends on the unit."""

    kind = "numbers"
    unit = "number"
    symbols = []

    def __init__(self, mean: float, spread: float) -> None:
        self.mean, self.spread = mean, spread

    def arguments(self) -> dict[str, Any]:
        return {"mean": self.mean, "spread": self.spread}

    def scaled(self, labels: np.ndarray) -> np.ndarray:
        return ((labels - self.mean) / self.spread).astype(np.float32)

    def restored(self, values: Tensor) -> Tensor:
        return values * self.spread + self.mean

    def shown(self, values: np.ndarray) -> str:
        return f"{self.restored(float(values[0])):.5g}"


@VOCABULARIES.register("features")
class FeatureScale(Vocabulary):
    """The network sees (x - mean) / spread of each feature."""

    kind = "features"
    unit = "feature"
    symbols = []

    def __init__(self, mean: list[float], spread: list[float]) -> None:
        self.mean, self.spread = np.array(mean, np.float32), np.array(spread, np.float32)

    def arguments(self) -> dict[str, Any]:
        return {"mean": self.mean.tolist(), "spread": self.spread.tolist()}

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """Takes arrays as well as tensors, [..., F]."""
        return (tokens - self.mean) / self.spread

    def shown(self, values: np.ndarray) -> str:
        return " ".join(f"{x:.4g}" for x in values.ravel()[:100])
