"""Turns the label cells of a corpus into targets: a class, several labels, or a number.

A cell is the text in an example's label column, such as "spam", "sport,news" or "4.5". A corpus
stores only its distinct cells, and for each example the number of its cell. So each class here
interprets every distinct cell once, and a batch looks its targets up by those numbers.
"""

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
from tfseq.formats.label_cells import is_collection, label_lists, list_separator
from tfseq.formats.number_cells import DecimalMark, numbers_of, shown_mark
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import NumberScale

ClassWeights = Literal["balanced"] | dict[str, NonNegative]
Targets = Callable[[np.ndarray], np.ndarray]  # Maps cell numbers [B] to targets [B, ...].

_MAX_SUGGESTED_LABELS = 50  # A message about an unknown label chooses among so many.


@dataclasses.dataclass
class SingleLabels:
    """Each cell is a class, and a target is its id. The other kinds override what differs.

    Attributes:
        task: The name of the task that this kind trains.
        unit: The unit of its vocabulary.
        field: Describes its targets.
        column_names: A pattern of the usual names of its column, by which a header is searched.
        path: What messages call the data.
        cells: The distinct cells in the order of their numbers, and how often each occurs.
        places: Where each cell first stands.
        separator: What stands between several labels in a cell.
        decimal, table_separator, trained_decimal: These settle the decimal mark of numbers; see
            `numbers_of`.
    """

    task: ClassVar[str] = "classifier"
    unit: ClassVar[str] = "label"
    field: ClassVar[Field] = Field("int32")
    column_names: ClassVar[str] = LABEL

    path: str
    cells: Mapping[str, int]
    places: Mapping[str, Place]
    separator: str | None = None
    decimal: DecimalMark | None = None
    table_separator: str | None = None
    trained_decimal: str | None = None

    def decimal_mark(self) -> str | None:
        """Returns the decimal mark of the cells, if they are numbers."""
        return None

    def counts(self, cell_counts: np.ndarray | None = None) -> Mapping[str, int]:
        """Returns how often each label occurs in the corpus, or in a part with `cell_counts`."""
        if cell_counts is None:
            return self.cells
        return dict(zip(self.cells, cell_counts.tolist(), strict=True))

    def vocabulary(self, loaded: Vocabulary | None) -> Vocabulary:
        """Returns the vocabulary of the targets. It extends that of `loaded` weights."""
        return LabelVocabulary.build(self.counts(), loaded, self.path)

    def of_examples(self, cell_numbers: np.ndarray) -> Labels | None:
        """Takes each example's cell [N]. Returns its labels, which a split keeps in training."""
        return Labels(np.arange(len(cell_numbers)), cell_numbers)

    def check(self, checks: Checks, named: bool) -> None:
        """Looks for signs that the column was misread. `named` says that the user chose it."""
        checks.classes(self.cells, self.places, named)

    def check_cells(self, checks: Checks) -> None:
        """Looks for cells that could not be parsed, in data that is only scored."""

    def check_total(self, checks: Checks, place: Place, text: str, cell: str) -> None:
        """Looks whether a file's first or last row is a total of the others, as in a spreadsheet.

        Among classes such a row has a label of its own, so `Checks.edge` finds it already.
        """

    def targets(self, dataset: Buckets, vocabulary: Any, cell_counts: np.ndarray) -> Targets:
        """Returns the function that makes a batch's targets, and tells `dataset` of its labels.

        `cell_counts` says how often each cell occurs in `dataset`.
        """
        ids = vocabulary.lookup(map(str.encode, self.cells))
        ids = dataset.number_labels(ids, self.counts(cell_counts), "texts")
        return ids.take  # It maps cell numbers to `ids[cell_numbers]`.

    def weights(self, targets: np.ndarray, label_weights: np.ndarray) -> np.ndarray:
        """Returns each example's weight [B], given that of each label [C]."""
        ids = np.maximum(targets, 0)  # A label that training has not seen has a negative id.
        return label_weights[ids]


