"""Eval, predict and export with the mean of several checkpoints."""

import json
import shutil
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT, assert_same

import tfseq
from tfseq.core import rows
from tfseq.jobs.chosen_weights import chosen_weights
from tfseq.jobs.stored import stored_experiment
from tfseq.runs.checkpoint import assign, read_checkpoint, write_checkpoint
from tfseq.runs.directory import RunDirectory

CONFIG = """
model = "run"
train = {"class": "LabelledText", "path": "train.csv"}
network = {
    "embed": {"class": "linear", "n_out": 4},
    "mean": {"class": "reduce", "mode": "mean", "from": "embed"},
    "output": {"class": "softmax", "from": "mean", "loss": "ce"},
}
max_seqs, optimizer, learning_rate, num_steps, eval_steps = 20, "adam", 0.1, 6, 1
calibration, best_metric, eval_at_start = True, "score", True
weight_averaging = {"class": "exponential", "decay": 0.5}
"""


def path_of(step):
    return RunDirectory("run").checkpoint(step)


def stored(step):
    """Returns a checkpoint's record and its arrays, as NumPy reads them."""
    with np.load(path_of(step)) as archive:
        record = json.loads(archive["record.json"])
        return record, {name: archive[name] for name in record["members"]}


def rewrite(step, weights, **entries):
    """Replaces a checkpoint's weights, and entries of its record."""
    record, _ = stored(step)
    del record["members"]
    write_checkpoint(path_of(step), record | entries, {"weights": weights})


def chosen(*names):
    return chosen_weights([str(name) for name in names], stored_experiment("run", [], "run"))


def values(trained):
    weights = trained.weights.items()
    return {name: np.concatenate([x for _, x in array.blocks()]) for name, array in weights}


def train(lab, **settings):
    rng = np.random.default_rng(0)
    lines = ["text,label"]
    for number in range(200):
        label = rng.choice(["red", "blue"])
        lines.append(f"{rng.choice([label, label, 'red', 'blue'])} thing word{number},{label}")
    lab.write("train.csv", "\n".join(lines))
    lab.write("config.py", CONFIG)
    lab.train(**settings)


@pytest.fixture
def run(shared):
    shared.copy("every-step", train)


def test_the_commands_use_the_mean_that_numpy_gives(lab, run):
    records, arrays = zip(*map(stored, (4, 5, 6)), strict=True)
    weights = {}
    for name in lab.weights():
        mean = np.mean([x[f"averaged/{name}"] for x in arrays], axis=0, dtype=np.float64)
        weights[name] = mean.astype(np.float32)
    factors = [record["fitted"]["weights"]["output"] for record in records]
    assert len(set(factors)) == 3
    assert_same(values(chosen("last:3")), weights)

    found = lab.evaluate("--checkpoint=last:3")
    assert found.pop("averaged_steps") == [4, 5, 6] and found["step"] == 6
    by_paths = tfseq.load_run("run", [path_of(5), path_of(6), str(path_of(4))])
    assert by_paths.step == 6
    rewrite(6, weights, fitted={"weights": {"output": np.mean(factors)}, "bias": 0.0})
    by_hand = tfseq.load_run("run", "last")
    assert found == by_hand.evaluate()
    assert by_paths.predict(["red thing"]) == by_hand.predict(["red thing"])


@pytest.mark.slow
def test_predict_and_export_take_a_mean(lab, run):
    flags = [f"--checkpoint={path_of(step)}" for step in (1, 6)]
    lab.write("input.txt", "red thing\n")
    [line] = lab.predict(*flags, "--input=input.txt", "--jsonl")
    [last] = lab.predict("--checkpoint=last", "--input=input.txt", "--jsonl")
    probability = json.loads(line)["probability"]
    assert probability != pytest.approx(json.loads(last)["probability"], abs=1e-3)
    served = tf.saved_model.load(lab.export(*flags)).signatures["serving_default"]
    found = served(text=tf.constant(["red thing"]))["probability"]
    assert float(found[0]) == pytest.approx(probability, abs=1e-4)


def test_best_follows_dev_and_never_counts_step_0(lab, run):
    record, _ = stored(6)
    progress = record["progress"]
    for evaluation, cost in zip(progress["evaluations"], [0, 5, 1, 6, 2, 4, 3], strict=True):
        evaluation["cost"] = cost
    rewrite(6, lab.weights(), progress=progress)
    assert chosen("best:3").averaged_steps == (2, 4, 6)
    assert chosen("best:2").step == 4
    assert chosen("last:1").averaged_steps == ()
    assert "has 6 to average" in lab.refusal("eval", "--checkpoint=last:7")

    rewrite(6, lab.weights(), progress=progress | {"evaluations": []})
    assert chosen("best:2").averaged_steps == (5, 6)


