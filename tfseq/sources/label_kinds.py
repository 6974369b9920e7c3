"""Turns the distinct label cells of a corpus into targets: a class, several labels, or a number."""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Literal

import numpy as np

from tfseq.core.errors import ConfigError, DataError, Place, unknown
from tfseq.core.options import NonNegative
from tfseq.core.structs import Field
from tfseq.data.buckets import Buckets, Sequences
from tfseq.data.holdout import Labels
from tfseq.formats.checks import Checks
from tfseq.formats.detect.header import LABEL, LABELS, NUMBER
from tfseq.formats.label_cells import label_lists, list_separator, numbers_of
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import NumberScale

ClassWeights = Literal["balanced"] | dict[str, NonNegative]
Targets = Callable[[np.ndarray], np.ndarray]  # From the numbers [B] of cells.


@dataclasses.dataclass
class SingleLabels:
    """Each cell is a class."""

    task: ClassVar[str] = "classifier"
    unit: ClassVar[str] = "label"
    field: ClassVar[Field] = Field("int32")
    column_names: ClassVar[str] = LABEL

    path: str
    cells: Mapping[str, int]  # How often each occurs.
    places: Mapping[str, Place]  # Where each first stands.
    separator: str | None = None

    def counts(self, uses: np.ndarray | None = None) -> Mapping[str, int]:
        """Returns how often each label occurs, if each cell does as often as in `uses`."""
        return self.cells if uses is None else dict(zip(self.cells, uses.tolist(), strict=True))

    def vocabulary(self, known: Vocabulary | None) -> Vocabulary:
        return LabelVocabulary.build(self.counts(), known, self.path)

    def of_examples(self, cells: np.ndarray) -> Labels | None:
        """Takes the number of each example's cell. Returns the labels that a split must keep."""
        return Labels(np.arange(len(cells)), cells)

    def check(self, checks: Checks, named: bool) -> None:
        """Judges training data. `named` says that the user chose the column."""
        checks.classes(self.cells, self.places, named)

    def targets(self, dataset: Buckets, vocabulary: Any, uses: np.ndarray) -> Targets:
        """Also tells `dataset` of its labels."""
        ids = vocabulary.lookup(map(str.encode, self.cells))
        return dataset.number_labels(ids, self.counts(uses), "texts").take

    def weights(self, targets: np.ndarray, by_label: np.ndarray) -> np.ndarray:
        """Returns each example's weight [B]."""
        return by_label[np.maximum(targets, 0)]


class LabelLists(SingleLabels):
    """Each cell lists any number of labels. A target has a 1 for each of them."""

    task = "multi_label"
    field = Field("float32", None, (0,))
    column_names = LABELS

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.separator = self.separator or list_separator(self.cells)
        self._lists = label_lists(self.cells, self.separator)

    def counts(self, uses: np.ndarray | None = None) -> Mapping[str, int]:
        found = collections.defaultdict[str, int](int)
        for labels, count in zip(self._lists, super().counts(uses).values(), strict=True):
            for label in labels:
                found[label] += count
        return dict(found)

    def vocabulary(self, known: Vocabulary | None) -> Vocabulary:
        if not self.counts():
            problem = "no text has a label; check `label_column`"
            raise DataError(self.path, problem, setting="label_column")
        return super().vocabulary(known)

    def of_examples(self, cells: np.ndarray) -> Labels | None:
        number = {label: n for n, label in enumerate(self.counts())}
        listed = np.array([number[label] for labels in self._lists for label in labels], np.int64)
        starts = np.cumsum([0, *map(len, self._lists)])
        sizes = np.diff(starts)[cells]
        examples = np.repeat(np.arange(len(cells)), sizes)
        within_cell = np.arange(len(examples)) - (np.cumsum(sizes) - sizes)[examples]
        return Labels(examples, listed[starts[cells[examples]] + within_cell])

    def check(self, checks: Checks, named: bool) -> None:
        pairs = list(zip(self.cells, self._lists, strict=True))[::-1]
        checks.label_lists(self.counts(), {x: self.places[k] for k, own in pairs for x in own})

    def targets(self, dataset: Buckets, vocabulary: Any, uses: np.ndarray) -> Targets:
        counts = self.counts(uses)
        ids = dataset.number_labels(vocabulary.lookup(map(str.encode, counts)), counts, "texts")
        number = dict(zip(counts, np.maximum(ids + 1, 0).tolist(), strict=True))  # 0 is no label.
        listed = np.array([number[label] for labels in self._lists for label in labels], np.int32)
        lists = Sequences(listed, np.cumsum([0, *map(len, self._lists)]))

        def flags(cells: np.ndarray) -> np.ndarray:
            found = np.zeros((len(cells), 1 + len(vocabulary)), np.float32)
            np.put_along_axis(found, lists.padded(cells)[0], 1, 1)
            return found[:, 1:]

        return flags

    def weights(self, targets: np.ndarray, by_label: np.ndarray) -> np.ndarray:
        """Returns the mean weight of each example's labels, or 1 if it has none."""
        counts = targets.sum(1)
        return (targets @ by_label + (counts == 0)) / np.maximum(counts, 1)


class Numbers(SingleLabels):
    """Each cell is a number."""

    task = "regressor"
    unit = "number"
    field = Field("float32")
    column_names = NUMBER

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self._values = np.array(numbers_of(self.cells, self.places))

    def counts(self, uses: np.ndarray | None = None) -> Mapping[str, int]:
        return {}

    def vocabulary(self, known: Vocabulary | None) -> Vocabulary:
        if np.ptp(self._values) == 0:
            problem = f"every label is {self._values[0]:g}; check `label_column`"
            raise DataError(self.path, problem, setting="label_column")
        mean = np.average(self._values, weights=list(self.cells.values()))
        variance = np.average((self._values - mean) ** 2, weights=list(self.cells.values()))
        # Rounded, so that another machine's sum gives the same vocabulary.
        spread = float(f"{np.sqrt(variance):.4g}")
        scale = NumberScale(round(float(mean) / spread, 3) * spread, spread)
        return scale if known is None else known.extended(scale)

    def check(self, checks: Checks, named: bool) -> None:
        """Reading them has checked them."""

    def targets(self, dataset: Buckets, vocabulary: Any, uses: np.ndarray) -> Targets:
        own = self._values[uses > 0]
        dataset.description += f"; labels from {own.min():g} to {own.max():g}"
        return vocabulary.scaled(self._values).take


KINDS: dict[str, type[SingleLabels]] = {
    "single": SingleLabels,
    "multiple": LabelLists,
    "number": Numbers,
}


def label_weights(given: ClassWeights, labels: Vocabulary, counts: Mapping[str, int]) -> np.ndarray:
    """Returns float32 [C]. Balanced ones give each label the same share of the total."""
    weights = np.ones(len(labels), np.float32)
    if isinstance(given, str):
        uses = np.bincount(labels.lookup(map(str.encode, counts)), [*counts.values()], len(labels))
        weights[uses > 0] = uses[uses > 0].mean() / uses[uses > 0]
        return weights
    for (label, weight), number in zip(
        given.items(), labels.lookup(map(str.encode, given)), strict=True
    ):
        if number < 0:
            raise ConfigError("train.class_weights", unknown("label", label, labels.names()[:50]))
        weights[number] = weight
    return weights
