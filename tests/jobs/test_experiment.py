"""What is said before training starts: every mistake, and what was understood of the data."""

import json
import re

import pytest
import tensorflow as tf
from lab import ROOT, TEXT
from tables import table
from tiny import write_case

import tfseq


def test_all_mistakes_are_named_at_once(lab):
    wrong = {
        "learning_rate": "fast",
        "optimizer": "adamm",
        "network.embed.n_out": -1,
        "network.embed.dropot": 0.1,
        "network.hidden.unit": "lstmm",
        "network.output.from": "hiden",
        "train.seq_len": 0,
        "dev.subset": "valid",
        "weight_averaging": "mean",
    }
    log = lab.train(status=2, **wrong).log
    places = re.findall(r"^  ([\w.]+): ", log, re.M)
    assert "9 mistakes" in log and {x.removesuffix(".class") for x in places} == wrong.keys()
    with pytest.raises(tfseq.ConfigError, match="^9 mistakes"):
        tfseq.load_config("config.py", wrong)


def test_a_dry_run_shows_what_was_understood(lab):
    write_case(lab.folder, "classifier")
    rows = [(n, f"thé numéro {n % 2}", "ab"[n % 3 > 0]) for n in range(12)]
    for name, some in (("train", rows), ("dev", [(1, "thé vert", "a")])):
        lab.write(f"{name}.csv", table([("id", "review", "class"), *some]).encode("cp1252"))
    paths = dict(train__path="train.csv", dev__path="dev.csv", train__encoding="cp1252")
    log = lab.train("--dry_run", **paths).log
    assert "header in line 1, text in 'review', label in 'class'; passed over: 'id'" in log
    assert "train: labels: b 8, a 4" in log and "dev: 1 texts; unknown-word rate 50.00%" in log
    assert len(re.findall(r"example \d +data +thé numéro \d\ntrain: +classes +[ab]\n", log)) == 3


def test_too_little_memory_gets_one_line(lab, monkeypatch):
    def fail(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr("tfseq.training.trainer.Trainer.update", fail)
    assert "error: out of memory; lower `max_seqs`" in lab.train(status=1).log
    monkeypatch.setattr("tfseq.network.build.BuiltLayers._build", fail)
    assert "the weights of network.embed do not fit" in lab.train(status=1).log


def test_a_finished_run_keeps_its_settings_and_names_a_damaged_vocabulary(lab):
    lab.train(num_steps=1, dev=None)
    assert "has finished" in lab.refusal("train", num_steps=1, dev=None, learning_rate=0.5)
    assert json.loads((lab.folder / "run/config.json").read_text())["learning_rate"] == 0.01
    path = lab.folder / "run/vocabularies.json"
    path.write_text(path.read_text().replace(" 7,", " 6,"))
    assert "vocabularies.json: 'data' is damaged" in lab.refusal("predict", "--model=run")


def test_help_keeps_flags_apart_from_their_text(lab):
    assert re.search(r"--probabilities +Taggers", lab.run("predict", "--help").out.decode())


def test_a_prompt_that_looks_like_a_flag_is_text(lab):
    assert "nowhere" in lab.refusal("predict", "--model=nowhere", "--prompt", "-h")


@pytest.mark.slow
def test_a_config_beside_a_run_takes_the_runs_overrides(lab):
    lab.write("other.txt", TEXT[3000:5000])
    lab.train(network__embed__activation="tanh", dev__path="other.txt", model="second")
    stored = lab.evaluate("--model=second")
    assert lab.evaluate("--model=second", "--config=config.py") == stored

    assert lab.evaluate(model="second") == stored
    assert lab.evaluate(model="second", network__embed__activation="relu") != stored
    assert lab.evaluate(model="second", dev__path="text.txt")["count"] == 149


@pytest.mark.slow
def test_a_readers_error_names_the_setting_to_change(lab):
    lab.write("table.csv", "text,label\n" + "".join(f"w{n} x,c{n % 2}\n" for n in range(40)))
    lab.write("excel.csv", "text,label\n5 € x,c0\nw1,c1\n".encode("cp1252"))
    config = f"--config={ROOT}/configs/classify.py"
    given = dict(train__path="table.csv", model="run", num_steps=1)
    assert "(the setting is train.path)" in lab.refusal("train", config, model="run")
    assert "(the setting is dev.path)" in lab.refusal("train", config, **given, dev__path="no.csv")
    misspelt = lab.run("train", config, status=2, **given, train__lable_column="label").log
    assert "label_column" in misspelt and "network" not in misspelt
    lab.train(config, **given)
    flags = "--model=run", "--data=excel.csv"
    assert "(the setting is train.encoding)" in lab.refusal("eval", *flags)
    assert lab.evaluate(*flags, train__encoding="cp1252")["split"] == "excel.csv"


def test_a_python_branch_on_a_tensor_names_the_fix(lab):
    lab.extend_config("""
import tensorflow as tf, tfseq
@tfseq.register_layer("branch")
class Branch(tfseq.Layer):
    def call(self, inputs):
        return inputs if tf.reduce_max(inputs) > 0 else -inputs
network["extra"] = {"class": "branch", "from": "hidden"}
network["output"]["from"] = "extra"
""")
    assert re.search("network.extra.class: Branch.call.*tf.cond", lab.refusal("train", "--dry_run"))


def test_an_option_that_misses_the_evaluated_file_is_named(lab):
    lab.extend_config("test = dict(train)")
    lab.train(num_steps=1)
    message = lab.refusal("eval", "--data=text.txt", test__seq_len=5, test__path="text.txt")
    assert "test.seq_len: does not apply to the file that is scored" in message
