"""Attention, positions and Transformer blocks against Keras and their equations."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from weights import randomized

from tfseq.kernels.ops import STOCK
from tfseq.layers import (
    CrossAttention,
    LearnedPositions,
    PositionalEncoding,
    SelfAttention,
    Softmax,
    Transformer,
)
from tfseq.layers.noise import Noise
from tfseq.layers.rotary import Rotary

RNG = np.random.default_rng(0)


def keras_twin(matrices, biases, shapes):
    """Takes q, k and v as [F, H, N] and [H, N]. Its output projection only joins the heads."""
    (_, heads, key), value = matrices[0].shape, matrices[2].shape[-1]
    twin = keras.layers.MultiHeadAttention(heads, key, value, output_shape=heads * value)
    twin.build(*shapes)
    joining = np.eye(heads * value).reshape(heads, value, -1), np.zeros(heads * value)
    twin.set_weights([*(x for pair in zip(matrices, biases, strict=True) for x in pair), *joining])
    return twin


def twin_of(layer, shape):
    sizes = np.cumsum([layer.total_key_dim // layer.num_heads] * 2)
    matrix, bias = (x.reshape(*x.shape[:-1], layer.num_heads, -1) for x in layer.get_weights())
    return keras_twin(np.split(matrix, sizes, -1), np.split(bias, sizes, -1), [shape] * 2)


@pytest.mark.parametrize("steps", [5, 300])  # The second goes in blocks.
@pytest.mark.parametrize("causal, window", [(False, None), (True, None), (True, 3)])
def test_self_attention_and_its_gradient_equal_keras(steps, causal, window):
    layer = SelfAttention(2, 6, 4, causal, window, with_bias=True)
    randomized(layer, 5)
    x = tf.constant(RNG.normal(size=(2, steps, 5)), tf.float32)
    real, distance = np.arange(steps) < [[steps], [3]], np.arange(steps)[:, None] - np.arange(steps)
    seen = real[:, None] & ((distance >= 0) & (distance < (window or steps)) | (not causal))
    twin, weights = twin_of(layer, x.shape), RNG.normal(size=(2, steps, 4)) * real[..., None]

    def results(function):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = function(x) * weights
        return y, tape.gradient(y, x)

    spec = [tf.TensorSpec([None, None, 5])]
    found = results(tf.function(lambda x: layer(x, mask=real), input_signature=spec))
    for own, expected in zip(
        found, results(lambda x: twin(x, x, attention_mask=seen)), strict=True
    ):
        np.testing.assert_allclose(own, expected, atol=1e-4)


def test_cross_attention_equals_keras_and_ignores_padding():
    layer = CrossAttention(2, 6, 4, with_bias=True)
    x, base = RNG.normal(size=(3, 4, 5)).astype("f"), RNG.normal(size=(3, 6, 7)).astype("f")
    layer.build(x.shape, base.shape)
    layer.set_weights([RNG.normal(size=w.shape) / 2 for w in layer.weights])
    q, b_q, kv, b_kv = (w.reshape(*w.shape[:-1], 2, -1) for w in layer.get_weights())
    # Keras 3.6 needs queries that are as wide as the base, so it gets two more features of zero.
    wide, q = np.pad(x, [(0, 0), (0, 0), (0, 2)]), np.pad(q, [(0, 2), (0, 0), (0, 0)])
    parts = [q, *np.split(kv, [3], -1)], [b_q, *np.split(b_kv, [3], -1)]
    real = np.arange(6) < [[6], [2], [0]]
    twin = keras_twin(*parts, [wide.shape, base.shape])
    expected = twin(wide, base, attention_mask=real[:, None])
    found = layer(x, base=np.where(real[..., None], base, np.nan), base_mask=real)
    np.testing.assert_allclose(found[:2], expected[:2], atol=1e-5)
    assert not np.any(found[2])


@pytest.mark.parametrize("epsilon, padding", [(1e-6, np.nan), (0.0, np.nan), (0.0, 0.0)])
def test_blocks_ignore_padding_that_is_not_finite(epsilon, padding):
    x, real = RNG.normal(size=(2, 5, 4)), np.arange(5) < [[5], [2]]
    layer = Transformer(2, 2, epsilon=epsilon)
    found = layer(np.where(real[..., None], x, padding), mask=real)
    np.testing.assert_allclose(found[1, :2], layer(x[1:, :2])[0], atol=1e-5, equal_nan=False)


def test_attention_dropout_is_the_same_in_the_backward_pass_of_blocks():
    layer = SelfAttention(1, 2, 2, attention_dropout=0.5)
    randomized(layer, 2)
    x, noise = (
        tf.constant(RNG.normal(size=(1, 200, 2)), tf.float32),
        Noise(1, tf.constant(0, "int64")),
    )
    with tf.GradientTape() as tape:
        y = tf.function(lambda: layer(x, training=True, noise=noise))()
    gradient, matrix = tape.gradient(y, layer.weights[0]), layer.get_weights()[0]
    # The output is linear in the values' columns, so their gradient must give it back.
    assert np.sum(gradient[:, 4:] * matrix[:, 4:]) == pytest.approx(np.sum(y), rel=1e-3)
    assert not np.allclose(y, layer(x), atol=1e-3)


@pytest.mark.parametrize("norm", ["before", "after"])
def test_a_block_follows_its_equations(norm):
    layer, x = Transformer(1, 2, 5, norm=norm), RNG.normal(size=(2, 4, 6)).astype("f")
    randomized(layer, 6)
    attention, feed = layer.attention[0], layer.feed[0]

    def normal(x, own):
        centred = x - x.mean(-1, keepdims=True)
        return (
            centred / np.sqrt(x.var(-1, keepdims=True) + 1e-6) * own.scale.numpy()
            + own.bias.numpy()
        )

    def affine(x, own):
        return x @ own.W.numpy() + own.b.numpy()

    twin, y = twin_of(attention.inner, x.shape), x
    for part, inner in (
        (attention, lambda x: twin(x, x).numpy()),
        (feed, lambda x: np.maximum(affine(x, feed.inner), 0)),
    ):
        if norm == "before":
            y = y + affine(inner(normal(y, part.norm)), part.out)
        else:
            y = normal(y + affine(inner(y), part.out), part.norm)
    y = normal(y, layer.last_norm) if norm == "before" else y
    np.testing.assert_allclose(layer(x), y, atol=1e-4)


def test_positions_follow_their_equations():
    x, t = RNG.normal(size=(1, 4, 7)).astype("f"), np.arange(4)[:, None]
    angles = t * np.exp(-np.log(1e4) / 2 * np.arange(3))
    signal = np.hstack([np.sin(angles), np.cos(angles), 0 * t])
    np.testing.assert_allclose(PositionalEncoding(True)(x), x + signal, atol=1e-6)
    table = randomized(learned := LearnedPositions(9), 7)["W"]
    np.testing.assert_allclose(learned(x, positions=t.T + 5), x + table[5:], atol=1e-6)

    pair = tf.constant(RNG.normal(size=(1, 2, 1, 4)), tf.float32)
    as_complex = pair[0, :, 0, :2].numpy() + 1j * pair[0, :, 0, 2:].numpy()
    expected = np.sum(as_complex[0].conj() * as_complex[1] * np.exp(3j * np.array([1, 0.01]))).real
    for first in (0, 2_000_000_000):  # Far into a stream, too.
        sines, cosines = Rotary(True, 4).sinusoids(tf.constant([[first, first + 3]]), tf.float32)
        queries = keys = STOCK.rotate(pair, sines, cosines)
        q = queries[0, 0, 0].numpy()
        k = keys[0, 1, 0].numpy()
        assert q @ k == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_a_transformer_trains_and_saves_in_plain_keras(tmp_path):
    ids = keras.Input((None,), dtype="int32")
    x = LearnedPositions(12)(
        PositionalEncoding(True)(keras.layers.Embedding(6, 8, mask_zero=True)(ids))
    )
    model = keras.Model(ids, Softmax(6)(Transformer(1, 2, block_dropout=0.1)(x)))
    model.compile("adam", "sparse_categorical_crossentropy")
    data = RNG.integers(1, 6, (8, 7))
    model.fit(data, data, verbose=0)
    np.testing.assert_allclose(model(np.pad(data, [(0, 0), (0, 4)]))[:, :7], model(data), atol=1e-5)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "model.keras")(data), model(data)
    )


@pytest.mark.parametrize("steps", [9, 150])
def test_a_rows_dropout_does_not_depend_on_the_windows_of_other_rows(steps):
    rng = np.random.default_rng(0)
    layer = SelfAttention(2, 4, 4, span=steps, attention_dropout=0.5)
    x = rng.normal(size=(2, steps, 3)).astype(np.float32)
    offsets = np.int32([np.arange(steps) % 4, np.arange(steps)])
    both = layer(x, offsets=offsets, training=True, noise=Noise(1, 2))
    for row in range(2):
        rows = slice(row, row + 1)
        alone = layer(x[rows], offsets=offsets[rows], training=True, noise=Noise(1, 2, row))
        np.testing.assert_allclose(alone, both[rows], atol=1e-6)
        assert not np.allclose(alone, layer(x[rows], offsets=offsets[rows]), atol=1e-2)
