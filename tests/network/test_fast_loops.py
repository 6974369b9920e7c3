"""A cell that the kernels do not know, and a cycle, train as they do in TensorFlow's own loop."""

import numpy as np
import pytest
import tensorflow as tf

from tfseq.core.structs import Batch, Field
from tfseq.kernels.library import installed_library
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training
from tfseq.network.graph import check_network
from tfseq.network.model import Network

pytestmark = pytest.mark.skipif(not installed_library(), reason="the kernel was not built")

SPECS = dict.fromkeys(["data", "classes"], Field("int32", "data", classes=7))
IDS = np.random.default_rng(0).integers(7, size=(3, 6)).astype(np.int32)
LENGTHS = [6, 0, 4]
RESET = np.isin(np.arange(6), [0, 2]) & [[True], [False], [True]]

CELL = {
    "unit": "mogrifier",
    "n_out": 5,
    "initial_state": "var",
    "unit_opts": {
        "rounds": 2,
        "dropout": 0.3,
        "weight_dropout": 0.3,
        "state_clipping_threshold": 0.05,
    },
}
DECODER = {
    "query": {"class": "linear", "from": "prev:output", "n_out": 4, "dropout": 0.3},
    "context": {"class": "additive_attention", "from": "query", "base": "base:embed"},
    "gates": {
        "class": "linear",
        "from": ["data:source", "context"],
        "n_out": 15,
        "dropout": 0.3,
        "dropout_axis": "*",
    },
    "output": {
        "class": "gru_step",
        "from": "gates",
        "n_out": 5,
        "state_dropout": 0.3,
        "gate_dropout": 0.3,
        "error_clipping_threshold": 0.05,
    },
}
DOT_ATTENTION = {**DECODER["context"], "class": "dot_attention", "energy_factor": 0.7}
WITH_DOT_ATTENTION = {**DECODER, "context": DOT_ATTENTION}
WITH_UNKNOWN_OP = {**DECODER, "query": {**DECODER["query"], "activation": "selu"}}


def trained(options, kernel):
    """Returns a pass' results and gradients, and the types of its graph's ops."""
    layers = {
        "embed": {"class": "linear", "n_out": 4, "forward_weights_init": "random_normal(0, 1)"},
        "rec": {"class": "rec", "from": "embed", **options},
        "output": {"class": "softmax", "from": "rec", "loss": "ce"},
    }
    network = Network(check_network(layers, SPECS), SPECS, kernel=kernel)

    @tf.function(input_signature=[tf.TensorSpec([None, None], tf.int32)], autograph=False)
    def run(ids):
        batch = Batch({"data": ids}, {"data": tf.constant(LENGTHS)}, {"data": tf.constant(RESET)})
        tallies = {node.name: tf.zeros([2]) for node in network.nodes}
        noise = Noise(1, tf.constant(2, tf.int64), 0, network.ops)
        with tf.GradientTape() as tape:
            tape.watch(tallies)
            forward = network.run(batch, {}, Training(noise, tallies))
            logits = tf.where(forward.masks["data"][..., None], forward.whole.logits["output"], 0.0)
            loss = tf.reduce_sum(tf.sin(logits + 1))
        weights = {name: weight.value for name, weight in network.parameters().items()}
        gradients = tape.gradient(loss, weights | tallies, unconnected_gradients="zero")
        results = {name: tf.convert_to_tensor(x) for name, x in gradients.items()}
        return (
            results | {f"state of {k}": x for k, x in forward.whole.state.items()} | {"y": logits}
        )

    op_types = {op.type for op in run.get_concrete_function().graph.get_operations()}
    return run(IDS), op_types


@pytest.mark.parametrize(
    "options, kernel, is_program",
    [
        (CELL, "native", True),
        ({"unit": DECODER}, "native", True),
        pytest.param({"unit": WITH_DOT_ATTENTION}, "native", True, marks=pytest.mark.slow),
        pytest.param({"unit": WITH_DOT_ATTENTION}, "uncompiled", False, marks=pytest.mark.slow),
        pytest.param({"unit": WITH_UNKNOWN_OP}, "native", False, marks=pytest.mark.slow),
        pytest.param({**CELL, "direction": -1}, "uncompiled", False, marks=pytest.mark.slow),
        pytest.param({**CELL, "n_out": 32}, "portable", False, marks=pytest.mark.slow),
        pytest.param({"unit": DECODER}, "portable", False, marks=pytest.mark.slow),
    ],
)
def test_every_kernel_trains_alike(options, kernel, is_program):
    actual, op_types = trained(options, kernel)
    expected, _ = trained(options, "plain")
    assert ("TfseqProgram" in op_types) == is_program
    num_clipped, num_seen = expected["rec/output" if "rec/output" in expected else "rec"]
    assert 0 < num_clipped < num_seen
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, rtol=1e-4, atol=1e-5, err_msg=name)
