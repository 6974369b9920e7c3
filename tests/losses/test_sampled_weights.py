"""The sampled softmax weighs its targets as the full one does."""

import numpy as np
import pytest
import tensorflow as tf

from tfseq import Field, Head
from tfseq.layers import Softmax
from tfseq.layers.noise import Noise
from tfseq.losses.sampled import SampledSoftmax


def test_class_weights_act_on_a_sampled_loss():
    layer = Softmax(5)
    inputs = tf.constant(np.random.default_rng(0).normal(size=(2, 3)), tf.float32)
    logits = layer(inputs, logits=True)
    weights = tf.constant([3.0, 0.5])
    noise = Noise(1, np.int64(0))
    head = Head(layer, Field("int32", classes=5), logits, logits, inputs, None, noise, weights)
    loss, _ = SampledSoftmax(5)(head, tf.constant([4, 1]), tf.constant([1, 1]), True)
    log_probs = tf.nn.log_softmax(logits).numpy()
    assert float(loss) == pytest.approx(-3 * log_probs[0, 4] - 0.5 * log_probs[1, 1], rel=1e-5)


def test_a_single_range_gives_each_class_the_same_chance():
    """NumPy 1 turns an array of one number into a scalar, which tf.concat refuses."""
    loss = SampledSoftmax(1, sampler="ranges")
    ids, chances = loss.draw(Noise(1, np.int64(0)), 5, 1, tf.constant([4]))
    assert ids.shape == [2]
    np.testing.assert_allclose(chances, [0.2, 1])
