"""Both forms of CTC's prefix search, and the alignment of words, against all paths."""

import collections
import itertools

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import log_softmax, logsumexp

from tfseq.answers.word_times import attention_spans, ctc_spans, word_spans
from tfseq.lite import prefix_search
from tfseq.network.ctc_search import Fusion, ctc_search

BLANK = 2
WEIGHT, BONUS = 0.7, 0.4
# A trigram model. The index BLANK is the start as a context, and the end as a prediction.
TRIGRAMS = log_softmax(np.random.default_rng(1).normal(0, 2, (3, 3, 3)), axis=-1).astype("f")


class Trigrams:
    def start(self, rows):
        return tf.tile([TRIGRAMS[BLANK, BLANK]], [rows, 1]), tf.fill([rows], BLANK)

    def advance(self, state, ids, lengths):
        return tf.gather_nd(TRIGRAMS, tf.stack([state, ids], axis=1)), ids


class PlainTrigrams:
    def start(self):
        return TRIGRAMS[BLANK, BLANK], BLANK

    def advance(self, states, ids, lengths):
        return TRIGRAMS[states, ids], list(ids)


def paths_by_labels(log_probs):
    paths = collections.defaultdict(dict)
    for path in itertools.product(range(3), repeat=len(log_probs)):
        labels = tuple(x for x, _ in itertools.groupby(path) if x != BLANK)
        paths[labels][path] = log_probs[np.arange(len(path)), list(path)].sum()
    return paths


def prior_of(labels):
    ids = [BLANK, BLANK, *labels, BLANK]
    return WEIGHT * TRIGRAMS[ids[:-2], ids[1:-1], ids[2:]].sum() + BONUS * len(labels)


def searches(log_probs, steps, beam_size, fuses):
    """Returns each row's finite scores by their labels, from each of the two forms."""
    fusion = Fusion(Trigrams(), WEIGHT, BONUS) if fuses else None
    found = ctc_search(tf.constant(log_probs), tf.constant(steps), beam_size, fusion)
    in_ops = []
    for ids, lengths, scores in zip(
        *(np.array(x) for x in (*found[:2], found.scores)), strict=True
    ):
        rows = zip(ids, lengths, scores, strict=True)
        in_ops.append({tuple(x[:n]): score for x, n, score in rows if np.isfinite(score)})
    fusion = prefix_search.Fusion(PlainTrigrams(), WEIGHT, BONUS) if fuses else None
    rows = zip(log_probs, steps, strict=True)
    return in_ops, [dict(prefix_search.search(x[:n], beam_size, fusion)) for x, n in rows]


@pytest.mark.parametrize("fuses", [False, True])
def test_a_wide_beam_sums_all_paths(fuses):
    log_probs = log_softmax(np.random.default_rng(0).normal(size=(3, 5, 3)), axis=-1).astype("f")
    steps = [5, 2, 0]
    for beams in searches(log_probs, steps, 40, fuses):
        for beam, row, length in zip(beams, log_probs, steps, strict=True):
            expected = {}
            for labels, paths in paths_by_labels(row[:length]).items():
                expected[labels] = logsumexp(list(paths.values())) + fuses * prior_of(labels)
            assert beam == pytest.approx(expected, abs=1e-4)
            assert list(beam.values()) == sorted(beam.values(), reverse=True)


@pytest.mark.parametrize("fuses, beam_size", [(False, 1), (False, 3), (True, 3)])
def test_both_forms_keep_the_same_narrow_beam(fuses, beam_size):
    log_probs = log_softmax(np.random.default_rng(2).normal(0, 2, (4, 14, 3)), axis=-1).astype("f")
    for first, second in zip(*searches(log_probs, [14, 13, 9, 14], beam_size, fuses), strict=True):
        assert list(first) == list(second) and first == pytest.approx(second, abs=1e-4)


def test_symbols_get_the_steps_of_their_likeliest_path():
    log_probs = log_softmax(np.random.default_rng(3).normal(size=(6, 3)), axis=-1)
    for labels, paths in paths_by_labels(log_probs).items():
        starts, ends = ctc_spans(log_probs, np.array(labels, int))
        path = np.full(6, BLANK)
        for label, start, end in zip(labels, starts, ends, strict=True):
            path[start:end] = label
        assert tuple(path) == max(paths, key=paths.get)


def test_words_get_the_steps_that_their_pieces_attend_to():
    weights = np.eye(4)[:, [0, 0, 1, 2, 2, 2, 3]] + np.arange(7)
    words = word_spans([b" c", b"at", b" is"], attention_spans(weights))
    assert list(words) == [(b"cat", 0, 3), (b"is", 3, 6)]
