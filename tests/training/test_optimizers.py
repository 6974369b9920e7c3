"""Every accepted optimizer, on a table, a hidden matrix and an output layer, against Keras."""

import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT

from tfseq.config.loader import load_config, make_settings
from tfseq.core.errors import ConfigError
from tfseq.core.rows import copies_of
from tfseq.core.structs import Field
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.runs.checkpoint import assign
from tfseq.runs.directory import RunDirectory
from tfseq.training.distribute import make_strategy
from tfseq.training.muon import Muon, hidden_matrices
from tfseq.training.optimizers import OPTIMIZERS, optimizer_factory
from tfseq.training.update import Updater

LAYERS = {
    "embedding": {"class": "linear", "n_out": 4, "with_bias": False},
    "hidden": {"class": "linear", "from": "embedding", "n_out": 3},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce", "with_bias": False},
}
FIELDS = dict.fromkeys(["data", "classes"], Field("int32", "data", classes=5))
IDS = np.array([2, 0, 2, 4, 1, 3], np.int32)  # All rows, so that lazy updates equal dense ones.
RATE = 0.05
KERAS = {name.lower(): cls for name, cls in vars(keras.optimizers).items()}


def settings_with(**values):
    return make_settings({"network": {}, "train": {}, **values})


class Model:
    def __init__(self, optimizer, replicas=1):
        settings = settings_with(optimizer=optimizer, replicas=replicas)
        strategy = make_strategy(settings, join=False)
        with strategy.scope():
            self.network = Network(check_network(LAYERS, FIELDS), FIELDS)
        self.updater = Updater(self.network, strategy, settings)

    def weights(self, replica=0):
        parameters = self.network.parameters()
        return {name: copies_of(weight)[replica].numpy() for name, weight in parameters.items()}

    def apply(self, gradients, rate=RATE):
        """The table's gradient comes as rows, with one of them split in two."""
        rows = gradients["embedding/W"][IDS] / np.bincount(IDS)[IDS, None]
        tensors = {name: tf.constant(x, tf.float32) for name, x in gradients.items()}
        tensors["embedding/W"] = tf.IndexedSlices(
            tf.constant(rows, tf.float32), tf.constant(IDS), tf.constant([5, 4])
        )
        self.updater.apply(tensors, tf.constant(0.0), rate, 0)

    def random_gradients(self, seed):
        rng = np.random.default_rng(seed)
        return {name: rng.normal(size=x.shape).astype("f") for name, x in self.weights().items()}

    def snapshot(self):
        groups = self.network.parameters(), self.updater.variables()
        return [{name: x.numpy() for name, x in group.items()} for group in groups]

    def restore(self, snapshot):
        assign(self.network.parameters(), snapshot[0], "snapshot")
        assign(self.updater.variables(), snapshot[1], "snapshot")


def reference(name):
    """Returns the optimizer of plain Keras that `name` must equal, if this Keras has one."""
    if name in ("adam", "lazy_adam"):
        return keras.optimizers.Adam(RATE, epsilon=1e-8)
    if name == "ftrl":  # Without penalties, an FTRL that keeps the initial weights is Adagrad.
        return keras.optimizers.Adagrad(RATE, epsilon=0)
    if name == "muon":  # Before it had `rms_rate`, Keras' class followed other equations.
        has_equations = hasattr(KERAS.get("muon"), "lr_adjust")
        return KERAS["muon"](RATE, exclude_layers=["output"]) if has_equations else None
    return KERAS[name](RATE) if name in KERAS else None


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_equals_keras_descends_and_resumes(name):
    model = Model(name)
    twins = {k: keras.Variable(x, name=k.replace("/", "_")) for k, x in model.weights().items()}
    optimizer = reference(name)
    for seed in range(3):
        snapshot = model.snapshot()
        gradients = model.random_gradients(seed)
        model.apply(gradients)
        if optimizer:
            optimizer.apply([tf.constant(gradients[k]) for k in twins], list(twins.values()))
            for key, weight in model.weights().items():
                np.testing.assert_allclose(weight, twins[key].numpy(), atol=1e-5, err_msg=key)

    # State that a checkpoint lacks would by now be several steps ahead.
    expected = model.snapshot()
    before = model.weights()
    for _ in range(30):
        model.apply({key: weight - 1 for key, weight in model.weights().items()})
    for key, weight in model.weights().items():
        assert np.sum(np.square(weight - 1)) < np.sum(np.square(before[key] - 1)), key
    model.restore(snapshot)
    model.apply(gradients)
    np.testing.assert_equal(model.snapshot(), expected)

    # Dropout and unused ids leave whole rows and columns without a gradient.
    for gradient in gradients.values():
        gradient[0] = gradient[..., 0] = 0
    model.restore([before, {key: np.array(x) for key, x in Model(name).snapshot()[1].items()}])
    model.apply(gradients)
    moved = model.weights()
    assert all(np.isfinite(weight).all() for weight in moved.values())
    if name != "schedulefreeadamw":  # It goes on averaging.
        model.apply(gradients, rate=0.0)
        for key, weight in model.weights().items():
            np.testing.assert_allclose(weight, moved[key], atol=1e-6, err_msg=key)


