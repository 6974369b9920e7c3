"""Samples the weights and their gradients, at a cost that does not grow with their size."""

import math

import numpy as np
import tensorflow as tf

from tfseq.core.rows import copies_of, row_blocks
from tfseq.core.structs import Tensor
from tfseq.network.model import Network
from tfseq.training.adam import sum_repeats

MAX_VALUES = 1 << 15  # A sample of a larger weight or gradient has about so many values.


class WeightSample:
    """Reads the same values of a weight each time. They are all its values if it is small.

    A table is sampled by rows, because TensorFlow copies it at each whole read. Any other weight
    is sampled by single values.

    Args:
        variable: The weight.
        is_table: Whether training reads it by rows.
        touched: The distinct rows of a table that a batch has used. They are few but may hold all
            of an update, so they are sampled apart from the others.
    """

    def __init__(
        self, variable: tf.Variable, is_table: bool, touched: np.ndarray | None = None
    ) -> None:
        self._variable = variable
        self._rows: np.ndarray | None = None
        size = math.prod(variable.shape)
        # This says how many of the weight's values each one in the sample stands for.
        self._factors: float | np.ndarray = max(1, size / MAX_VALUES)
        if is_table and size > MAX_VALUES:
            if touched is None:
                touched = np.zeros(0, np.int64)
            self._rows, self._factors = _sample_of_rows(variable.shape, touched)

    def read(self) -> np.ndarray:
        """Returns the present values, as a vector."""
        if self._rows is None:
            return _sample_of_values(self._variable.read_value())
        return self._variable.sparse_read(self._rows).numpy().ravel()

    def squared_norm(self, values: np.ndarray) -> float:
        """Estimates the sum of squares over the whole weight, from `values` at the same places."""
        return float(np.sum(self._factors * np.square(values, dtype=np.float64)))


class WeightSampler:
    """Makes samples of a network's trainable weights, on its first replica.

    Attributes:
        variables: Those weights, by name.
        layers: The name of the layer that each belongs to.
    """

    def __init__(self, network: Network) -> None:
        self.variables: dict[str, tf.Variable] = {}
        self.layers: dict[str, str] = {}
        self._tables = set()
        owners = network.owners()
        for name, weight in network.parameters().items():
            if not weight.trainable:
                continue
            self.variables[name] = copies_of(weight)[0]
            self.layers[name] = owners[name].name
            if owners[name].is_embedding or len(row_blocks(weight.shape)) > 1:
                self._tables.add(name)

    def sample(self, name: str, gradient: Tensor | None = None) -> WeightSample:
        """With a `gradient`, the sample suits the update that will follow from it."""
        if isinstance(gradient, tf.IndexedSlices):
            touched = np.unique(gradient.indices.numpy())
            return WeightSample(self.variables[name], is_table=True, touched=touched)
        return WeightSample(self.variables[name], is_table=name in self._tables)


def gradient_sample(gradient: Tensor) -> np.ndarray:
    """Returns a vector of a gradient's values. A sparse one has only those of the touched rows."""
    if isinstance(gradient, tf.IndexedSlices):
        gradient = sum_repeats(gradient).values
    return _sample_of_values(gradient)


def _sample_of_values(tensor: Tensor) -> np.ndarray:
    size = math.prod(tensor.shape)
    if size <= MAX_VALUES:
        return tensor.numpy().ravel()
    return tf.gather(tf.reshape(tensor, [size]), _places(size, MAX_VALUES)).numpy()


def _sample_of_rows(shape: tf.TensorShape, touched: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns some of a table's rows, and for each of their values how many it stands for."""
    num_rows = shape[0]
    row_size = math.prod(shape[1:])
    max_rows = math.ceil(MAX_VALUES / row_size)
    some_touched = touched[_places(len(touched), max_rows)]
    candidates = _places(num_rows, max_rows)
    some_others = candidates[~np.isin(candidates, touched)]

    touched_factor = len(touched) / max(1, len(some_touched))
    other_factor = (num_rows - len(touched)) / max(1, len(some_others))
    counts = [len(some_touched) * row_size, len(some_others) * row_size]
    factors = np.repeat([touched_factor, other_factor], counts)
    return np.concatenate([some_touched, some_others]), factors


def _places(size: int, limit: int) -> np.ndarray:
    """Returns all indices below `size`, or `limit` random ones that are the same at each call."""
    if size <= limit:
        return np.arange(size)
    return np.random.default_rng(0).integers(size, size=limit)
