"""Finds the first layer at which a value stops being finite."""

import contextlib
import re
from collections.abc import Iterator

import tensorflow as tf

from tfseq.errors import RunError
from tfseq.structs import Tensor


def checked(y: Tensor, layer: str, gradients: bool) -> Tensor:
    """Returns y; the pass fails if it, or with `gradients` its gradient, is not finite."""
    if gradients:
        return tf.debugging.check_numerics(y, f"<<the output of {layer}, or its gradient,>>")
    check = tf.debugging.check_numerics(tf.stop_gradient(y), f"<<the output of {layer}>>")
    with tf.control_dependencies([check]):
        return tf.identity(y)


@contextlib.contextmanager
def numerics_errors(when: str) -> Iterator[None]:
    """Turns a failure of `checked` into one line."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if match := re.search(r"<<(the output of [^{\n]*?)>>", error.message):
            raise RunError(f"{when}: {match[1]} is not finite") from None
        raise
