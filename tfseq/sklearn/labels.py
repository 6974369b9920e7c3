"""Reads the argument y of a classifier, and gives predictions back in the same form.

Whatever its form, y becomes the sorted classes [C] and a sparse Boolean matrix [N, C], which says
which classes each row has. tfseq itself sees only the classes' numbers.
"""

import dataclasses
import numbers
from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from tfseq.core.errors import DataError, show
from tfseq.formats.objects import plain

_COLLECTIONS = (list, tuple, set, frozenset)
_SCALARS = (str, bytes, bool, int, float)


@dataclasses.dataclass(frozen=True)
class LabelForm:
    """How y holds its labels.

    Attributes:
        kind: The value of the setting `train.labels`.
        classes: The labels [C], with their own type.
    """

    kind: ClassVar[str]
    classes: np.ndarray

    def decode(self, indicator: np.ndarray) -> Any:
        """Turns bool [N, C] into labels of this form."""
        raise NotImplementedError


@dataclasses.dataclass(frozen=True)
class OneLabel(LabelForm):
    """Each row is a label."""

    kind = "single"

    def decode(self, indicator: np.ndarray) -> np.ndarray:
        return self.classes[indicator.argmax(axis=1)]


@dataclasses.dataclass(frozen=True)
class LabelCollections(LabelForm):
    """Each row is a list, tuple or set of labels."""

    kind = "multiple"
    container: type

    def decode(self, indicator: np.ndarray) -> np.ndarray:
        """Returns objects [N], which scikit-learn can join and index whatever their lengths."""
        rows = np.empty(len(indicator), object)
        for index, row in enumerate(indicator):
            rows[index] = self.container(self.classes[row].tolist())
        return rows


@dataclasses.dataclass(frozen=True)
class IndicatorMatrix(LabelForm):
    """Each class has a column of 0 and 1."""

    kind = "multiple"
    dtype: np.dtype
    sparse_type: type | None

    def decode(self, indicator: np.ndarray) -> Any:
        matrix = indicator.astype(self.dtype)
        if self.sparse_type:
            return self.sparse_type(matrix)
        return matrix


@dataclasses.dataclass(frozen=True)
class Labels:
    """The labels of N rows: their `form`, and the Boolean `indicator` [N, C]."""

    form: LabelForm
    indicator: sparse.csr_array

    def __len__(self) -> int:
        return self.indicator.shape[0]

    def class_numbers(self) -> list[list[int]]:
        """Returns the numbers of each row's classes, in rising order."""
        return self.indicator.tolil().rows.tolist()

    def sets_in_terms_of(self, fitted: LabelForm) -> list[set[Any]]:
        """Returns the labels of each row. The columns of a matrix stand for the fitted classes."""
        classes = self.form.classes
        if isinstance(self.form, IndicatorMatrix):
            if len(classes) != len(fitted.classes):
                problem = f"has {len(classes):,} columns; give {len(fitted.classes):,}, as in fit"
                raise DataError("y", problem)
            if set(classes) != set(fitted.classes):  # Otherwise a frame's names give the order.
                classes = fitted.classes
        return [set(classes[row]) for row in self.class_numbers()]


def read_labels(y: Any) -> Labels:
    """Takes a label per row, a collection of labels per row, or an indicator matrix."""
    if sparse.issparse(y):
        if y.ndim == 2 and y.shape[1] > 1:
            return _read_matrix(y, None)
        y = y.toarray()
    if isinstance(y, list | tuple | range | Iterator):
        return _read_rows(list(y))

    array = np.asarray(y)
    if array.ndim == 2 and array.shape[1] > 1:
        return _read_matrix(array, getattr(y, "columns", None))
    array = column_or_1d(array, warn=True)
    if array.dtype.kind == "O":
        return _read_rows(list(array), from_objects=True)
    return _read_single(array)


