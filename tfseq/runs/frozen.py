"""Stores the weights that do not train once, in a file beside a run's checkpoints.

The file is a checkpoint with only those weights. It is named by their hash, so a checkpoint that
names it can never be joined with other weights.
"""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfseq.core.rows import copies_of, read_rows, row_blocks
from tfseq.runs.checkpoint import FROZEN_KEY, write_checkpoint


class FrozenWeights:
    """Writes checkpoints that leave out the frozen `weights`, and name their file instead."""

    def __init__(self, weights: Mapping[str, Any]) -> None:
        self._weights = weights
        self._file_name: str | None = None  # It is known from the first save on.

    def write_checkpoint(
        self, path: Path, record: Mapping[str, Any], groups: Mapping[str, Mapping[str, Any]]
    ) -> None:
        if not self._weights:
            write_checkpoint(path, record, groups)
            return
        if self._file_name is None:
            self._file_name = f"frozen-{self._digest()}.npz"
        file = path.with_name(self._file_name)
        if not file.exists():
            _remove_unused(path.parent)
            write_checkpoint(file, {}, {"weights": self._weights})
        others = {name: x for name, x in groups["weights"].items() if name not in self._weights}
        write_checkpoint(path, {**record, FROZEN_KEY: file.name}, {**groups, "weights": others})

    def _digest(self) -> str:
        digest = hashlib.sha256()
        for name, weight in self._weights.items():
            digest.update(f"{name}{tuple(weight.shape)}".encode())
            variable = copies_of(weight)[0]
            for ids in row_blocks(variable.shape):
                digest.update(read_rows(variable, ids).numpy().tobytes())
        return digest.hexdigest()[:16]


def _remove_unused(folder: Path) -> None:
    """Removes what an attempt has left that ended before its first checkpoint."""
    if not any(folder.glob("step-*.npz")):
        for file in folder.glob("frozen-????????????????.npz"):
            file.unlink()
