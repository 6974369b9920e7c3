"""Says how much a text is like the training data, by the nearest of some remembered examples.

An example is the mean of several similar texts of one class. The vector of a single text would
tell much of that text to anyone who has the export.

With s the highest cosine between the text's vector and that of an example:

    familiarity = min(1, 2 sigmoid(slope * s + bias))

The sigmoid tells texts of the known classes from others, if both are equally common. It is fitted
without any such others: a held-out text stands in for one, if the examples of its class are hidden.
"""

import base64
import io
from collections.abc import Iterable, Sequence

import numpy as np
import scipy  # It imports each of its parts on first use.
import tensorflow as tf

from tfseq.core.structs import Tensor

_MAX_TEXTS = 4096  # Each evaluation computes the vectors of about so many.
_MIN_GROUP = 5  # An example is the mean of at least so many texts, or of a whole class.

_LARGEST_BYTE = 127
_LOWEST_COSINE = -1.0


def text_vectors(head_inputs: Iterable[Tensor]) -> Tensor:
    """Joins what the heads read, [B, F_k] each, into float32 [B, F] in which all count alike."""
    parts = [tf.math.l2_normalize(tf.cast(x, tf.float32), axis=1) for x in head_inputs]
    return tf.math.l2_normalize(tf.concat(parts, axis=1), axis=1)


def texts_to_remember(classes: np.ndarray) -> np.ndarray:
    """Returns bool [N], which picks the first texts of each class, so that none is left out."""
    counts = np.bincount(classes)
    quota = _MIN_GROUP
    while quota < counts.max() and np.minimum(counts, quota + 1).sum() <= _MAX_TEXTS:
        quota += 1
    order = np.argsort(classes, kind="stable")
    first_places = np.cumsum(counts) - counts
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(classes)) - first_places[classes[order]]
    return ranks < quota


def _group_means(vectors: np.ndarray) -> list[np.ndarray]:
    """Halves vectors [N, F] along their widest direction, for as long as the halves are groups."""
    mean = vectors.mean(axis=0)
    if len(vectors) < 2 * _MIN_GROUP:
        return [mean]
    centred = vectors - mean
    coordinates, _, _ = np.linalg.svd(centred, full_matrices=False)
    halves = np.array_split(vectors[np.argsort(coordinates[:, 0], kind="stable")], 2)
    return [group for half in halves for group in _group_means(half)]


class Examples:
    """The mean directions of groups of training texts.

    Args:
        codes: int8 [M, F], in which each row has a scale of its own.
        classes: Their classes [M]. Only a fit needs them, so they are not stored.
    """

    def __init__(self, codes: np.ndarray, classes: np.ndarray | None = None) -> None:
        self._codes = codes
        self.classes = classes
        norms = np.linalg.norm(codes.astype(np.float32), axis=1)
        self._scales = 1 / np.maximum(norms, 1)

    @classmethod
    def of_vectors(cls, vectors: np.ndarray, classes: np.ndarray) -> "Examples":
        """Groups the vectors [N, F] of texts, within each of their `classes` [N]."""
        vectors = np.nan_to_num(vectors)
        groups = []
        group_classes = []
        for number in np.unique(classes):
            of_class = _group_means(vectors[classes == number])
            groups += of_class
            group_classes += [number] * len(of_class)
        means = np.array(groups)
        largest = np.abs(means).max(axis=1, keepdims=True)
        codes = np.round(_LARGEST_BYTE * means / np.where(largest > 0, largest, 1))
        return cls(codes.astype(np.int8), np.array(group_classes))

    @classmethod
    def from_text(cls, text: str) -> "Examples":
        return cls(np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False))

    def to_text(self) -> str:
        """Returns the directions as a string for JSON."""
        file = io.BytesIO()
        np.save(file, self._codes)
        return base64.b64encode(file.getvalue()).decode()

    def cosines(self, vectors: Tensor) -> Tensor:
        """Maps `text_vectors` [B, F] to their cosines with the examples, [B, M]."""
        codes = tf.cast(tf.constant(self._codes), tf.float32)
        return tf.matmul(vectors, codes, transpose_b=True) * self._scales

    def nearest(self, vectors: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Returns [B, 2]: the highest cosine, and the highest outside the `targets` [B]."""
        cosines = self.cosines(vectors).numpy()
        of_others = np.where(targets[:, None] == self.classes, _LOWEST_COSINE, cosines)
        return np.stack([cosines.max(axis=1), of_others.max(axis=1)], axis=1)


def familiarity(cosines: Tensor, curve: Sequence[float]) -> Tensor:
    """Maps each text's highest cosine [B] to float32 [B]. `curve` is the slope and the bias."""
    slope, bias = curve
    return tf.minimum(2 * tf.sigmoid(slope * cosines + bias), 1)


def fit_curve(nearest: np.ndarray) -> list[float]:
    """Returns the slope and the bias, given `Examples.nearest` [N, 2] of held-out texts.

    This is a logistic regression on standardised cosines. Its slope cannot be negative, and a
    penalty of slope^2 / 2 keeps it finite.
    """
    cosines = nearest.astype(np.float64)
    if not cosines.size or cosines.std() == 0:
        return [0.0, 0.0]
    mean = cosines.mean()
    spread = cosines.std()
    standardised = (cosines - mean) / spread
    is_known = np.array([1.0, 0.0])

    def penalized_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, bias = parameters
        logits = slope * standardised + bias
        loss = np.sum(np.logaddexp(0, logits) - is_known * logits) + slope**2 / 2
        errors = scipy.special.expit(logits) - is_known
        return loss, np.array([np.vdot(errors, standardised) + slope, errors.sum()])

    bounds = [(0, None), (None, None)]
    slope, bias = scipy.optimize.minimize(penalized_loss, np.zeros(2), jac=True, bounds=bounds).x
    return [float(slope / spread), float(bias - slope * mean / spread)]
