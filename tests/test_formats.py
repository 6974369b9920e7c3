"""Runs that a release wrote still open. Never regenerate formats/N; add a folder instead."""

import shutil

import pytest
from lab import ROOT

RUNS = sorted((ROOT / "tests" / "formats").glob("*/*/config.py"))


@pytest.mark.parametrize("config", RUNS, ids=lambda path: "-".join(path.parts[-3:-1]))
def test_a_released_run_evaluates_and_resumes(lab, config):
    shutil.copytree(config.parent, lab.folder, dirs_exist_ok=True)
    recorded = lab.metrics("dev")[-1]
    found = lab.evaluate("--model=run", "--checkpoint=last")
    assert found["score"] == pytest.approx(recorded["score"], rel=1e-5)
    assert "resuming from step 3" in lab.train(num_steps=4).log
    assert lab.steps() == [3, 4]
