"""The converter, its rules for single ops, and the search of CTC, each against TensorFlow."""

import numpy as np
import pytest
import tensorflow as tf
from light import assert_alike, converted, randomize
from suites import slow_except

import tfseq
from tfseq.core.errors import ConfigError
from tfseq.core.registry import own_classes
from tfseq.core.structs import Field
from tfseq.kernels.ops import LiteOps
from tfseq.layers.pointwise import FUNCTIONS
from tfseq.lite.ctc import best_labels
from tfseq.lite.groups import in_groups
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.serving.graphs import Graph, network_graph

FIELDS = {"data": Field("int32", "data", classes=50), "classes": Field("int32", "data", classes=40)}
EMBED = {"class": "linear", "n_out": 32}
HIDDEN_LAYERS = {
    "attention": {"class": "transformer", "num_layers": 2, "num_heads": 2, "rotary": True},
    "lstm": {"class": "rec", "unit": "lstm", "n_out": 37, "direction": -1},
    "conv": {"class": "conv", "filter_size": 3, "n_out": 37, "activation": "gelu"},
    "min_gru": {"class": "min_gru", "n_out": 37},
    "linear_attention": {
        "class": "gated_linear_attention",
        "num_heads": 2,
        "total_key_dim": 32,
        "n_out": 32,
    },
}


def network_with(hidden, output="softmax"):
    entries = {
        "embed": EMBED,
        "hidden": {**hidden, "from": "embed"},
        "output": {"class": output, "from": "hidden", "loss": "ce"},
    }
    return Network(check_network(entries, FIELDS), FIELDS, kernel="export")


def on_both(function, folder, **arrays):
    """Returns a function's results on LiteRT and in TensorFlow. The first two axes are free."""
    specs = {}
    for name, x in arrays.items():
        specs[name] = tf.TensorSpec([None, None, *x.shape[2:]], x.dtype)
    graph = Graph(lambda inputs: function(**inputs), specs)
    lite = converted(network_with({"class": "copy"}), graph, folder)
    expected = function(**{name: tf.constant(x) for name, x in arrays.items()})
    return lite(**arrays), {name: x.numpy() for name, x in expected.items()}


def test_every_activation_converts_without_overflow(tmp_path):
    def activations(x):
        arguments = {"log": tf.abs(x), "sqrt": tf.abs(x), "exp": tf.minimum(x, 5)}
        return {name: f(arguments.get(name, x)) for name, f in FUNCTIONS.items()}

    x = np.random.default_rng(0).normal(0, 3, (2, 5, 4)).astype(np.float32)
    x[0, 0] = [-200, 200, -30, 30]
    assert_alike(*on_both(activations, tmp_path, x=x))


def test_the_rules_for_single_ops_keep_their_results(tmp_path):
    def function(x, rows, values):
        return {
            "new axis": x[:, None],
            "after an ellipsis": x[..., None, :, None],
            "with a step": x[None, ::-1, None, 1:, 0],
            "with an index": x[1, None, ..., None, 2:],
            "roll": tf.roll(x, tf.shape(x)[0], 1),
            "roll back": tf.roll(x, -1, -1),
            "left": tf.searchsorted(rows, values),
            "right": tf.searchsorted(rows, values, side="right"),
            "erf": tf.math.erf(x),
            "erfc": tf.math.erfc(3 * x),
        }

    rng = np.random.default_rng(0)
    x = rng.normal(size=(3, 7, 4)).astype(np.float32)
    rows = np.sort(rng.integers(9, size=(3, 16), dtype=np.int32))
    values = rng.integers(-1, 10, size=(3, 40), dtype=np.int32)
    assert_alike(*on_both(function, tmp_path, x=x, rows=rows, values=values))


def test_sinusoids_keep_their_angle_at_any_position(tmp_path):
    frequencies = 10000.0 ** (-np.arange(8) / 8)
    positions = np.array([[0, 1, 255, 256, 70_000, 2**31 - 1]], np.int32)

    def function(positions):
        return {"sines": LiteOps().sinusoids(positions, frequencies, tf.float32)[0]}

    specs = {"positions": tf.TensorSpec([None, None], tf.int32)}
    graph = Graph(lambda inputs: function(**inputs), specs)
    lite = converted(network_with({"class": "copy"}), graph, tmp_path, int8=True)
    expected = np.sin(positions[..., None] * frequencies)
    np.testing.assert_allclose(lite(positions=positions)["sines"], expected, atol=1e-5)


