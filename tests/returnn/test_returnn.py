"""RETURNN's configs, rate controls and checkpoints. tools/parity compares with RETURNN itself."""

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from lab import TEXT
from scipy.special import expit

from tfseq.config.loader import load_config, make_settings
from tfseq.core.errors import ConfigError
from tfseq.layers.expression import Expression
from tfseq.layers.rec import Rec
from tfseq.network.weight_names import named_weights
from tfseq.returnn.checkpoints import read_weights
from tfseq.returnn.cleanup import epochs_in_pattern
from tfseq.returnn.rate_file import read_rate_file
from tfseq.runs.checkpoint import assign
from tfseq.training.progress import Progress, Pruning
from tfseq.training.rate import RateController

CONFIG = """#!returnn/rnn.py
import os
import numpy
from returnn.util.basic import get_login_username

print("a greeting")
use_tensorflow, device = True, "cpu"
task = config.value("task", "train")
model = os.path.join(get_login_username(), os.path.splitext(__file__)[0])
data = {"class": "Enwik8Corpus", "path": ".", "seq_len": 50, "batch_num_seqs": 9}
train, dev = dict(data, subset="training"), dict(data, subset="validation", fixed_random_seed=1)
num_inputs = 205
num_outputs = {key: {"sparse": True, "dim": 205, "dtype": "uint8"} for key in ("data", "classes")}
network = {
    "embed": {"class": "linear", "activation": None, "with_bias": False, "n_out": 4},
    "hidden": {"class": "rec", "unit": "NativeLstm2", "from": ["embed"], "n_out": 3,
               "initial_state": "keep_over_epoch"},
    "output": {"class": "softmax", "from": ["hidden"], "loss": "ce"},
}
batching, batch_size, max_seq_length, max_seqs, num_epochs = "random", 0, 0, 9, 3
optimizer, optimizer_epsilon, learning_rate = {"class": "adam"}, 1e-8, 0.01
learning_rates = list(numpy.linspace(0.001, 0.002, num=2))
learning_rate_file, newbob_learning_rate_decay = "rates", 0.9
debug_print_layer_output_template = debug_add_check_numerics_ops = cleanup_old_models = True
log_batch_size, tf_log_memory_usage, log_verbosity = True, True, 5
"""


@pytest.fixture
def returnn(lab):
    lab.write("config.py", CONFIG)
    lab.write("enwik8", TEXT[:3000])
    return lab


def test_a_returnn_config_trains_and_evaluates(returnn):
    result = returnn.train()
    assert not result.out and "warning" not in result.log
    [idle] = [line for line in result.log.splitlines() if line.startswith("no effect")]
    assert all(key in idle for key in ("batching", "newbob_learning_rate_decay", "num_inputs"))
    assert result.log.count("batch 9 x 50") == result.log.count("peak memory") == 18
    assert "[B, T, 205]" in result.log
    epochs = read_rate_file(returnn.folder / "rates")
    assert [rate for rate, _ in epochs.values()] == [0.001, 0.002, 0.002]
    assert f'"score": {epochs[3][1]["dev_score"]}' in returnn.train("++task", "eval").out.decode()


@pytest.mark.parametrize(
    "line, name",
    [
        ("pretrain = 'default'", "pretrain"),
        ("chunking = '50:25'", "chunking"),
        ("def get_network(epoch): pass", "get_network"),
        ("task = 'forward'", "'forward'"),
        ("from returnn.util.basic import BackendEngine", "BackendEngine"),
        ("train['partition_epoch'] = 2", "partition_epoch"),
        ("network['hidden']['class'] = 'gauss_window_attention'", "gauss_window_attention"),
        ("del train['batch_num_seqs']", "batch_num_seqs"),
    ],
)
def test_what_tfseq_lacks_is_refused_by_name(returnn, line, name):
    returnn.extend_config(line)
    assert name in returnn.refusal("train")


MULTI = {
    "learning_rate_control": "newbob_multi_epoch",
    "learning_rate_control_error_measure": "dev_score_output",
    "learning_rate_control_relative_error_relative_lr": True,
    "learning_rate_control_min_num_epochs_per_new_lr": 3,
    "newbob_multi_num_epochs": 3,
    "newbob_multi_update_interval": 1,
    "newbob_learning_rate_decay": 0.9,
}


