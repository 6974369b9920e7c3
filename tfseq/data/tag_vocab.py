"""A tagger's labels."""

from collections.abc import Sequence
from typing import Any

from tfseq.data.conll_layout import Layout
from tfseq.data.label_vocab import LabelVocabulary
from tfseq.data.vocab import VOCABULARIES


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
