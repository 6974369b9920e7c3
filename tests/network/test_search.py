"""Beam search against the scores that teacher forcing gives."""

import functools
import itertools

import numpy as np
import pytest
import tensorflow as tf
from tiny import EXAMPLES

from tfseq.core.structs import Batch, Field
from tfseq.network.decoder import Decoder
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.network.search import top_k

SPECS = {"data": Field("int32", "data", classes=5), "classes": Field("int32", "classes", classes=3)}
SOURCES = [[1, 2, 3, 4], [2], [4, 4, 1], [3, 1]]


@functools.cache
def tiny(normalization):
    """It has an embedding after the choice, a constant, links, states, and a cache that grows."""
    exec(EXAMPLES[: EXAMPLES.index("import dataclasses")], {"__name__": "examples"})
    unit = {
        "embed": {"class": "linear", "from": "output", "n_out": 4, "initial_output": 1},
        "cell": {
            "class": "rnn_cell",
            "from": ["prev:embed", "prev:context", "base:start"],
            "n_out": 4,
        },
        "context": {"class": "additive_attention", "from": "cell", "base": "base:encoder"},
        "mean": {"class": "add_mean", "from": "context", "of": "base:encoder"},
        "cache": {"class": "causal_attention", "from": "mean", "window": 2},
        "gates": {"class": "linear", "from": ["cache", "prev:output"], "n_out": 12},
        "gru": {"class": "gru_step", "from": "gates", "n_out": 4, "initial_state": "base:start"},
        "prob": {"class": "softmax", "from": "gru", "tie_to": "embed", "loss": "ce"},
        "output": {"class": "choice", "from": "prob", "length_normalization": normalization},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    layers = {
        "encoder": {"class": "rec", "unit": "gru", "n_out": 4, "direction": -1},
        "start": {"class": "get_last_hidden_state", "from": "encoder"},
        "output": {"class": "rec", "from": [], "unit": unit},
    }
    network, rng = Network(check_network(layers, SPECS), SPECS), np.random.default_rng(3)
    for weight in network.parameters().values():
        weight.assign(rng.normal(size=weight.shape) * 0.8)
    return network


def batch_of(**sequences):
    values = {
        key: tf.ragged.constant(rows, tf.int32).to_tensor() for key, rows in sequences.items()
    }
    lengths = {key: tf.constant(list(map(len, rows))) for key, rows in sequences.items()}
    return Batch(values, lengths)


def search(network, sources, limits, beam_size):
    decoder = Decoder(network.nodes)
    caller = network.run(batch_of(data=sources), {}, only=decoder.encoder)
    found = decoder.search(caller, tf.constant(limits), beam_size)
    return [
        [
            (ids[:length].tolist(), score)
            for ids, length, _, score in zip(*row, strict=True)
            if score > -np.inf
        ]
        for row in zip(*(x.numpy() for x in found), strict=True)
    ]


def forced(network, source, targets):
    """Returns the log-probabilities [N, T, V] along each of `targets`."""
    out = network.run(batch_of(data=[source] * len(targets), classes=targets), {}).whole
    return tf.nn.log_softmax(out.logits["output/prob"]).numpy()


@pytest.mark.parametrize("normalization", [False, True, 0.6])
def test_a_wide_beam_equals_exhaustive_search(normalization):
    network, limits = tiny(normalization), [4, 2, 3, 1]
    for source, limit, found in zip(
        SOURCES, limits, search(network, SOURCES, limits, 40), strict=True
    ):
        ended = [[*x, 0] for n in range(limit) for x in itertools.product([1, 2], repeat=n)]
        targets = ended + [list(x) for x in itertools.product([1, 2], repeat=limit)]
        scores = [
            log_p[range(len(target)), target].sum() / len(target) ** float(normalization)
            for target, log_p in zip(targets, forced(network, source, targets), strict=True)
        ]
        order = np.argsort(scores)[::-1]
        assert [ids for ids, _ in found] == [[i for i in targets[n] if i] for n in order]
        np.testing.assert_allclose([score for _, score in found], np.take(scores, order), atol=1e-5)


def test_a_beam_of_one_is_greedy():
    network, lengths = tiny(True), []
    for source, [(ids, _)] in zip(SOURCES, search(network, SOURCES, [7] * 4, 1), strict=True):
        path = (ids + [0])[:7]
        assert forced(network, source, [path])[0].argmax(1).tolist() == path
        lengths.append(len(ids))
    assert max(lengths) > 1


def test_a_result_does_not_depend_on_its_batch():
    network, limits = tiny(True), [9, 3, 0, 6]
    together = search(network, SOURCES, limits, 3)
    assert together[2] == [([], 0)]
    for source, limit, found in zip(SOURCES, limits, together, strict=True):
        [alone] = search(network, [source], [limit], 3)
        assert [ids for ids, _ in alone] == [ids for ids, _ in found]
        np.testing.assert_allclose(*([score for _, score in x] for x in (alone, found)), atol=1e-5)


@pytest.mark.parametrize("width, k", [(129, 1), (1000, 5), (4096, 12)])
def test_top_k_equals_a_stable_sort(width, k):
    x = np.random.default_rng(0).integers(300, size=(50, width)).astype(np.float32)
    values, places = top_k(tf.constant(x), k)
    np.testing.assert_array_equal(places, np.argsort(-x, 1, kind="stable")[:, :k])
    np.testing.assert_array_equal(values, np.sort(x, 1)[:, ::-1][:, :k])
