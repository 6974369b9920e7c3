"""What TensorBoard shows of the inside of a network."""

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same, board
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.util.tensor_util import make_ndarray

from tfseq.training.inspection import charted_weights
from tfseq.training.update import Updater
from tfseq.training.weight_samples import MAX_VALUES, WeightSample, gradient_sample

LAYERS = ("embed", "hidden", "output")


def events(lab, split="train", model="run"):
    folder = lab.folder / model / "tensorboard" / split
    return EventAccumulator(str(folder), {"tensors": 0}).Reload()


def series(lab, model="run"):
    """Returns each curve and histogram of the inspection, as a list of steps with values."""
    found = events(lab, model=model)
    return {
        tag: [(event.step, make_ndarray(event.tensor_proto)) for event in found.Tensors(tag)]
        for tag in found.Tags()["tensors"]
        if tag[0] in "2345"
    }


def saved(lab, step, group="weights"):
    with np.load(lab.folder / f"run/checkpoints/step-{step:08d}.npz") as archive:
        names = [name for name in archive if name.startswith(f"{group}/")]
        return {name.removeprefix(f"{group}/"): archive[name] for name in names}


def layer_vector(weights, layer):
    return np.concatenate([w.ravel() for name, w in weights.items() if name.startswith(layer)])


def assert_describes(histogram, values, tolerance=1e-6):
    assert histogram[:, 2].sum() == values.size
    limits = [histogram[0, 0], histogram[-1, 1]]
    np.testing.assert_allclose(limits, [values.min(), values.max()], atol=tolerance)


@pytest.mark.gates
def test_the_charts_agree_with_the_checkpoints(lab):
    settings = {"optimizer": "sgd", "learning_rate": 0.01, "weight_averaging": "exponential"}
    lab.train(num_steps=5, eval_steps=3, save_steps=1, accum_grad_multiple_step=2, **settings)
    charts = series(lab)
    assert all([step for step, _ in points] == [3, 5] for points in charts.values())

    before = saved(lab, 4)
    after = saved(lab, 5)
    for layer in LAYERS:
        old = layer_vector(before, layer)
        ratio = np.linalg.norm(layer_vector(after, layer) - old) / np.linalg.norm(old)
        assert charts[f"2_update_ratio/{layer}"][-1][1] == pytest.approx(ratio, rel=1e-5)
    for name, averaged in saved(lab, 5, "averaged").items():
        assert_describes(charts[f"4_weights/{name}"][-1][1], averaged)
        gradient = (before[name] - after[name]) / 0.01
        if name == "embed/W":  # Only the rows of the batch's bytes count.
            gradient = gradient[gradient.any(axis=1)]
        assert_describes(charts[f"5_gradients/{name}"][-1][1], gradient, 1e-4)
    gates = sorted(tag for tag in charts if tag.startswith("3_gates"))
    assert gates == ["3_gates/hidden/transform_gate_0", "3_gates/hidden/transform_gate_1"]
    assert all(0 < value < 1 for tag in gates for _, value in charts[tag])

    graph = GraphDef.FromString(events(lab).SerializedGraph())
    assert [(node.op, list(node.input), node.attr["output"].s) for node in graph.node] == [
        ("input", [], b"[B, T] of 256"),
        ("linear", ["data (input)/input"], b"[B, T, 6]"),
        ("rec (rhn)", ["embed (linear)/linear"], b"[B, T, 9]"),
        ("softmax", ["hidden (rhn)/rhn"], b"[B, T, 256]"),
    ]

    for split in ("train", "dev"):
        tags = events(lab, split).Tags()["tensors"]
        assert min(tags) == "1_main/bits_per_byte" and "count" not in tags
        assert board(lab, split, "1_main/bits_per_byte") == board(lab, split, "bits_per_byte")


