"""Makes a pass fail at the first layer whose output or gradient is not finite.

`check_finite` adds the check to the graph, and `numerics_errors` reports its failure. An op's error
carries nothing but text, so the two agree on a tag in that text which names the layer.
"""

import contextlib
import re
from collections.abc import Iterator
from typing import Literal

import tensorflow as tf

from tfseq.core.errors import RunError
from tfseq.core.structs import Tensor

Check = Literal["outputs", "gradients"]  # "gradients" checks the outputs too.

_TAG = "<<{check}:{layer}>>"
_TAG_PATTERN = re.compile(r"<<(?P<check>outputs|gradients):(?P<layer>.*?)>>")


def check_finite(y: Tensor, layer: str, check: Check) -> Tensor:
    """Returns y, the output of `layer`, behind an op that fails on NaN or infinity."""
    tag = _TAG.format(check=check, layer=layer)
    if check == "gradients":
        return tf.debugging.check_numerics(y, tag)  # Its gradient is the same check.
    assertion = tf.debugging.check_numerics(tf.stop_gradient(y), tag)
    with tf.control_dependencies([assertion]):
        return tf.identity(y)


@contextlib.contextmanager
def numerics_errors(when: str) -> Iterator[None]:
    """Turns a failure of `check_finite` into a RunError. `when` is, for example, "step 3"."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        tag = _TAG_PATTERN.search(error.message)
        if tag is None:  # Some other op has failed.
            raise
        culprit = f"the output of {tag['layer']}"
        if tag["check"] == "gradients":
            culprit += ", or its gradient,"
        raise RunError(f"{when}: {culprit} is not finite") from None
