"""CTC against a sum over all alignments."""

import itertools

import numpy as np
import pytest
import tensorflow as tf

from tfseq import Field, Head
from tfseq.losses.ctc import Ctc

BLANK, FIELD = 2, Field("int32", "classes", classes=2)


def spelled(path):
    return tuple(label for label, _ in itertools.groupby(path) if label != BLANK)


def log_probabilities(logits):
    """Returns that of each label sequence, for [T, 3]."""
    log_p, paths = tf.nn.log_softmax(tf.cast(logits, tf.float64)), {}
    for path in itertools.product(range(3), repeat=len(logits)):
        paths.setdefault(spelled(path), []).append(path)
    hot = {k: np.eye(3)[np.array(x, int)] for k, x in paths.items()}
    return {k: tf.reduce_logsumexp(tf.reduce_sum(x * log_p, [1, 2])) for k, x in hot.items()}


def scored(loss, logits, steps, targets, training=True):
    padded = np.array([[*x, *[1] * (4 - len(x))] for x in targets], "i")
    head = Head(None, FIELD, logits, logits, mask=tf.sequence_mask(steps, logits.shape[1]))
    return loss(head, tf.constant(padded), tf.constant(list(map(len, targets))), training)


@pytest.mark.parametrize("spread", [1, 40])
def test_loss_and_gradient_equal_the_sum_over_alignments(spread):
    steps, targets = [5, 3, 4, 2, 0, 5], [(0, 1, 1), (0, 0), (), (1,), (), (1, 0, 1, 0)]
    logits = tf.constant(np.random.default_rng(0).normal(0, spread, (6, 5, 3)), tf.float32)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        found, sums = scored(Ctc(), logits, steps, targets)
        rows = ((logits[n, :size], targets[n]) for n, size in enumerate(steps) if size)
        expected = -sum(log_probabilities(x)[target] for x, target in rows)
    assert float(found) == pytest.approx(float(expected), rel=1e-5)
    np.testing.assert_allclose(*(tape.gradient(x, logits) for x in (found, expected)), atol=1e-4)
    assert Ctc().summarize(sums)["score"] == pytest.approx(float(expected) / 10, rel=1e-5)


def test_a_wide_beam_finds_the_likeliest_labels_and_a_beam_of_one_the_likeliest_path():
    logits = tf.constant(np.random.default_rng(1).normal(0, 0.7, (12, 4, 3)), tf.float32)
    steps = [4, 3, 4, 1] * 3
    rows = [x[:size] for x, size in zip(logits, steps, strict=True)]
    best = [max(found, key=found.get) for found in map(log_probabilities, rows)]
    greedy = [spelled(np.argmax(x, 1).tolist()) for x in rows]
    assert best != greedy
    for width, expected in ((100, best), (1, greedy)):
        found = Ctc(width).decode(Head(None, FIELD, logits, logits, mask=tf.sequence_mask(steps)))
        assert [tuple(x[:n].numpy()) for x, n in zip(*found.values(), strict=True)] == expected
        assert scored(Ctc(width), logits, steps, expected, False)[1]["errors"] == 0
    assert scored(Ctc(), logits, steps, greedy)[1]["errors"] == 0


def test_the_error_is_the_edit_distance_and_a_target_that_cannot_fit_has_no_loss():
    logits = tf.one_hot([[0, 2, 0, 1], [1, 1, 2, 2]], 3) * 9
    total, sums = scored(Ctc(1), logits, [4, 2], [(0, 0, 1), (0, 0)])
    assert (float(sums["errors"]), float(sums["count"])) == (2, 5)
    assert float(total) == pytest.approx(-float(log_probabilities(logits[0])[0, 0, 1]), abs=1e-5)
    assert Ctc().least_steps(np.array([[0, 0, 1, 1]]), np.array([3], "i")).tolist() == [4]
