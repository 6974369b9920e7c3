"""Turns a text's logits into an answer, by numbers that are fitted on dev and then saved."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tfseq.core.structs import Tensor

# Maps calibrated logits [N, C] to their summed loss, and to its gradient [N, C].
LossFunction = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MIN_FACTOR = 1e-3  # A weight keeps its sign, so that no layer's ranking is turned around.


@dataclasses.dataclass
class Decisions:
    """Holds the calibration of a model, which its evaluation and its predictor share.

    The calibrated logits are sum_k w_k z_k + b, where z_k are the logits of layer k. For a single
    layer, w is the inverse of the temperature.

    Attributes:
        calibration: The setting of this name. A mapping gives the layers to blend, each with the
            weight that the fit starts from. True calibrates the main layer alone.
        fitted: What was chosen on dev, as JSON data: the "weights" w by layer, the "bias" b, and
            for a multi-label model the "thresholds" of its labels.
    """

    calibration: bool | Mapping[str, float] = False
    fitted: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def starting_weights(self, main: str) -> dict[str, float]:
        """Returns the layers that take part in an answer, with their weights before any fit."""
        if self.calibration and isinstance(self.calibration, Mapping):
            return dict(self.calibration)
        return {main: 1.0}

    def weights_and_bias(self, main: str) -> tuple[dict[str, float], float]:
        """Returns w by layer, and b."""
        weights = self.starting_weights(main)
        fit_has_same_layers = self.fitted.get("weights", {}).keys() == weights.keys()
        if self.calibration and fit_has_same_layers:
            return dict(self.fitted["weights"]), self.fitted["bias"]
        return weights, 0.0

    def blended(self, logits: Mapping[str, Tensor], main: str) -> Tensor:
        """Returns the calibrated logits [B, C], from those of each layer as tensors or arrays."""
        weights, bias = self.weights_and_bias(main)
        return sum(weight * logits[layer] for layer, weight in weights.items()) + bias

    def fit_weights(
        self, logits: Mapping[str, np.ndarray], main: str, loss: LossFunction, with_bias: bool
    ) -> None:
        """Chooses w and b for the logits [N, C] of each layer, and keeps them in `fitted`.

        Each weight is w_k = f_k s_k, a factor times its starting weight. The fit minimises

            loss + sum_k (f_k - 1)^2 / 2 + b^2 / 2.

        The penalty keeps the result finite on a dev set that is small, or has no errors.
        """
        from scipy.optimize import minimize  # Only training needs it.

        starting_weights = self.starting_weights(main)
        terms = []
        for layer, weight in starting_weights.items():
            terms.append(weight * logits[layer].astype(np.float64))
        initial = np.array([1.0] * len(terms) + [0.0])  # The factors, and then the bias.

        def penalized_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            *factors, bias = parameters
            blended = sum(factor * term for factor, term in zip(factors, terms, strict=True)) + bias
            value, logit_gradient = loss(blended)
            factor_gradients = [np.vdot(logit_gradient, term) for term in terms]
            gradient = np.array([*factor_gradients, logit_gradient.sum()])
            penalty = np.sum((parameters - initial) ** 2) / 2
            return value + penalty, gradient + parameters - initial

        bias_bounds = (None, None) if with_bias else (0, 0)
        bounds = [*[(_MIN_FACTOR, None)] * len(terms), bias_bounds]
        *factors, bias = minimize(penalized_loss, initial, jac=True, bounds=bounds).x.tolist()
        weights = {}
        for layer, factor in zip(starting_weights, factors, strict=True):
            weights[layer] = factor * starting_weights[layer]
        self.fitted = {"weights": weights, "bias": bias}
