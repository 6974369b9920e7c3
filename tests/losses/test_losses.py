"""The losses against their equations in NumPy, and in a network."""

import numpy as np
import pytest
import tensorflow as tf
from tiny import write_case

from tfseq import ConfigError, Field, Head, Loss
from tfseq.losses.binary import BinaryCrossEntropy, SquaredHinge
from tfseq.losses.cross_entropy import CrossEntropy
from tfseq.losses.squared import MeanSquaredError

RNG = np.random.default_rng(0)
LOGITS, IDS = RNG.normal(size=(2, 3, 5)).astype("f"), RNG.integers(5, size=(2, 3), dtype="i")
LOG_P = LOGITS - np.log(np.exp(LOGITS).sum(-1, keepdims=True))
REAL, HOT = np.array([[1, 1, 1], [1, 0, 0]])[..., None], np.eye(5)[IDS]
OF_IDS = Field("int32", "t", classes=5)


def scored(loss, field, target):
    head = Head(None, field, tf.constant(LOGITS), tf.tanh(LOGITS))
    total, sums = loss(head, tf.constant(target), tf.constant([3, 1]), True)
    return float(total), {name: float(x) for name, x in sums.items()}


def test_smoothed_masked_cross_entropy():
    total, sums = scored(CrossEntropy(0.2), OF_IDS, IDS)
    assert total == pytest.approx(-np.sum(REAL * (0.8 * HOT + 0.05 * (1 - HOT)) * LOG_P))
    assert sums["loss"] == pytest.approx(-np.sum(REAL * HOT * LOG_P))
    assert sums["count"] == 4


def test_mean_squared_error_of_floats_and_of_ids():
    target = np.where(REAL, RNG.normal(size=LOGITS.shape), np.nan).astype("f")
    total, sums = scored(MeanSquaredError(), Field("float32", "t", (5,)), target)
    assert total == pytest.approx(np.nansum((np.tanh(LOGITS) - target) ** 2) / 5)
    assert MeanSquaredError().summarize(sums) == {"score": pytest.approx(total / 4)}
    total, sums = scored(MeanSquaredError(), OF_IDS, IDS)
    assert total == pytest.approx(np.sum(REAL * (np.tanh(LOGITS) - HOT) ** 2) / 5)
    assert sums["errors"] == np.sum(REAL[..., 0] * (LOGITS.argmax(-1) != IDS))


def test_losses_that_judge_each_class_alone():
    flags = (RNG.random(LOGITS.shape) < 0.4).astype("f")
    for field, target, y in ((OF_IDS, IDS, HOT), (Field("float32", "t", (5,)), flags, flags)):
        p = 1 / (1 + np.exp(-LOGITS))
        entropy = -y * np.log(p) - (1 - y) * np.log(1 - p)
        hinge = np.maximum(0, 1 - np.where(y, LOGITS, -LOGITS)) ** 2
        for loss, expected in (
            (BinaryCrossEntropy(over_classes="sum"), entropy),
            (BinaryCrossEntropy(pos_weight=3), entropy * (1 + 2 * y) / 5),
            (SquaredHinge(), hinge),
        ):
            assert scored(loss, field, target)[0] == pytest.approx(np.sum(REAL * expected))
    errors = scored(BinaryCrossEntropy(), field, flags)[1]["errors"]
    assert errors == pytest.approx(np.sum(REAL * ((LOGITS > 0) != flags)) / 5)


def test_a_loss_per_target_counts_as_cross_entropy_does():
    class Plain(Loss):
        def per_target(self, head, target):
            return tf.nn.sparse_softmax_cross_entropy_with_logits(target, head.logits)

    unseen = np.where([[0, 1, 0], [0, 0, 1]], -1, IDS).astype("i")
    (total, sums), (expected, known) = (
        scored(x, OF_IDS, unseen) for x in (Plain(), CrossEntropy())
    )
    assert total == pytest.approx(expected) and sums == pytest.approx(known)
    assert (sums["scored"], sums["count"]) == (3, 4)


def test_a_loss_must_give_one_number_per_target():
    class Wrong(Loss):
        def per_target(self, head, target):
            return tf.reduce_mean(head.logits, 0)

    with pytest.raises(ConfigError, match="return one loss per target"):
        scored(Wrong(), OF_IDS, IDS)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"network__output__loss": "mes"}, "network.output.loss: unknown loss 'mes'; did you mean"),
        ({"network__output__loss_opts": {"gamma": 1}}, "loss_opts.gamma: unknown option"),
        ({"network__output__n_out": 3}, "output is [B, T, 3], but the target is [B, T, 2]"),
        ({"network__output__class": "softmax", "network__output__loss": "ce"}, "use 'mse'"),
        ({"network__output__target": None}, "target: unknown data key 'classes'"),
        ({"best_metric": "error"}, "best_metric: unknown metric 'error'"),
        ({"learning_rate_control_error_measure": "dev_error"}, "this loss counts none"),
    ],
)
def test_mistakes_are_named(lab, settings, message):
    write_case(lab.folder, "generic")
    assert message in lab.refusal("train", "--dry_run", **settings)


@pytest.mark.slow
def test_a_tagger_decodes_its_second_loss(lab):
    write_case(lab.folder, "tagger")
    lab.extend_config("network['same'] = {'class': 'linear', 'loss': 'mse', 'target': 'data'}")
    lab.train(num_steps=60, learning_rate=0.05, log_steps=100)
    assert lab.metrics("dev")[-1]["error_same"] == 0
    served = tf.saved_model.load(lab.export()).signatures
    tokens = tf.constant([["old", "cat", ""]])
    found = served["outputs"](tokens=tokens)
    assert found["labels_same"][0, :3].numpy().tolist() == [b"old", b"cat", b""]
    assert (found["labels"][:, :3] == served["tokens"](tokens=tokens)["tags"]).numpy().all()
