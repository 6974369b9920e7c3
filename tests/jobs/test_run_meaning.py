"""A run means what it was trained as, and says what it was trained on."""

import json
import os
import random
import shutil
import stat
from unittest import mock

import pytest

import tfseq
from tfseq.jobs import unrecorded
from tfseq.training.progress import Progress, Pruning
from tfseq.training.rate import Plateau

CONFIG = """
model = "run"
width = config.int("width", 4)
train = {"class": "LabelledText", "path": "train.csv"}
network = {
    "embed": {"class": "linear", "n_out": width, "activation": config.value("shape", None)},
    "mean": {"class": "reduce", "mode": "mean", "from": "embed"},
    "output": {"class": "softmax", "from": "mean", "loss": "ce"},
}
max_seqs, optimizer, learning_rate, num_steps = 20, "adam", 0.2, 4
eval_steps = 4
"""

OWN_CLASSES = """
import tensorflow as tf, tfseq

@tfseq.register_layer("squash")
class Squash(tfseq.Layer):
    def call(self, inputs):
        return tf.tanh(inputs)  # A comment.

@tfseq.register_loss("mine")
class Mine(tfseq.Loss):
    def per_target(self, head, target):
        return 2 * tf.nn.sparse_softmax_cross_entropy_with_logits(target, head.logits)

network["squash"] = {"class": "squash", "from": "mean"}
network["output"] |= {"from": "squash", "loss": "mine"}
"""


def coin_flips(lab, name="train.csv", numbers=range(60)):
    """Each text has a word of its own, so only memory can give its label."""
    flip = random.Random(0)
    rows = [f"the word{n},{flip.choice(['heads', 'tails'])}\n" for n in numbers]
    return lab.write(name, "text,label\n" + "".join(rows))


@pytest.fixture
def table(lab):
    lab.write("config.py", CONFIG)
    return coin_flips(lab)


def test_a_config_opens_its_run_as_it_was_trained(lab, table):
    lab.train(width=3, shape="tanh", abstain_below=0.999)
    expected = lab.metrics("dev")[-1]
    lab.write("config.py", CONFIG.replace('"mode": "mean"', '"mode": "max"'))
    assert lab.evaluate() == expected
    run = tfseq.load_run(tfseq.load_config("config.py"))
    assert run.predict(["the"])[0]["label"] == ""

    changed = tfseq.load_run(tfseq.load_config("config.py"), overrides={"shape": "relu"})
    assert changed.evaluate()["score"] != pytest.approx(expected["score"])
    for opening in ("--model=run", "--config=config.py"):
        for key, value in {"learning_rate": 0.5, "train__lowercase": True}.items():
            assert "acts only in training" in lab.refusal("predict", opening, **{key: value})
    other_run = lab.refusal("eval", "--checkpoint=run", model="elsewhere", width=3)
    assert "network.embed.activation: is None, but 'tanh'" in other_run


@pytest.mark.slow
def test_a_config_gives_further_data_and_the_paths_of_moved_files(lab, table):
    lab.train()
    coin_flips(lab, "test.csv", range(55, 65))
    table.rename(lab.folder / "moved.csv")
    lab.write("config.py", CONFIG.replace("train.csv", "moved.csv"))
    lab.extend_config('test = {"class": "LabelledText", "path": "test.csv"}')
    assert lab.evaluate() == lab.metrics("dev")[-1]
    assert lab.evaluate("--data=test")["count"] == 10


def test_a_resumed_run_takes_a_copy_of_its_word_list_but_no_other(lab, table):
    words = "\n".join(sorted(set(table.read_text().replace(",", " ").split())))
    lab.write("words.txt", words)
    lab.write("copy.txt", words)
    lab.write("other.txt", "another\n" + words)
    lab.train(train__vocabulary={"file": "words.txt"}, num_steps=0)
    refusal = lab.refusal("train", train__vocabulary={"file": "other.txt"}, num_steps=0)
    assert "already has its vocabulary" in refusal
    lab.train(train__vocabulary={"file": "copy.txt"}, num_steps=0)


