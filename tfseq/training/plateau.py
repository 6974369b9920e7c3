"""Lowers the rate when the dev metric stops improving."""

import dataclasses
import math
from collections.abc import Iterable
from typing import Annotated, Any

from tfseq.options import Positive, Range, Rate, check_options


@dataclasses.dataclass(frozen=True)
class Plateau:
    """The options of `learning_rate_plateau`.

    Attributes:
        patience: The evaluations in a row without a new best that make the rate fall.
        factor: What it is multiplied by each time.
        min_factor: The lowest that all those factors together may be.
    """

    patience: Positive = 4
    factor: Annotated[float, Range(1e-6, 1)] = 0.5
    min_factor: Rate = 0.0

    @classmethod
    def from_setting(cls, given: bool | dict[str, Any]) -> "Plateau | None":
        if isinstance(given, bool):
            return cls() if given else None
        return cls(**check_options(cls, given, "learning_rate_plateau"))

    def scale(self, costs: Iterable[float]) -> float:
        """Returns the factor on the rate after these evaluations; a lower cost is better."""
        best, waited, scale = math.inf, 0, 1.0
        for cost in costs:
            best, waited = (cost, 0) if cost < best else (best, waited + 1)
            if waited == self.patience:
                waited, scale = 0, scale * self.factor
        return max(scale, self.min_factor)
