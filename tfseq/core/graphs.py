"""Traces functions, and checks inputs inside a graph, so that an export checks them too."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.core.internals import LeanFunction
from tfseq.core.structs import Tensor


def traced(function: Callable[..., Any], *specs: Any) -> Any:
    """Returns a tf.function with these TensorSpecs as its signature."""
    name = getattr(function, "__name__", "function")
    return LeanFunction(function, name, input_signature=specs, autograph=False)


def limited(x: Tensor, fits: Tensor, problem: str) -> Tensor:
    """Returns x behind an assertion: unless all of `fits` is true, it fails with `problem`."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(fits), data=[problem])
    with tf.control_dependencies([check]):
        return tf.identity(x)
