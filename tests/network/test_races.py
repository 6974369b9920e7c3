"""Races draw from the distribution that the controls leave, and are deaf to rounding."""

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax

from tfseq.network import races
from tfseq.network.sampling import Controls


def drawn(logits, count, temperature=1.0, top_k=0, top_p=1.0):
    shape = (count, races.numbers_per_draw(len(logits)))
    uniform = np.random.default_rng(1).random(shape, np.float32)
    controls = Controls(*(tf.fill([count], x) for x in (temperature, top_k, top_p)))
    return races.draw(tf.tile([np.float32(logits)], [count, 1]), controls, uniform).numpy()


@pytest.mark.parametrize("size", [2, 27, 30])
@pytest.mark.parametrize(
    "temperature, top_k, top_p",
    [(1.0, 0, 1.0), (0.5, 0, 1.0), (2.0, 5, 1.0), (1.0, 0, 0.7), (2.0, 9, 0.6), (1.0, 99, 1e-6)],
)
def test_the_draws_follow_the_distribution(size, temperature, top_k, top_p):
    logits = np.random.default_rng(0).normal(size=size)
    ids = np.argsort(-logits)[: top_k or None]
    num_kept = np.searchsorted(np.cumsum(softmax(logits[ids] / temperature)), top_p) + 1
    expected = np.zeros(size)
    expected[ids[:num_kept]] = softmax(logits[ids[:num_kept]] / temperature)
    count = 20_000
    shares = np.bincount(drawn(logits, count, temperature, top_k, top_p), minlength=size) / count
    assert np.all(np.abs(shares - expected) <= 4 * np.sqrt(expected / count))


def test_rounding_does_not_move_a_draw_among_nearly_equal_symbols():
    rng = np.random.default_rng(0)
    logits = rng.normal(0, 0.01, 4000)
    rounded = logits + rng.normal(0, 1e-6, 4000)
    np.testing.assert_array_equal(drawn(logits, 1000), drawn(rounded, 1000))
    assert set(drawn(logits, 9, temperature=0.0)) == {logits.argmax()}
