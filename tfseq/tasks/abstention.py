"""Decides when a classifier gives no label: where its confidence is below a threshold.

The confidence is the label's probability, times the text's familiarity if the run has fitted that.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Tensor
from tfseq.tasks.familiarity import Examples, familiarity, fit_curve

# The precisions for which a fit keeps a threshold. Any other gets that of the next higher one.
_PRECISIONS = np.concatenate([np.arange(50, 99) / 100, np.arange(990, 1000) / 1000])
# Dev has no text that fits no class, so by dev alone a good model would never need to abstain.
_LOWEST_THRESHOLD = 0.5
NEVER = 2.0  # No confidence reaches this threshold.


def precision_thresholds(confidences: np.ndarray, is_right: np.ndarray) -> list[float]:
    """Returns for each of _PRECISIONS the lowest threshold that reaches it on N held-out answers.

    What counts is the lower end of Wilson's interval of one standard error. So a few lucky answers
    promise little: n that are all right reach a precision of n / (n + 1).
    """
    order = np.argsort(-confidences, kind="stable")
    confidences = confidences[order]
    answered = np.arange(1, len(order) + 1)
    right = np.cumsum(is_right[order])
    margin = np.sqrt(right * (answered - right) / answered + 1 / 4)
    lower_bounds = (right + 1 / 2 - margin) / (answered + 1)
    is_last_of_equals = np.diff(confidences, append=-np.inf) < 0  # No threshold parts equal ones.

    thresholds = []
    for precision in _PRECISIONS:
        candidates = confidences[is_last_of_equals & (lower_bounds >= precision)]
        thresholds.append(max(float(candidates.min(initial=NEVER)), _LOWEST_THRESHOLD))
    return thresholds


@dataclasses.dataclass
class Abstention:
    """Holds what a classifier abstains by, which its evaluation and its predictor share.

    Attributes:
        below: The setting `abstain_below`.
        precision: The setting `abstain_precision`.
        examples: The training texts that familiarity is measured by.
        curve: The slope and the bias of the familiarity.
        thresholds: The result of `precision_thresholds`.
    """

    below: float = 0.0
    precision: float | None = None
    examples: Examples | None = None
    curve: list[float] | None = None
    thresholds: list[float] | None = None

    def confidences(self, probabilities: Tensor, cosines: Tensor | None) -> Tensor:
        """Takes the labels' probabilities [B], and the texts' highest cosines [B] if it has any."""
        if cosines is None or self.curve is None:
            return probabilities
        return probabilities * familiarity(cosines, self.curve)

    def threshold(self) -> float:
        """Returns the confidence from which a label is given."""
        if self.precision is None:
            return self.below
        return max(self.below, self.threshold_for(self.precision))

    def threshold_for(self, precision: float) -> float:
        """Returns the confidence from which the labels have this precision, or else NEVER."""
        if self.thresholds is None:
            problem = "needs weights that were calibrated on held-out texts, and these were not"
            raise ConfigError("abstain_precision", f"{problem}; train again, or use abstain_below")
        place = int(np.searchsorted(_PRECISIONS, precision))
        return self.thresholds[place] if place < len(self.thresholds) else NEVER

    def highest_precision(self) -> float:
        """Returns the highest precision for which the held-out texts have given a threshold."""
        is_reached = np.array(self.thresholds) <= 1
        return float(_PRECISIONS[is_reached].max(initial=0))

    def fit(
        self, probabilities: np.ndarray, is_right: np.ndarray, nearest: np.ndarray | None
    ) -> None:
        """Takes N held-out answers, with their `Examples.nearest` [N, 2] for a familiarity."""
        self.curve = None
        cosines = None
        if nearest is not None:
            self.curve = fit_curve(nearest)
            cosines = nearest[:, 0]
        confidences = np.asarray(self.confidences(probabilities.astype(np.float32), cosines))
        self.thresholds = precision_thresholds(confidences, is_right)

    def get_state(self) -> dict[str, Any]:
        state = {
            "examples": self.examples.to_text() if self.examples else None,
            "familiarity": self.curve,
            "precision_thresholds": self.thresholds,
        }
        return {name: value for name, value in state.items() if value is not None}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.examples = Examples.from_text(state["examples"]) if "examples" in state else None
        self.curve = state.get("familiarity")
        self.thresholds = state.get("precision_thresholds")
