"""Reads the argument X of an estimator: texts, or pairs of texts."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from tfseq.core.errors import DataError, show
from tfseq.formats.objects import plain

TEXT_KEY = "text"
PAIR_KEY = "text_pair"
NEGATIVE_KEY = "negative"


@dataclasses.dataclass(frozen=True)
class Texts:
    """The N rows of X.

    Attributes:
        records: Each has a TEXT_KEY, and for pairs also a PAIR_KEY. Triples add a NEGATIVE_KEY.
        are_pairs: Whether X has at least two columns.
        column_names: Those of a frame of pairs. They show if its columns are swapped later.
    """

    records: list[dict[str, str]]
    are_pairs: bool
    column_names: list[Any] | None

    def __len__(self) -> int:
        return len(self.records)


def read_texts(X: Any, max_columns: int = 2) -> Texts:
    """Takes a list, array, series or frame of the shape [N], or [N, 1] to [N, max_columns]."""
    cells = _as_table(X, max_columns)
    keys = (TEXT_KEY, PAIR_KEY, NEGATIVE_KEY)[: cells.shape[1]]
    records = []
    for index, row in enumerate(cells):
        texts = [_as_text(cell, index) for cell in row]
        records.append(dict(zip(keys, texts, strict=True)))

    are_pairs = PAIR_KEY in keys
    column_names = None
    if are_pairs and hasattr(X, "columns"):
        column_names = list(X.columns)
    return Texts(records, are_pairs, column_names)


def _as_table(X: Any, max_columns: int) -> np.ndarray:
    """Returns objects [N, 1] to [N, max_columns]."""
    if sparse.issparse(X):
        raise DataError("X", "is a sparse matrix; give the texts themselves, with no vectorizer")
    if isinstance(X, str | bytes):
        raise DataError("X", "is a single text; put it in a list")
    if isinstance(X, Iterator):
        X = list(X)
    cells = np.asarray(X, dtype=object)
    if cells.ndim == 0:
        raise DataError("X", f"expected a list, array, series or frame of texts, got {show(X)}")
    if cells.ndim == 1 and len(cells) and isinstance(cells[0], list | tuple):
        cells = np.array(cells.tolist(), dtype=object)  # A series of pairs gets its second axis.
    if cells.ndim == 1:
        return cells[:, None]
    if cells.ndim > 2 or not 1 <= cells.shape[1] <= max_columns:
        fix = "give one column of texts, or two for pairs"
        raise DataError("X", f"has the shape {cells.shape}; {fix}")
    return cells


def _as_text(cell: Any, index: int) -> str:
    """Returns a cell as text. A missing value is empty, as pandas reads an empty cell as NaN."""
    value = plain(cell)
    if value is None:
        return ""
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # UTF-8 has no lone surrogates.
    if not isinstance(value, bytes):
        raise DataError(f"X[{index}]", f"expected a string, got {show(value)}")
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise DataError(f"X[{index}]", f"{show(value)} is not UTF-8; decode it first") from None
