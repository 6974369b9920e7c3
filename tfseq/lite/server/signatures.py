"""What the server asks of an export, in either format."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

Arrays = dict[str, np.ndarray]  # By name, with the batch axis first. Strings are objects of bytes.


class Signature(Protocol):
    """A function of arrays, which raises a UserError if a row is past a limit.

    Attributes:
        inputs: For each input, its NumPy `dtype` and its `shape`, with None for a free axis.
    """

    inputs: Mapping[str, Any]

    def __call__(self, **request: np.ndarray) -> Arrays: ...


def num_rows(arrays: Arrays) -> int:
    return len(next(iter(arrays.values())))
