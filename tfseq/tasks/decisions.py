"""Turns a text's logits into an answer, by numbers that are fitted on dev and then saved."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfseq.core.structs import Tensor

# From blended logits [N, C], the summed loss and its gradient [N, C].
Cost = Callable[[np.ndarray], tuple[float, np.ndarray]]


@dataclasses.dataclass
class Decisions:
    """The settings of these names, and as JSON data what the task has `fitted`.

    Calibrated logits are sum_k w_k z_k + b, where z_k are those of layer k. For one layer, w is
    the inverse of the temperature.
    """

    calibration: bool | Mapping[str, float] = False
    abstain_below: float = 0.0
    fitted: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def starting_weights(self, main: str) -> dict[str, float]:
        given = self.calibration
        return dict(given) if given and isinstance(given, Mapping) else {main: 1.0}

    def blended(self, logits: Mapping[str, Tensor], main: str) -> Tensor:
        """Takes tensors or arrays [B, C] by layer."""
        weights, bias = self.starting_weights(main), 0.0
        if self.calibration and self.fitted.get("weights", {}).keys() == weights.keys():
            weights, bias = self.fitted["weights"], self.fitted["bias"]
        return sum(weight * logits[layer] for layer, weight in weights.items()) + bias

    def fit_weights(
        self, logits: Mapping[str, np.ndarray], main: str, cost: Cost, with_bias: bool
    ) -> None:
        """Minimises cost + sum_k (w_k / s_k - 1)^2 / 2 + b^2 / 2, for the starting weights s.

        The penalty keeps the result finite on a dev set that is small, or has no errors.
        """
        from scipy.optimize import minimize  # Only training needs it.

        start = self.starting_weights(main)
        parts = [weight * logits[layer].astype(np.float64) for layer, weight in start.items()]

        def total(x: np.ndarray) -> tuple[float, np.ndarray]:
            value, slopes = cost(sum(x[n] * part for n, part in enumerate(parts)) + x[-1])
            gradient = np.array([*(np.vdot(slopes, part) for part in parts), slopes.sum()])
            return value + np.sum((x - usual) ** 2) / 2, gradient + x - usual

        usual = np.array([*[1.0] * len(parts), 0.0])
        bounds = [*[(1e-3, None)] * len(parts), (None, None) if with_bias else (0, 0)]
        *factors, bias = minimize(total, usual, jac=True, bounds=bounds).x.tolist()
        weights = {layer: x * start[layer] for layer, x in zip(start, factors, strict=True)}
        self.fitted = {"weights": weights, "bias": bias}
