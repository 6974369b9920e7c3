"""Real processes: several workers, and kills."""

import json
import re
import subprocess
import sys

import pytest
from lab import ROOT, assert_same
from tiny import DEV_EXAMPLES, write_case


@pytest.mark.slow
def test_two_workers(lab):
    command = [sys.executable, ROOT / "tests/support/worker_scenes.py", lab.folder]
    found = json.loads(subprocess.check_output(command))
    statuses = {name: [status for status, _ in workers] for name, workers in found.items()}
    assert statuses == {
        "translator": [0, 0],
        "sigterm": [143, 143],
        "killed": [1, -9],
        "absent": [1],
        "unshared": [2, 2],
    }, found
    assert not any("Traceback" in log for workers in found.values() for _, log in workers)
    [step] = {re.search(r"interrupted at step (\d+); saved", log)[1] for _, log in found["sigterm"]}
    assert all(f"resuming from step {step}\n" in log for _, log in found["killed"])
    assert "another worker has failed" in found["killed"][0][1]
    assert re.search(r"no worker started at 127.0.0.1:\d+ within 1 s", found["absent"][0][1])
    assert all("differ in their last checkpoint" in log for _, log in found["unshared"])
    assert not (lab.folder / "elsewhere").exists()

    assert lab.evaluate()["count"] == DEV_EXAMPLES  # One process takes over from the two.
    write_case(lab.folder, "translator")
    lab.train(model="alone")
    assert_same(lab.weights("translator"), lab.weights("alone"), 1e-5)
    [dev], [expected] = lab.metrics("dev", "translator"), lab.metrics("dev", "alone")
    del dev["split"], expected["split"]
    assert dev == pytest.approx(expected, rel=1e-4) and dev["chrf"] > 0
    assert len(lab.metrics("train", "translator")) == 6


@pytest.mark.slow
def test_a_short_soak():
    flags = ["--task=masked_words", "--layout=one", "--kills=3"]
    printed = subprocess.check_output([sys.executable, ROOT / "tests/support/soak.py", *flags])
    assert b"3 kills (1 saving, 1 training, 1 sigterm): identical" in printed


@pytest.mark.parametrize(
    "text, message",
    [
        ("{worker", "write it as"),
        ('{"cluster": {"worker": ["a:1"]}, "task": {"type": "worker", "index": 1}}', "write it as"),
        ('{"cluster": {"ps": ["a:1"]}, "task": {"type": "ps", "index": 0}}', "has the job 'ps'"),
    ],
)
def test_a_bad_tf_config_is_refused_by_training_alone(lab, monkeypatch, text, message):
    monkeypatch.setenv("TF_CONFIG", text)
    assert message in lab.refusal("train")
    assert lab.train("--dry_run").out
