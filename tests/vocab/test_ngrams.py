"""Hashed n-grams against scikit-learn's, and the layer that sums their rows."""

import collections
import random

import numpy as np
import pytest
import tensorflow as tf
from sklearn.feature_extraction.text import TfidfVectorizer

from tfseq.formats.labelled import joined_pair
from tfseq.layers.bag import Bag
from tfseq.training.optimizers import RowAdagrad
from tfseq.vocab.ngram_hashes import counted_ngrams, sides
from tfseq.vocab.ngrams import NgramOptions, NgramVocabulary

RNG, WORDS = random.Random(0), "a né cat straße λόγος 猫 кот 🙂 12 ?".split()
TEXTS = [" ".join(RNG.choices(WORDS, k=RNG.randint(1, 6))) for _ in range(40)]


def learned(texts, pairs=False, **options):
    options, texts = NgramOptions(**options), sides(texts) if pairs else tf.constant(texts)
    bags = counted_ngrams(texts, options.words, options.characters)
    counts = collections.Counter(x for bag in bags for x in bag.hashes.numpy().tolist())
    return NgramVocabulary.build(options, pairs, len(texts), np.array([*counts.items()]).T, 10**6)


def matrix(vocabulary, texts):
    found = np.zeros((len(texts), len(vocabulary)))
    for row, ids, values in zip(found, *vocabulary.features(tf.constant(texts)), strict=True):
        np.add.at(row, ids.numpy(), values.numpy())
    return found


@pytest.mark.parametrize("kind", ["words", "characters"])
def test_similarities_equal_those_of_scikit_learn(kind):
    options = dict(token_pattern=r"\S+") if kind == "words" else dict(analyzer="char")
    peer = TfidfVectorizer(ngram_range=(2, 3), sublinear_tf=True, **options)
    marked = [f"\x02 {text.casefold()} \x03" for text in TEXTS]
    expected = peer.fit_transform(marked).toarray()
    found = matrix(learned(TEXTS, **{"words": [], "characters": [], kind: [2, 3]}), TEXTS)
    np.testing.assert_allclose(found @ found.T, expected @ expected.T, atol=1e-5)


def test_unknown_ngrams_take_their_share_of_the_norm():
    vocabulary = learned(TEXTS, words=[1], characters=[], weighting="equal")
    assert np.square(matrix(vocabulary, ["cat", "cat dog"])).sum(1) == pytest.approx([1, 3 / 4])


def test_case_spaces_and_neighbours_change_nothing():
    vocabulary = learned(TEXTS)
    expected = matrix(vocabulary, TEXTS)
    for change in (str.upper, str.title, lambda x: f" {x}\t".replace(" ", " \u00a0")):
        np.testing.assert_allclose(matrix(vocabulary, [*map(change, TEXTS)]), expected, atol=1e-6)
    np.testing.assert_allclose(matrix(vocabulary, ["", TEXTS[3]])[1], expected[3], atol=1e-6)


def test_a_pair_has_its_cosines_and_knows_its_sides():
    vocabulary = learned([*map(joined_pair, TEXTS, TEXTS[1:])], pairs=True)
    pairs = [("new words", "new words"), ("cat", "né"), ("né", "cat")]
    same, one, other = matrix(vocabulary, [joined_pair(*pair) for pair in pairs])
    assert same[-2:] == pytest.approx(3) and np.all(one[-2:] < 1)
    np.testing.assert_allclose(one[0:-2:3], other[1:-2:3], atol=1e-6)
    assert one[0:-2:3].any() and not np.any(one[0:-2:3] * one[1:-2:3])


def test_the_bag_and_its_optimizer_equal_their_equations():
    rng, layer = np.random.default_rng(0), Bag(3, 9, forward_weights_init="glorot_uniform")
    ids, mask = np.int32([[4, 1, 4], [2, 8, 7]]), np.array([[1, 1, 1], [1, 0, 0]], bool)
    values, slopes = rng.normal(size=(2, 3, 1)).astype("f"), rng.normal(size=(2, 3)).astype("f")
    with tf.GradientTape() as tape:
        found = layer(tf.constant(ids), tf.constant(values), mask=tf.constant(mask))
    dense = np.sum(np.eye(9)[ids] * values * mask[..., None], 1)
    expected, g = layer.W.numpy(), dense.T @ slopes
    np.testing.assert_allclose(found, dense @ expected, atol=1e-6)
    gradient = tape.gradient(found, layer.W, tf.constant(slopes))
    assert sorted(gradient.indices.numpy()) == [1, 2, 4]
    optimizer = RowAdagrad(0.5, 2.0)
    for step in (1, 2):
        optimizer.apply([gradient], [layer.W])
        expected = expected - 0.5 * g / np.sqrt(1 + step * np.mean(g**2, 1, keepdims=True) / 2)
    np.testing.assert_allclose(layer.W, expected, atol=1e-5)
