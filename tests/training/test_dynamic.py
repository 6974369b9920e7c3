"""Dynamic evaluation."""

import numpy as np
import pytest
from lab import TEXT
from tiny import write_case

import tfseq


def files(lab):
    return {path: path.read_bytes() for path in lab.folder.glob("run/**/*") if path.is_file()}


@pytest.mark.slow
def test_it_gains_on_text_at_any_chunk_length_and_changes_nothing(lab):
    lab.train(num_steps=20)
    lab.write("again", TEXT[5000:5100] * 12)
    before, static = files(lab), lab.evaluate("--data=again", max_seqs=1)
    found = lab.evaluate("--data=again", "--dynamic")
    assert (static["dynamic"], found["dynamic"], found["count"]) == (False, True, 1199)
    assert found["bits_per_byte"] < static["bits_per_byte"] - 0.05
    rate = found["dynamic_rate"]
    other = dict(seq_len=37, max_seqs=3, replicas=2, dynamic_evaluation={"rate": rate})
    assert lab.evaluate("--data=again", "--dynamic", **other) == pytest.approx(found)
    damped = lab.evaluate(
        "--data=again", "--dynamic", dynamic_evaluation=dict(rate=rate, epsilon=99)
    )
    assert damped["score"] == pytest.approx(static["score"], abs=1e-3)
    assert files(lab) == before

    run = tfseq.load_run("run", overrides={"max_seqs": 1})
    assert run.evaluate("again", dynamic=True) == pytest.approx(found)
    assert run.evaluate("again") == static
    (lab.folder / "text.txt").unlink()
    assert "rate is left at" in lab.run("eval", "--data=again", "--dynamic").log


def test_no_symbol_is_learned_before_it_is_scored(lab):
    rng = np.random.default_rng(0)
    lab.write("text.txt", rng.integers(97, 113, 20_000, np.uint8).tobytes())
    lab.train(num_steps=80, learning_rate=0.05)
    lab.write("noise", rng.integers(97, 113, 3000, np.uint8).tobytes())
    lab.write("short", b"aaaaaaaaaaaaaaaaaaaaa")  # One segment.
    run = tfseq.load_run("run", overrides={"max_seqs": 1, "dynamic_evaluation": {"rate": 0.03}})
    assert run.evaluate("noise", dynamic=True)["bits_per_byte"] > 4
    expected = run.evaluate("short")["score"]
    assert run.evaluate("short", dynamic=True)["score"] == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["language_model", "forgetful"])
def test_without_a_rate_it_is_the_static_score(lab, case):
    if case == "forgetful":
        lab.extend_config("del network['hidden']['initial_state']")
    else:
        write_case(lab.folder, case)
    lab.train(num_steps=1)
    found = lab.evaluate("--dynamic", dynamic_evaluation={"rate": 0, "segment": 3})
    assert found["score"] == pytest.approx(lab.evaluate(max_seqs=1)["score"], rel=1e-5)


@pytest.mark.slow
def test_mistakes(lab, shared):
    assert "dynamic_evaluation.segment" in lab.refusal("train", dynamic_evaluation={"segment": 0})
    shared.train("classifier")
    assert "--dynamic: does not apply to this kind of model" in lab.refusal("eval", "--dynamic")