@dataclasses.dataclass
class LabelLists(SingleLabels):
    """Each cell lists any number of labels. A target [C] has a 1 for each of them."""

    task = "multi_label"
    field = Field("float32", None, (0,))
    column_names = LABELS

    def __post_init__(self) -> None:
        self.separator = self.separator or list_separator(self.cells)
        self._lists = label_lists(self.cells, self.separator)  # The labels of each cell.

    def counts(self, cell_counts: np.ndarray | None = None) -> Mapping[str, int]:
        label_counts: collections.Counter[str] = collections.Counter()
        for labels, count in zip(self._lists, super().counts(cell_counts).values(), strict=True):
            for label in labels:
                label_counts[label] += count
        return dict(label_counts)

    def vocabulary(self, loaded: Vocabulary | None) -> Vocabulary:
        if not self.counts():
            problem = "no text has a label; check `label_column`"
            raise DataError(self.path, problem, setting="label_column")
        return super().vocabulary(loaded)

    def of_examples(self, cell_numbers: np.ndarray) -> Labels | None:
        label_numbers = {label: number for number, label in enumerate(self.counts())}
        lists = self._numbered_lists(label_numbers, np.int64)
        num_labels = np.diff(lists.starts)[cell_numbers]  # [N]
        first_rows = np.cumsum(num_labels) - num_labels  # [N]

        # From here on, there is one row for each label of each example.
        examples = np.repeat(np.arange(len(cell_numbers)), num_labels)
        offsets_in_cell = np.arange(len(examples)) - first_rows[examples]
        cell_starts = lists.starts[cell_numbers[examples]]
        return Labels(examples, lists.values[cell_starts + offsets_in_cell])

    def check(self, checks: Checks, named: bool) -> None:
        places = self._label_places()
        checks.label_lists(self.counts(), places)
        labelled = [cell for cell, labels in zip(self.cells, self._lists, strict=True) if labels]
        if not self.separator and not any(map(is_collection, labelled)):
            checks.unsplit_cells(self.counts(), places)

    def check_cells(self, checks: Checks) -> None:
        checks.brackets(self.counts(), self._label_places())

    def _label_places(self) -> dict[str, Place]:
        first_places: dict[str, Place] = {}
        for cell, labels in zip(self.cells, self._lists, strict=True):
            for label in labels:
                first_places.setdefault(label, self.places[cell])
        return first_places

    def targets(self, dataset: Buckets, vocabulary: Any, cell_counts: np.ndarray) -> Targets:
        counts = self.counts(cell_counts)
        ids = vocabulary.lookup(map(str.encode, counts))
        ids = dataset.number_labels(ids, counts, "texts")
        # A label's column is its id + 1. Column 0 takes padding and unseen labels, and is dropped.
        columns = dict(zip(counts, np.maximum(ids + 1, 0).tolist(), strict=True))
        columns_of_cells = self._numbered_lists(columns, np.int32)

        def multi_hot(cell_numbers: np.ndarray) -> np.ndarray:
            padded_columns, _ = columns_of_cells.padded(cell_numbers)
            targets = np.zeros((len(cell_numbers), 1 + len(vocabulary)), np.float32)
            np.put_along_axis(targets, padded_columns, values=1, axis=1)
            return targets[:, 1:]

        return multi_hot

    def weights(self, targets: np.ndarray, label_weights: np.ndarray) -> np.ndarray:
        """Returns the mean weight [B] of each example's labels, or 1 if it has none."""
        num_labels = targets.sum(axis=1)
        means = targets @ label_weights / np.maximum(num_labels, 1)
        means[num_labels == 0] = 1
        return means

    def _numbered_lists(self, numbers: Mapping[str, int], dtype: type) -> Sequences:
        """Returns a sequence for each cell, which has the `numbers` of its labels."""
        values = [numbers[label] for labels in self._lists for label in labels]
        starts = np.cumsum([0, *map(len, self._lists)])
        return Sequences(np.array(values, dtype), starts)