@pytest.mark.slow
def test_inspection_changes_no_weight_and_survives_a_kill_and_replicas(lab):
    settings = {"dropout": 0.2, "eval_steps": 2, "weight_averaging": "exponential"}
    lab.train(**settings)
    lab.train(model="plain", tensorboard=False, **settings)
    assert_same(lab.weights(), lab.weights("plain"))

    lab.train_until(5, kill=True, model="killed", save_steps=3, **settings)
    # The kill might as well have come between the evaluation at step 4 and its save.
    (lab.folder / "killed/checkpoints/step-00000004.npz").unlink()
    lab.train(model="killed", save_steps=3, replicas=2, **settings)
    whole = series(lab)
    resumed = series(lab, "killed")
    assert resumed.keys() == whole.keys()
    for tag, points in resumed.items():
        assert [step for step, _ in points] == [2, 4, 6]
        if tag.startswith(("2_update_ratio", "3_gates")):
            np.testing.assert_allclose(points, whole[tag], rtol=1e-3)


@pytest.mark.slow
def test_the_end_of_each_epoch_is_inspected_but_not_a_skipped_update(lab, monkeypatch):
    apply = Updater.apply

    def spoil_the_last(updater, gradients, loss, rate, step):
        if step == 12:
            loss = tf.constant(np.nan)
        return apply(updater, gradients, loss, rate, step)

    monkeypatch.setattr(Updater, "apply", spoil_the_last)
    stateless = {"network__hidden__initial_state": "zeros"}
    lab.train(num_steps=13, seq_len=60, accum_grad_multiple_step=2, **stateless)
    evaluated = [line["step"] for line in lab.metrics("dev")]
    assert evaluated == [5, 10, 13]
    charts = series(lab)
    assert [step for step, _ in charts["4_weights/output/W"]] == evaluated
    assert [step for step, _ in charts["3_gates/hidden/transform_gate_0"]] == evaluated
    assert [step for step, _ in charts["5_gradients/output/W"]] == [5, 10]
    assert [step for step, _ in charts["2_update_ratio/output"]] == [5, 10]


@pytest.mark.parametrize("num_touched", [3, 2000])
@pytest.mark.parametrize("all_rows_decay", [False, True])
def test_a_sample_of_a_large_table_finds_the_size_of_an_update(num_touched, all_rows_decay):
    rng = np.random.default_rng(0)
    old = rng.normal(size=(20_000, 64)).astype("float32")
    touched = rng.choice(len(old), num_touched, replace=False)
    new = old.copy()
    if all_rows_decay:
        new *= 0.99
    new[touched] += rng.normal(size=(num_touched, 64))
    table = tf.Variable(old)
    sample = WeightSample(table, is_table=True, touched=touched)
    before = sample.read()
    table.assign(new)
    assert before.size <= 2 * MAX_VALUES
    assert sample.squared_norm(before) == pytest.approx(np.sum(old**2), rel=0.05)
    change = sample.read() - before
    assert sample.squared_norm(change) == pytest.approx(np.sum((new - old) ** 2), rel=0.05)


def test_a_sample_of_a_large_matrix_stands_for_all_of_it():
    matrix = np.arange(300_000, dtype="float32").reshape(600, 500)
    sample = WeightSample(tf.Variable(matrix), is_table=False)
    values = sample.read()
    assert values.size == MAX_VALUES
    assert sample.squared_norm(values) == pytest.approx(np.sum(matrix**2), rel=0.02)


def test_a_sparse_gradient_has_its_repeated_rows_summed():
    gradient = tf.IndexedSlices(tf.constant([[1.0], [2.0], [4.0]]), tf.constant([7, 3, 7]))
    assert sorted(gradient_sample(gradient)) == [2, 5]


def test_a_deep_network_has_a_histogram_for_each_block():
    weights = {"embed/W": np.zeros((9, 2))}
    for block in range(12):
        for part, width in {"query": 2, "key": 2, "inner": 8}.items():
            weights[f"encoder/{block}/{part}/W"] = np.zeros((2, width))
            weights[f"encoder/{block}/{part}/b"] = np.zeros(width)
    assert charted_weights(weights) == ["embed/W", *(f"encoder/{n}/inner/W" for n in range(12))]
