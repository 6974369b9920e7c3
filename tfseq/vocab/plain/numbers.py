"""The scales of numbers, as labels and as features, in plain Python."""

import numpy as np

from tfseq.vocab.plain.base import PlainVocabulary


class PlainNumberScale(PlainVocabulary):
    def restored(self, values: np.ndarray) -> np.ndarray:
        """Returns the network's outputs in the unit of the labels."""
        return values * self.tables["spread"] + self.tables["mean"]


class PlainFeatureScale(PlainVocabulary):
    def encode_tokens(self, tokens: np.ndarray) -> np.ndarray:
        """Returns features [..., F] as the network sees them."""
        return (tokens - self.tables["mean"]) / self.tables["spread"]
