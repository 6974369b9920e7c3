"""Checks that run inside a graph, and so also in an export."""

import tensorflow as tf

from tfseq.structs import Tensor


def limited(x: Tensor, fits: Tensor, problem: str) -> Tensor:
    """Returns x, on which nothing runs unless all of `fits` is true."""
    check = tf.raw_ops.Assert(condition=tf.reduce_all(fits), data=[problem])
    with tf.control_dependencies([check]):
        return tf.identity(x)