@pytest.mark.slow
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_two_replicas_resume_what_one_began(name):
    one = Model(name)
    two = Model(name, replicas=2)
    one.apply(one.random_gradients(0))
    two.restore(one.snapshot())
    for seed in (1, 2):
        for model in (one, two):
            model.apply(one.random_gradients(seed))
    np.testing.assert_equal([two.weights(0), two.weights(1)], [one.weights()] * 2)


@pytest.mark.parametrize("name", ["adam", "lazy_adam"])
@pytest.mark.parametrize(
    "values, epsilon",
    [({}, 1e-8), ({"use_tensorflow": True}, 1e-16), ({"optimizer_epsilon": 0.1}, 0.1)],
)
def test_only_a_returnn_config_has_returnns_epsilon(name, values, epsilon):
    settings = load_config({"network": {}, "train": {}, "optimizer": name, **values})
    assert optimizer_factory(settings)().epsilon == epsilon


def test_returnns_epsilon_is_for_adam_alone():
    values = {"network": {}, "train": {}, "optimizer": "rmsprop", "optimizer_epsilon": "returnn"}
    assert optimizer_factory(load_config(values))().epsilon == 1e-7


def test_a_run_of_format_1_keeps_the_epsilon_that_it_began_with(tmp_path):
    path = shutil.copytree(ROOT / "tests/released/1/translator/run", tmp_path / "run")
    stored = json.loads((path / "config.json").read_text())
    stored.update(optimizer="adam", optimizer_epsilon=None)
    (path / "config.json").write_text(json.dumps(stored))
    run = RunDirectory(str(path))
    assert optimizer_factory(make_settings(run.read_settings()))().epsilon == 1e-16

    run.upgrade()  # A resumed run lays its defaults beneath the settings of its config.
    resumed = stored | run.read_defaults().settings_under(stored)
    assert optimizer_factory(make_settings(resumed))().epsilon == 1e-16


def test_muon_orthogonalises_hidden_matrices_and_gives_the_others_to_adam():
    model = Model({"class": "muon", "weight_decay": 0, "adam_weight_decay": 0, "rms_rate": None})
    before = model.weights()
    gradients = model.random_gradients(0)
    gradients["hidden/W"] *= [1, 5, 25]
    model.apply(gradients, rate=1.0)
    steps = {name: before[name] - weight for name, weight in model.weights().items()}
    left, _, right = np.linalg.svd(gradients["hidden/W"], full_matrices=False)
    # In the gradient's own singular vectors, the step is diagonal and near 1.
    diagonal = left.T @ steps.pop("hidden/W") @ right.T
    np.testing.assert_allclose(diagonal, np.diag(np.diag(diagonal)), atol=1e-4)
    np.testing.assert_allclose(np.diag(diagonal), 1, atol=0.35)
    for name, step in steps.items():
        np.testing.assert_allclose(step, np.sign(gradients[name]), atol=1e-3, err_msg=name)


def test_muon_keeps_its_inverse_root_between_refreshes_and_resumes_with_it():
    plain = {"class": "muon", "weight_decay": 0, "rms_rate": None, "momentum": 0}
    model = Model({**plain, "refresh_steps": 3})
    gram = np.zeros((3, 3))
    for step in range(5):
        snapshot = model.snapshot()
        before = model.weights()["hidden/W"]
        gradients = model.random_gradients(step)
        model.apply(gradients, rate=1.0)
        gradient = gradients["hidden/W"].astype(float)  # [4, 3], so the root acts from the right.
        if step % 3 == 0:
            gram = gram / 2 + gradient.T @ gradient / np.sum(gradient**2)
            eigenvalues, vectors = np.linalg.eigh(gram / np.linalg.norm(gram))
            singular = np.sqrt(eigenvalues)
            for _ in range(5):
                singular = 3.4445 * singular - 4.7750 * singular**3 + 2.0315 * singular**5
            inverse_root = vectors * (singular / np.sqrt(eigenvalues)) @ vectors.T
        expected = gradient @ inverse_root
        expected *= np.sqrt(3) / np.linalg.norm(expected)
        np.testing.assert_allclose(before - model.weights()["hidden/W"], expected, atol=1e-3)

    resumed = Model({**plain, "refresh_steps": 3}, replicas=2)
    resumed.restore(snapshot)
    resumed.apply(gradients, rate=1.0)
    np.testing.assert_equal(resumed.weights(replica=1), model.weights())


