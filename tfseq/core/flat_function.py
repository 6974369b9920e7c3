"""Calls a graph at a small part of the cost of calling a tf.function."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.internals import call_flat, lean_optimization


class FlatFunction:
    """Traces a function at its first call, for arguments like `specs`, which are nests of specs.

    A tf.function compares each argument's type with its trace at every call. For the hundred
    gradients of a model, that takes milliseconds. So this leaves the shapes to the caller.
    """

    def __init__(self, function: Callable[..., Any], *specs: Any) -> None:
        self._function = traced(function, *specs)
        self._dtypes = [spec.dtype for spec in tf.nest.flatten(specs, expand_composites=True)]
        self._graph: Any = None

    @property
    def num_traces(self) -> int:
        return self._function.experimental_get_tracing_count()

    def __call__(self, *arguments: Any) -> Any:
        if self._graph is None:
            self._graph = self._function.get_concrete_function()
        leaves = tf.nest.flatten(arguments, expand_composites=True)
        tensors = []
        for leaf, dtype in zip(leaves, self._dtypes, strict=True):
            tensors.append(leaf if isinstance(leaf, tf.Tensor) else tf.constant(leaf, dtype))
        with lean_optimization():
            return call_flat(self._graph, tensors)
