"""The Mogrifier LSTM against its equations in NumPy. cases/language_model.py has one too."""

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same
from weights import randomized, sigmoid

from tfseq import ConfigError
from tfseq.layers import Rec
from tfseq.layers.noise import Noise


def numpy_mogrifier(inputs, lengths, w, rounds, keep):
    def matrix(k):
        if f"M_{k}" in w:
            return w[f"M_{k}"]
        return w[f"M_{k}_left"] @ w[f"M_{k}_right"]

    n = keep.shape[1]
    y = np.zeros((*inputs.shape[:2], n))
    for row, length in enumerate(lengths):
        h = np.zeros(n)
        c = np.zeros(n)
        for t in range(length):
            # As in the paper, the input has the odd numbers and the output the even ones.
            v = {-1: inputs[row, t], 0: h * keep[row]}
            for k in range(1, rounds + 1):
                v[k] = 2 * sigmoid(v[k - 1] @ matrix(k)) * v[k - 2]
            x = v[max(k for k in v if k % 2 == 1)]
            h = v[max(k for k in v if k % 2 == 0)]
            g, i, f, o = np.split(x @ w["W"] + h @ w["R"] + w["b"], 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            y[row, t] = h
    return y


@pytest.mark.parametrize("rounds, rank", [(1, None), (4, None), (5, 2)])
def test_outputs_and_gradients_follow_the_equations(rounds, rank):
    options = {"rounds": rounds, "rank": rank, "dropout": 0.25, "weight_dropout": 0.5}
    layer = Rec(4, "mogrifier", options)
    weights = randomized(layer, 3)
    noise = Noise(3, 4)
    keep = noise.mask(0.25, 3, [4]).numpy()
    [kept_entries] = layer.cell.weight_masks(noise)
    assert not keep.all() and set(kept_entries.numpy().ravel()) == {0, 2}
    rng = np.random.default_rng(1)
    lengths = [5, 0, 2]
    x = rng.normal(size=(3, 5, 3))
    error = rng.normal(size=(3, 5, 4))

    def expected(w):
        return numpy_mogrifier(x, lengths, w | {"R": w["R"] * kept_entries.numpy()}, rounds, keep)

    with tf.GradientTape() as tape:
        y = layer(x, mask=tf.sequence_mask(lengths), training=True, noise=noise)
        loss = tf.reduce_sum(y * error)
    np.testing.assert_allclose(y, expected(weights), atol=1e-5)
    for weight, gradient in zip(layer.weights, tape.gradient(loss, layer.weights), strict=True):
        direction = rng.normal(size=weight.shape)
        moved = weights | {weight.name: weights[weight.name] + 1e-7 * direction}
        slope = np.sum((expected(moved) - expected(weights)) * error) / 1e-7
        assert np.sum(gradient * direction) == pytest.approx(slope, abs=1e-4), weight.name

    without_dropout = numpy_mogrifier(x, lengths, weights, rounds, np.ones((3, 4)))
    np.testing.assert_allclose(layer(x, mask=tf.sequence_mask(lengths)), without_dropout, atol=1e-5)


def test_without_rounds_it_is_the_lstm():
    mogrifier = Rec(4, "mogrifier", {"rounds": 0})
    lstm = Rec(4, "lstm")
    assert_same(randomized(mogrifier, 3), randomized(lstm, 3))
    x = np.random.default_rng(0).normal(size=(2, 6, 3))
    np.testing.assert_allclose(mogrifier(x), lstm(x), atol=1e-6)
    with pytest.raises(ConfigError, match="rank: has no effect"):
        Rec(4, "mogrifier", {"rounds": 0, "rank": 2})


def test_it_shows_the_gate_of_each_round_and_those_of_the_lstm():
    layer = Rec(4, "mogrifier", {"rounds": 2})
    weights = randomized(layer, 3)
    x = np.random.default_rng(0).normal(size=(2, 3, 3))
    gates = {}
    y = layer(x, show_gate=gates.__setitem__).numpy()
    first = 2 * sigmoid(y[:, :-1] @ weights["M_1"])
    second = 2 * sigmoid((first * x[:, 1:]) @ weights["M_2"])
    np.testing.assert_allclose(gates["round_gate_1"][:, 1:], first, atol=1e-6)
    np.testing.assert_allclose(gates["round_gate_2"][:, 1:], second, atol=1e-6)
    np.testing.assert_allclose(gates["output_gate"] * np.tanh(gates["cell_state"]), y, atol=1e-6)


def test_whole_chunks_and_steps_agree():
    layer = Rec(4, "mogrifier", {"rank": 2})
    randomized(layer, 3)
    x = np.random.default_rng(0).normal(size=(2, 7, 3)).astype(np.float32)
    whole = layer(x)
    first, state = layer(x[:, :3], return_state=True)
    chunked = np.concatenate([first, layer(x[:, 3:], state=state)], 1)
    np.testing.assert_allclose(chunked, whole, atol=1e-6)
    state = layer.start_state(2)
    for t in range(7):
        y, state = layer.step(x[:, t], state, t)
        np.testing.assert_allclose(y, whole[:, t], atol=1e-6)


def test_it_computes_in_bfloat16():
    exact = Rec(4, "mogrifier", {"weight_dropout": 0.5})
    mixed = Rec(4, "mogrifier", {"weight_dropout": 0.5}, dtype="mixed_bfloat16")
    assert_same(randomized(exact, 3), randomized(mixed, 3))
    x = np.random.default_rng(0).normal(size=(2, 3, 3))
    y = mixed(x, training=True, noise=Noise(1, 2))
    assert y.dtype == tf.bfloat16
    expected = exact(x, training=True, noise=Noise(1, 2))
    np.testing.assert_allclose(tf.cast(y, tf.float32), expected, atol=0.03)


@pytest.mark.slow
def test_two_replicas_train_and_carry_state_as_one_does(lab):
    options = {"rounds": 2, "dropout": 0.2, "weight_dropout": 0.2}
    lab.extend_config(f'network["hidden"].update(unit="mogrifier", unit_opts={options})')
    lab.train()
    lab.train(model="two", replicas=2)
    for group in ("weights", "state"):
        assert_same(lab.checkpoint("two")[group], lab.checkpoint()[group], 1e-5)
    [dev] = lab.metrics("dev")
    assert lab.metrics("dev", "two")[0]["score"] == pytest.approx(dev["score"], rel=1e-5)


@pytest.mark.slow
def test_it_stays_finite_on_a_stream_of_a_million_steps():
    layer = Rec(4, "mogrifier", {"rank": 2})
    randomized(layer, 3)
    # XLA makes a tiny step many times faster.
    run = tf.function(lambda x, state: layer(x, state=state, return_state=True), jit_compile=True)
    rng = np.random.default_rng(0)
    state = layer.start_state(2)
    for _ in range(100):
        x = rng.normal(size=(2, 10_000, 3)).astype(np.float32)
        x[1] = 100  # A large, constant input saturates the gates.
        y, state = run(x, state)
        assert np.isfinite(state).all() and np.abs(y).max() <= 1
    assert np.std(y[0], axis=0).min() > 0.01  # It still follows its input.
