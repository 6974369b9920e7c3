"""The native routines against their twins in TensorFlow's ops, on seeded random cases."""

import numpy as np
import pytest
import tensorflow as tf

from tfseq.kernels.attention import Drop, View, attention
from tfseq.kernels.library import Library, installed_library
from tfseq.kernels.native import Native
from tfseq.layers import LayerNorm
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import activation_function

INSTALLED = installed_library()
pytestmark = pytest.mark.skipif(not INSTALLED, reason="the kernel was not built")


def with_gradients(function, backend, inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = function(backend)
        loss = tf.reduce_sum(y * np.random.default_rng(1).normal(size=y.shape))
    return [y, *tape.gradient(loss, inputs)]


def check(function, inputs, tolerance=2e-5):
    """Every instruction set gives the twin's results, and the same bits on more threads."""
    expected = with_gradients(function, None, inputs)
    for name in INSTALLED.supported:
        backends = (Native(Library(INSTALLED.path, name), threads) for threads in (1, 3))
        found = (with_gradients(function, backend, inputs) for backend in backends)
        for one, three, twin in zip(*found, expected, strict=True):
            np.testing.assert_array_equal(one, three)
            atol = tolerance * np.abs(twin).max(initial=1)
            np.testing.assert_allclose(one, twin, atol=atol, rtol=0)


def normal(rng, *shape):
    return tf.constant(rng.normal(size=shape), tf.float32)


@pytest.mark.parametrize("shape", [(3, 5, 7), (0, 4, 16), (2, 3), (9, 100, 130)])
def test_layer_norm(shape):
    rng, layer = np.random.default_rng(0), LayerNorm(1e-3)
    layer.build(shape)
    layer.set_weights([normal(rng, shape[-1]), normal(rng, shape[-1])])
    x = normal(rng, *shape) + 5

    def run(backend):
        layer._backend = backend
        return layer(x)

    check(run, [x, layer.scale.value, layer.bias.value])


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_gelu(name):
    x = tf.linspace(-12.0, 12.0, 100_003)
    check(lambda backend: activation_function(name, backend)(x), [x], 5e-6)


@pytest.mark.parametrize("shape", [(3, 5, 7), (0, 4), (4, 1), (30, 41, 101)])
def test_masks_have_tensorflows_bits(shape):
    def run(backend):
        noise = Noise(5, tf.constant(7, tf.int64), tf.constant(3), backend).fork("a").at(2)
        return tf.concat([noise.mask(0.3, rows, shape[1:]) for rows in (shape[0], None)], 0)

    check(run, [], 0)


@pytest.mark.parametrize("seed", range(12))
def test_attention(seed):
    rng = np.random.default_rng(seed)
    rows, heads, width, values = (int(rng.choice(x)) for x in ([1, 3], [1, 4], [3, 32], [5, 40]))
    steps = int(rng.choice([1, 7, 50, 127, 140]))
    size = steps + int(rng.choice([0, 1, 70]))
    qkv = [
        normal(rng, rows, n, heads, w) for n, w in ((steps, width), (size, width), (size, values))
    ]
    real = rng.random((rows, size)) < 0.7
    real[:, size // 2] = True
    back = np.minimum(rng.integers(size, size=(rows, steps)), np.arange(size - steps, size))
    view = [View(), View(tf.constant(real)), View(back=tf.constant(back, tf.int32))][seed % 3]
    drop = Drop(lambda shape, n: Noise(1, 2).at(n).mask(0.2, shape[0], shape[1:]), ())
    check(lambda backend: attention(backend, qkv, view, drop if seed % 2 else None, None), qkv)


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (19, 3), (300, 2051)])
def test_the_product_of_one_row(size, transpose):
    rng = np.random.default_rng(0)
    x, matrix, bias = normal(rng, 1, size[0]), normal(rng, *size), normal(rng, size[1])
    given = x, tf.transpose(matrix) if transpose else matrix, False, transpose, bias
    check(lambda backend: backend.matmul(*given) if backend else x @ matrix + bias, [])
