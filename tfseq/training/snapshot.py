"""Keeps the values of variables in a file, since a second copy of them may not fit in memory."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from tfseq.core.rows import copies_of, read_rows, row_blocks, write_rows


class Snapshot:
    """Writes the present values of `variables` to an empty `file`, which must stay open."""

    def __init__(self, variables: Sequence[Any], file: IO[bytes]) -> None:
        self._variables = variables
        self._file = file
        for variable in variables:
            for ids in row_blocks(variable.shape):
                np.save(file, read_rows(copies_of(variable)[0], ids).numpy())

    def restore(self) -> None:
        """Gives the variables those values again, on every replica."""
        self._file.seek(0)
        for variable in self._variables:
            for ids in row_blocks(variable.shape):
                block = np.load(self._file)
                for copy in copies_of(variable):
                    write_rows(copy, ids, block)