@pytest.mark.parametrize("rank", [0, 1])
def test_muons_kept_root_is_finite_after_a_gradient_of_low_rank(rank):
    optimizer = Muon(1.0, refresh_steps=2, weight_decay=0, rms_rate=None)
    weight = keras.Variable(np.zeros((64, 96), "f"))
    rng = np.random.default_rng(0)
    first = rng.normal(size=(64, rank)) @ rng.normal(size=(rank, 96))
    for gradient in (first, rng.normal(size=(64, 96))):
        before = weight.numpy()
        optimizer.apply([tf.constant(gradient, tf.float32)], [weight])
    assert np.linalg.norm(weight.numpy() - before) == pytest.approx(8, rel=1e-3)


def test_tables_and_output_layers_are_not_hidden():
    layers = {
        "words": {"class": "linear", "n_out": 4},
        "letters": {"class": "word_encoder", "from": "data:chars", "units": 2, "embedding": 3},
        "placed": {"class": "learned_positions", "from": ["words", "letters"], "max_length": 9},
        "conv": {"class": "conv", "from": "placed", "n_out": 4, "filter_size": [3]},
        "last": {"class": "linear", "from": "conv", "n_out": 5},
        "output": {"class": "activation", "from": "last", "activation": "softmax", "loss": "ce"},
    }
    fields = {**FIELDS, "chars": Field("int32", "data", (None,), classes=256)}
    hidden = hidden_matrices(Network(check_network(layers, fields), fields))
    parts = {name.rpartition("/")[0].removesuffix("/cell") for name in hidden}
    assert parts == {"conv", "letters/forward", "letters/backward"}


def test_ftrl_from_zero_is_that_of_keras():
    options = {"l1_regularization_strength": 0.8, "l2_regularization_strength": 0.3, "beta": 0.1}
    model = Model({"class": "ftrl", **options})
    zeros = {name: np.zeros_like(weight) for name, weight in model.weights().items()}
    assign(model.network.parameters(), zeros, "zeros")
    twins = [keras.Variable(x) for x in zeros.values()]
    optimizer = keras.optimizers.Ftrl(RATE, **options)
    for seed in range(5):
        gradients = model.random_gradients(seed)
        model.apply(gradients)
        optimizer.apply([tf.constant(x) for x in gradients.values()], twins)
    for weight, twin in zip(model.weights().values(), twins, strict=True):
        np.testing.assert_allclose(weight, twin.numpy(), atol=1e-6)
    assert 0 < np.mean(model.weights()["embedding/W"] == 0) < 1


@pytest.mark.parametrize(
    "optimizer, message",
    [
        ("Optimizer", "unknown optimizer"),
        ("LossScaleOptimizer", "name the one that it wraps"),
        ("MultiOptimizer", "updater_opts"),
        ({"class": "adam", "use_ema": True}, "`weight_averaging`"),
        ({"class": "adamw", "gradient_accumulation_steps": 2}, "`accum_grad_multiple_step`"),
        ({"class": "sgd", "loss_scale_factor": 8}, "`mixed_precision`"),
        ({"class": "lion", "learning_rate": 0.1}, "`learning_rate`"),
        ({"class": "muon", "exclude_layers": ["hidden"]}, "updater_opts"),
        ({"class": "muon", "refresh_steps": 4, "ns_steps": 10}, "at most 6"),
        ({"class": "muon", "hidden": True}, "unknown option"),
        ({"class": "muon", "adam_beta_1": 1}, "below 1"),
        ({"class": "adam", "weight_decay": -0.1}, "at least 0"),
    ],
)
def test_what_cannot_work_is_refused_with_the_fix(optimizer, message):
    with pytest.raises(ConfigError, match=message):
        optimizer_factory(settings_with(optimizer=optimizer))()


@pytest.mark.parametrize(
    "optimizer, message",
    [
        ("momentum", "plain SGD"),
        ({"class": "sgd", "nesterov": True}, "plain SGD"),
        ({"class": "adam", "decay_vectors": False}, "needs a weight_decay"),
    ],
)
def test_training_refuses_options_that_do_nothing(optimizer, message):
    with pytest.raises(ConfigError, match=message):
        Model(optimizer)
