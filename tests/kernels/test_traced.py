"""A step that runs as a program gives what TensorFlow's own loop and autodiff give."""

import logging

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.kernels.library import installed_library
from tfseq.kernels.native import NativeOps
from tfseq.kernels.ops import STOCK, Loop, noted, recurrent_ops_for, resolve_kernel
from tfseq.layers.cell import clip_error
from tfseq.layers.noise import Noise

FASTEST = resolve_kernel("auto", "float32")
STEPS, ROWS, WIDTH, KEYS = 4, 5, 19, 3
SHAPES = dict(
    x=(STEPS, ROWS, WIDTH),
    h=(ROWS, WIDTH),
    W=(WIDTH, WIDTH),
    wide=(2 * WIDTH, 3 * WIDTH),
    b=(WIDTH,),
    per_row=(ROWS, WIDTH),
    gain=(),
    keys=(ROWS, KEYS, WIDTH),
    values=(ROWS, KEYS, WIDTH),
    vector=(WIDTH, 1),
    tally=(2,),
)


class Weights:
    def __init__(self, tensors):
        vars(self).update(tensors)


def textbook_gru(t, h, x, w):
    gates = tf.concat([x, h], -1) @ w.wide
    update = tf.sigmoid(gates[:, :WIDTH] + w.b)
    reset = tf.sigmoid(gates[..., WIDTH : 2 * WIDTH])
    candidate = tf.tanh(tf.matmul(reset * h, w.W * w.gain, transpose_b=True) + gates[:, -WIDTH:])
    return (1 - update) * h + update * candidate


def normalized(t, h, x, w):
    a = tf.nn.bias_add(tf.einsum("bi,io->bo", h, w.W), w.b) + (x * w.per_row) @ w.W
    mean, variance = tf.nn.moments(a, [1], keepdims=True)
    length = tf.reduce_sum(h**2, -1) ** 0.5
    return (a - mean) * tf.math.rsqrt(variance + 1e-3) / (1 + length[:, None]) + tf.nn.softmax(a)


def activations(t, h, x, w):
    a = h @ w.W + x
    functions = [tf.nn.relu, tf.nn.relu6, tf.nn.elu, tf.nn.leaky_relu, tf.nn.softplus, tf.abs]
    functions += [tf.nn.softsign, tf.negative, lambda a: tf.clip_by_value(a, -0.5, w.b + 2)]
    functions += [tf.nn.silu, tf.nn.gelu, tf.math.erf, lambda a: tf.nn.gelu(a, approximate=True)]
    terms = [function(a * (1 + n)) for n, function in enumerate(functions)]
    terms += [tf.math.log(tf.exp(h) + 1), tf.math.reciprocal(2 + tf.square(a))]
    terms += [tf.where(((a < h) | (x <= 0)) & ~(h >= 0.5), a, x), tf.cast(a > 0, tf.float32) * h]
    return tf.tanh(tf.add_n(terms) / 20 + tf.stop_gradient(h))


def rearranged(t, h, x, w):
    first, second = tf.split(h, [4, WIDTH - 4], 1)
    ones = tf.ones([tf.shape(h)[0], 2])
    swapped = tf.concat([second, ones, h[:, 2:3], h[:, 3, None]], 1)
    through = tf.squeeze(tf.expand_dims(swapped, 0) @ w.W, 0)
    return tf.reshape(through + x * first[:, :1], [-1, WIDTH]) + tf.zeros_like(h)


def zoneout(t, h, x, w):
    mask = Noise(1, tf.constant(3, tf.int64)).at(t).mask(0.5, tf.shape(h)[0], [WIDTH])
    return tf.where(mask > 0, h, tf.tanh(h @ w.W + x * tf.cast(t, tf.float32)))


def clipped(t, h, x, w):
    return clip_error(tf.tanh(h @ w.W + x), 0.4, x[:, :1] > -100, w.tally)


def attending(t, h, x, w):
    mask = tf.sequence_mask([3, 1, 0, 2, 3])
    query = h @ w.W + x
    y, _ = STOCK.additive_attention(query[:, None], w.keys, w.values, w.vector, mask)
    return noted(y[:, 0], "attention", query, w.keys, w.values, w.vector, mask) + h / 2


def forgetful(t, h, x, w):
    return w.per_row @ w.W


CELLS = [textbook_gru, normalized, activations, rearranged, zoneout, clipped, attending, forgetful]


def unrolled(loop):
    state, outputs = loop.state, []
    for t in range(STEPS):
        state, y = loop.step(tf.constant(t), state, loop.inputs[t])
        outputs.append(y)
    return state, tf.stack(outputs)