def test_a_finished_run_refuses_changes_without_effect(lab, table):
    lab.train()
    files = {path: path.read_bytes() for path in (lab.folder / "run").glob("*.json")}
    lab.extend_config("# A new comment.")
    assert "finished at step 4" in lab.train(log_verbosity=4).log
    for key, value in {"learning_rate": 0.5, "num_steps": 2, "random_seed": 2}.items():
        assert f"{key}: was " in lab.refusal("train", **{key: value})
    assert "already has its vocabulary" in lab.refusal(
        "train", num_steps=5, train__vocabulary={"max_size": 999}
    )
    assert files == {path: path.read_bytes() for path in files}

    shutil.copy(table, lab.folder / "moved.csv")
    lab.train(train__path="moved.csv", abstain_below=0.7)
    assert json.loads((lab.folder / "run/config.json").read_text())["abstain_below"] == 0.7


def test_own_classes_must_compute_what_they_did(lab, table):
    lab.extend_config(OWN_CLASSES)
    lab.train()
    config = CONFIG + OWN_CLASSES
    same = config.replace("tf.tanh(inputs)  # A comment.", "2 * tf.sigmoid(2 * inputs) - 1")
    lab.write("config.py", same)
    assert "finished" in lab.train().log

    lab.write("config.py", config.replace("tf.tanh(inputs)", "tf.tanh(1.01 * inputs)"))
    for command in ("train", "predict", "eval"):
        assert "the layer class 'squash' computes something else" in lab.refusal(command)
    lab.write("config.py", config.replace("return 2 *", "return 3 *"))
    assert "the loss 'mine' computes something else" in lab.refusal("train", num_steps=9)


def test_dev_is_never_data_that_the_weights_were_trained_on(lab, table):
    class Listener(tfseq.Callback):
        def after_evaluation(self, run, metrics):
            heard.append(metrics["dev"]["count"])

    heard = []
    settings = {"refit": 0.5, "num_steps": 24, "eval_steps": 12}
    run = tfseq.train(tfseq.load_config("config.py", settings), callbacks=[Listener()])
    [before] = lab.metrics("dev")
    assert heard == [6] and run.step == 24
    assert run.evaluate() == before | {"before_refit": True}
    assert "refit trained on dev" in lab.refusal("eval", "--checkpoint=last")
    coin_flips(lab, "test.csv", range(50, 70))
    assert run.evaluate("test.csv")["overlap"] == 10

    after = dict(model="second", load="run")
    assert "trained on all that would be held out" in lab.refusal("train", **after)
    coin_flips(lab, "new.csv", range(100, 160))
    after |= dict(train__path="new.csv", dev={"class": "LabelledText", "path": "test.csv"})
    assert "trained on 10 of its 20 examples" in lab.refusal("train", **after)
    (lab.folder / "run/trained_on.npz").unlink()  # Then the run's own data tells.
    assert "trained on 10 of its 20 examples" in lab.refusal("train", **after)


@pytest.mark.slow
def test_the_overlap_of_a_given_dev_set_is_counted(lab, table):
    coin_flips(lab, "dev.csv", range(57, 67))
    log = lab.train(dev={"class": "LabelledText", "path": "dev.csv"}).log
    assert "dev: overlap: 3 of 10 examples" in log
    assert lab.metrics("dev")[-1]["overlap"] == 3
    assert lab.evaluate() == lab.metrics("dev")[-1]


def test_ties_go_to_the_better_score():
    scores = {10: 3.0, 20: 1.0, 30: 2.0, 40: 2.5}
    evaluations = [{"step": step, "cost": 0.0, "score": x} for step, x in scores.items()]
    progress = Progress(100, evaluations=evaluations)
    assert Pruning(1, 1, []).kept(list(scores), progress, []) == {20, 40}
    assert Plateau(patience=2).scale([(0, 3), (0, 2), (0, 1)]) == 1
    assert Plateau(patience=2).scale([(0, 1), (0, 2), (0, 3)]) == 0.5


@pytest.mark.slow
def test_the_best_checkpoint_among_equal_accuracies_has_the_best_score(lab, table):
    lab.write("train.csv", "text,label\n" + "".join(f"w{n % 2} x{n},c{n % 2}\n" for n in range(60)))
    lab.train(num_steps=12, eval_steps=4, best_metric="accuracy", learning_rate=0.1)
    lines = lab.metrics("dev")
    assert [line["accuracy"] for line in lines] == [1, 1, 1]
    assert lab.evaluate()["step"] == min(lines, key=lambda line: line["score"])["step"] > 4


