"""The scale of the scores that train sentence vectors. A run stores it as a vocabulary."""

from typing import Any

import numpy as np

from tfseq.core.relations import QUERY, SCORED
from tfseq.vocab.base import VOCABULARIES, Vocabulary
from tfseq.vocab.plain.base import PlainVocabulary


@VOCABULARIES.register("relations")
class RelationScale(Vocabulary):
    """The `lowest` score stands for the cosine 0, and the `highest` for 1."""

    kind = "relations"
    plain_class = PlainVocabulary
    unit = "relation"
    symbols = []

    def __init__(self, lowest: float = 0.0, highest: float = 0.0) -> None:
        self.lowest = lowest
        self.highest = highest

    @classmethod
    def of(cls, scores: np.ndarray | None) -> "RelationScale":
        if scores is None:
            return cls()
        return cls(float(scores.min()), float(scores.max()))

    def arguments(self) -> dict[str, Any]:
        return {"lowest": self.lowest, "highest": self.highest}

    def cosines(self, scores: np.ndarray) -> np.ndarray:
        """Scales scores [N]. If the training data had none, they are scaled by their own range."""
        scale = self if self.highest > self.lowest else self.of(scores)
        return (scores - scale.lowest) / (scale.highest - scale.lowest or 1)

    def shown(self, values: np.ndarray) -> str:
        """Words one row of the target, which core/relations.py describes."""
        role, _, cosine = values
        if role == SCORED:
            return f"the first text of a pair whose cosine should be {cosine:.3g}"
        return "a query" if role == QUERY else "a second text"
