"""Convolutions and pooling against NumPy and Keras, whatever stands in the padding."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.layers import Conv, Reduce, SequenceConvPool
from tfseq.layers.reduce import ComparePair

LENGTHS = [6, 0, 1, 3]
MASK = np.arange(6) < np.array(LENGTHS)[:, None]
X = np.where(MASK[..., None], np.random.default_rng(0).normal(size=(4, 6, 3)), np.nan).astype("f")


@pytest.mark.parametrize("mode", ["max", "mean", "sum"])
@pytest.mark.parametrize("offsets", [[0], [-1, 0], [-1, 0, 1], [-2, -1, 0, 1]])
def test_conv_pool_has_paddles_windows(offsets, mode):
    layer, x = SequenceConvPool(5, len(offsets), pool_type=mode, bias_init=-1.0), tf.constant(X)
    with tf.GradientTape() as tape:
        tape.watch(x)
        found = layer(x, mask=MASK)
    gradients = tape.gradient(found, [x, layer.W])
    assert all(np.isfinite(g).all() for g in gradients) and not gradients[0].numpy()[~MASK].any()
    for row, length in enumerate(LENGTHS):
        a = np.full((length, 5), -1.0)
        for t in range(length):
            for offset, matrix in zip(offsets, layer.W.numpy(), strict=True):
                a[t] += X[row, t + offset] @ matrix if 0 <= t + offset < length else 0
        expected = getattr(np, mode)(np.tanh(a), 0) if length else 0
        np.testing.assert_allclose(found[row], expected, atol=1e-5)


@pytest.mark.parametrize("width, dilation", [(1, 1), (2, 1), (3, 2), (4, 3)])
def test_conv_equals_keras_on_each_text_alone(width, dilation):
    layer = Conv(5, width, dilation_rate=dilation, activation="relu", bias_init=0.1)
    found = layer(X, mask=MASK)
    twin = keras.layers.Conv1D(5, width, padding="same", dilation_rate=dilation, activation="relu")
    twin.build(X.shape)
    twin.set_weights(layer.get_weights())
    for row in (0, 2, 3):
        alone = twin(X[row : row + 1, : LENGTHS[row]])[0]
        np.testing.assert_allclose(found[row, : LENGTHS[row]], alone, atol=1e-5)


@pytest.mark.parametrize("mode", ["max", "min", "mean", "sum"])
def test_reduce(mode):
    expected = [
        getattr(np, mode)(x[:n], 0) if n else [0] * 3 for x, n in zip(X, LENGTHS, strict=True)
    ]
    np.testing.assert_allclose(Reduce(mode)(X, mask=MASK), expected, atol=1e-6)


def test_reducing_what_is_no_sequence_is_a_config_error():
    with pytest.raises(ConfigError, match="needs a sequence"):
        Reduce("max")(keras.Input((3,)))


def test_in_plain_keras(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = Conv(4, 3)(keras.layers.Embedding(9, 4, mask_zero=True)(ids))
    model = keras.Model(ids, [SequenceConvPool(2, 4)(x), Reduce("min")(x)])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    for a, b in zip(model(np.array([[3, 5]])), loaded(np.array([[3, 5, 0, 0]])), strict=True):
        np.testing.assert_allclose(a, b, atol=1e-6)


def test_a_pair_is_compared_by_the_means_of_its_texts():
    segments = np.tile([0, 0, 1, 1, 1, 1], (4, 1))
    found = ComparePair()(X, segments=segments, mask=MASK).numpy()
    for row in (0, 3):
        means = X[row, :2].mean(0), X[row, 2 : LENGTHS[row]].mean(0)
        u, v = (x / np.linalg.norm(x) for x in means)
        np.testing.assert_allclose(found[row], np.r_[u * v, abs(u - v)] * 3**0.5, atol=1e-5)
    assert np.isfinite(found).all()