def test_no_other_checkpoint_takes_the_place_of_a_missing_one(lab, run):
    path_of(5).write_bytes(b"half a file")
    assert "step-00000005.npz: is not a whole" in lab.refusal("eval", "--checkpoint=last:2")
    path_of(5).unlink()
    assert "step 5" in lab.refusal("eval", "--checkpoint=last:2")
    assert "cleanup_old_models.keep_best_n = 6" in lab.refusal("eval", "--checkpoint=best:6")

    settings = json.loads(Path("run/config.json").read_text())
    lab.write("run/config.json", json.dumps(settings | {"cleanup_old_models": True}))
    refusal = lab.refusal("eval", "--checkpoint=last:3")
    assert "only its last 2" in refusal and "cleanup_old_models.keep_last_n = 3" in refusal


def test_checkpoints_that_do_not_belong_together_are_refused(lab, run):
    def refusal(*names):
        return lab.refusal("eval", *(f"--checkpoint={name}" for name in names))

    for name in ("last:0", "best:", "last:-1", "last:two"):
        assert "a number of checkpoints" in refusal(name)
    assert "best is no file" in refusal("best", "last")
    assert "named twice" in refusal(path_of(6), path_of(6).absolute())
    lab.copy("run", "other")
    assert "is not in the run of" in refusal(RunDirectory("other").checkpoint(5), path_of(6))
    assert "lies in no run" in refusal(path_of(5), shutil.copy(path_of(6), "copy.npz"))
    assert "needs a run" in lab.refusal("eval", "--checkpoint=last:2", model="new")

    rewrite(5, lab.weights() | {"output/b": np.zeros(1, np.float32)})
    assert "another network" in refusal("last:2")
    identity = lab.record()["identity"]
    identity["vocabularies"]["data"] = "another digest"
    rewrite(5, lab.weights(), identity=identity)
    assert "another vocabulary" in refusal("last:2")


def test_floats_are_summed_in_float64_and_other_values_are_the_latest(run):
    for step, value in {4: 2.0**25, 5: 1.0, 6: -(2.0**25)}.items():
        rewrite(step, {"w": np.float32([value]), "ids": np.int32([step]), "s": np.float32(step)})
    variables = {"w": tf.Variable([0.0]), "ids": tf.Variable([0]), "s": tf.Variable(0.0)}
    assign(variables, chosen("last:3").weights, "here")
    assert_same(variables, {"w": np.float32([1 / 3]), "ids": [6], "s": 5})


def test_only_calibrations_like_the_latest_are_averaged(run):
    states = {3: {}, 4: {"bias": 9.0}, 5: {"thresholds": [0.25, 0.5]}, 6: {"thresholds": [0.75, 1]}}
    for step, state in states.items():
        rewrite(step, {"w": np.float32([0])}, fitted=state)
    assert chosen("last:4").task_state == {"thresholds": [0.5, 0.75]}


def test_memory_does_not_grow_with_the_number_of_checkpoints(run, monkeypatch):
    monkeypatch.setattr(rows, "_MAX_UNSPLIT_ELEMENTS", 1 << 17)
    monkeypatch.setattr(rows, "_ELEMENTS_PER_BLOCK", 1 << 17)
    table = np.arange(1 << 19, dtype=np.float32).reshape(-1, 1024)
    for step in range(1, 7):
        rewrite(step, {"table": table + step})
    assert_same(values(chosen("last:6")), {"table": table + 3.5})

    peaks = []
    for name in ("last:3", "last:6"):
        mean = chosen(name).weights["table"]
        tracemalloc.start()
        assert sum(1 for _ in mean.blocks()) == 4
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    block_size = table.nbytes / 4
    assert peaks[1] < peaks[0] + block_size / 2


@pytest.mark.slow
def test_a_mean_that_reaches_into_the_refit_is_not_scored_on_dev(lab):
    train(lab, refit=0.3)
    assert lab.record()["progress"]["refit"][0] < 6
    assert chosen("best:2").step == 6
    assert "refit trained on dev" in lab.refusal("eval", "--checkpoint=best:2")
    early = [f"--checkpoint={path_of(step)}" for step in (1, 2)]
    [held_out] = {line["count"] for line in lab.metrics("dev")}
    assert lab.evaluate(*early, "--data=train.csv")["overlap"] == 200 - held_out
    assert lab.evaluate("--checkpoint=last:6", "--data=train.csv")["overlap"] == 200


@pytest.mark.slow
def test_checkpoints_of_both_formats_are_averaged(lab):
    shutil.copytree(ROOT / "tests/released/1/classifier", ".", dirs_exist_ok=True)
    for path in Path("run").glob("*.json"):
        path.write_text(path.read_text().replace("<folder>", str(lab.folder)))
    old_step = lab.steps()[-1]
    lab.train(num_steps=old_step + 1, cleanup_old_models=False)
    steps = [old_step, old_step + 1]
    assert [read_checkpoint(path_of(step)).record["format_version"] for step in steps] == [1, 2]
    assert lab.evaluate("--checkpoint=last:2")["averaged_steps"] == steps
