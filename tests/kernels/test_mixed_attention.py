"""Attention in bfloat16, over more steps than one block has."""

import numpy as np
import tensorflow as tf

from tfseq.kernels.attention import BLOCK
from tfseq.kernels.ops import STOCK, View

SHAPE = (1, 3 * BLOCK, 1, 4)


def gradients(attend, qkv):
    with tf.GradientTape() as tape:
        tape.watch(qkv)
        y = attend(qkv)
    return tape.gradient(y, qkv, qkv[0])


def in_blocks(qkv):
    return STOCK.attention(*qkv, View())


def by_definition(qkv):
    q, k, v = qkv
    weights = tf.nn.softmax(tf.einsum("bthk,bshk->bhts", q, k) / np.sqrt(SHAPE[-1]))
    return tf.einsum("bhts,bshv->bthv", weights, v)


def test_the_blocks_gradients_are_summed_in_float32():
    """GPUs have no kernel for a scatter in bfloat16, so that would run on the host."""
    rng = np.random.default_rng(0)
    qkv = [tf.cast(rng.normal(size=SHAPE), tf.bfloat16) for _ in range(3)]
    function = tf.function(lambda: gradients(in_blocks, qkv), autograph=False)
    library = function.get_concrete_function().graph.as_graph_def().library
    nodes = [node for body in library.function for node in body.node_def]
    types = {tf.as_dtype(node.attr["T"].type) for node in nodes if node.op == "TensorScatterAdd"}
    assert types == {tf.float32}

    exact = gradients(by_definition, [tf.cast(x, tf.float64) for x in qkv])
    for gradient, expected in zip(function(), exact, strict=True):
        assert gradient.dtype == tf.bfloat16
        margin = 0.02 * np.abs(expected).max()
        np.testing.assert_allclose(tf.cast(gradient, tf.float64), expected, atol=margin)
