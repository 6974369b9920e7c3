"""Remembers which examples a run was trained on, so that an evaluation can count those it repeats.

An example is known by its fingerprint, which is a hash of 64 bits.
"""

import dataclasses
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from tfseq.core.errors import DataError
from tfseq.data.holdout import is_among


def no_examples() -> np.ndarray:
    """Returns an empty array of fingerprints."""
    return np.zeros(0, np.uint64)


@dataclasses.dataclass(frozen=True)
class TrainedOn:
    """The fingerprints of a run's examples. Each array is uint64 [N], sorted and without repeats.

    Attributes:
        loaded: The examples that the weights of the `load` setting had been trained on.
        train: The run's training data.
        refit: The examples that are held out at first, and trained on in the *refit*, which is
            the last part of the run.
    """

    loaded: np.ndarray = dataclasses.field(default_factory=no_examples)
    train: np.ndarray = dataclasses.field(default_factory=no_examples)
    refit: np.ndarray = dataclasses.field(default_factory=no_examples)

    def until(self, step: int, refitted: bool) -> "TrainedOn":
        """Returns what the weights of `step` have seen. `refitted` says if the refit had begun."""
        if step == 0:
            return TrainedOn(self.loaded)
        if not refitted:
            return TrainedOn(self.loaded, self.train)
        return self

    def merged(self) -> np.ndarray:
        """Returns all the fingerprints as one sorted array."""
        return np.unique(np.concatenate([self.loaded, self.train, self.refit]))

    def overlap(self, fingerprints: np.ndarray) -> dict[str, int]:
        """Counts the `fingerprints` that the run was trained on.

        Returns:
            The metrics {"overlap": count}, or no metrics if the count is 0.
        """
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
