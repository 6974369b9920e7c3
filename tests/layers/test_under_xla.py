"""Attention and positions in plain Keras under XLA, which Keras turns on by itself on a GPU."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from tfseq.kernels.attention import BLOCK
from tfseq.kernels.ops import STOCK, View
from tfseq.layers import LearnedPositions, PositionalEncoding, SelfAttention, Transformer

STEPS = BLOCK + 72
slow = pytest.mark.slow


def random(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype("float32")


def compiled(function, *specs):
    return tf.function(function, input_signature=specs, jit_compile=True, autograph=False)


@pytest.mark.parametrize("causal", [False, True])
def test_long_attention_equals_its_definition(causal):
    q, k, v = (random(2, STEPS, 2, 3, seed=n) for n in range(3))
    back = np.tile(np.arange(STEPS, dtype="int32"), (2, 1))
    view = View(back=tf.constant(back)) if causal else View()
    spec = tf.TensorSpec([None, None, 2, 3])
    attend = compiled(lambda *qkv: STOCK.attention(*qkv, view), spec, spec, spec)

    energies = np.einsum("bthk,bshk->bhts", q, k) / np.sqrt(3)
    if causal:
        energies = np.where(np.tri(STEPS), energies, -np.inf)
    expected = np.einsum("bhts,bshv->bthv", softmax(energies, -1), v)
    np.testing.assert_allclose(attend(q, k, v), expected, atol=1e-5)


LAYERS = {
    "causal": lambda: SelfAttention(2, 4, 4, attention_left_only=True),
    "both ways": lambda: SelfAttention(2, 4, 4),
    "spans": lambda: SelfAttention(2, 4, 4, span=BLOCK + 2),
    "rotary": lambda: Transformer(1, 2, attention_left_only=True, window=150, rotary=True),
    "sinusoids": lambda: keras.Sequential([keras.layers.Dense(4), PositionalEncoding(True)]),
    "table": lambda: LearnedPositions(STEPS),
}


@pytest.mark.parametrize(
    "name", ["causal", *(pytest.param(x, marks=slow) for x in LAYERS if x != "causal")]
)
def test_keras_makes_the_same_update_with_and_without_xla(name):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((None, 4)), LAYERS[name]()])
    start = model.get_weights()
    updated = []
    for jit_compile in (False, True):
        model.set_weights(start)
        model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=jit_compile)
        assert model.jit_compile == jit_compile
        model.train_on_batch(random(2, STEPS, 4), random(2, STEPS, 4, seed=1))
        updated.append(model.get_weights())
    assert not np.array_equal(start[0], updated[0][0])
    for plain, with_xla in zip(*updated, strict=True):
        np.testing.assert_allclose(with_xla, plain, atol=1e-5)


@slow
def test_long_attention_trains_with_dropout_under_xla():
    keras.utils.set_random_seed(0)
    layer = Transformer(1, 2, attention_dropout=0.5, block_dropout=0.1)
    model = keras.Sequential([keras.Input((None, 4)), layer])
    model.compile(keras.optimizers.Adam(0.05), "mse", jit_compile=True)
    x = random(2, STEPS, 4)
    losses = model.fit(x, np.ones_like(x), epochs=15, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2


def test_keras_refuses_to_train_past_the_table_of_positions():
    model = keras.Sequential([keras.Input((None, 4)), LearnedPositions(8)])
    model.compile("sgd", "mse", jit_compile=True)
    with pytest.raises(ValueError, match="more steps than max_length, 8"):
        model.train_on_batch(random(2, 16, 4), random(2, 16, 4))


@pytest.mark.parametrize("max_length", [1, 8])
@pytest.mark.parametrize("jit_compile", [False, True])
def test_a_length_that_is_unknown_when_tracing_is_checked_too(jit_compile, max_length):
    layer = LearnedPositions(max_length)
    layer.build((None, None, 4))
    spec = tf.TensorSpec([None, None, 4])
    placed = tf.function(layer, input_signature=[spec], jit_compile=jit_compile, autograph=False)
    x = random(2, max_length, 4)
    np.testing.assert_allclose(placed(x), x + layer.W.numpy(), atol=1e-6)
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_length"):
        placed(random(2, max_length + 1, 4))


def test_a_position_past_the_table_takes_no_other_row():
    layer = LearnedPositions(8)
    x = np.zeros((1, 2, 4), "float32")
    positions = tf.constant([[7, 8]])
    with pytest.raises(tf.errors.InvalidArgumentError, match="max_length"):
        layer(x, positions=positions)
    placed = compiled(lambda t: layer(x, positions=t), tf.TensorSpec([1, 2], tf.int32))(positions)
    np.testing.assert_array_equal(placed[0, 0], layer.W.numpy()[7])
    assert np.isnan(placed[0, 1]).all()
