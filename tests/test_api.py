"""The Python API, and the commands that need no config."""

import csv
import os
import random
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest
from lab import ROOT, assert_same

import tfseq


def test_the_api_gives_what_the_commands_give(lab):
    config = tfseq.load_config(lab.folder / "config.py", {"model": lab.folder / "mine"})
    run = tfseq.train(config)
    assert run.step == 6 and run.evaluate() == lab.metrics("dev", "mine")[-1] | {"dynamic": False}
    lab.write("lines", "né\n\n")
    printed = [float(x.split()[0]) for x in lab.predict("--model=mine", "--score", "--input=lines")]
    found = tfseq.load_run("mine", "last").predict(["né", ""])
    assert [row["log_prob"] for row in found] == pytest.approx(printed)
    sample = lab.run("predict", "--model=mine", "--prompt=a", "--length=5", "--seed=2").out
    assert run.sample("a", 5, seed=2) + "\n" == sample.decode(errors="replace")
    with pytest.raises(tfseq.DataError, match="put it in a list"):
        run.predict("text")
    with pytest.raises(tfseq.ConfigError, match="top_p"):
        run.sample(top_p=2)
    with pytest.raises(tfseq.ConfigError, match="a path or a list of paths, got 6"):
        tfseq.load_run("mine", 6)
    with pytest.raises(tfseq.ConfigError, match="expected a dict"):
        tfseq.load_config("config.py", ["num_steps=2"])


@pytest.mark.slow
def test_the_callers_process_is_left_alone(lab):
    def borrowed():
        return random.getstate(), np.random.get_state(), dict(os.environ), csv.field_size_limit()

    before = borrowed()
    settings = {"num_steps": 1, "network.embed.forward_weights_init": "random_normal(0, 1)"}
    configs = [tfseq.load_config("config.py", {"model": x, **settings}) for x in ("a", "b")]
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(tfseq.train, configs))
    np.testing.assert_equal(borrowed(), before)
    assert_same(lab.weights("a"), lab.weights("b"))
    for name in "ab":
        log = (lab.folder / name / "train.log").read_text()
        assert re.findall("run directory: .*(.)$", log, re.M) == [name]


@pytest.mark.slow
def test_a_tagger_answers_without_padding(shared):
    shared.train("tagger")
    run = tfseq.load_run("run")
    found = run.predict(iter(["Rex sees far", "", "a"]))
    assert [(len(row["tags"]), len(row["probabilities"])) for row in found] == [
        (3, 3),
        (0, 0),
        (1, 1),
    ]
    assert {tag for row in found for tag in row["tags"]} <= {"O", "B-N"}


def test_lazy_adam_in_keras_fit_leaves_other_rows_alone(tmp_path):
    table = keras.layers.Embedding(9, 2)
    model = keras.Sequential([keras.Input((2,), dtype="int32"), table])
    model.compile(tfseq.LazyAdam(0.1), "mse")
    model.fit(np.array([[1, 1]]), np.ones((1, 2, 2)), verbose=0)
    before = table.embeddings.numpy()
    model.fit(np.array([[2, 2]]), np.ones((1, 2, 2)), verbose=0)
    assert np.flatnonzero((table.embeddings.numpy() != before).any(1)).tolist() == [2]
    model.save(tmp_path / "model.keras")
    assert isinstance(keras.saving.load_model(tmp_path / "model.keras").optimizer, tfseq.LazyAdam)


def test_every_public_name_exists_and_the_import_is_light():
    assert all(getattr(tfseq, name) for name in tfseq.__all__)
    code = "import sys, tfseq; sys.exit('tensorflow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_shipped_configs_can_be_listed_and_copied(lab):
    names = [line.split()[0] for line in lab.run("configs").out.decode().splitlines()]
    assert names == sorted(path.stem for path in ROOT.glob("configs/*.py"))
    assert "tfseq-configs --copy rhn" in lab.refusal("train", "--config=configs/rhn.py")
    assert lab.run("configs", "--copy=rhn").out == b"configs/rhn.py\n"
    assert (lab.folder / "configs/rhn.py").read_bytes() == (ROOT / "configs/rhn.py").read_bytes()
    lab.write("configs/rhn.py", "edited")
    assert "exists and differs" in lab.refusal("configs", "--copy=rhn")
    assert lab.run("train", "--version").out.decode() == f"tfseq {tfseq.__version__}\n"
