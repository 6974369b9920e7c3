"""The linear recurrences and the other layers of their blocks, against their equations in NumPy."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from scipy.special import expit, log_expit
from weights import randomized

from tfseq.kernels.library import installed_library
from tfseq.layers import GatedFeedForward, GatedLinearAttention, MinGRU, RMSNorm, ShortConv

WIDTH = 5
NOT_BUILT = pytest.mark.skipif(not installed_library(), reason="the kernel was not built")
KERNELS = ["plain", pytest.param("native", marks=NOT_BUILT)]
LAYERS = {
    "min_gru": lambda **options: MinGRU(4, **options),
    "attention": lambda **options: GatedLinearAttention(2, 6, 8, decay_temperature=2, **options),
    "conv": lambda **options: ShortConv(4, **options),
}


def min_gru_step(weights, x, state):
    gate, candidate = np.split(x @ weights["W"] + weights["b"], 2)
    state = (1 - expit(gate)) * state + expit(gate) * candidate
    return state, state


def attention_step(weights, x, state):
    outputs = []
    states = []
    for head, matrix in zip(np.split(x @ weights["W"] + weights["b"], 2), state, strict=True):
        q, k, a, v, r = np.split(head, [3, 6, 9, 13])
        matrix = np.diag(np.exp(log_expit(a) / 2)) @ matrix + np.outer(k, v)
        o = q @ matrix / np.sqrt(3)
        outputs.append(o / np.sqrt(np.mean(o**2) + 1e-5) * r * expit(r))
        states.append(matrix)
    return np.concatenate(outputs) @ weights["W_out"], np.stack(states)


def conv_step(weights, x, state):
    window = np.vstack([state, x])
    return np.sum(weights["w"].reshape(4, WIDTH) * window, 0), window[1:]


STEPS = {"min_gru": min_gru_step, "attention": attention_step, "conv": conv_step}


def by_equations(name, layer, x, state, mask, reset):
    """Returns the outputs of the real steps, flat, and the last states, in float64."""
    weights = {weight.name: weight.numpy().astype(float) for weight in layer.weights}
    outputs = []
    states = state.astype(float)
    for row, t in zip(*np.nonzero(mask), strict=True):
        if reset[row, t]:
            states[row] = 0
        y, states[row] = STEPS[name](weights, x[row, t], states[row])
        outputs.append(np.array(y))
    return np.array(outputs), states


def random_case(layer, steps):
    """Returns x with NaN as padding, a state, a mask, and resets, of which row 0 has none."""
    rng = np.random.default_rng(steps)
    mask = np.arange(steps) < [[steps], [steps], [steps // 2], [2], [0]]
    reset = rng.random(mask.shape) < 0.2
    reset[0] = False
    x = np.where(mask[:, :, None], rng.normal(size=(5, steps, WIDTH)), np.nan)
    state = rng.normal(size=(5, *layer.state_spec().shape[1:]))
    return x.astype("f"), state.astype("f"), mask, reset


def for_any_shape(layer):
    marks = tf.TensorSpec([None, None], tf.bool)
    specs = [tf.TensorSpec([None, None, WIDTH]), layer.state_spec(), marks, marks]

    def run(x, state, mask, reset):
        return layer(x, state=state, mask=mask, reset=reset)

    return tf.function(run, input_signature=specs, autograph=False)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name", LAYERS)
def test_whole_in_chunks_and_by_steps_a_layer_follows_its_equations(name, kernel):
    layer = LAYERS[name](kernel=kernel)
    randomized(layer, WIDTH)
    x, start, mask, reset = random_case(layer, 70)
    expected, expected_state = by_equations(name, layer, x, start, mask, reset)
    traced = for_any_shape(layer)
    # Only an eager call knows that it has a single step.
    for run, cuts in ((traced, []), (traced, [0, 1, 3, 19, 36]), (layer, [1, 2, 3, 68, 69])):
        state = start
        outputs = []
        for steps in np.split(np.arange(70), cuts):
            y, state = run(x[:, steps], state=state, mask=mask[:, steps], reset=reset[:, steps])
            outputs.append(y)
        np.testing.assert_allclose(np.concatenate(outputs, 1)[mask], expected, atol=1e-4)
        np.testing.assert_allclose(state, expected_state, atol=1e-5)
    y, state = traced(x[:0], start[:0], mask[:0], reset[:0])
    assert y.shape[:2] == (0, 70)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("name, gates", [("min_gru", [0, 1, 2]), ("attention", [6, 7, 8, 23])])
@pytest.mark.parametrize("factor", [300, 1e30])
def test_gates_may_have_any_value(name, gates, factor, kernel):
    layer = LAYERS[name](kernel=kernel)
    matrix = randomized(layer, WIDTH)["W"].copy()
    matrix[:, gates] *= factor
    layer.W.assign(matrix)
    x, start, mask, reset = random_case(layer, 40)
    x = np.nan_to_num(x)
    with tf.GradientTape() as tape:
        y, state = layer(x, state=start, mask=mask, reset=reset)
    expected, expected_state = by_equations(name, layer, x, start, mask, reset)
    np.testing.assert_allclose(y[mask], expected, atol=3e-4)
    np.testing.assert_allclose(state, expected_state, atol=1e-4)
    assert np.isfinite(tape.gradient(y, layer.W)).all()


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("bias", [0, 50, -50])  # Attention keeps all at 50, and minGRU at -50.
def test_a_stream_of_a_million_steps_stays_finite(bias, kernel):
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    layers = [ShortConv(kernel=kernel), MinGRU(WIDTH, kernel=kernel)]
    layers.append(GatedLinearAttention(1, 2, 2, kernel=kernel))
    for layer in layers:
        randomized(layer, WIDTH)
    for layer in layers[1:]:
        layer.b.assign(layer.b + bias)
    functions = [for_any_shape(layer) for layer in layers]
    states = [layer.start_state(1) for layer in layers]
    mask = np.ones((1, 50_000), bool)
    for _ in range(20):
        x = rng.normal(size=(*mask.shape, WIDTH)).astype("f")
        for n, function in enumerate(functions):
            x, states[n] = function(x, states[n], mask, ~mask)
            assert np.isfinite(x).all()
            assert np.isfinite(states[n]).all()


@pytest.mark.parametrize("kernel", KERNELS)
def test_the_norm_and_the_feed_forward_layer_follow_their_equations(kernel):
    x = np.random.default_rng(0).normal(1, size=(2, 3, WIDTH)).astype("f")
    norm = RMSNorm(0.1, kernel=kernel)
    scale = randomized(norm, WIDTH)["scale"]
    expected = x / np.sqrt(np.mean(x**2, -1, keepdims=True) + 0.1) * scale
    np.testing.assert_allclose(norm(x), expected, atol=1e-5)

    feed = GatedFeedForward(3, 7, kernel=kernel)
    weights = randomized(feed, WIDTH)
    gate, value = np.split(x @ weights["W"], 2, -1)
    np.testing.assert_allclose(feed(x), gate * expit(gate) * value @ weights["W_out"], atol=1e-5)


def test_the_recurrences_show_their_gates():
    x = np.random.default_rng(0).normal(size=(2, 6, WIDTH)).astype("f")
    shown = {}
    projected = {}
    for name in ("min_gru", "attention"):
        layer = LAYERS[name]()
        weights = randomized(layer, WIDTH)
        projected[name] = x @ weights["W"] + weights["b"]
        layer(x, show_gate=lambda gate, values: shown.update({gate: values}))
    np.testing.assert_allclose(shown["update_gate"], expit(projected["min_gru"][..., :4]), 1e-5)
    a = projected["attention"][..., [6, 7, 8, 23, 24, 25]]
    np.testing.assert_allclose(shown["forget_gate"], np.sqrt(expit(a)), 1e-5)


def test_an_untrained_convolution_returns_its_input():
    x = np.random.default_rng(0).normal(size=(2, 6, WIDTH)).astype("f")
    np.testing.assert_array_equal(ShortConv()(x), x)


@pytest.mark.parametrize("name", LAYERS)
def test_mixed_precision_keeps_the_state_in_float32(name):
    layer = LAYERS[name](dtype="mixed_bfloat16")
    randomized(layer, WIDTH)
    x, start, mask, reset = random_case(layer, 20)
    y, state = layer(x, state=start, mask=mask, reset=reset)
    assert (y.dtype, state.dtype) == (tf.bfloat16, tf.float32)
    np.testing.assert_allclose(state, by_equations(name, layer, x, start, mask, reset)[1], atol=0.2)
    if name != "conv":  # Its state is inputs, which have no more bits.
        np.testing.assert_array_equal(state[-1], start[-1])  # This row has no real step.


@pytest.mark.parametrize("name", LAYERS)
def test_mixed_precision_works_within_another_layer(name):
    model = keras.Sequential([LAYERS[name](dtype="mixed_bfloat16")])
    model.dtype_policy = "mixed_bfloat16"
    assert model(np.ones((1, 3, WIDTH), "f")).dtype == tf.bfloat16


@pytest.mark.slow
def test_the_layers_train_in_plain_keras_with_and_without_xla_and_are_saved(tmp_path):
    keras.utils.set_random_seed(0)
    layers = [make() for make in LAYERS.values()]
    inputs = keras.Input((None, WIDTH))
    model = keras.Sequential([inputs, *layers, RMSNorm(), GatedFeedForward(WIDTH, 7)])
    x, target = np.random.default_rng(0).normal(size=(2, 3, 40, WIDTH)).astype("f")
    start = model.get_weights()
    updated = []
    for jit_compile in (False, True):
        model.set_weights(start)
        model.compile(keras.optimizers.SGD(0.1), "mse", jit_compile=jit_compile)
        model.train_on_batch(x, target)
        updated.append(model.get_weights())
    for before, plain, with_xla in zip(start, *updated, strict=True):
        assert not np.array_equal(before, plain)
        np.testing.assert_allclose(with_xla, plain, atol=1e-4)
    model.save(tmp_path / "model.keras")
    np.testing.assert_array_equal(keras.saving.load_model(tmp_path / "model.keras")(x), model(x))
