"""Class labels as symbols."""

import collections
import logging
from collections.abc import Collection, Sequence
from typing import Any

from tfseq.errors import DataError, show
from tfseq.formats.conll_layout import Layout
from tfseq.vocab.base import VOCABULARIES, Vocabulary

log = logging.getLogger(__name__)


@VOCABULARIES.register("labels")
class LabelVocabulary(Vocabulary):
    """A closed set of labels."""

    kind = "labels"
    unit = "label"

    def __init__(self, labels: Sequence[str]) -> None:
        self.labels = list(labels)
        self.symbols = [label.encode() for label in labels]

    @classmethod
    def build(cls, found: Collection[str], given: object, path: object) -> "LabelVocabulary":
        """Returns `given` if it has all the labels `found` in the file `path`, or else those."""
        if isinstance(given, cls) and set(found) <= set(given.labels):
            return given
        labels = sorted(found)
        if len(labels) < 2:
            raise DataError(path, f"has only the label {show(labels[0])}; check `label_column`")
        spellings = collections.Counter(label.lower() for label in labels)
        if twins := [label for label in labels if spellings[label.lower()] > 1]:
            log.warning("labels that differ only in case are separate classes: %s", show(twins))
        return cls(labels)

    def arguments(self) -> dict[str, Any]:
        return {"labels": self.labels}


@VOCABULARIES.register("tags")
class TagVocabulary(LabelVocabulary):
    """Labels, with the layout of the training data, by which prediction reads its input."""

    kind = "tags"

    def __init__(self, labels: Sequence[str], layout: dict[str, Any]) -> None:
        super().__init__(labels)
        self.layout = Layout(**layout)

    def arguments(self) -> dict[str, Any]:
        return {**super().arguments(), "layout": vars(self.layout)}

    def digest(self) -> str:
        """The layout changes no id's meaning."""
        return LabelVocabulary(self.labels).digest()
