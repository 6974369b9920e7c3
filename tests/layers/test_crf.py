"""The CRF against the enumeration of all paths."""

import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfseq.layers import CRF, WordEncoder


def make(labels, rng, scale=1.0):
    crf = CRF(labels)
    crf.build((None, None, 2))
    for weight in (crf.transitions, crf.first, crf.last):
        weight.assign(scale * rng.normal(size=weight.shape))
    return crf


def enumerated(crf, logits):
    """Returns all paths for [T, C], and their log-probabilities."""
    a, first, last = (w.numpy().astype(float) for w in (crf.transitions, crf.first, crf.last))
    paths = np.array(list(itertools.product(range(crf.n_out), repeat=len(logits))))
    scores = logits[np.arange(len(logits)), paths].sum(1, dtype=np.float64)
    scores += first[paths[:, 0]] + a[paths[:, :-1], paths[:, 1:]].sum(1) + last[paths[:, -1]]
    return paths, scores - np.logaddexp.reduce(scores)


@pytest.mark.parametrize("labels, scale", [(1, 1), (2, 1), (3, 1), (4, 40)])
def test_likelihood_best_path_and_marginals_equal_brute_force(labels, scale):
    rng = np.random.default_rng(labels)
    crf, logits = make(labels, rng, scale), np.float32(scale * rng.normal(size=(12, 5, labels)))
    mask, gold = rng.random((12, 5)) < 0.7, rng.integers(-1, labels, (12, 5))
    mask[0], mask[1], mask[2] = True, False, [False, False, True, False, False]
    padded = np.where(mask[..., None], logits, np.nan)
    likelihood, best = crf.log_likelihood(padded, gold, mask), crf.best_path(padded, mask).numpy()
    marginals = crf.marginals(padded, mask).numpy()
    assert not marginals[~mask].any() and not best[~mask].any() and likelihood[1] == 0
    for row in np.flatnonzero(mask.any(1)):
        real = mask[row]
        paths, log_p = enumerated(crf, logits[row, real])
        fits = np.all((paths == gold[row, real]) | (gold[row, real] < 0), 1)
        expected = np.logaddexp.reduce(log_p[fits])
        assert float(likelihood[row]) == pytest.approx(expected, rel=1e-6, abs=1e-6)
        assert best[row, real].tolist() == paths[log_p.argmax()].tolist()
        shares = np.einsum("p,ptc->tc", np.exp(log_p), np.eye(labels)[paths])
        np.testing.assert_allclose(marginals[row, real], shares, atol=1e-6)


def test_the_gradient_is_observed_minus_expected_counts():
    rng = np.random.default_rng(0)
    crf, logits = make(3, rng), tf.constant(rng.normal(size=(1, 5, 3)), tf.float32)
    gold, mask = np.array([[2, 0, 0, 1, 0]]), np.array([[True] * 4 + [False]])
    with tf.GradientTape() as tape:
        tape.watch(logits)
        likelihood = crf.log_likelihood(logits, gold, mask)
    d_logits, d_transitions = tape.gradient(likelihood, [logits, crf.transitions.value])
    paths, log_p = enumerated(crf, logits.numpy()[0, :4])
    weights, ones = np.all(paths == gold[0, :4], 1) - np.exp(log_p), np.eye(3)[paths]
    np.testing.assert_allclose(d_logits[0, :4], np.einsum("p,ptc->tc", weights, ones), atol=1e-6)
    pairs = np.einsum("p,pta,ptb->ab", weights, ones[:, :-1], ones[:, 1:])
    np.testing.assert_allclose(d_transitions, pairs, atol=1e-6)
    assert not d_logits[0, 4].numpy().any()


def test_the_methods_follow_a_keras_mask_and_refuse_misuse():
    crf, labels = CRF(3), [[1, 2, 7, 7]]
    with pytest.raises(ValueError, match="no weights yet"):
        crf.best_path(np.ones((1, 4, 3)))
    x = keras.layers.Embedding(9, 5, mask_zero=True)(np.array([[1, 2, 0, 0]]))
    logits = crf(x, logits=True)
    short = logits.numpy()[:, :2]
    assert crf.log_likelihood(logits, labels) == crf.log_likelihood(short, [[1, 2]])
    assert not crf.marginals(logits).numpy()[:, 2:].any()
    crf.b.assign([0, 9, 0])
    assert crf.best_path(crf(x, logits=True)).numpy().tolist() == [[1, 1, 0, 0]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="past n_out"):
        crf.log_likelihood(logits.numpy(), labels)


def test_marginals_stay_exact_in_a_long_sentence():
    crf = make(3, np.random.default_rng(0), scale=0)
    logits = np.float32(30 + np.random.default_rng(1).normal(size=(1, 5000, 3)))
    np.testing.assert_allclose(tf.function(crf.marginals)(logits), tf.nn.softmax(logits), atol=1e-6)


def test_the_word_encoder_equals_keras_on_each_word_alone():
    rng, layer = np.random.default_rng(0), WordEncoder(3, embedding=4)
    sizes = rng.integers(1, 12, (4, 9, 1))
    words = np.where(np.arange(11) < sizes, rng.integers(1, 4, (4, 9, 11)), 0)
    found = layer(words).numpy()
    order = np.arange(12).reshape(4, -1)[[1, 2, 0, 3]].ravel()  # Keras' order of gates.
    both = keras.layers.Bidirectional(keras.layers.LSTM(3))
    both.build((None, None, 4))
    cells = (layer.forward.cell, layer.backward.cell)
    both.set_weights([w.numpy()[..., order] for cell in cells for w in (cell.W, cell.R, cell.b)])
    flat = words.reshape(-1, 11)
    expected = both(layer.embed.W.numpy()[flat], mask=tf.constant(flat > 0))
    np.testing.assert_allclose(found.reshape(-1, 6), expected, atol=1e-6)
