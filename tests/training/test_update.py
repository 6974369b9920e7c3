"""One update against the dense mathematics in NumPy, and the rate of each step."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfseq.config.loader import make_settings
from tfseq.core.structs import Field
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.training.distribute import make_strategy
from tfseq.training.progress import Progress
from tfseq.training.rate import RateController
from tfseq.training.update import Updater

IDS = np.array([2, 0, 2, 2, 5], np.int32)


def settings_with(**values):
    return make_settings({"network": {}, "train": {}, **values})


class Case:
    """An embedding and a softmax, with gradients that repeat ids."""

    def __init__(self, l2=None, **values):
        layers = {
            "embed": {"class": "linear", "n_out": 3, "with_bias": False, "L2": l2},
            "output": {"class": "softmax", "from": "embed", "loss": "ce", "with_bias": False},
        }
        specs = dict.fromkeys(["data", "classes"], Field("int32", "data", classes=7))
        strategy = make_strategy(settings_with(), join=False)
        with strategy.scope():
            self.network = Network(check_network(layers, specs), specs)
        self.updater = Updater(self.network, strategy, settings_with(**values))
        self.rng, self.step = np.random.default_rng(0), 0

    def weights(self):
        return [weight.numpy() for weight in self.network.parameters().values()]

    def apply(self, rate=1.0, ids=IDS, loss=0.0):
        """Applies random gradients, and returns them dense."""
        rows, matrix = (self.rng.normal(size=s).astype("float32") for s in ((len(ids), 3), (3, 7)))
        slices = tf.IndexedSlices(tf.constant(rows), tf.constant(ids), tf.constant([7, 3]))
        gradients = {"embed/W": slices, "output/W": tf.constant(matrix)}
        self.applied, self.norm, *_ = self.updater.apply(
            gradients, tf.constant(loss), rate, self.step
        )
        self.step += 1
        return [np.eye(7)[ids].T @ rows, matrix]


def total_norm(arrays):
    return np.sqrt(sum(np.sum(array**2) for array in arrays))


CLIPS = {
    "gradient_clip": lambda gs: [np.clip(g, -0.5, 0.5) for g in gs],
    "gradient_clip_norm": lambda gs: [g * 0.5 / total_norm([g]) for g in gs],
    "gradient_clip_global_norm": lambda gs: [g * 0.5 / total_norm(gs) for g in gs],
}


@pytest.mark.parametrize("l2", [None, 0.3])
@pytest.mark.parametrize("clip", CLIPS)
def test_repeated_ids_and_l2_are_summed_before_clipping(clip, l2):
    case = Case(l2, **{clip: 0.5})
    before, gradients = case.weights(), case.apply()
    gradients[0] += 2 * (l2 or 0) * before[0]
    assert case.norm.numpy() == pytest.approx(total_norm(gradients), rel=1e-5)
    for old, new, step in zip(before, case.weights(), CLIPS[clip](gradients), strict=True):
        np.testing.assert_allclose(old - new, step, atol=1e-6)


@pytest.mark.parametrize(
    "name, options",
    [
        ("Adam", {"epsilon": 1e-3}),
        ("AdamW", {"weight_decay": 0.1}),
        ("SGD", {"momentum": 0.9}),
        ("SGD", {"weight_decay": 0.1}),
        ("Adagrad", {}),
        ("RMSprop", {}),
    ],
)
def test_optimizers_equal_keras_on_dense_gradients(name, options):
    case = Case(optimizer={"class": name, **options})
    twins = [keras.Variable(weight) for weight in case.weights()]
    optimizer = getattr(keras.optimizers, name)(0.1, **options)
    for ids in (IDS, IDS[:2] + 1, IDS):
        optimizer.apply([tf.constant(g, tf.float32) for g in case.apply(0.1, ids)], twins)
    for found, twin in zip(case.weights(), twins, strict=True):
        np.testing.assert_allclose(found, twin.numpy(), atol=1e-5)


def test_noise_has_the_set_size_and_changes_every_step():
    case, noises = Case(gradient_noise=0.1), []
    for _ in range(20):
        before, gradients = case.weights(), case.apply()
        noises.append(before[0] - case.weights()[0] - gradients[0])
    assert np.std(noises, axis=0).mean() == pytest.approx(0.088, rel=0.15)  # Cut at 2 sigma.


def test_a_nonfinite_loss_changes_nothing():
    case = Case(optimizer="adam")
    case.apply()
    variables = [*case.network.parameters().values(), *case.updater.variables().values()]
    before = [variable.numpy() for variable in variables]
    case.apply(loss=np.inf)
    assert not case.applied
    assert all(np.array_equal(v.numpy(), old) for v, old in zip(variables, before, strict=True))


@pytest.mark.parametrize(
    "schedule, expected",
    [
        ("constant", [0.5, 1, 1, 1, 1, 1]),
        ("linear", [0.5, 1, 1, 0.75, 0.5, 0.25]),
        ("cosine", [0.5, 1, 1, 0.853553, 0.5, 0.146447]),
        ([1, 0.1], [0.5, 1, 1, 1, 0.1, 0.1]),
    ],
)
@pytest.mark.parametrize(
    "warmup", [{"warmup": 2}, {"warmup": 1 / 3}, {"warmup": 0.9, "max_warmup_steps": 2}]
)
def test_schedules(schedule, expected, warmup):
    rates = RateController(settings_with(learning_rate_schedule=schedule, **warmup))
    found = [rates.rate(Progress(9, step), 6) for step in range(6)]
    assert found == pytest.approx(expected, abs=1e-6)
