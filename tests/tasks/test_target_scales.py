"""Normalised float targets: what a layer is trained on, and the unit of metrics and answers."""

import json

import numpy as np
import pytest
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Field
from tfseq.data.moments import Moments
from tfseq.losses.base import Loss
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.preprocess.base import Preprocessor
from tfseq.tasks.generic import Generic
from tfseq.vocab.numbers import FeatureScale

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(50, 5, (12, 2)).astype("f")
LEVELS = RNG.normal([1000, 0.02], [10, 0.001], (12, 2)).astype("f")
SHARES = RNG.random((12, 2)).astype("f")
FLAGS = np.float32(SHARES > 0.6)


class Pass:
    """One pass of a network over normalised INPUTS and `targets`, with the layer `output`."""

    def __init__(self, layers, targets, key="y", loss=None):
        raw = {"data": INPUTS, key: targets}
        layers = {**layers, "output": {"loss": "mse", "target": key, **layers["output"]}}
        fields = {name: Field("float32", None, x.shape[1:]) for name, x in raw.items()}
        scales = {}
        for name, values in raw.items():
            moments = Moments(values.shape[1:])
            moments.add(values)
            scales[name] = FeatureScale(**moments.summary())
        nodes = check_network(layers, fields)
        if loss:
            vars(nodes[-1])["term"] = nodes[-1].term._replace(loss=loss)
        network = Network(nodes, fields)
        task = Generic(
            network, Preprocessor(vocabularies=scales), Settings(network=layers, train={})
        )
        values = {name: tf.constant(scales[name].encode_tokens(x)) for name, x in raw.items()}
        batch = Batch(values, dict.fromkeys(raw, tf.ones(12, tf.int32)))
        heads = network.heads(network.run(batch, {}))
        losses, sums = network.objective(heads, batch, True)
        self.output = heads["output"].output.numpy()
        self.loss = float(losses["output"]) / 12
        self.score = task.summarize(sums)["score"]
        self.answers = task.predictor.decoded(heads)["values"].numpy()


def linear(activation=None, **options):
    return {"output": {"class": "linear", "activation": activation, **options}}


@pytest.mark.parametrize(
    "layers, targets, key",
    [
        (linear(), LEVELS, "y"),
        (linear(), LEVELS[:, 0], "y"),
        (linear(), SHARES / 1000, "y"),
        (linear(), INPUTS, "data"),
        ({"last": {"class": "linear", "n_out": 2}, "output": {"class": "copy", "from": "last"}},
         SHARES, "y"),
    ],
)  # fmt: skip
def test_a_linear_layer_learns_standard_scores_and_answers_in_the_own_unit(layers, targets, key):
    result = Pass(layers, targets, key)
    output = result.output.reshape(targets.shape)
    standard = (targets - targets.mean(0)) / targets.std(0)
    assert result.loss == pytest.approx(np.mean((output - standard) ** 2), rel=1e-3)
    np.testing.assert_allclose(result.answers, output * targets.std(0) + targets.mean(0), 1e-4)
    assert result.score == pytest.approx(np.mean((result.answers - targets) ** 2), rel=1e-4)


def test_a_rectifier_keeps_its_zero():
    counts = np.round(300 * SHARES * FLAGS)
    size = np.sqrt(np.mean(counts**2, 0))
    result = Pass(linear("relu"), counts)
    assert result.loss == pytest.approx(np.mean((result.output - counts / size) ** 2), rel=1e-4)
    np.testing.assert_allclose(result.answers, result.output * size, 1e-5)


@pytest.mark.parametrize(
    "layers",
    [
        linear("sigmoid"),
        {"output": {"class": "softmax"}},
        {"output": {"class": "eval", "eval": "tf.sigmoid(source(0))"}},
        {
            "last": {"class": "linear", "n_out": 2, "activation": "sigmoid"},
            "output": {"class": "copy", "from": "last"},
        },
    ],
)
def test_a_bounded_layer_learns_the_targets_as_they_are(layers):
    result = Pass(layers, SHARES)
    np.testing.assert_array_equal(result.answers, result.output)
    expected = np.mean((result.output - SHARES) ** 2)
    assert [result.loss, result.score] == pytest.approx([expected] * 2, rel=1e-5)


def test_targets_out_of_a_layers_reach_are_refused():
    with pytest.raises(ConfigError, match="'tanh' cannot reach 'y'"):
        Pass(linear("tanh"), LEVELS)


@pytest.mark.parametrize("targets", [FLAGS, SHARES])
def test_binary_cross_entropy_gets_the_probabilities(targets):
    result = Pass(linear(loss="bin_ce"), targets)
    expected = np.mean(np.logaddexp(0, result.output) - targets * result.output)
    assert [result.loss, result.score] == pytest.approx([expected] * 2, rel=1e-5)
    np.testing.assert_array_equal(result.answers, result.output)


def test_a_users_loss_is_scaled_only_if_it_is_a_distance():
    class Absolute(Loss):
        def per_target(self, head, target):
            return tf.reduce_mean(tf.abs(head.output - target), -1)

    class OfPositives(Loss):
        def per_target(self, head, target):
            return tf.reduce_sum(tf.where(tf.equal(target, 1), head.output, 0) + head.output**2, -1)

    result = Pass(linear(), LEVELS, loss=Absolute())
    assert result.loss < 3 < result.score
    assert result.score == pytest.approx(np.mean(np.abs(result.answers - LEVELS)), rel=1e-4)
    result = Pass(linear(), FLAGS, loss=OfPositives())
    expected = np.sum(FLAGS * result.output + result.output**2) / 12
    assert result.loss == pytest.approx(expected, rel=1e-5)


CONFIG = """
train = {"class": "Arrays", "files": "all.npz", "normalize": True}
network = {
    "output": {"class": "linear", "loss": "mse", "target": "kelvin"},
    "warm": {"class": "linear", "activation": "sigmoid", "loss": "bin_ce", "target": "warm"},
}
model, max_seqs, loss_reduction, learning_rate, num_steps = "run", 16, "token", 0.3, 30
"""


@pytest.mark.slow
def test_training_prediction_and_the_export_agree_on_the_unit(lab):
    celsius = np.sort(np.random.default_rng(0).normal(20, 5, (100, 3, 1)), 0)
    np.savez("all.npz", data=celsius, kelvin=celsius + 273, warm=np.float32(celsius > 20))
    lab.write("config.py", CONFIG)
    lab.train()
    result = lab.evaluate()
    assert result["count"] == 30 and result["score"] < 0.01 and result["error_warm"] < 0.15

    lab.write("input.jsonl", '{"data": [[10], [30]]}\n')
    answer = json.loads(lab.predict("--model=run", "--input=input.jsonl")[0])
    np.testing.assert_allclose(answer["values"], [[283], [303]], atol=0.1)
    np.testing.assert_allclose(answer["values_warm"], [[0], [1]], atol=0.1)
    export = tf.saved_model.load(str(lab.export("--model=run")))
    request = {"data": tf.constant([[[10.0], [30], [0]]]), "data_length": tf.constant([2])}
    served = export.signatures["serving_default"](**request)
    np.testing.assert_allclose(served["values"][0], [[283], [303], [0]], atol=0.1)
