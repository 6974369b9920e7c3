"""Weight dropout, penalties on outputs, decoupled weight decay and the sampled softmax."""

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same
from suites import slow_except
from weights import randomized

from tfseq import Field, Head
from tfseq.config.loader import load_config
from tfseq.jobs.experiment import Experiment
from tfseq.kernels.ops import STOCK
from tfseq.layers import Rec, Softmax
from tfseq.layers.noise import Noise
from tfseq.losses.cross_entropy import CrossEntropy
from tfseq.losses.sampled import SampledSoftmax, ranges
from tfseq.network.penalties import output_penalty

RNG = np.random.default_rng(0)


def noise(step=0):
    return Noise(1, tf.constant(step, tf.int64))


@pytest.mark.parametrize("kernel", ["native", "portable", "plain"])
@pytest.mark.parametrize("unit", ["lstm", "gru", "rhn"])
def test_weight_dropout_is_a_layer_with_thinned_matrices(unit, kernel):
    x = tf.constant(RNG.normal(size=(2, 4, 3)), tf.float32)
    layer, twin = Rec(8, unit, {"weight_dropout": 0.5}, kernel=kernel), Rec(8, unit, kernel="plain")
    randomized(layer, 3), randomized(twin, 3)
    assert (layer.ops is STOCK) == (kernel == "plain")
    np.testing.assert_allclose(layer(x), twin(x), atol=1e-5)
    with tf.GradientTape() as tape:
        y = layer(x, training=True, noise=noise())
    found = tape.gradient(y, layer.weights)
    factors = [
        2.0 * (g.numpy() != 0) if w.name[0] == "R" else 1
        for w, g in zip(layer.weights, found, strict=True)
    ]
    assert all(0.3 < np.mean(f > 0) < 0.7 for f in factors if np.ndim(f))
    twin.set_weights([w * f for w, f in zip(twin.get_weights(), factors, strict=True)])
    with tf.GradientTape() as tape:
        expected = twin(x)
    np.testing.assert_allclose(y, expected, atol=1e-5)
    for own, other, f in zip(found, tape.gradient(expected, twin.weights), factors, strict=True):
        np.testing.assert_allclose(own, other * f, atol=1e-4)


def test_penalties_count_real_steps_within_a_sentence(lab):
    lab.extend_config("train = dev = {**corpus, 'class': 'WordCorpus', 'layout': 'packed'}")
    lab.extend_config("network['hidden'].update(activation_penalty=2, change_penalty=3)")
    experiment = Experiment(load_config("config.py"))
    task = experiment.build_task(experiment.fit_preprocessor())
    batch = list(experiment.data.open("dev", task.preprocessor))[-2]
    done = task.network.run(tf.nest.map_structure(tf.constant, batch), {})
    y, expected = done.whole.values["hidden"].numpy(), 0
    for row, length in enumerate(batch.lengths["data"]):
        for t in range(length):
            expected += 2 * np.mean(y[row, t] ** 2)
            if t and not batch.reset["data"][row, t]:
                expected += 3 * np.mean((y[row, t] - y[row, t - 1]) ** 2)
    assert batch.reset["data"][:, 1:].any()
    assert float(output_penalty(done, batch.reset, None)) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_weight_decay_is_decoupled_under_both_names(lab):
    for model, kind, decay in [("none", "adam", 0), ("adam", "adam", 0.5), ("run", "adamw", 0.5)]:
        optimizer = {"class": kind, "weight_decay": decay, "epsilon": 1e-4}
        lab.train(model=model, optimizer=optimizer, num_steps=1, dev=None)
    lab.train(model="start", learning_rate=0, num_steps=1, dev=None)
    start, plain = lab.weights("start"), lab.weights("none")
    for model in ("adam", "run"):
        assert_same(lab.weights(model), {k: plain[k] - 0.005 * start[k] for k in start}, 1e-6)


@pytest.mark.parametrize("classes, count", [(5, 9), (10, 10), (11, 10), (200_000, 1024), (9, 1)])
def test_the_ranges_cover_each_id_once(classes, count):
    edges = ranges(classes, count)
    assert (edges[0], edges[-1], len(edges) - 1) == (0, classes, min(classes, count))
    assert np.diff(edges).min() > 0


@pytest.mark.parametrize("transposed", slow_except([False, True], True))
def test_the_sampled_sum_is_unbiased_and_evaluation_is_exact(transposed):
    layer = Softmax(40, use_transposed_weights=transposed)
    randomized(layer, 3)
    x, target = tf.constant(RNG.normal(size=(1, 2, 3)), tf.float32), tf.constant([[30, 2]])

    def loss(kind, training, step=0):
        field, logits = Field("int32", "t", classes=40), layer(x, logits=True)
        head = Head(layer, field, logits, logits, x, None, Noise(1, tf.cast(step, tf.int64)))
        return kind(head, target, tf.constant([1]), training)[0]

    exact, few = float(loss(CrossEntropy(), True)), SampledSoftmax(8, "ranges")
    assert float(loss(few, False)) == pytest.approx(exact)
    whole = SampledSoftmax(40), SampledSoftmax(40, "ranges"), SampledSoftmax(use_full_softmax=True)
    assert [float(loss(x, True)) for x in whole] == pytest.approx([exact] * 3, rel=1e-5)
    draw = tf.function(lambda step: loss(few, True, step))
    sums = np.exp([draw(tf.constant(step)) for step in range(1000)])
    assert sums.std() > 0.05 * sums.mean()
    assert sums.mean() == pytest.approx(np.exp(exact), rel=0.04)


@pytest.mark.slow
def test_the_log_uniform_draw_has_the_chances_of_tensorflows_sampler():
    draw = tf.function(lambda n: SampledSoftmax().draw(Noise(1, n), 40, 8, tf.range(40)))
    ids, chances = np.array([draw(tf.constant(n, tf.int64)) for n in range(1500)]).swapaxes(0, 1)
    assert all(len(set(row[:8])) == 8 for row in ids)
    tf.random.set_seed(0)
    sample = tf.function(lambda: tf.random.log_uniform_candidate_sampler([[0]], 1, 8, True, 40)[0])
    shares = [
        np.bincount(np.int32(x).ravel()) / 1500 for x in (ids[:, :8], [sample() for _ in ids])
    ]
    np.testing.assert_allclose(*shares, atol=0.06)
    np.testing.assert_allclose(chances[:, 8:].mean(0), shares[0], atol=0.06)


@pytest.mark.parametrize("nce", [False, True])
def test_sampled_losses_equal_tensorflows_on_the_same_draw(nce):
    layer, target = Softmax(40, use_transposed_weights=True), tf.constant([30, 0, 1])
    randomized(layer, 3)
    x, noise = tf.constant(RNG.normal(size=(1, 3, 3)), tf.float32), Noise(1, np.int64(0))
    loss = SampledSoftmax(8, nce_loss=nce, nce_log_norm_term=2.0 * nce)
    head = Head(layer, Field("int32", "t", classes=40), None, None, x, None, noise)
    ids, chances = loss.draw(noise, 40, 8, target)
    assert {0, 1} & set(ids[:8].numpy())
    drawn = tf.cast(ids[:8], tf.int64), chances[8:, None], chances[:8]
    given = layer.W.value, layer.b - 2.0 * nce, tf.cast(target, tf.int64)[:, None], x[0], 8, 40
    expected = (tf.nn.nce_loss if nce else tf.nn.sampled_softmax_loss)(*given, sampled_values=drawn)
    found = loss(head, target[None], tf.constant([3]), True)[0]
    assert float(found) == pytest.approx(np.sum(expected), rel=1e-5)
