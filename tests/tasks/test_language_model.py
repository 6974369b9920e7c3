"""Scoring, sampling and exporting language models."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from lab import TEXT
from suites import slow_except

from tfseq.network.sampling import Controls, drawer

LINES = [line.strip() for line in TEXT[:3000].splitlines() if line.strip()]
WORDS = """
corpus = {"class": "WordCorpus", "path": "text.txt", "seq_len": config.int("seq_len", 4)}
train = dev = {**corpus, "layout": config.value("layout", "padded")}
network["hidden"].update(unit="lstm", unit_opts={"dropout": dropout}, initial_state="var")
num_steps = 30
"""


def scores(lines):
    return np.array([float(line.split(b"\t")[0]) for line in lines])


@pytest.mark.slow
@pytest.mark.grappler
def test_a_sentence_scores_the_same_in_any_company(lab):
    lab.extend_config(WORDS)
    lab.train()
    lab.write("lines", b"\n".join(LINES))
    printed = lab.predict("--score", "--input=lines", "--batch_size=1")
    assert [line.split(b"\t", 1)[1] for line in printed] == LINES
    alone = scores(printed)
    np.testing.assert_allclose(scores(lab.predict("--score", "--input=lines")), alone, rtol=1e-6)
    count = sum(len(line.split()) + 1 for line in LINES)
    for layout, length, slots in [("padded", 4, 5), ("padded", 1, 99), ("packed", 7, 3)]:
        found = lab.evaluate(layout=layout, seq_len=length, max_seqs=slots)
        assert found["count"] == count
        assert found["perplexity"] == pytest.approx(np.exp(-alone.sum() / count), rel=1e-5)
    lab.write("one", LINES[5])
    found = lab.evaluate("--data=one")
    assert found["score"] * found["count"] == pytest.approx(-alone[5], rel=1e-5)


def test_byte_scores_agree_with_evaluation_and_samples_follow_the_seed(lab, shared):
    shared.train_bytes()
    lab.write("line", b"x" * 300 + b"\xff\xfe\r\n\n")
    lab.write("stream", b"\n" + b"x" * 300 + b"\xff\xfe")
    found = lab.evaluate("--data=stream", max_seqs=1)
    expected = [-found["score"] * found["count"], 0]
    np.testing.assert_allclose(scores(lab.predict("--score", "--input=line")), expected, rtol=1e-5)
    first, empty = map(json.loads, lab.predict("--score", "--input=line", "--jsonl"))
    assert first["tokens"][-3:] == ["x", "\\xff", "\\xfe"] and empty["token_log_probs"] == []
    assert first["log_prob"] == pytest.approx(sum(first["token_log_probs"]))
    flags = ["--prompt=Привет", "--length=20"]
    first, again, other = (lab.run("predict", *flags, f"--seed={n}").out for n in (1, 1, 2))
    assert first == again != other and first.startswith("Привет".encode()) and len(first) == 33
    assert "--top_p" in lab.refusal("predict", "--top_p=2")


@pytest.mark.slow
def test_any_bytes_are_a_prompt_in_an_ascii_locale(lab):
    lab.write("text.txt", bytes(range(256)) * 4)
    lab.train(num_steps=1)
    prompt = "Привет".encode() + b"\xff"
    command = [Path(sys.executable).with_name("tfseq-predict"), "--model=run", "--length=40"]
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    printed = subprocess.check_output([*command, b"--prompt=" + prompt], env=os.environ | locale)
    assert printed.startswith(prompt) and len(printed) == len(prompt) + 40 + 1


@pytest.mark.slow
def test_bytes_outside_the_vocabulary(lab):
    lab.write("enwik8", TEXT[:3000])
    lab.extend_config(
        "for part in (train, dev): part.update({'class': 'Enwik8Corpus', 'path': '.'})"
    )
    lab.extend_config("train['batch_num_seqs'] = dev['batch_num_seqs'] = 5; num_outputs = 205")
    lab.train()
    lab.write("lines", "é\na\n")
    assert np.isfinite(scores(lab.predict("--score", "--input=lines"))).tolist() == [False, True]
    assert "0xC3 at offset 0" in lab.refusal("eval", "--data=lines")
    assert "vocabulary lacks" in lab.refusal("predict", "--prompt=é")
    assert set(lab.run("predict", "--prompt=a", "--length=200").out) <= set(TEXT[:3000])


@pytest.mark.parametrize(
    "temperature, top_k, top_p, expected",
    [
        (1.0, 0, 1.0, [0.1, 0.5, 0.15, 0.25]),
        (0.0, 0, 1.0, [0, 1, 0, 0]),
        (0.5, 2, 1.0, [0, 0.8, 0, 0.2]),
        (1.0, 0, 0.8, [0, 5 / 9, 1 / 6, 5 / 18]),
    ],
)
def test_draws_follow_the_truncated_distribution(temperature, top_k, top_p, expected):
    log_probs = tf.math.log(tf.tile([[0.1, 0.5, 0.15, 0.25]], [1000, 1]))
    controls = (tf.fill([1000], value) for value in (temperature, top_k, top_p))
    ids = drawer(4, Controls(*controls))(log_probs, np.arange(1000)[:, None] / 1000)
    np.testing.assert_allclose(np.bincount(ids, minlength=4) / 1000, expected, atol=2e-3)


@pytest.mark.parametrize("words", slow_except([False, True], False))
def test_the_export_runs_without_tfseq(lab, words):
    lab.extend_config(WORDS if words else "")
    lab.train(dropout=0.2)
    texts = ["the standard type", "", "né x"]
    lab.write("lines", "\n".join(texts))
    expected = scores(lab.predict("--score", "--input=lines", dropout=0.2))
    sample = lab.run("predict", "--prompt=the", "--length=9", "--seed=3", "--top_k=7").out
    lab.write("served/1/saved_model.pb", "")
    lab.write("served/.killed.tfseq-partial/model/saved_model.pb", "")
    assert lab.export().name == "2" and sorted(os.listdir("served")) == ["1", "2"]
    shutil.rmtree(lab.folder / "run")
    shutil.move(lab.folder / "served" / "2", lab.folder / "moved")

    controls = {"length": 9, "temperature": 1.0, "top_k": 7, "top_p": 1.0, "seed": 3}
    requests = [
        ["serving_default", {"text": texts}],
        ["sample", {"text": ["other", "the"], **{k: [v, v] for k, v in controls.items()}}],
        ["start", {"text": ["the standard type", "a b"]}],
        ["start", {"text": ["the", "a "]}],
        ["step", {"text": [" standard type", "b"], "state": "previous"}],
    ]
    scored, sampled, whole, _, stepped = lab.serve("moved", *requests)
    np.testing.assert_allclose(scored["log_prob"], expected, rtol=1e-5)
    assert sampled["text_bytes"][1] + b"\n" == sample
    if not words:
        served = tf.saved_model.load("moved").signatures["sample"]
        row = {"text": "a", **controls, "seed": 1 << 40}
        assert served(**{k: tf.constant([x])[:0] for k, x in row.items()})["text_bytes"].shape == [
            0
        ]
        with pytest.raises(tf.errors.InvalidArgumentError, match="length must be between"):
            served(**{k: tf.constant([x]) for k, x in (row | {"length": 2**31 - 1}).items()})
    np.testing.assert_allclose(stepped["log_probs"], whole["log_probs"], atol=1e-5)


@pytest.mark.slow
def test_an_export_that_fails_its_check_is_not_published(lab, shared, monkeypatch):
    shared.train_bytes()
    save = tf.saved_model.save

    def save_other_weights(root, *arguments):
        root.weights[0].assign_add(tf.ones_like(root.weights[0]))
        save(root, *arguments)
        root.weights[0].assign_sub(tf.ones_like(root.weights[0]))

    monkeypatch.setattr(tf.saved_model, "save", save_other_weights)
    assert "not published" in lab.run("export", "--output=served", status=1).log
    assert not list((lab.folder / "served").iterdir())
