"""Traces tfseq's code without AutoGraph, whose rewriting of it would double the start-up time."""

import functools
from collections.abc import Callable
from typing import Any

import tensorflow as tf


def traced(function: Callable[..., Any], *inputs: Any) -> Any:
    """Returns a tf.function with these TensorSpecs as its signature."""
    return tf.function(function, input_signature=inputs, autograph=False)


def with_autograph(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a user's code, which may branch and loop on tensors in Python."""
    return functools.partial(_converted_call(), function)


@functools.cache
def _converted_call() -> Callable[..., Any]:
    return tf.autograph.to_graph(_call)


def _call(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)
