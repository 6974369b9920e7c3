"""The cells against their equations in NumPy, and against Keras' layers."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from weights import randomized, sigmoid

from tfseq.layers import Rec
from tfseq.layers.noise import Noise


def numpy_rhn(x, lengths, w, keep, depth=3):
    n = keep.shape[1]
    y = np.zeros((*x.shape[:2], n))
    for row, length in enumerate(lengths):
        s = np.zeros(n)
        for t in range(length):
            for k in range(depth):
                a = (s * keep[row]) @ w[f"R_{k}"]
                a += x[row, t] @ w["W"] + w["b"] if k == 0 else w.get(f"b_{k}", 0)
                gate = sigmoid(a[n:])
                s = gate * np.tanh(a[:n]) + (1 - gate) * s
            y[row, t] = s
    return y


@pytest.mark.parametrize("kernel", ["plain", "portable", "auto"])
@pytest.mark.parametrize("deep_bias", [False, True])
def test_rhn_outputs_and_gradients_follow_the_equations(kernel, deep_bias):
    rng, noise, lengths = np.random.default_rng(1), Noise(3, 4), [5, 0, 2]
    options = {"depth": 3, "dropout": 0.25, "deep_bias": deep_bias}
    layer = Rec(4, "rhn", options, kernel=kernel)
    weights, keep = randomized(layer, 2), noise.mask(0.25, 3, [4]).numpy()
    x, error = rng.normal(size=(3, 5, 2)), rng.normal(size=(3, 5, 4))
    with tf.GradientTape() as tape:
        y = layer(x, mask=tf.sequence_mask(lengths), training=True, noise=noise)
        loss = tf.reduce_sum(y * error)
    assert not keep.all()
    np.testing.assert_allclose(y, numpy_rhn(x, lengths, weights, keep), atol=1e-5)

    for weight, gradient in zip(layer.weights, tape.gradient(loss, layer.weights), strict=True):
        expected = np.zeros(weight.shape)
        for place in np.ndindex(*weight.shape):
            for sign in (1, -1):
                moved = {**weights, weight.name: weights[weight.name].copy()}
                moved[weight.name][place] += sign * 1e-6
                expected[place] += sign * np.sum(numpy_rhn(x, lengths, moved, keep) * error) / 2e-6
        np.testing.assert_allclose(gradient, expected, atol=2e-5, err_msg=weight.name)


def test_rhn_defaults_are_returnns():
    layer = Rec(3, "rhn", {"transform_bias": -2.0})
    layer.build((None, None, 2))
    assert [w.name for w in layer.weights] == ["W", "b", "R_0", "R_1", "R_2", "R_3", "R_4"]
    assert layer.cell.b.numpy().tolist() == [0, 0, 0, -2, -2, -2]


def keras_twin(unit, options, w):
    def gates(array):
        if unit == "lstm":
            g, i, f, o = np.split(array, 4, -1)
            return np.concatenate([i, f, g, o], -1)
        u, r, c = np.split(array, 3, -1)
        return np.concatenate([-u, r, c], -1)  # Keras' update gate keeps the old state.

    twin = (keras.layers.LSTM if unit == "lstm" else keras.layers.GRU)(
        5, return_sequences=True, zero_output_for_mask=True, **options
    )
    twin.build((None, None, 3))
    recurrent = np.concatenate([w["R"], w["R_c"]], 1) if "R_c" in w else w["R"]
    bias = np.stack([w["b"], w["b_R"]]) if "b_R" in w else w["b"]
    twin.set_weights([gates(w["W"]), gates(recurrent), gates(bias)])
    return twin


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    "unit, options", [("lstm", {}), ("gru", {"reset_after": False}), ("gru", {"reset_after": True})]
)
def test_lstm_and_gru_equal_keras(unit, options, direction):
    layer = Rec(5, unit, options, direction)
    twin = keras_twin(unit, options, randomized(layer, 3))
    x = tf.constant(np.random.default_rng(2).normal(size=(3, 6, 3)), tf.float32)
    mask = tf.sequence_mask([6, 1, 4])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        found = layer(x, mask=mask, training=True)
        expected = twin(x[:, ::direction], mask=mask[:, ::direction])[:, ::direction]
    np.testing.assert_allclose(found, expected, atol=1e-5)
    np.testing.assert_allclose(tape.gradient(found, x), tape.gradient(expected, x), atol=1e-5)


@pytest.mark.parametrize("direction", [1, -1])
def test_a_reset_separates_two_sequences(direction):
    layer = Rec(4, "lstm", direction=direction, initial_state="var")
    randomized(layer, 2)
    x = np.random.default_rng(0).normal(size=(1, 7, 2))
    together = layer(x, reset=np.isin(np.arange(7), [0, 3])[None], training=True)
    apart = np.concatenate([layer(x[:, :3]), layer(x[:, 3:])], 1)
    np.testing.assert_allclose(together, apart, atol=1e-6)


def test_state_passes_between_chunks_and_is_not_kept():
    layer = Rec(4, "gru")
    x = np.random.default_rng(0).normal(size=(2, 7, 2))
    first, state = layer(x[:, :3], return_state=True)
    chunked = np.concatenate([first, layer(x[:, 3:], state=state)], 1)
    np.testing.assert_allclose(chunked, layer(x), atol=1e-6)


def test_the_state_clamp_bounds_the_error_of_the_previous_state():
    x, state, errors = tf.ones([2, 3, 2]), tf.zeros([2, 8]), {}
    for threshold in (0, 0.5):
        layer = Rec(4, "lstm", {"state_clipping_threshold": threshold})
        randomized(layer, 2)
        with tf.GradientTape() as tape:
            tape.watch(state)
            loss = 1000 * layer(x, state=state, training=True)
        errors[threshold] = np.abs(tape.gradient(loss, state)).max()
    assert errors[0] > 10 and errors[0.5] == 0.5
