"""Remembers which examples a run was trained on, so that no later figure hides them."""

import dataclasses
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from tfseq.core.errors import DataError
from tfseq.data.holdout import is_among


def no_examples() -> np.ndarray:
    return np.zeros(0, np.uint64)


@dataclasses.dataclass(frozen=True)
class TrainedOn:
    """Sorted, distinct fingerprints of examples, each uint64 [N].

    Attributes:
        loaded: What the weights that `load` names had been trained on.
        train: The run's training data.
        refit: The share that is held out at first, and trained on in the refit.
    """

    loaded: np.ndarray = dataclasses.field(default_factory=no_examples)
    train: np.ndarray = dataclasses.field(default_factory=no_examples)
    refit: np.ndarray = dataclasses.field(default_factory=no_examples)

    def until(self, step: int, refitted: bool) -> "TrainedOn":
        """Leaves out the data that training has not reached at a checkpoint."""
        if step == 0:
            return TrainedOn(self.loaded)
        if not refitted:
            return TrainedOn(self.loaded, self.train)
        return self

    def merged(self) -> np.ndarray:
        return np.unique(np.concatenate([self.loaded, self.train, self.refit]))

    def overlap(self, fingerprints: np.ndarray) -> dict[str, int]:
        """Returns the metric "overlap", which counts those that it has, unless there are none."""
        seen = is_among(fingerprints, self.loaded)
        seen |= is_among(fingerprints, self.train)
        seen |= is_among(fingerprints, self.refit)
        if not seen.any():
            return {}
        return {"overlap": int(seen.sum())}

    def write(self, file: IO[bytes]) -> None:
        np.savez(file, loaded=self.loaded, train=self.train, refit=self.refit)

    @classmethod
    def read(cls, path: Path) -> "TrainedOn":
        try:
            with np.load(path) as arrays:
                return cls(arrays["loaded"], arrays["train"], arrays["refit"])
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(path, f"cannot be read ({error}); restore the file") from None
