"""Class labels as symbols."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfseq.data.vocab import VOCABULARIES, Vocabulary


@VOCABULARIES.register("labels")
class LabelVocabulary(Vocabulary):
    """A closed set of labels."""

    kind = "labels"

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        self.symbols = [label.encode() for label in labels]

    def arguments(self) -> dict[str, Any]:
        return {"labels": self.labels}

    def lookup(self, labels: Sequence[str]) -> tuple[np.ndarray, list[str]]:
        """Returns int32 ids for distinct labels, and the unseen ones, which get -1, -2, ..."""
        ids = {label: number for number, label in enumerate(self.labels)}
        unseen = [label for label in labels if label not in ids]
        ids.update({label: -number for number, label in enumerate(unseen, 1)})
        return np.array([ids[label] for label in labels], np.int32), unseen