def results(cell, scan, training=True):
    """Returns the last state, the outputs, and the gradient of every tensor."""
    rng = np.random.default_rng(0)
    tensors = {k: tf.constant(rng.normal(0, 0.4, s), tf.float32) for k, s in SHAPES.items()}
    factors = rng.normal(size=SHAPES["x"]).astype(np.float32)

    def step(t, h, x):
        after = cell(t, h, x, Weights(tensors))
        return after, after * h

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        mask = tf.ones([STEPS, ROWS], tf.bool)
        last, y = scan(Loop("layer", step, tensors["h"], tensors["x"], mask, training))
        loss = tf.reduce_sum(y * factors) + tf.reduce_sum(last**2)
    return {"last": last, "y": y} | tape.gradient(loss, tensors, unconnected_gradients="zero")


def check(cell, kernel, training=True):
    ops = recurrent_ops_for(kernel, "float32", units=32)
    actual = tf.function(lambda: results(cell, ops.scan, training), autograph=False)()
    for name, expected in results(cell, unrolled).items():
        np.testing.assert_allclose(actual[name], expected, rtol=1e-4, atol=2e-5, err_msg=name)


@pytest.mark.parametrize("cell", CELLS)
def test_a_program_has_the_values_and_gradients_of_its_step(cell):
    check(cell, FASTEST)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["uncompiled", "portable"])
@pytest.mark.parametrize("cell", CELLS)
def test_so_it_has_in_stock_ops_and_under_xla(cell, kernel):
    check(cell, kernel)


@pytest.mark.skipif(FASTEST != "native", reason="the kernel was not built")
def test_the_number_of_threads_changes_no_bit():
    x = tf.random.stateless_normal([3, 50, 150], [0, 0])
    matrix = tf.random.stateless_normal([150, 150], [0, 1]) / 12

    def run(threads):
        ops = NativeOps(installed_library(), threads)
        with tf.GradientTape() as tape:
            tape.watch([x, matrix])
            step = lambda t, h, x: [tf.tanh(h @ matrix + x)] * 2  # noqa: E731
            _, y = ops.scan(Loop("layer", step, x[0], x, x[:, :, 0], True))
        return y, *tape.gradient(y, [x, matrix])

    for one, several in zip(*tf.function(lambda: (run(1), run(3)), autograph=False)(), strict=True):
        np.testing.assert_array_equal(one, several)


def test_a_gradient_outside_training_repeats_the_forward_pass():
    check(textbook_gru, FASTEST, training=False)


@tf.custom_gradient
def straight_through(x):
    return tf.sign(x), lambda error: error


def printing(h):
    tf.print("step")
    return h


@pytest.mark.parametrize(
    "function, reason",
    [
        (lambda h: h - tf.reduce_mean(h, 0), "the op Mean across rows"),
        (lambda h: h + h[0], "a slice across rows"),
        (lambda h: h[:100], "a slice across rows"),
        (lambda h: h[::-1], "a slice with a stride"),
        (lambda h: h * tf.reduce_sum(h, 1), "a broadcast across rows"),
        (lambda h: tf.matmul(h, h, transpose_b=True) @ h, "a matrix that changes"),
        (lambda h: tf.reshape(tf.reshape(h, [-1]), [-1, ROWS]), "the op Reshape to the shape"),
        (lambda h: tf.cast(tf.cast(h, tf.float16), tf.float32), "the op Cast"),
        (lambda h: h * straight_through(tf.ones([ROWS])), "a custom gradient"),
        (straight_through, "a custom gradient"),
        (printing, "the op PrintV2"),
    ],
)
@pytest.mark.parametrize("rows", [ROWS, None])
def test_other_steps_are_left_to_tensorflow(function, reason, rows, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("tfseq"), "propagate", True)
    caplog.set_level(logging.INFO, "tfseq")
    ops = recurrent_ops_for("uncompiled", "float32", ROWS)

    def scan(x):
        return ops.scan(Loop("layer", lambda t, h, x: (function(h), x), x[0], x, x[:, :, 0], True))

    # With as many rows as columns, shapes alone tell nothing.
    assert traced(scan, tf.TensorSpec([STEPS, rows, ROWS]))(tf.zeros([STEPS, ROWS, ROWS])) is None
    assert f"layer runs in TensorFlow's slower loop, since it has {reason}" in caplog.text


def test_keras_layers_in_a_step_are_trained():
    dense, norm = keras.layers.Dense(WIDTH, "tanh"), keras.layers.LayerNormalization()
    norm(dense(tf.zeros([1, WIDTH])))
    x = tf.random.stateless_normal(SHAPES["x"], [0, 0])

    def gradients(scan):
        with tf.GradientTape() as tape:
            step = lambda t, h, x: [norm(dense(h + x))] * 2  # noqa: E731
            _, y = scan(Loop("layer", step, x[0], x, x[:, :, 0], True))
            loss = tf.reduce_sum(y * x)
        return tape.gradient(loss, [*dense.weights, *norm.weights])

    ops = recurrent_ops_for(FASTEST, "float32", WIDTH)
    actual = tf.function(lambda: gradients(ops.scan), autograph=False)()
    for gradient, expected in zip(actual, gradients(unrolled), strict=True):
        np.testing.assert_allclose(gradient, expected, rtol=1e-3, atol=1e-3)
