"""Converts a network for LiteRT, and compares answers."""

import contextlib
from unittest import mock

import numpy as np
import pytest

from tfseq.lite.graphs import open_graphs
from tfseq.serving.converter import convert
from tfseq.serving.padding import ENCODER

TOLERANCE = 1e-4


def randomize(network, spread=0.4):
    """Draws all weights, since those that start at zero would hide faults."""
    rng = np.random.default_rng(0)
    for weight in network.parameters().values():
        weight.assign(rng.normal(0, spread, weight.shape))


def converted(network, graph, folder, int8=False):
    """Returns the graph as the runtime runs it."""
    result = convert(network, {"graph": graph}, int8)
    path = folder / f"{int8}.tflite"
    path.write_bytes(result.content)
    return open_graphs(path, result.graphs, threads=1)["graph"]


@contextlib.contextmanager
def steps_of_encoder(model):
    """Yields a list that gets the pieces of each call to a light model's encoder."""
    encoder = model._predictor.graphs[ENCODER]
    run = type(encoder).__call__
    steps = []

    def counted(graph, **arrays):
        if graph is encoder:
            steps.append(arrays["data"].size)
        return run(graph, **arrays)

    with mock.patch.object(type(encoder), "__call__", counted):
        yield steps


def assert_alike(found, expected, place="the answer"):
    """Floats must be within the TOLERANCE, and all else equal, in nests of any depth."""
    if isinstance(expected, dict):
        assert found.keys() == expected.keys(), place
        for key in expected:
            assert_alike(found[key], expected[key], f"{place}[{key!r}]")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for number, item in enumerate(expected):
            assert_alike(found[number], item, f"{place}[{number}]")
    elif isinstance(expected, np.ndarray):
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype), place
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, TOLERANCE, TOLERANCE, err_msg=place)
        else:
            assert found.tolist() == expected.tolist(), place
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, TOLERANCE, TOLERANCE), place
    else:
        assert found == expected, place
