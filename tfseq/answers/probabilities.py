"""Turns logits into probabilities, in NumPy alone. The classes are on the last axis."""

import numpy as np


def log_sum_exp(x: np.ndarray) -> np.ndarray:
    """Returns log(sum(exp(x))) as [..., 1], without overflow."""
    highest = x.max(axis=-1, keepdims=True)
    shift = np.where(np.isfinite(highest), highest, 0)
    with np.errstate(divide="ignore"):  # All of x may be minus infinity.
        return np.log(np.exp(x - shift).sum(axis=-1, keepdims=True)) + shift


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - log_sum_exp(shifted)


def log_odds(log_probs: np.ndarray) -> np.ndarray:
    """Returns log(p / (1 - p)) [B, C].

    For the likeliest class 1 - p could round to 0, so it is the sum of the other probabilities.
    """
    is_best = np.arange(log_probs.shape[1]) == log_probs.argmax(axis=1)[:, None]
    without_best = np.where(is_best, -np.inf, log_probs)
    complement_of_best = log_sum_exp(without_best)
    complements = np.log1p(-np.exp(without_best))
    return log_probs - np.where(is_best, complement_of_best, complements)