@dataclasses.dataclass
class Numbers(SingleLabels):
    """Each cell is a number. A target is that number, scaled to mean 0 and variance 1."""

    task = "regressor"
    unit = "number"
    field = Field("float32")
    column_names = NUMBER

    def __post_init__(self) -> None:
        numbers = numbers_of(
            self.cells, self.places, self.decimal, self.table_separator, self.trained_decimal
        )
        self._values = np.array(numbers)  # The number in each cell.

    def decimal_mark(self) -> str | None:
        return self.decimal or shown_mark(self.cells)

    def counts(self, cell_counts: np.ndarray | None = None) -> Mapping[str, int]:
        """Returns nothing, since numbers are no classes."""
        return {}

    def of_examples(self, cell_numbers: np.ndarray) -> Labels | None:
        """Returns None, since a text may be held out even if no other has its number."""
        return None

    def vocabulary(self, loaded: Vocabulary | None) -> Vocabulary:
        if np.ptp(self._values) == 0:
            problem = f"every label is {self._values[0]:g}; check `label_column`"
            raise DataError(self.path, problem, setting="label_column")
        cell_counts = list(self.cells.values())
        mean = np.average(self._values, weights=cell_counts)
        variance = np.average((self._values - mean) ** 2, weights=cell_counts)
        # Both are rounded, so that another machine's sums give the same vocabulary.
        stddev = float(f"{np.sqrt(variance):.4g}")
        rounded_mean = round(float(mean) / stddev, 3) * stddev
        scale = NumberScale(rounded_mean, stddev)
        if loaded is None:
            return scale
        return loaded.extended(scale)

    def check(self, checks: Checks, named: bool) -> None:
        checks.missing_labels(self.cells, self.places)

    def check_total(self, checks: Checks, place: Place, text: str, cell: str) -> None:
        cell_counts = list(self.cells.values())
        number = float(self._values[list(self.cells).index(cell)])
        checks.total_row(place, text, number, float(self._values @ cell_counts), sum(cell_counts))

    def targets(self, dataset: Buckets, vocabulary: Any, cell_counts: np.ndarray) -> Targets:
        in_dataset = self._values[cell_counts > 0]
        dataset.description += f"; labels from {in_dataset.min():g} to {in_dataset.max():g}"
        return vocabulary.scaled(self._values).take


# The keys are the values of the option `labels`.
KINDS: dict[str, type[SingleLabels]] = {
    "single": SingleLabels,
    "multiple": LabelLists,
    "number": Numbers,
}


def label_weights(
    class_weights: ClassWeights, labels: Vocabulary, counts: Mapping[str, int]
) -> np.ndarray:
    """Returns the weight of each label as float32 [C]. It is 1 where the option names none."""
    if isinstance(class_weights, str):
        return _balanced_weights(labels, counts)
    weights = np.ones(len(labels), np.float32)
    ids = labels.lookup(map(str.encode, class_weights))
    for label, label_id in zip(class_weights, ids, strict=True):
        if label_id < 0:
            choices = labels.names()[:_MAX_SUGGESTED_LABELS]
            raise ConfigError("train.class_weights", unknown("label", label, choices))
        weights[label_id] = class_weights[label]
    return weights


def _balanced_weights(labels: Vocabulary, counts: Mapping[str, int]) -> np.ndarray:
    """Returns mean count / count, so that every label that occurs has the same total weight."""
    ids = labels.lookup(map(str.encode, counts))
    counts_by_id = np.bincount(ids, weights=list(counts.values()), minlength=len(labels))
    occurs = counts_by_id > 0
    weights = np.ones(len(labels), np.float32)
    weights[occurs] = counts_by_id[occurs].mean() / counts_by_id[occurs]
    return weights