def _read_rows(rows: list[Any], from_objects: bool = False) -> Labels:
    if not any(map(_is_collection, rows)):
        labels = _as_array(rows)
        if from_objects and labels.dtype.kind in "SU":  # Strings from pandas stay objects.
            labels = np.array(rows, object)
        return _read_single(labels)
    for index, row in enumerate(rows):
        if not _is_collection(row):
            fix = "give every row a list, which may be empty"
            raise DataError(f"y[{index}]", f"is {show(row)}, but other rows list labels; {fix}")
    if _is_indicator(rows):
        return _read_matrix(np.array(rows), None)
    return _read_collections(rows)


def _is_collection(row: Any) -> bool:
    return isinstance(row, _COLLECTIONS) or (isinstance(row, np.ndarray) and row.ndim == 1)


def _is_indicator(rows: list[Any]) -> bool:
    """Whether the rows are equally long sequences of 0 and 1, as scikit-learn reads them."""
    width = len(rows[0])
    for row in rows:
        if isinstance(row, set | frozenset) or len(row) != width:
            return False
        if not all(_is_number(value) and value in (0, 1) for value in row):
            return False
    return width > 1


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Number | np.bool_)


def _as_array(labels: list[Any]) -> np.ndarray:
    """Returns an array [N] of NumPy's own type, unless that would change a label, as 1 to "1"."""
    objects = np.fromiter(labels, object, len(labels))
    if all(type(label) in _SCALARS or isinstance(label, np.generic) for label in labels):
        array = np.array(labels)
        if array.tolist() == labels:
            return array
    return objects


def _read_single(labels: np.ndarray) -> Labels:
    classes, indicator = _indicator(labels, np.ones(len(labels), int))
    return Labels(OneLabel(classes), indicator)


def _read_collections(rows: list[Any]) -> Labels:
    labels = []
    for row in rows:
        labels.extend(row)
    classes, indicator = _indicator(_as_array(labels), np.array([len(row) for row in rows]))
    container = type(rows[0])
    if container not in _COLLECTIONS:
        container = list
    return Labels(LabelCollections(classes, container), indicator)


def _indicator(labels: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, sparse.csr_array]:
    """Takes the labels of all rows in turn, and the `counts` [N] of each row's labels."""
    rows = np.repeat(np.arange(len(counts)), counts)
    for row, label in zip(rows.tolist(), labels, strict=True):
        _check_label(plain(label), row)
    try:
        classes, columns = np.unique(labels, return_inverse=True)
    except TypeError:
        types = " and ".join(sorted({type(label).__name__ for label in labels}))
        problem = f"has labels of the type {types}, which cannot be sorted"
        raise DataError("y", f"{problem}; give only strings or only numbers") from None
    ones = np.ones(len(labels), bool)
    return classes, sparse.csr_array((ones, (rows, columns)), shape=(len(counts), len(classes)))


def _check_label(label: Any, row: int) -> None:
    if label is None:
        raise DataError(f"y[{row}]", "is missing (None or NaN); leave out the rows without a label")
    if isinstance(label, complex) or (isinstance(label, float) and not label.is_integer()):
        problem = f"is {show(label)}, a continuous value and no class"
        raise DataError(f"y[{row}]", f"{problem}; use TextRegressor, or give strings")


def _read_matrix(matrix: Any, column_names: Any) -> Labels:
    """Reads 0/1 [N, C]. The classes are the names of a frame's columns, or else their numbers."""
    sparse_type = None
    if sparse.issparse(matrix):
        sparse_type = type(matrix)
        values = matrix.tocsr().data
    else:
        values = matrix.ravel()
    for value in set(values.tolist()):
        if not _is_number(value) or value not in (0, 1):
            fix = "give 0 and 1, or a set of labels per row"
            raise DataError("y", f"is a matrix with the value {show(value)}; {fix}")

    classes = np.arange(matrix.shape[1])
    if column_names is not None:
        classes = _as_array(list(column_names))
    dtype = matrix.dtype
    if dtype.kind == "O":  # scikit-learn's metrics refuse a matrix of objects.
        dtype = np.dtype(int)
    return Labels(IndicatorMatrix(classes, dtype, sparse_type), sparse.csr_array(matrix != 0))
