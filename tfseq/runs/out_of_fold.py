"""What the models of a cross-validation gave for the examples that they were not trained on."""

import dataclasses
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from tfseq.core.errors import DataError


@dataclasses.dataclass(frozen=True)
class OutOfFold:
    """The results of the folds that have ended.

    Attributes:
        recipe: A hash of all that they depend on.
        num_folds: How many folds have ended.
        numbers: The examples [N] that were scored, by their place in the data.
        details: The task's details for those examples, as [N, ...] by name.
    """

    recipe: str
    num_folds: int = 0
    numbers: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    details: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)

    def with_fold(self, numbers: np.ndarray, details: dict[str, np.ndarray]) -> "OutOfFold":
        joined = dict(details)
        for name, earlier in self.details.items():
            joined[name] = np.concatenate([earlier, details[name]])
        all_numbers = np.concatenate([self.numbers, numbers])
        return OutOfFold(self.recipe, self.num_folds + 1, all_numbers, joined)

    def details_of(self, numbers: np.ndarray) -> dict[str, np.ndarray]:
        """Returns the details of some of its examples."""
        order = np.argsort(self.numbers)
        rows = order[np.searchsorted(self.numbers, numbers, sorter=order)]
        return {name: values[rows] for name, values in self.details.items()}

    def write(self, file: IO[bytes]) -> None:
        facts = {"recipe": self.recipe, "num_folds": self.num_folds, "names": list(self.details)}
        np.savez(file, *self.details.values(), numbers=self.numbers, **facts)  # type: ignore[arg-type]

    @classmethod
    def read(cls, path: Path) -> "OutOfFold":
        try:
            with np.load(path) as arrays:
                names = arrays["names"].tolist()
                details = {name: arrays[f"arr_{place}"] for place, name in enumerate(names)}
                recipe = str(arrays["recipe"])
                return cls(recipe, int(arrays["num_folds"]), arrays["numbers"], details)
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
            raise DataError(path, f"cannot be read ({error}); restore the file") from None
