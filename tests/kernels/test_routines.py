"""The native routines against their twins in TensorFlow's ops, on seeded random cases."""

import dataclasses
import functools

import numpy as np
import pytest
import tensorflow as tf

from tfseq.kernels.library import installed_library
from tfseq.kernels.native import NativeOps
from tfseq.kernels.ops import STOCK, AdamGradient, AdamNumbers, AdamState, Marks, SparseMatrix, View
from tfseq.layers import AdditiveAttention, LayerNorm, Rec, SequenceConvPool
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import activation_function
from tfseq.layers.rotary import Rotary
from tfseq.training.adam import Adam, LazyAdam

INSTALLED = installed_library()
pytestmark = pytest.mark.skipif(not INSTALLED, reason="the kernel was not built")


def with_gradients(function, ops, inputs):
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        y = function(ops)
        loss = tf.reduce_sum(y * np.random.default_rng(1).normal(size=y.shape))
    return [y, *tape.gradient(loss, inputs)]


def check(function, inputs, tolerance=2e-5):
    """Every instruction set gives the twin's results, and the same bits on more threads."""
    expected = with_gradients(function, STOCK, inputs)
    for name in INSTALLED.supported:
        library = dataclasses.replace(INSTALLED, instruction_set=name)
        variants = (NativeOps(library, threads) for threads in (1, 3))
        found = (with_gradients(function, ops, inputs) for ops in variants)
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

    def run(ops):
        layer.ops = ops
        return layer(x)

    check(run, [x, layer.scale.value, layer.bias.value])


@pytest.mark.parametrize("shape", [(3, 5, 6), (0, 4, 16), (2, 2), (9, 100, 134)])
def test_rms_norm_and_swiglu(shape):
    rng = np.random.default_rng(0)
    x = 4 * normal(rng, *shape)
    scale = normal(rng, shape[-1])
    check(lambda ops: ops.rms_norm(x, scale, 0.1), [x, scale])
    check(lambda ops: ops.swiglu(x), [x])


@pytest.mark.parametrize("rows, steps, taps, width", [(2, 1, 4, 3), (9, 200, 2, 70), (3, 7, 9, 16)])
def test_the_short_convolution(rows, steps, taps, width):
    rng = np.random.default_rng(0)
    x = normal(rng, rows, taps - 1 + steps, width)
    filters = normal(rng, taps, width)
    back = tf.constant(rng.integers(taps + 2, size=(rows, steps)), tf.int32)
    check(lambda ops: ops.short_convolution(x, filters, back), [x, filters])


def check_scan(scan, x, state):
    """Both results have an error. Row 0 has no padding and no reset, and row 1 no real step."""
    rng = np.random.default_rng(0)
    real = rng.random(x.shape[:2]) < 0.8
    reset = real & (rng.random(x.shape[:2]) < 0.1)
    real[0] = True
    real[1] = False
    reset[:2] = False
    marks = Marks(tf.constant(real), tf.constant(reset))

    def run(ops):
        return tf.concat([tf.reshape(result, [-1]) for result in scan(ops, x, state, marks)], 0)

    check(run, [x, state], 5e-5)


@pytest.mark.parametrize("rows, steps, width", [(5, 1, 3), (9, 200, 37), (3, 16, 16)])
def test_min_gru(rows, steps, width):
    rng = np.random.default_rng(0)
    x = 3 * normal(rng, rows, steps, 2 * width)
    check_scan(lambda ops, *arguments: ops.min_gru(*arguments), x, normal(rng, rows, width))


@pytest.mark.parametrize(
    "size, temperature", [((5, 1, 2, 3, 5), 1), ((5, 130, 2, 19, 37), 16), ((3, 33, 3, 32, 16), 2)]
)
def test_linear_attention(size, temperature):
    rows, steps, heads, key_dim, value_dim = size
    rng = np.random.default_rng(0)
    x = 3 * normal(rng, rows, steps, heads, 3 * key_dim + 2 * value_dim)
    state = normal(rng, rows, heads, key_dim, value_dim)
    check_scan(lambda ops, *arguments: ops.linear_attention(*arguments, temperature), x, state)