def test_an_int8_table_keeps_its_small_rows(tmp_path):
    """The converter would give all rows, and their scales too, one scale."""
    fields = FIELDS | {"data": Field("int32", "data", classes=2000)}
    entries = {"embed": EMBED, "output": {"class": "softmax", "from": "embed", "loss": "ce"}}
    network = Network(check_network(entries, fields), fields, kernel="export")
    table = np.random.default_rng(0).normal(size=(2000, 32)) * np.logspace(-3, 1, 2000)[:, None]
    network.layers["embed"].W.assign(table)
    graph = network_graph(network, lambda forward: {"rows": forward.whole.values["embed"]})
    lite = converted(network, graph, tmp_path, int8=True)
    [rows] = lite(data=np.arange(2000)[None], data_length=np.array([2000]))["rows"]
    assert np.all(np.abs(rows - table).max(1) < np.abs(table).max(1) / 250)
    assert (tmp_path / "True.tflite").stat().st_size < 1.3 * table.size


@pytest.mark.parametrize("kind", slow_except(HIDDEN_LAYERS, "attention"))
def test_an_int8_row_has_the_same_bits_alone_and_in_a_batch(tmp_path, kind):
    network = network_with(HIDDEN_LAYERS[kind])
    randomize(network, 0.2)
    graph = network_graph(network, lambda forward: forward.whole.logits)
    lite = converted(network, graph, tmp_path, int8=True)
    assert lite.may_pad == ("attention" not in kind)
    rng = np.random.default_rng(0)
    lengths = np.array([1, 3, 3, 17, 17, 17, 40, 70, 70, 100, 150, 150])
    rows = [rng.integers(50, size=length) for length in lengths]
    together = in_groups(lite, {"data": rows}, FIELDS, lengths, budget=4096)["output"]
    for row, logits in zip(rows, together, strict=True):
        inputs = {"data": row[None].astype(np.int32), "data_length": np.int32([len(row)])}
        [alone] = lite(**inputs)["output"]
        assert np.array_equal(alone, logits[: len(row)])
    [exact] = graph.function(tf.nest.map_structure(tf.constant, inputs))["output"].numpy()
    assert 0 < np.abs(alone - exact).mean() < 0.05 * exact.std()


@pytest.mark.slow
def test_a_crf_in_float32_keeps_its_answers_over_many_steps(tmp_path):
    network = network_with({"class": "copy"}, output="crf")
    randomize(network, 1.0)
    loss = network.objective.loss
    graph = network_graph(network, lambda forward: loss.decode(network.heads(forward)["output"]))
    ids = np.random.default_rng(0).integers(50, size=(2, 3000), dtype=np.int32)
    inputs = {"data": ids, "data_length": np.int32([3000, 700])}
    expected = {name: x.numpy() for name, x in tf.function(graph.function)(inputs).items()}
    assert_alike(converted(network, graph, tmp_path)(**inputs), expected)


@pytest.mark.parametrize("is_in_a_loop", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_op_that_litert_lacks_is_refused_with_its_layer(tmp_path, is_in_a_loop):
    with own_classes({}):

        @tfseq.register_layer("bessel")
        class Bessel(tfseq.Layer):
            def call(self, inputs):
                if is_in_a_loop:
                    step = lambda x: [tf.math.bessel_i0e(x)]  # noqa: E731
                    return tf.while_loop(lambda x: tf.reduce_max(x) > 9, step, [inputs])[0]
                return tf.math.bessel_i0e(inputs)

        network = network_with({"class": "bessel"})
    graph = network_graph(network, lambda forward: forward.whole.logits)
    with pytest.raises(ConfigError, match=r"^network\.hidden: uses TensorFlow's op BesselI0e, "):
        converted(network, graph, tmp_path)


@pytest.mark.parametrize("width", [1, 2, 5, 100])
def test_the_search_of_ctc_finds_what_tensorflow_finds(width):
    rng = np.random.default_rng(width)
    for spread in (0.1, 1, 5) * 10:  # Flat distributions are where searches differ.
        shape = (rng.integers(1, 40), 1, rng.integers(2, 12))
        log_probs = tf.nn.log_softmax(rng.normal(0, spread, shape).astype(np.float32))
        if width == 1:
            [best], _ = tf.nn.ctc_greedy_decoder(log_probs, shape[:1])
        else:
            [best], _ = tf.nn.ctc_beam_search_decoder(log_probs, shape[:1], width)
        assert best_labels(log_probs[:, 0].numpy(), width) == best.values.numpy().tolist()
