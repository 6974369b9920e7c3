"""What tfseq does with private names of TensorFlow."""

import gc
import weakref

import pytest
import tensorflow as tf

from tfseq.core.internals import custom_gradient


def with_scaled_gradient(x):
    @custom_gradient
    def identity(x):
        factor = x + 1  # The gradient holds this tensor, and so its graph.
        return tf.identity(x), lambda error: factor * error

    return identity(x)


def in_a_branch(x):
    return tf.cond(x > 0, lambda: with_scaled_gradient(x), lambda: x)


def in_a_loop(x):
    def body(x):
        return [in_a_branch(x)]

    return tf.while_loop(lambda x: x > 0, body, [x], maximum_iterations=1)[0]


@pytest.mark.parametrize("function", [with_scaled_gradient, in_a_branch, in_a_loop])
def test_a_custom_gradient_lives_exactly_as_long_as_its_graph(function):
    x = tf.constant(2.0)
    traced = tf.function(function, autograph=False).get_concrete_function(x)
    gc.collect()
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = traced(x)
    assert tape.gradient(y, x) == 3

    graph = weakref.ref(traced.graph)
    del traced, tape, y
    gc.collect()
    assert graph() is None
