"""The scales of numbers, as labels and as features.

A scale is to numbers what a vocabulary is to text: the mapping between the user's values and the
network's. So a run stores it as a vocabulary, which has no symbols.
"""

from typing import Any

import numpy as np

from tfseq.core.structs import Tensor
from tfseq.vocab.base import MAX_SHOWN, VOCABULARIES, Vocabulary
from tfseq.vocab.plain.numbers import PlainFeatureScale, PlainNumberScale

# Further training keeps a scale, unless the new labels would lie far outside what it has seen.
_MAX_SHIFT = 3.0  # The mean may move by so many spreads.
_MAX_RATIO = 5.0  # The spread may grow or shrink by this factor.


@VOCABULARIES.register("numbers")
class NumberScale(Vocabulary):
    """The network sees (label - mean) / spread, so that no setting depends on the unit."""

    kind = "numbers"
    plain_class = PlainNumberScale
    unit = "number"
    symbols = []

    def __init__(self, mean: float, spread: float) -> None:
        self.mean = mean
        self.spread = spread

    def arguments(self) -> dict[str, Any]:
        return {"mean": self.mean, "spread": self.spread}

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | self.arguments()

    def extended(self, new: "NumberScale") -> "NumberScale":
        """Keeps this scale, so that answers stay as they are, unless it is far from the data's."""
        shift = abs(new.mean - self.mean) / self.spread
        ratio = max(new.spread / self.spread, self.spread / new.spread)
        if shift > _MAX_SHIFT or ratio > _MAX_RATIO:
            return new
        return self

    def scaled(self, labels: np.ndarray) -> np.ndarray:
        """Returns labels as the network sees them."""
        return ((labels - self.mean) / self.spread).astype(np.float32)

    def restored(self, values: Tensor) -> Tensor:
        """Returns the network's outputs in the unit of the labels."""
        return values * self.spread + self.mean

    def shown(self, values: np.ndarray) -> str:
        return f"{self.restored(float(values[0])):.5g}"


@VOCABULARIES.register("features")
class FeatureScale(Vocabulary):
    """The network sees (x - mean) / spread of each feature.

    `peak` is each feature's largest absolute value. Where the features are a target, it shows
    whether a bounded layer, such as a sigmoid, can reach them; see tasks/target_scales.py.
    It is None for weights that were trained to predict their targets unscaled.
    """

    kind = "features"
    plain_class = PlainFeatureScale
    unit = "feature"
    symbols = []

    def __init__(
        self, mean: list[float], spread: list[float], peak: list[float] | None = None
    ) -> None:
        self.mean = np.array(mean, np.float32)
        self.spread = np.array(spread, np.float32)
        self.peak = None if peak is None else np.array(peak, np.float32)

    @property
    def covers_targets(self) -> bool:
        """Whether a layer that predicts these features is scaled too."""
        return self.peak is not None

    def arguments(self) -> dict[str, Any]:
        arguments = {"mean": self.mean.tolist(), "spread": self.spread.tolist()}
        if self.peak is not None:
            arguments["peak"] = self.peak.tolist()
        return arguments

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {"mean": self.mean, "spread": self.spread}

    def encode_tokens(self, tokens: Tensor) -> Tensor:
        """Returns features [..., F] as the network sees them. They may be an array or a tensor."""
        return (tokens - self.mean) / self.spread

    def shown(self, values: np.ndarray) -> str:
        return " ".join(f"{value:.4g}" for value in values.ravel()[:MAX_SHOWN])