@pytest.mark.parametrize(
    "values, expected",
    [
        (MULTI, [1] * 6 + [0.9, 0.9, 0.9, 0.81]),
        ({"learning_rate_control": "newbob"}, [1] * 4 + [0.5**n for n in range(1, 7)]),
        (
            {"learning_rate_control": "newbob_abs", "newbob_error_threshold": -0.005}
            | {"min_learning_rate": 0.0001},
            [1] * 5 + [0.5, 0.25, 0.125, 0.1, 0.1],
        ),
        ({"learning_rates": [0.0001, 0.0005]}, [0.1] + [0.5] * 9),
        ({"learning_rates": {3: 0.002}}, [1, 1] + [2] * 8),
    ],
)
def test_rate_controls(values, expected):
    settings = make_settings(
        {"network": {}, "train": {}, "dev": {}, "learning_rate": 1e-3, **values}
    )
    rates, found = RateController(settings), []
    for epoch, score in enumerate([2.0, 1.5, 1.4, 1.39, 1.389, 1.388, 1.387, 1.386, 1.385, 0]):
        found.append(rates.rate(Progress(1, epoch, epoch), 10) * 1000)
        rates.observe(epoch, "dev", {"score": score, "error": 0})
        rates = RateController(settings, rates.history)  # As after a restart.
    assert found == pytest.approx(expected)


def test_a_rate_file_is_read_without_running_it(returnn):
    returnn.write("rates", "{1: EpochData(learningRate=0.5, error={'dev_score': nan})}")
    assert read_rate_file(returnn.folder / "rates")[1][0] == 0.5
    returnn.write("rates", "open('marker', 'w')")
    assert "not a learning-rate history" in returnn.refusal("train")
    assert not (returnn.folder / "marker").exists()


@pytest.mark.parametrize(
    "pruning, expected",
    [
        (Pruning(1, 3, "returnn"), {10, 20, 32, 33, 34, 40, 60}),
        (Pruning(1, 3), {32, 33, 34, 60}),
        (Pruning(1, 1, [7]), {7, 33, 60}),
    ],
)
def test_cleanup_keeps_the_last_the_best_and_the_chosen_epochs(pruning, expected):
    steps = list(range(1, 61))  # Each epoch has one step.
    epochs = [{"step": n, "scores": {"dev_score": abs(n - 33), "train_error": 0}} for n in steps]
    assert pruning.kept(steps, Progress(1), epochs) == expected


def test_the_pattern_thins_out():
    assert epochs_in_pattern(10) == {4, 5, 8, 10}
    assert epochs_in_pattern(50) == {5, 10, 20, 40}
    assert epochs_in_pattern(239) == {20, 40, 80, 160}
    assert epochs_in_pattern(479) == {20, 40, 80, 160, 320}
    assert epochs_in_pattern(960) == {20, 40, 80, 160, 320, 640}


OWN_ADAM = {"output": {"updater_opts": {"optimizer": "lazy_adam"}}}


@pytest.mark.parametrize(
    "values, name, expected",
    [
        ({"optimizer": "AdamOptimizer"}, "optimizer_epsilon", "returnn"),
        ({"network": {"output": {"unit": OWN_ADAM}}}, "optimizer_epsilon", "returnn"),
        ({"optimizer": "adam", "optimizer_epsilon": 0.1}, "optimizer_epsilon", 0.1),
        ({"optimizer": {"class": "adam", "epsilon": 0.1}}, "optimizer_epsilon", None),
        ({"optimizer": "rmsprop"}, "optimizer_epsilon", None),
        ({"cleanup_old_models": True}, "cleanup_old_models", {"keep": "returnn"}),
        ({"cleanup_old_models": {"keep": []}}, "cleanup_old_models", {"keep": []}),
        ({}, "cleanup_old_models", False),
    ],
)
def test_only_a_returnn_config_gets_returnn_defaults(values, name, expected):
    values = {"network": {}, "train": {}, **values}
    assert getattr(load_config({**values, "use_tensorflow": True}), name) == expected
    assert load_config(values) == make_settings(values)


def test_a_lacking_feature_names_the_fix_for_each_interface():
    with pytest.raises(ConfigError) as caught:
        load_config({"network": {}, "train": {}, "load_epoch": 3})
    assert caught.value.message("command").endswith("choose the weights with --checkpoint")
    assert caught.value.message("python").endswith("choose the weights with checkpoint")


def save(prefix, tensors):
    names, values = list(tensors), list(map(tf.constant, tensors.values()))
    slices = [""] * len(names)
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=values
    )