def test_private_data_stays_private_and_no_file_is_replaced(lab, table):
    def open_to_others(folder):
        inside = [path for path in folder.iterdir() if path.stat().st_size]
        return [path for path in inside if path.stat().st_mode & 0o077]

    table.chmod(0o600)
    notes = lab.write("run/notes.txt", "")
    lab.write("kept/" + "a" * 32 + "/bytes", "An entry that was open to all.")
    (lab.folder / "kept" / ("a" * 32)).chmod(0o755)
    mode = (lab.folder / "run").stat().st_mode
    lab.train(cache_dir="kept")
    assert not open_to_others(lab.folder / "run") and not open_to_others(lab.folder / "kept")
    assert (lab.folder / "run").stat().st_mode == mode and notes.exists()

    before = table.read_bytes()
    for name in ("train.csv", "config.py", "run/config.json"):
        assert "exists, and is no report" in lab.refusal("eval", f"--report={name}")
    assert table.read_bytes() == before
    for _ in range(2):
        lab.evaluate("--report=report.txt")
    assert "heads" in (lab.folder / "report.txt").read_text()
    assert stat.S_IMODE(os.stat("report.txt").st_mode) == 0o600


def test_a_damaged_best_checkpoint_is_not_replaced_in_silence(lab, table):
    lab.train(eval_steps=2, learning_rate=0)
    assert lab.steps() == [2, 4]
    lab.write("run/checkpoints/step-00000002.npz", "damaged")
    assert "the best checkpoint" in lab.refusal("predict")
    lab.write("run/checkpoints/step-00000004.npz", "damaged")
    for flags in ([], ["--checkpoint=last"]):
        assert "the last checkpoint" in lab.refusal("predict", *flags)


def test_a_keras_callbacks_methods_are_refused(lab, table):
    class Stop(tfseq.Callback):
        def on_epoch_end(self, epoch):
            pass

    with pytest.raises(tfseq.ConfigError, match="Stop.on_epoch_end: .* never calls"):
        tfseq.train(tfseq.load_config("config.py"), callbacks=[Stop()])


def test_the_api_names_a_path_as_it_was_given(lab):
    for path in ("runs/tfseq-eval", "tfseq-eval", "a/--data", "--config/x"):
        with pytest.raises(tfseq.ConfigError) as error:
            tfseq.load_run(path)
        assert f"run: {path} is not a run directory" in str(error.value)


@pytest.mark.slow
def test_weights_without_a_record_are_scored_only_on_their_own_share(lab, table):
    lab.train()
    (lab.folder / "run/trained_on.npz").unlink()
    assert lab.evaluate() == lab.metrics("dev")[-1]
    assert "may have been trained on it" in lab.refusal("eval", train__split_seed=1)

    shutil.copy(lab.folder / "run/checkpoints/step-00000004.npz", "copy.npz")
    lab.train("--dry_run", model="second", load="copy.npz")
    table.rename("moved.csv")
    lab.train("--dry_run", model="second", load="run", train__path="moved.csv")
    coin_flips(lab, numbers=range(59, -1, -1))
    assert "nothing says what" in lab.refusal("train", model="second", load="run")
    lab.extend_config('best_metric = "score"')
    lab.train(model="second", load="run", train__held_out=0)


@pytest.mark.slow
def test_no_other_weights_stand_in_for_those_that_are_named(lab, table, monkeypatch):
    monkeypatch.setenv("HOME", str(lab.folder))
    lab.train(width=3, eval_steps=2)
    assert lab.evaluate(model="~/run")["count"] == 6
    scored = lab.train(task="eval", load="run/checkpoints/step-00000002.npz").out
    assert json.loads(scored) == lab.metrics("dev")[0]
    lab.train_until(1, kill=True, model="second", load="run", width=3)
    assert "has no checkpoint" in lab.refusal("predict", "--model=second")


def test_old_runs_that_began_from_each_others_folders_have_an_unknown_past(monkeypatch):
    def weights_in(folder, *_):
        weights = mock.Mock(began_from={"a": "b", "b": "a"}[folder])
        weights.run.read_description.return_value = {}
        weights.trained_on.return_value = None
        return weights

    monkeypatch.setattr(unrecorded, "find_trained", weights_in)
    assert unrecorded._examples_behind(weights_in("a"), mock.Mock()) is None
