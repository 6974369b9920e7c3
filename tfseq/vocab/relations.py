"""Stands for the target of sentence vectors among a run's vocabularies."""

from typing import Any

import numpy as np

from tfseq.core.relations import QUERY, SCORED
from tfseq.vocab.base import VOCABULARIES, Vocabulary


@VOCABULARIES.register("relations")
class RelationVocabulary(Vocabulary):
    """It has no symbols, and only words the rows that core/relations.py describes."""

    kind = "relations"
    unit = "relation"
    symbols = []

    def arguments(self) -> dict[str, Any]:
        return {}

    def shown(self, values: np.ndarray) -> str:
        role, _, score = values
        if role == SCORED:
            return f"the first text of a pair with the score {score:.5g}"
        return "a query" if role == QUERY else "a second text"
