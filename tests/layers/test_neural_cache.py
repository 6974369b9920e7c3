"""The neural cache, against its equations in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from tfseq.core.errors import ConfigError
from tfseq.kernels.library import installed_library
from tfseq.layers import NeuralCache

NOT_BUILT = pytest.mark.skipif(not installed_library(), reason="the kernel was not built")
WINDOW = 4
STEPS = 11


def by_equations(weights, contexts, values):
    """Returns the outputs for one sequence."""
    queries = contexts @ weights["Q"]
    queries -= queries.mean(1, keepdims=True)
    queries /= np.sqrt(queries.var(1, keepdims=True) + 1e-6)
    queries = queries * weights["scale"] + weights["bias"]
    recalled = np.zeros_like(values)
    for t in range(1, len(values)):
        seen = np.arange(max(1, t - WINDOW + 1), t + 1)
        recalled[t] = softmax(queries[seen - 1] @ queries[t] / np.sqrt(6)) @ values[seen]
    return (contexts @ weights["G"] + weights["b"]) * recalled


@pytest.mark.parametrize("kernel", ["plain", pytest.param("native", marks=NOT_BUILT)])
@pytest.mark.parametrize("chunk", [1, 3, STEPS])
def test_in_any_chunks_it_recalls_only_from_its_own_sequence_and_window(kernel, chunk):
    rng = np.random.default_rng(0)
    layer = NeuralCache(WINDOW, key_dim=6, kernel=kernel)
    layer.build([(None, None, 5), (None, None, 3)])
    for weight in layer.weights:
        weight.assign(rng.normal(size=weight.shape))
    weights = {weight.name: weight.numpy().astype(float) for weight in layer.weights}
    contexts = rng.normal(size=(1, STEPS, 5)).astype("f")
    values = rng.normal(size=(1, STEPS, 3)).astype("f")
    positions = np.array([[*range(7), *range(4)]], "i")  # Two sequences, packed.
    sequences = [slice(0, 7), slice(7, None)]
    expected = [by_equations(weights, contexts[0, part], values[0, part]) for part in sequences]

    state = layer.start_state(1)
    outputs = []
    for start in range(0, STEPS, chunk):
        part = np.s_[:, start : start + chunk]
        y, state = layer([contexts[part], values[part]], state=state, positions=positions[part])
        state = {name: x[:, -layer.max_state_steps :] for name, x in state.items()}
        outputs.append(y[0])
    np.testing.assert_allclose(np.concatenate(outputs), np.concatenate(expected), atol=2e-5)


def test_untrained_it_recalls_what_followed_the_same_symbol():
    symbols = tf.one_hot([[0, 1, 2, 3, 4, 1]], 5)
    recalled = NeuralCache(8, key_dim=256)([symbols, symbols])
    assert recalled[0, -1, 2] > 0.99


def test_one_source_is_refused():
    with pytest.raises(ConfigError, match="needs two sources, got 1"):
        NeuralCache(8).build([(None, None, 3)])
