"""Whole runs: what must not change the result, and what a run leaves behind."""

import ctypes
import os
import shutil

import numpy as np
import pytest
from lab import assert_same, board
from suites import slow_except

from tfseq.runs.directory import RunDirectory
from tfseq.runs.summaries import literal_markdown


@pytest.mark.slow
@pytest.mark.grappler
def test_the_dev_score_does_not_depend_on_chunks_replicas_or_kernel(lab):
    lab.train(num_steps=40)
    first = lab.evaluate()
    assert first.pop("dynamic") is False and first == lab.metrics("dev")[-1]
    del first["split"]
    assert first["count"] == 149 and first["score"] < 4
    assert first["bits_per_byte"] == pytest.approx(first["score"] / np.log(2))
    for settings in ({"seq_len": 1}, {"seq_len": 200, "kernel": "portable"}, {"replicas": 3}):
        found = lab.evaluate(**settings)
        assert {name: found[name] for name in first} == pytest.approx(first, rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(
    "settings",
    [
        {
            "dropout": 0.3,
            "loss_reduction": "token",
            "gradient_noise": 0.01,
            "gradient_clip_global_norm": 0.1,
            "network__embed__L2": 0.01,
            "network__hidden__unit_opts__state_clipping_threshold": 0.001,
        },
        pytest.param({"optimizer": "sgd", "gradient_clip_norm": 1.0}, marks=pytest.mark.slow),
    ],
)
def test_replicas_give_the_same_weights(lab, settings):
    for replicas in (1, 2):
        lab.train(model=f"on{replicas}", replicas=replicas, num_steps=20, **settings)
    for group in ("weights", "state"):
        assert_same(*(lab.checkpoint(model)[group] for model in ("on1", "on2")), 1e-5)


@pytest.mark.slow
def test_the_log_counts_clipped_updates(lab):
    lab.train(replicas=2, num_steps=51, log_steps=1, dev=None, gradient_clip_global_norm=20)
    lines = lab.metrics("train")
    assert [x["clipped_updates"] for x in lines] == [x["gradient_norm"] > 20 for x in lines]
    assert {x["clipped_updates"] for x in lines} == {0, 1}


def test_an_interrupted_run_ends_identical(lab):
    settings = dict(dropout=0.2, num_steps=60, eval_steps=20, save_steps=8, log_steps=3)
    settings.update(learning_rate_schedule="cosine", warmup=5, gradient_noise=0.01)
    lab.train(model="whole", **settings)
    assert "interrupted at step 7; saved" in lab.train_until(7, **settings).log
    lab.train_until(55, kill=True, **settings)
    assert "resuming from step 48" in lab.train(**settings).log
    for group in ("weights", "optimizer", "state"):
        assert_same(lab.checkpoint()[group], lab.checkpoint("whole")[group])
    for split in ("train", "dev"):
        scores = [(line["step"], line["score"]) for line in lab.metrics(split)]
        assert scores == [(line["step"], line["score"]) for line in lab.metrics(split, "whole")]
        np.testing.assert_allclose(board(lab, split, "score"), scores, rtol=1e-6)
    assert [step for step, _ in board(lab, "train", "sample")] == [20, 40, 60]
    assert b'"learning_rate": 0.01' in board(lab, "train", "config")[0][1]


@pytest.mark.slow
def test_evaluation_leaves_training_untouched(lab):
    lab.train(model="often", eval_steps=2, dropout=0.2)
    lab.train(dropout=0.2)
    assert_same(lab.weights("often"), lab.weights())


def test_a_damaged_checkpoint_falls_back_on_the_one_before(lab):
    lab.train(save_steps=3)
    whole, last = lab.weights(), RunDirectory(lab.folder / "run").checkpoint(6)
    last.write_bytes(last.read_bytes()[:-500])
    assert "damaged" in lab.train(save_steps=3).log
    assert_same(lab.weights(), whole)


def test_a_changed_run_is_refused_but_a_longer_one_goes_on(lab, shared):
    shared.train_bytes()
    assert "network.hidden.n_out: was 9 and is now 8" in lab.refusal(
        "train", network__hidden__n_out=8
    )
    assert "resuming from step 6" in lab.train(num_steps=8).log
    with RunDirectory(lab.folder / "run").claim():
        assert "another process" in lab.refusal("train")
    lab.write("text.txt", b"other text " * 300)
    assert "the data has changed" in lab.refusal("train", num_steps=9)
    lab.write("run/tfseq.json", '{"format_version": 99}')
    assert "upgrade tfseq" in lab.refusal("eval", "--model=run")


def test_a_moved_run_evaluates_and_starts_another(lab, shared):
    shared.train_bytes()
    expected = lab.metrics("dev")[-1]["score"]
    shutil.move(lab.folder / "run", lab.folder / "moved")
    assert lab.evaluate("--model=moved")["score"] == expected
    assert lab.evaluate("--model=moved", "--data=text.txt", max_seqs=64)["count"] == 2999
    lab.train(load="moved", learning_rate=0, num_steps=1)
    assert_same(lab.weights(), lab.weights("moved"))


def test_early_stopping_and_pruning_keep_the_best(lab):
    lab.train(
        num_steps=40,
        eval_steps=4,
        learning_rate_schedule=[1, 1, 300, 300, 300, 300, 300, 300, 300, 300],
        early_stopping=3,
        cleanup_old_models={"keep_last_n": 1, "keep_best_n": 1, "keep": []},
    )
    best = min(lab.metrics("dev"), key=lambda line: line["score"])
    assert lab.steps() == [best["step"], best["step"] + 12]
    assert lab.evaluate() == best | {"dynamic": False}
    assert lab.evaluate("--checkpoint=last") == lab.metrics("dev")[-1] | {"dynamic": False}


@pytest.mark.slow
def test_fractional_epochs_and_the_count_of_compilations(lab):
    log = lab.train(num_steps=None, num_epochs=1.5, log_verbosity=4).log
    assert [line["step"] for line in lab.metrics("dev")] == [50, 75]
    assert lab.metrics("train")[0]["count"] == 2699
    assert log.count("compilations so far") == 1  # It is logged again only if it grows.


@pytest.mark.slow
def test_nonfinite_updates_are_skipped_and_then_stop_the_run(lab):
    lab.extend_config('network["log"] = {"class": "activation", "activation": "log"}')
    broken = {"network__log__from": "embed", "network__hidden__from": "log"}
    log = lab.train(status=1, max_nonfinite_steps=3, save_steps=1, **broken).log
    assert log.count("the update is skipped") == 3 and lab.steps() == [1, 2]
    log = lab.train(model="never", replicas=2, stop_on_nonfinite_train_score=False, **broken).log
    assert "skipped_updates 6" in log
    for group, arrays in lab.checkpoint("never").items():
        assert all(np.isfinite(array).all() for array in arrays.values())
        assert_same(arrays, lab.checkpoint()[group])
    log = lab.train(status=1, model="x", debug_add_check_numerics_on_output=True, **broken).log
    assert "step 1: the output of log is not finite" in log


@pytest.mark.slow
def test_accumulation_equals_a_larger_batch(lab):
    lab.write("enwik8", (lab.folder / "text.txt").read_bytes())
    corpus = {"class": "Enwik8Corpus", "path": ".", "subset": "training", "seq_len": 9}
    settings = dict(train=corpus, dev=None, loss_reduction="token", gradient_clip_global_norm=0.1)
    settings.update(network__hidden__initial_state="zeros", num_steps=None, num_epochs=1.2)
    lab.train(model="large", max_seqs=42, **settings)
    lab.train(max_seqs=14, accum_grad_multiple_step=3, **settings)
    assert_same(lab.weights(), lab.weights("large"), 1e-5)


@pytest.mark.parametrize("unit", slow_except(["rhn", "lstm", "gru"], "lstm"))
def test_mixed_precision_follows_float32(lab, unit):
    settings = dict(num_steps=12, log_steps=1, dropout=0.1, network__hidden__unit=unit)
    settings.update(network__hidden__unit_opts={"dropout": 0.1, "state_clipping_threshold": 1})
    lab.train(model="full", **settings)
    assert "portable" in lab.train(mixed_precision=True, **settings).log
    for name, tolerance in (("score", 0.01), ("gradient_norm", 0.05)):
        found, full = ([x[name] for x in lab.metrics("train", m)] for m in ("run", "full"))
        assert found != full and found == pytest.approx(full, rel=tolerance)
    assert {weight.dtype for weight in lab.weights().values()} == {np.dtype("float32")}


@pytest.mark.parametrize("replicas", slow_except([1, 2], 1))
def test_the_log_says_once_why_a_cell_keeps_the_slower_loop(lab, replicas):
    lab.extend_config("""
import tensorflow as tf
from tfseq.layers import Cell, register_cell

@register_cell("wave")
class Wave(Cell):
    def step(self, x, state, context):
        return [tf.sin(x + state)] * 2

network["hidden"] = {"class": "rec", "from": "embed", "unit": "wave", "n_out": 6}
""")
    log = lab.train(num_steps=1, dev=None, replicas=replicas).log
    assert log.count("the cell Wave runs in TensorFlow's slower loop, since it has the op Sin") == 1


def test_metrics_are_kept_without_tensorboard(lab):
    lab.train(num_steps=2, tensorboard=False, model="plain")
    assert [line["step"] for line in lab.metrics("dev", "plain")] == [2]
    assert list((lab.folder / "plain/tensorboard").iterdir()) == []


def test_profile_steps_writes_a_profile(lab):
    lab.train(profile_steps=[2, 3])
    [profile] = (lab.folder / "run/tensorboard/train/plugins/profile").glob("*/*.xplane.pb")
    assert b"MatMul" in profile.read_bytes()


def test_text_reaches_tensorboard_as_text():
    from tensorboard.plugin_util import markdown_to_safe_html

    html = markdown_to_safe_html(literal_markdown("```\n# <b>a</b>\r![x](http://a/b)\n\n*c*"))
    assert html.count("<") == 4 and html.startswith("<pre><code>") and "&lt;b&gt;" in html


def test_feeding_batches_leaves_large_arrays_on_the_heap(lab):
    """Mapping each one anew costs a page fault per page, in every step."""
    mallinfo = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if not mallinfo or any(name.startswith("MALLOC_") for name in os.environ):
        pytest.skip("needs glibc 2.33 with its default settings")

    class Info(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    lab.train(num_steps=1)
    mallinfo.restype = Info
    mapped = mallinfo().counts[4]
    arrays = [np.empty(1 << 27, np.uint8) for _ in range(10)]
    assert mallinfo().counts[4] < mapped + arrays[0].size
