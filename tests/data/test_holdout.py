"""Fingerprints, and the choice of a held-out share from them."""

import numpy as np
import pytest

from tfseq.core.errors import DataError
from tfseq.data.fingerprints import fingerprint_sentences, fingerprint_texts
from tfseq.data.holdout import Labels, choose_held_out, without_trained


def fingerprints(texts):
    return fingerprint_texts([text.encode() for text in texts]).fingerprints


def numbered(count):
    return fingerprints(f"text {number}" for number in range(count))


def reference(folded):
    """The module's formula, in Python's own integers."""

    def mix(x):
        x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        x = (x ^ x >> 27) * 0x94D049BB133111EB % 2**64
        return x ^ x >> 31

    terms = (mix(byte + 1) * pow(0x9E3779B97F4A7C15, n, 2**64) for n, byte in enumerate(folded))
    return mix(sum(terms) % 2**64)


def test_fingerprints_are_those_that_runs_have_stored():
    texts = ["Hello, w", "", "Ab " * 40_000, "Straße é"]
    folded = [b"hello,w", b"", b"ab" * 40_000, "strassee\u0301".encode()]
    assert fingerprints(texts).tolist() == [reference(text) for text in folded]


def test_case_normal_form_and_white_space_make_no_other_text():
    copies = ["Café İn 5", "CAFE\u0301 in5", " café\tin\u00a0５\n", "ca\u00adfé i n\u20035"]
    assert len(set(fingerprints(copies))) == 1
    assert len(set(fingerprints(["café in 5", "cafe in 5", "in café 5", "café in 5!"]))) == 4


def test_sentences_of_word_numbers_agree_with_their_texts():
    rng = np.random.default_rng(0)
    words = ["", "a", "Über", "猫", ",", "longer"]
    numbers = rng.integers(len(words), size=150_000)
    starts = np.sort([0, 0, 65_536, len(numbers), *rng.integers(60_000, size=50)])
    texts = [" ".join(words[n] for n in row) for row in np.split(numbers, starts[1:-1])]
    hashed = fingerprint_sentences([word.encode() for word in words[1:]], numbers, starts)
    np.testing.assert_array_equal(hashed.fingerprints, fingerprints(texts))


def test_copies_stay_together_in_any_order():
    inputs = np.repeat(numbered(100), 3)
    held = choose_held_out(inputs, 0.1, 0, "data")
    assert held.sum() == 30 and not set(inputs[held]) & set(inputs[~held])
    order = np.random.default_rng(0).permutation(300)
    np.testing.assert_array_equal(choose_held_out(inputs[order], 0.1, 0, "data"), held[order])
    assert (choose_held_out(inputs, 0.1, 1, "data") != held).any()


def test_examples_keep_their_side_when_the_data_grows():
    before = choose_held_out(numbered(5000), 0.1, 0, "data")
    after = choose_held_out(numbered(10_000), 0.1, 0, "data")[:5000]
    assert before.sum() == 500 and np.sum(before != after) < 50


@pytest.mark.parametrize("seed", range(20))
def test_no_label_leaves_training_and_no_input_fills_dev(seed):
    inputs = np.concatenate([numbered(40), np.repeat(fingerprints(["ok"]), 60)])
    labels = np.concatenate([np.arange(10), np.full(90, 10)])
    held = choose_held_out(inputs, 0.2, seed, "data", Labels(np.arange(100), labels))
    assert held.sum() == 20 and not held[:10].any() and not held[40:].any()


@pytest.mark.parametrize("share", [0.001, 0.999])
def test_neither_side_is_empty(share):
    assert choose_held_out(numbered(2), share, 0, "data").sum() == 1
    with pytest.raises(DataError, match="copies of one input.*dev data of its own.*train.held_out"):
        choose_held_out(fingerprints(["a", "A"]), share, 0, "data")


def test_what_was_trained_on_is_not_held_out():
    inputs, held = numbered(4), np.array([True, True, False, False])
    assert without_trained(held, inputs, np.sort(inputs[1:]), "data").tolist() == [1, 0, 0, 0]
    with pytest.raises(DataError, match="trained on.*dev data of its own.*train.held_out"):
        without_trained(held, inputs, np.sort(inputs[:2]), "data")
