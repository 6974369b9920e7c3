"""Every way to draw gives the symbols that a full sort does."""

from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

import tfseq
from tfseq.kernels import chain
from tfseq.kernels.library import installed_library
from tfseq.kernels.native import NativeOps
from tfseq.kernels.ops import Draws, Step
from tfseq.network.sampling import Controls, drawer

needs_kernel = pytest.mark.skipif(not installed_library(), reason="the kernel was not built")


def by_sorting(logits, u, temperature, top_k, top_p):
    ids = np.argsort(-logits, kind="stable")[: (top_k or None) if temperature else 1]
    sums = np.cumsum(np.exp((np.float64(logits[ids]) - logits.max()) / (temperature or 1)))
    return ids[np.searchsorted(sums, u * sums[np.searchsorted(sums, top_p * sums[-1])], "right")]


def natively(logits, u, controls):
    size, rows = len(logits), np.ones(len(u), np.int32)
    steps = [Step(np.ones((size, 1), np.float32), None), Step(logits[None], None)]
    draws = Draws(rows, rows, u, controls.limit(size), controls.factor(), controls.top_p, [])
    return NativeOps(installed_library()).sample_chain(lambda: (steps, draws), size).numpy()


@pytest.mark.parametrize("size", [2, 50, 3000])
@pytest.mark.parametrize("spread", [0, 1e-3, 4])
def test_draws_equal_those_of_a_full_sort(size, spread):
    rng = np.random.default_rng(size)
    logits = np.float32(rng.normal(size=size).round(2) * spread)  # Some are equal.
    logits[1] = -np.inf
    u, choices = rng.random((40, 1), np.float32), ([0, 0.7, 1, 1], [0, 0, 7, 10**6], [0.61, 1])
    kinds = zip(choices, ("f4", "i4", "f4"), strict=True)
    controls = Controls(*(rng.choice(x, len(u)).astype(kind) for x, kind in kinds))
    expected = [by_sorting(logits, *row) for row in zip(u[:, 0], *controls, strict=True)]
    draw = tf.function(lambda x: drawer(size, controls)(x, np.float64(u)), autograph=False)
    assert draw(np.tile(logits, (len(u), 1))).numpy().tolist() == expected
    assert all(0 <= x < size for x in draw(np.full((len(u), size), np.nan, np.float32)))
    if installed_library():
        assert natively(logits, u, controls).tolist() == expected
        assert all(0 <= x < size for x in natively(logits * np.nan, u, controls))


@pytest.mark.slow
@needs_kernel
def test_the_native_loop_writes_what_the_graph_does(lab, monkeypatch):
    lab.extend_config("""
rec = {**network["hidden"], "n_out": 19, "forward_weights_init": "random_normal(0, 0.3)"}
options = {"deep_bias": True}, {}, {}, {"reset_after": True}
for n, unit in enumerate(["rhn", "BasicLSTM", "gru", "gru"]):
    source = f"r{n - 1}" if n else "embed"
    network[f"r{n}"] = {**rec, "unit": unit, "unit_opts": options[n], "from": source}
network["hidden"] = {"class": "linear", "from": "r3", "n_out": 6}
network["output"]["tie_to"] = "embed"
""")
    lab.train(num_steps=1)
    spy = mock.Mock(side_effect=chain.products_of)
    monkeypatch.setattr(chain, "products_of", spy)
    runs = (tfseq.load_run("run", overrides={"kernel": x}) for x in ("native", "portable"))
    native, portable = (run.sample("the ", length=30, temperature=0.1, top_k=5) for run in runs)
    assert native == portable and spy.call_count == 1
