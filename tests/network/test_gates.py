"""The gates that cells and other layers show, against their equations in NumPy."""

import numpy as np
import pytest
import tensorflow as tf
from weights import sigmoid

from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Field
from tfseq.layers import Layer, register_layer
from tfseq.network.gates import gate_means
from tfseq.network.graph import check_network
from tfseq.network.model import Network

FIELDS = {"data": Field("float32", "data", (3,)), "classes": Field("int32", "data", classes=4)}
X = np.random.default_rng(0).normal(size=(2, 5, 3)).astype(np.float32)
LENGTHS = [5, 3]
BATCH = Batch({"data": tf.constant(X)}, {"data": tf.constant(LENGTHS)})


def build(hidden, kernel="plain"):
    layers = {"hidden": hidden, "output": {"class": "softmax", "from": "hidden", "loss": "ce"}}
    return Network(check_network(layers, FIELDS), FIELDS, kernel=kernel)


def rhn_gates(w, xs):
    s = np.zeros(4)
    for x in xs:
        gates = {}
        for depth, extra in enumerate([x @ w["W"] + w["b"], 0]):
            h, t = np.split(s @ w[f"R_{depth}"] + extra, 2)
            gates[f"transform_gate_{depth}"] = sigmoid(t)
            s = s + sigmoid(t) * (np.tanh(h) - s)
        yield gates


def lstm_gates(w, xs):
    h = c = np.zeros(4)
    for x in xs:
        g, *others = np.split(x @ w["W"] + w["b"] + h @ w["R"], 4)
        i, f, o = map(sigmoid, others)
        c = f * c + i * np.tanh(g)
        h = o * np.tanh(c)
        yield {"input_gate": i, "forget_gate": f, "output_gate": o, "cell_state": c}


def gru_gates(w, xs):
    h = np.zeros(4)
    for x in xs:
        x_ur, x_c = np.split(x @ w["W"] + w["b"], [8])
        u, r = np.split(sigmoid(x_ur + h @ w["R"]), 2)
        h = (1 - u) * h + u * np.tanh(x_c + (r * h) @ w["R_c"])
        yield {"update_gate": u, "reset_gate": r}


def cell_weights(network):
    parameters = network.parameters().items()
    return {name.rpartition("/")[2]: x.numpy() for name, x in parameters if "/cell/" in name}


@pytest.mark.parametrize(
    "options, equations",
    [
        ({"unit": "rhn", "unit_opts": {"depth": 2}}, rhn_gates),
        ({"unit": "lstm", "direction": -1}, lstm_gates),
        ({"unit": "gru"}, gru_gates),
    ],
)
def test_a_cell_shows_the_gates_of_its_equations(options, equations):
    network = build({"class": "rec", "n_out": 4, **options})
    gates = network.run(BATCH, {}, show_gates=True).whole.gates
    direction = options.get("direction", 1)
    for row, length in enumerate(LENGTHS):
        steps = list(equations(cell_weights(network), X[row, :length][::direction]))[::direction]
        assert list(gates) and set(gates) == {f"hidden/{name}" for name in steps[0]}
        for name in steps[0]:
            expected = [step[name] for step in steps]
            np.testing.assert_allclose(gates[f"hidden/{name}"][row, :length], expected, atol=1e-6)


@pytest.mark.parametrize("kernel", ["native", "portable"])
def test_the_means_leave_out_the_padding_with_any_kernel(kernel):
    network = build({"class": "rec", "n_out": 4, "unit": "rhn", "unit_opts": {"depth": 2}}, kernel)
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec([None, *x.shape[1:]], x.dtype), BATCH)
    means = traced(lambda batch: gate_means(network, batch, ["hidden"]), specs)
    found = means(BATCH)
    w = cell_weights(network)
    steps = [*rhn_gates(w, X[0]), *rhn_gates(w, X[1, :3])]
    for name in steps[0]:
        expected = np.mean([step[name] for step in steps])
        np.testing.assert_allclose(found[f"hidden/{name}"], expected, atol=1e-6)


@register_layer("gated_sum")
class GatedSum(Layer):
    def state_spec(self):
        return tf.TensorSpec([None, 3])

    def call(self, inputs, state, show_gate=None):
        gate = tf.sigmoid(inputs)
        if show_gate:
            show_gate("gate", gate)
        sums = state[:, None] + tf.cumsum(gate, axis=1)
        return sums, sums[:, -1]


def test_layers_on_a_cycle_show_their_gates():
    unit = {
        "nothing": {
            "class": "linear",
            "from": "prev:output",
            "n_out": 3,
            "forward_weights_init": 0,
        },
        "x": {"class": "combine", "kind": "add", "from": ["data", "nothing"]},
        "sum": {"class": "gated_sum", "from": "x"},
        "gru": {"class": "rnn_cell", "unit": "gru", "from": "x", "n_out": 4},
        "output": {"class": "linear", "from": ["gru", "sum"], "n_out": 2},
    }
    network = build({"class": "rec", "unit": unit})
    assert {"hidden/gru", "hidden/sum"} <= network.looped
    gates = network.run(BATCH, {}, show_gates=True).whole.gates
    expected = [step["reset_gate"] for step in gru_gates(cell_weights(network), X[0])]
    np.testing.assert_allclose(gates["hidden/gru/reset_gate"][0], expected, atol=1e-6)
    np.testing.assert_allclose(gates["hidden/sum/gate"][0], sigmoid(X[0]), atol=1e-6)
