"""Fits new layers on the vectors of an encoder that has not been trained yet.

A head that starts at random would first pull the encoder away from what it knows (Kumar et al.,
2022). These fits take seconds, since the vectors are computed only once.
"""

import math
from typing import NamedTuple

import numpy as np
import scipy  # It imports each of its parts on first use.
import tensorflow as tf

from tfseq.core.structs import Tensor

# This is stronger than what is best for frozen vectors, and so leaves fine-tuning a loss to lower.
_HEAD_PENALTY = 0.3
_BIAS_PENALTY = 0.01  # It only keeps the bias of a class without examples finite.
_MAX_HEAD_ITERATIONS = 100

_RIDGE_PENALTY = 1.0
_RELEVANCE_PENALTIES = (math.inf, 0.5, 0.03)  # With the first, all windows count by their length.
_MAX_RELEVANCE_ITERATIONS = 25


def fit_softmax(
    vectors: np.ndarray, classes: np.ndarray, weights: np.ndarray, num_classes: int
) -> tuple[np.ndarray, np.ndarray]:
    """Returns W [F, C] and b [C] of a logistic regression.

    The penalty applies as if the vectors had the mean 0, and a mean squared length of 1.

    Args:
        vectors: float32 [N, F].
        classes: Their classes [N].
        weights: The factor [N] of each example's loss.
    """
    mean = vectors.mean(axis=0)
    spread = math.sqrt(vectors.var(axis=0).sum()) or 1.0
    ones = np.ones((len(vectors), 1), np.float32)
    inputs = np.hstack([(vectors - mean) / spread, ones])
    penalties = np.array([_HEAD_PENALTY] * len(mean) + [_BIAS_PENALTY])[:, None]
    rows = np.arange(len(classes))

    def penalized_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        matrix = parameters.reshape(-1, num_classes)
        log_probs = scipy.special.log_softmax(inputs @ matrix.astype(np.float32), axis=1)
        errors = np.exp(log_probs)
        errors[rows, classes] -= 1
        loss = -np.sum(weights * log_probs[rows, classes], dtype=np.float64)
        gradient = inputs.T @ (weights[:, None] * errors) + penalties * matrix
        return loss + np.sum(penalties * matrix**2) / 2, gradient.ravel()

    start = np.zeros(inputs.shape[1] * num_classes)
    options = {"maxiter": _MAX_HEAD_ITERATIONS}
    result = scipy.optimize.minimize(
        penalized_loss, start, jac=True, method="L-BFGS-B", options=options
    )
    matrix = result.x.reshape(-1, num_classes)
    scaled = matrix[:-1] / spread
    return scaled.astype(np.float32), (matrix[-1] - mean @ scaled).astype(np.float32)


class Windows(NamedTuple):
    """The M windows of N texts, as the layer `window_pool` sees them.

    Attributes:
        vectors: float32 [M, F].
        features: What the layer's `relevance` weighs, as float32 [M, G].
        lengths: The steps of each, as float32 [M].
        texts: The text [M] that each belongs to, from 0 and in rising order.
    """

    vectors: np.ndarray
    features: np.ndarray
    lengths: np.ndarray
    texts: np.ndarray

    def of_texts(self, is_kept: np.ndarray) -> "Windows":
        """Returns the windows of the texts for which `is_kept` [N] is true."""
        rows = is_kept[self.texts]
        new_numbers = np.cumsum(is_kept) - 1
        texts = new_numbers[self.texts[rows]]
        return Windows(self.vectors[rows], self.features[rows], self.lengths[rows], texts)


def fit_relevance(windows: Windows, targets: np.ndarray) -> np.ndarray:
    """Returns the `relevance` [G] under which the pooled vectors best predict `targets` [N, C].

    Its penalty is chosen by fitting on one half of the texts, and scoring the other.
    """
    is_even = np.arange(len(targets)) % 2 == 0

    def held_out_error(penalty: float) -> float:
        total = 0.0
        for is_fitted in (is_even, ~is_even):
            relevance = _best_relevance(windows.of_texts(is_fitted), targets[is_fitted], penalty)
            total += _errors(windows, targets, relevance).numpy()[~is_fitted].sum()
        return total

    return _best_relevance(windows, targets, min(_RELEVANCE_PENALTIES, key=held_out_error))


def _best_relevance(windows: Windows, targets: np.ndarray, penalty: float) -> np.ndarray:
    start = np.zeros(windows.features.shape[1], np.float32)
    if penalty == math.inf:
        return start
    tensors = Windows(*map(tf.constant, windows))

    def penalized_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        relevance = tf.constant(parameters, tf.float32)
        with tf.GradientTape() as tape:
            tape.watch(relevance)
            loss = tf.reduce_sum(_errors(tensors, targets, relevance))
            loss += penalty * tf.nn.l2_loss(relevance)
        return float(loss), tape.gradient(loss, relevance).numpy().astype(np.float64)

    options = {"maxiter": _MAX_RELEVANCE_ITERATIONS}
    result = scipy.optimize.minimize(
        penalized_loss, start, jac=True, method="L-BFGS-B", options=options
    )
    return result.x.astype(np.float32)


def _errors(windows: Windows, targets: np.ndarray, relevance: Tensor) -> Tensor:
    """Returns the squared error [N] of each text under a ridge regression on all the other texts.

    A regression that had seen the text could learn its target from any window. With K the matrix
    of cosines and G = (K + penalty I)^-1, the residual of text n is (G Y)_n / G_nn.
    """
    count = len(targets)
    energies = tf.linalg.matvec(windows.features, relevance) + tf.math.log(windows.lengths)
    highest = tf.math.unsorted_segment_max(tf.stop_gradient(energies), windows.texts, count)
    weights = tf.exp(energies - tf.gather(highest, windows.texts))
    sums = tf.math.unsorted_segment_sum(weights[:, None] * windows.vectors, windows.texts, count)
    pooled = sums / tf.math.unsorted_segment_sum(weights, windows.texts, count)[:, None]

    directions = tf.math.l2_normalize(pooled - tf.reduce_mean(pooled, axis=0), axis=1)
    cosines = tf.matmul(directions, directions, transpose_b=True)
    inverse = tf.linalg.inv(cosines + _RIDGE_PENALTY * tf.eye(count))
    spread = math.sqrt(targets.var(axis=0).sum()) or 1.0
    standardised = (targets - targets.mean(axis=0)) / spread
    residuals = tf.matmul(inverse, standardised) / tf.linalg.diag_part(inverse)[:, None]
    return tf.reduce_sum(residuals**2, axis=1)
