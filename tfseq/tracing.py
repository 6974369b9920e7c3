"""Traces without AutoGraph, whose rewriting of the source takes longer than the trace itself."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable[..., Any], *inputs: Any) -> Any:
    """Returns a tf.function with these TensorSpecs as its signature."""
    return tf.function(function, input_signature=inputs, autograph=False)
