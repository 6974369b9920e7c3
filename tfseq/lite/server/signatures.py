"""What the server asks of an export, in either format."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from tfseq.lite.graphs import Spec
from tfseq.serving.padding import Arrays


class Signature(Protocol):
    """A function of arrays with one row each, which raises a UserError for a row past a limit."""

    @property
    def inputs(self) -> Mapping[str, Spec]: ...

    def __call__(self, **request: np.ndarray) -> Arrays: ...


def num_rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))
