"""Weights that do not train are stored once for a run."""

import zipfile
from pathlib import Path

import pytest
from lab import assert_same

FROZEN = {"network__embed__trainable": False, "save_steps": 2, "num_steps": 4}


def test_checkpoints_share_one_file_and_name_it_when_it_is_gone(lab):
    lab.train(**FROZEN)
    [frozen] = Path("run/checkpoints").glob("frozen-*.npz")
    checkpoints = sorted(Path("run/checkpoints").glob("step-*.npz"))
    assert len(checkpoints) > 1
    assert "weights/embed/W.npy" in zipfile.ZipFile(frozen).namelist()
    for checkpoint in checkpoints:
        assert not [name for name in zipfile.ZipFile(checkpoint).namelist() if "embed" in name]
    assert {"embed/W", "output/W"} <= lab.weights().keys()

    frozen.write_bytes(frozen.read_bytes()[:-50])
    for command in ("eval", "train"):
        log = lab.run(command, status=2, **FROZEN).log
        assert f"{frozen.name}: is missing or damaged" in log


@pytest.mark.slow
def test_a_killed_run_resumes_and_leaves_one_file(lab):
    lab.train(**FROZEN)
    lab.train_until(1, kill=True, model="killed", **FROZEN)
    lab.write("killed/checkpoints/frozen-0123456789abcdef.npz", "of an attempt with another seed")
    lab.train_until(3, kill=True, model="killed", **FROZEN)
    lab.train(model="killed", **FROZEN)
    assert_same(lab.weights("killed"), lab.weights())
    assert len(list(Path("killed/checkpoints").glob("frozen-*"))) == 1