@pytest.mark.parametrize("shape", [(2, 3, 1, 2), (0, 4, 2, 32), (9, 70, 3, 38)])
def test_rotary_positions(shape):
    rng = np.random.default_rng(0)
    x = normal(rng, *shape)
    turns = Rotary(True, shape[3]).sinusoids(rng.integers(9999, size=shape[:2]), tf.float32)
    check(lambda ops: ops.rotate(x, *turns), [x])


@pytest.mark.parametrize("name", ["gelu", "gelu_tanh"])
def test_gelu(name):
    x = tf.linspace(-12.0, 12.0, 100_003)
    check(lambda ops: activation_function(name, ops)(x), [x], 5e-6)


@pytest.mark.parametrize("shape", [(3, 5, 7), (0, 4), (4, 1), (30, 41, 101)])
def test_masks_have_tensorflows_bits(shape):
    def run(ops):
        noise = Noise(5, tf.constant(7, tf.int64), tf.constant(3), ops).fork("a").at(2)
        return tf.concat([noise.mask(0.3, rows, shape[1:]) for rows in (shape[0], None)], 0)

    check(run, [], 0)


@pytest.mark.parametrize("seed", range(12))
def test_attention(seed):
    rng = np.random.default_rng(seed)
    rows, heads, width, values = (int(rng.choice(x)) for x in ([1, 3], [1, 4], [3, 32], [5, 40]))
    steps = int(rng.choice([1, 7, 50, 127, 140]))
    size = steps + int(rng.choice([0, 1, 70]))
    qkv = [
        normal(rng, rows, steps, heads * int(rng.choice([1, 3])), width),
        normal(rng, rows, size, heads, width),
        normal(rng, rows, size, heads, values),
    ]
    real = rng.random((rows, size)) < 0.7
    real[:, size // 2] = True
    back = np.minimum(rng.integers(size, size=(rows, steps)), np.arange(size - steps, size))
    view = [View(), View(tf.constant(real)), View(back=tf.constant(back, tf.int32))][seed % 3]
    drop = Noise(1, 2, first_row=3).drop(0.2)
    check(lambda ops: ops.attention(*qkv, view, drop if seed % 2 else None), qkv)


@pytest.mark.parametrize("steps", [5, 128, 300])
@pytest.mark.parametrize("kind", ["runs", "long runs", "window", "causal", "all"])
def test_self_attention_drops_the_same_weights_in_every_view(steps, kind):
    rng = np.random.default_rng(steps)
    heads = normal(rng, 2, steps, 3, 2 * 6 + 5)
    bias = normal(rng, 2, 3, 2 * 9 + 1)
    positions = tf.constant(np.tile(np.arange(steps), (2, 1)), tf.int32)
    turns = Rotary(True, 6).sinusoids(positions, tf.float32) if kind == "window" else None
    real = tf.sequence_mask([steps, steps - 3])
    view = {
        "runs": View(real, positions % 7, 6 - positions % 7, 7, bias),
        "long runs": View(real, positions % 140, 139 - positions % 140, 140, bias),
        "window": View(back=tf.minimum(positions, 19), window=20, bias=bias),
        "causal": View(back=positions, bias=bias),
        "all": View(real, bias=bias),
    }[kind]
    drop = Noise(1, 2, first_row=1).drop(0.2)
    is_real = tf.cast(real, tf.float32)[:, :, None, None]
    check(
        lambda ops: is_real * ops.self_attention(heads, [6, 6, 5], turns, view, drop), [heads, bias]
    )


@pytest.mark.parametrize("shape", [(3, 5, 7), (0, 4), (30, 41, 101)])
def test_dropout_with_a_residual(shape):
    rng = np.random.default_rng(0)
    x = normal(rng, *shape)
    residual = normal(rng, *shape)
    drop = Noise(5, 7, first_row=3).drop(0.3)
    check(lambda ops: ops.dropout(x, drop), [x], 1e-6)
    check(lambda ops: ops.dropout(x, drop, residual), [x, residual], 1e-6)


@pytest.mark.parametrize("seed", range(24))
def test_products_skip_the_rows_that_are_not_needed(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.choice([0, 1, 1, 2, 3]))
    steps, depth, columns = (int(rng.choice([1, 2, 15, 33, 100, 310])) for _ in range(3))
    transpose = bool(seed % 2)
    x = normal(rng, rows, steps, depth)
    matrix = normal(rng, columns, depth) if transpose else normal(rng, depth, columns)
    bias = normal(rng, columns)
    needed = rng.random((rows, steps)) < rng.choice([0.02, 0.7, 1])

    def run(ops):
        if ops is STOCK:
            return tf.where(needed[..., None], ops.affine(x, matrix, bias, transpose), 0.0)
        spoilt = tf.where(needed[..., None], x, np.nan)
        return ops.affine(spoilt, matrix, bias, transpose, needed)

    check(run, [x, matrix, bias])


@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("size", [(1, 1), (19, 3), (300, 2051)])
def test_the_product_of_one_row(size, transpose):
    rng = np.random.default_rng(0)
    x = normal(rng, 1, size[0])
    matrix = normal(rng, *(size[::-1] if transpose else size))
    check(lambda ops: ops.affine(x, matrix, None, transpose), [x, matrix])


@pytest.mark.parametrize("size", [(3, 1, 5, 7, 3), (9, 6, 40, 130, 33), (2, 2, 1, 16, 16)])
def test_additive_attention(size):
    (rows, steps, keys, width, values), rng = size, np.random.default_rng(0)
    shapes = (steps, width), (keys, values), (keys, width)
    inputs, real = [normal(rng, rows, *shape) for shape in shapes], rng.random((rows, keys)) < 0.7
    real[0], layer = False, AdditiveAttention()
    layer.build([x.shape for x in inputs])

    def run(ops):
        layer.ops = ops
        return layer(inputs, mask=[None, tf.constant(real), tf.constant(real)])

    check(run, [*inputs, layer.v.value])


@pytest.mark.parametrize("span, first", [(1, 0), (3, -1), (4, -2), (2, 3)])
def test_the_maximum_of_a_convolution(span, first):
    rng, layer = np.random.default_rng(0), SequenceConvPool(37, span, first)
    x = tf.gather(normal(rng, 2, 19), rng.integers(2, size=(70, 9)))  # Equal windows tie.
    mask = tf.sequence_mask(np.arange(70) % 10, 9)
    layer.build(x.shape)

    def run(ops):
        layer.ops = ops
        return layer(x, mask=mask, training=True)

    check(run, [x, layer.W.value, layer.bias.value])


@pytest.mark.parametrize("classes, count", [(1, 1), (5, 5), (4002, 5), (100, 37)])
def test_the_likeliest_classes(classes, count):
    logits = tf.round(4 * normal(np.random.default_rng(0), 30, classes)) / 4  # With ties.

    def run(ops):
        ranking = ops.beam_ranking(classes, classes)
        best = ranking.best or tf.math.top_k
        found = best(ranking.scores(logits), count)
        return tf.stack([found[0], tf.cast(found[1], tf.float32)])

    check(run, [], 2e-7 if classes > 100 else 1e-6)


@pytest.mark.parametrize("cls, ids", [(Adam, None), (LazyAdam, None), (LazyAdam, [5, 0, 299])])
def test_adam_in_one_pass(cls, ids):
    def run(ops):
        rng, optimizer = np.random.default_rng(0), cls(0.01, weight_decay=0.5, epsilon=1e-3)
        weight = tf.Variable(normal(rng, 300, 301))
        optimizer.build([weight])
        total = tf.zeros_like(start := weight if ids is None else tf.gather(weight, ids))
        for _ in range(3):
            g, before = normal(rng, *start.shape), tf.gather(weight, ids or range(300))
            if ops is not None:
                gradient = AdamGradient(g, ids, 0.3)
                [total] = optimizer.fused_step(ops, weight, gradient, 0.01, [total], [2.0])
            else:
                optimizer.apply([tf.IndexedSlices(0.3 * g, ids) if ids else 0.3 * g], [weight])
                total -= 2 * (tf.gather(weight, ids or range(300)) - before)
        return tf.concat([weight, total, *optimizer.variables[2:]], 0)

    check(run, [], 1e-6)
    by_keras = run(None)
    np.testing.assert_allclose(run(STOCK), by_keras, atol=1e-6 * np.abs(by_keras).max(), rtol=0)


@pytest.mark.parametrize("shape, ids", [((300, 37), None), ((300, 37), [5, 0, 299]), ((9,), None)])
def test_row_adagrad(shape, ids):
    def run(ops):
        rng = np.random.default_rng(0)
        weight = tf.Variable(normal(rng, *shape))
        sums = tf.Variable(tf.zeros([shape[0], 1][: len(shape)]))
        for _ in range(3):
            g = normal(rng, len(ids) if ids else shape[0], *shape[1:])
            ops.row_adagrad_step(weight, sums, g, ids, 0.1, 2.0)
        return tf.concat([weight, sums], -1)

    check(run, [], 1e-6)


@pytest.mark.parametrize("entries, width", [(1, 1), (500, 77), (90, 600)])
def test_the_sparse_product(entries, width):
    rng = np.random.default_rng(0)
    x = normal(rng, 30, width)
    values = normal(rng, entries)
    matrix = SparseMatrix(values, rng.integers(7, size=entries), rng.integers(30, size=entries), 7)
    check(lambda ops: ops.sparse_product(matrix, x), [x, values])


@pytest.mark.parametrize("transpose", [False, True])
def test_a_kept_matrix_follows_every_way_to_change_a_weight(transpose):
    rng = np.random.default_rng(0)
    ops = NativeOps(INSTALLED)
    x = normal(rng, 5, 300)
    weight, m, v = (tf.Variable(tf.abs(normal(rng, 300, 300))) for _ in range(3))
    product = tf.function(lambda: ops.affine(x, weight.read_value(), None, transpose))
    gradient = AdamGradient(normal(rng, 300, 300), None, None)
    numbers = AdamNumbers(0.1, 0, 0.0, 0.9, 0.99, 1e-3)
    changes = [
        lambda: weight.assign(normal(rng, 300, 300)),
        lambda: weight.assign_add(normal(rng, 300, 300)),
        lambda: ops.adam_step(gradient, numbers, AdamState(weight, m, v, []), []),
        lambda: weight.scatter_add(tf.IndexedSlices(normal(rng, 1, 300), [7])),
        lambda: weight.scatter_add(tf.IndexedSlices(normal(rng, 1, 300), [8])),
    ]
    for change in changes:
        change()
        first, *later = (product().numpy() for _ in range(3))
        np.testing.assert_allclose(first, tf.matmul(x, weight, transpose_b=transpose), atol=1e-3)
        assert all(np.array_equal(first, y) for y in later)


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("resets", [0, 1, 9])
def test_an_exported_lstm_equals_its_loop(direction, resets):
    rng, found = np.random.default_rng(0), []
    x, state, start = normal(rng, 6, 9, 5), normal(rng, 6, 8), normal(rng, 6, 8)
    mask, reset = rng.random((6, 9)) < 0.7, (rng.random((6, 9)) < 0.5) & (np.arange(9) < resets)
    mask[0] = False
    weights = [normal(rng, 5, 16), normal(rng, 16), normal(rng, 4, 16)]
    for kernel in ("plain", "export"):
        layer = Rec(4, "BasicLSTM", direction=direction, kernel=kernel)
        layer.build(x.shape)
        layer.set_weights(weights)
        given = dict(state=state, mask=tf.constant(mask), reset=tf.constant(reset), start=start)
        function = tf.function(functools.partial(layer, return_state=True, **given))
        found.append(function(x))
    assert "BlockLSTM" in str(function.get_concrete_function(x).graph.as_graph_def())
    for plain, exported in zip(*found, strict=True):
        np.testing.assert_allclose(exported, plain, atol=1e-5)