@pytest.mark.parametrize(
    "unit, names, order, forget_bias",
    [
        ("BasicLSTM", ("basic_lstm_cell/kernel", "basic_lstm_cell/bias"), "igfo", 1),
        ("StandardLSTM", ("rnn/lstm_cell/kernel", "rnn/lstm_cell/bias"), "igfo", 1),
        ("NativeLstmLowMem", ("W", "b"), "gifo", 0),
    ],
)
def test_older_lstms_load_and_compute_their_equations(lab, unit, names, order, forget_bias):
    rng = np.random.default_rng(0)
    kernel, bias, x = (rng.normal(size=s).astype("f") for s in ((5, 12), 12, (1, 4, 2)))
    save("old", {f"x/rec/{names[0]}": kernel, f"x/rec/{names[1]}": bias, "y/rec/z/QKV": bias})
    weights, layer = read_weights(Path("old"))[0], Rec(3, unit)
    assert weights.pop("y/z/QKV") is not None
    layer.build(x.shape)
    assign(dict(named_weights(layer, "x")), weights, Path("old"))
    h = c = np.zeros(3)
    for step in x[0]:
        a = dict(zip(order, np.split(np.append(step, h) @ kernel + bias, 4), strict=True))
        c = expit(a["f"] + forget_bias) * c + expit(a["i"]) * np.tanh(a["g"])
        h = expit(a["o"]) * np.tanh(c)
    for training in (False, True):
        np.testing.assert_allclose(layer(x, training=training)[0, -1], h, atol=1e-5)


def test_a_formula_is_computed_and_never_run():
    x, y = np.random.default_rng(0).normal(size=(2, 3, 4)).astype("f")
    layer = Expression("-tf.nn.relu(source(1)) ** 2 / k + tf.maximum(source(0), 1 - 1)", {"k": 4})
    np.testing.assert_allclose(layer([x, y]), np.maximum(x, 0) - np.maximum(y, 0) ** 2 / 4, 1e-6)
    bad = "__import__('os')", "source(0).numpy()", "tf.io.write_file(source(0))", "tf.tanh()", "("
    for text in (*bad, "[source(0)]", "k", "'a'", "-" * 999 + "1", "source(0) + " * 99 + "1"):
        with pytest.raises(ConfigError, match="eval"):
            Expression(text)
    with pytest.raises(ConfigError, match="use each of them"):
        Expression("source(0)").build([x.shape, y.shape])


def test_a_gpu_is_needed_only_for_training(returnn):
    assert "runs on the CPU" in returnn.train("--dry_run", device="gpu").log
    assert "finds none" in returnn.refusal("train", device="gpu")


@pytest.mark.slow
def test_a_checkpoint_loads_by_prefix(returnn):
    rng = np.random.default_rng(0)
    shapes = {"embed/W": (205, 4), "output/W": (3, 205), "output/b": (205,)}
    shapes |= {"hidden/rec/W": (4, 12), "hidden/rec/W_re": (3, 12), "hidden/rec/b": (12,)}
    w = {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    save(returnn.folder / "old.003", {**w, "global_step": np.int64(7)})

    ids, h, c, total = np.searchsorted(sorted(set(TEXT[:3000])), [*b"\nthe"]), np.zeros(3), 0, 0
    for symbol, target in zip(ids, ids[1:], strict=False):
        a = w["embed/W"][symbol] @ w["hidden/rec/W"] + h @ w["hidden/rec/W_re"] + w["hidden/rec/b"]
        i, f, o = np.split(1 / (1 + np.exp(-a[3:])), 3)
        c = f * c + i * np.tanh(a[:3])
        h = o * np.tanh(c)
        logits = h @ w["output/W"] + w["output/b"]
        total += logits[target] - np.log(np.exp(logits).sum())
    returnn.write("line", "the")
    [line] = returnn.predict("--checkpoint=old.003", "--score", "--input=line")
    assert float(line.split()[0]) == pytest.approx(total, rel=1e-5)
    assert returnn.export("--checkpoint=old.003").name == "1"
    before = returnn.evaluate("--checkpoint=old.003")
    returnn.train(
        import_model_train_epoch1="old.003", model="run", learning_rates=[0.1], num_epochs=1
    )
    assert returnn.metrics("dev")[0]["score"] < before["score"] - 0.3
    message = returnn.refusal("eval", "--checkpoint=old.003", network__embed__n_out=5)
    assert "embed/W is [205, 4] there and [205, 5] in the network" in message
