"""Turns the weights of tfseq's layers back into a model's own tensors.

A family says only how it reads its tensors: it moves their numbers, and may scale them. That is
enough to undo it. Reading tensors whose numbers are all 1 gives each weight's factor, and reading
tensors in which each number is its own address then gives the weight's place.
"""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from tfseq.pretrained.family import Family
from tfseq.pretrained.weights import Tensors, with_full_names

_PLACE_BITS = 32  # An address is the tensor's number, and then the place within it.


class TensorName(NamedTuple):
    """`folder` is that of a module of Sentence Transformers, or empty for the model itself."""

    folder: str
    name: str


class _Ones(Tensors):
    """Stands in for a model's files, and notes the shape of each tensor that is asked for."""

    def __init__(self, shapes: dict[TensorName, tuple[int, ...]], folder: str = "") -> None:
        self._shapes = shapes
        self._folder = folder
        self._stored = {}

    def of_module(self, folder: str) -> Tensors:
        return type(self)(self._shapes, folder)

    def get(self, name: str, *shape: int) -> np.ndarray:
        self._shapes[TensorName(self._folder, name)] = shape
        return np.ones(shape, np.float32)

    def check_blocks(self, prefix: str, count: int) -> None:
        """It has whatever blocks are asked for."""


class _Addresses(_Ones):
    """Gives addresses as float64, which keeps them exact under a factor."""

    def get(self, name: str, *shape: int) -> np.ndarray:
        number = list(self._shapes).index(TensorName(self._folder, name))
        first = number << _PLACE_BITS
        return np.arange(first, first + math.prod(shape), dtype=np.float64).reshape(shape)


def restored_tensors(
    family: Family, original: Tensors, weights: Mapping[str, np.ndarray]
) -> dict[TensorName, np.ndarray]:
    """Returns the tensors from which the family would read these `weights`.

    Numbers that no weight stands for, such as the second token type of a model that was tuned on
    single texts, keep their `original` values.
    """
    shapes: dict[TensorName, tuple[int, ...]] = {}
    tensors: dict[TensorName, np.ndarray] = {}
    all_factors = with_full_names(family.weights(_Ones(shapes)))
    all_addresses = with_full_names(family.weights(_Addresses(shapes)))
    for (name, factors), (_, scaled_addresses) in zip(all_factors, all_addresses, strict=True):
        for tensor_name in shapes.keys() - tensors.keys():
            tensors[tensor_name] = _starting_values(original, tensor_name, shapes[tensor_name])
        if name not in weights:
            continue
        is_stored = factors != 0  # A family puts zeros where its files have nothing.
        values = np.asarray(weights[name])[is_stored] / factors[is_stored]
        addresses = np.rint(scaled_addresses[is_stored] / factors[is_stored]).astype(np.int64)
        for number, is_there, places in _by_tensor(addresses):
            tensor = tensors[list(shapes)[number]]
            tensor.reshape(-1)[places] = values[is_there]
    return tensors


def _by_tensor(addresses: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yields a tensor's number, which of the addresses lie in it, and their places there."""
    numbers = addresses >> _PLACE_BITS
    for number in range(numbers.min(), numbers.max() + 1):
        is_there = numbers == number
        yield number, is_there, addresses[is_there] - (number << _PLACE_BITS)


def _starting_values(original: Tensors, name: TensorName, shape: tuple[int, ...]) -> np.ndarray:
    """Returns a copy of the original tensor, or zeros for one of a new head."""
    if name.folder:
        original = original.of_module(name.folder)
    if original.shapes().get(name.name) != shape:
        return np.zeros(shape, np.float32)
    return original.get(name.name, *shape).copy()
