"""configs/classify.py on each kind of label: calibration, thresholds, abstaining and the refit."""

import json

import numpy as np
import pytest
from lab import ROOT, assert_same
from scipy import optimize, special, stats
from sklearn import metrics

import tfseq
from tfseq.tasks.decisions import Decisions
from tfseq.tasks.multi_label import best_thresholds

CONFIG = (ROOT / "configs" / "classify.py").read_text()
CONFIG += 'model, max_seqs, train["path"], num_epochs = "run", 20, "train.jsonl", 3\n'
KEYS = ["apple", "brick", "cloud", "dream"]


def records(count, seed, kind):
    """A text's labels show in its words, most of the time."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        keys = rng.choice(KEYS, 1 if kind == "single" else rng.integers(4), False).tolist()
        words = [f"w{n}" for n in rng.integers(30, size=3)] + [
            x for x in keys if rng.random() < 0.8
        ]
        label = keys[0] if kind == "single" else keys if kind == "multiple" else 100 + 7 * len(keys)
        yield {"text": " ".join(rng.permutation(words)), "label": label}


def prepare(lab, kind):
    lab.write("config.py", CONFIG)
    for name, count in (("train", 200), ("test", 70)):
        rows = list(records(count, count, kind))
        lab.write(f"{name}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return [row["text"] for row in rows], [row["label"] for row in rows]


def answers(lab, *flags, **settings):
    printed = lab.predict("--model=run", "--input=test.jsonl", "--jsonl", *flags, **settings)
    return list(map(json.loads, printed))


def test_one_label_with_calibration_and_abstaining(lab):
    texts, labels = prepare(lab, "single")
    lab.train(abstain_below=0.6)
    found = lab.evaluate("--model=run", "--data=test.jsonl", "--report=report.txt")
    rows = answers(lab, "--top_k=4")
    shares = np.array([row["probability"] for row in rows])
    right = np.array([row["labels"][0] for row in rows]) == labels
    own = [
        row["probabilities"][row["labels"].index(x)] for row, x in zip(rows, labels, strict=True)
    ]
    assert 0.7 < found["accuracy"] == pytest.approx(right.mean())
    assert found["score"] == pytest.approx(-np.log(own).mean(), rel=1e-4)
    gaps = np.bincount(np.minimum(shares * 15, 14).astype(int), shares - right)
    assert found["calibration_error"] == pytest.approx(np.abs(gaps).sum() / 70, abs=1e-5)
    covered = np.array([row["label"] != "" for row in rows])
    assert covered.tolist() == (shares >= 0.6).tolist() and 0 < covered.mean() < 1
    assert found["coverage"] == pytest.approx(covered.mean())
    assert found["covered_accuracy"] == pytest.approx(right[covered].mean())
    worst = np.argmax(shares * ~right)
    report = (lab.folder / "report.txt").read_text().partition("confident mistakes\n")[2]
    assert report.splitlines()[0].endswith(f"test.jsonl:{worst + 1}: {texts[worst]}")

    [served] = lab.serve(
        lab.export("--model=run"), ("serving_default", {"text": [*map(str.upper, texts)]})
    )
    assert served["label"].tolist() == [row["label"].encode() for row in rows]
    np.testing.assert_allclose(served["probability"], shares, atol=1e-5)


def test_several_labels(lab):
    texts, labels = prepare(lab, "multiple")
    lab.train(train__labels="multiple", fast=True)
    found, rows = lab.evaluate("--model=run", "--data=test.jsonl"), answers(lab)
    given = [row["labels"] for row in rows]
    true, predicted = ([[key in x for key in KEYS] for x in side] for side in (labels, given))
    for kind in ("macro", "micro"):
        expected = metrics.f1_score(true, predicted, average=kind)
        assert 0.7 < found[f"{kind}_f1"] == pytest.approx(expected)
    assert len(set(lab.record()["fitted"]["thresholds"]) - {0.5}) > 1
    assert [row["labels"] for row in tfseq.load_run("run").predict(texts, 7)] == given
    plain = lab.predict("--model=run", "--input=test.jsonl")
    assert plain == ["\t".join(x).encode() for x in given] and b"" in plain


def test_numbers(lab):
    _, labels = prepare(lab, "number")
    lab.train(train__labels="number", fast=True)
    found = lab.evaluate("--model=run", "--data=test.jsonl")
    values = [row["value"] for row in answers(lab)]
    assert found["mse"] == pytest.approx(metrics.mean_squared_error(labels, values), rel=1e-3)
    assert 0.6 < found["pearson"] == pytest.approx(stats.pearsonr(labels, values)[0], abs=1e-4)
    assert found["spearman"] == pytest.approx(stats.spearmanr(labels, values)[0], abs=1e-3)


@pytest.mark.slow
def test_pairs_are_compared_also_in_words_that_training_has_not_seen(lab):
    lab.write("config.py", CONFIG)
    texts = [row["text"] for row in records(200, 0, "single")]
    rows = (
        f"{x},{texts[n - n % 2]},{'same' if n % 2 == 0 else 'other'}\n" for n, x in enumerate(texts)
    )
    lab.write("train.jsonl", "one,two,label\n" + "".join(rows))
    lab.train(train__pair_column="two", fast=True)
    lab.write("new.csv", "two,one\nx y z,x y z\nx y z,p q r\n")
    assert lab.predict("--model=run", "--input=new.csv") == [b"same", b"other"]
    run = tfseq.load_run("run")
    pairs = [("x y z", "x y z"), {"two": "x y z", "one": "p q r"}]
    assert [row["label"] for row in run.predict(pairs)] == ["same", "other"]
    with pytest.raises(tfseq.DataError, match="is no pair"):
        run.predict(["x y z"])


def test_a_refit_learns_the_held_out_share_and_survives_a_kill(lab):
    lab.write("config.py", CONFIG + "save_steps, eval_steps, num_epochs = 3, 4, 4\n")
    lab.write(
        "train.jsonl", "".join(f"__label__{n % 2} {chr(0x4E00 + n) * 3}\n" for n in range(100))
    )
    settings = dict(fast=True, train__ngrams=True, train__held_out=0.4, best_metric="accuracy")
    assert "refit: going on" in lab.train(model="whole", **settings).log
    assert max(line["accuracy"] for line in lab.metrics("dev", "whole")) < 0.8
    assert lab.evaluate("--model=whole")["accuracy"] < 0.8
    everything = lab.evaluate("--model=whole", "--data=train.jsonl")
    assert (everything["accuracy"], everything["overlap"]) == (1, 100)
    for step in (8, 11):
        lab.train_until(step, kill=True, **settings)
    lab.train(**settings)
    assert_same(lab.weights(), lab.weights("whole"))
    assert lab.record()["fitted"] == lab.record("whole")["fitted"] != {}


def test_the_temperature_is_that_of_the_least_cross_entropy():
    rng, decisions = np.random.default_rng(0), Decisions(True)
    logits = rng.normal(size=(5000, 4))
    wanted = np.eye(4)[np.argmax(2.5 * logits + rng.gumbel(size=logits.shape), 1)]

    def cost(z):
        return -np.sum(wanted * special.log_softmax(z, 1)), special.softmax(z, 1) - wanted

    decisions.fit_weights({"output": logits}, "output", cost, False)
    best = optimize.minimize_scalar(lambda w: cost(w * logits)[0]).x
    assert decisions.fitted["weights"]["output"] == pytest.approx(best, rel=0.01)


def test_thresholds_come_near_the_best_f1():
    rng = np.random.default_rng(0)
    logits = rng.normal([-4, -2, 1], 1.5, size=(20_000, 3))
    wanted = rng.random(logits.shape) < special.expit(logits)
    for z, y, least in zip(logits.T, wanted.T, best_thresholds(logits, wanted), strict=True):
        p, r, _ = metrics.precision_recall_curve(y, z)
        best = np.max(2 * p * r / (p + r + 1e-9))
        assert metrics.f1_score(y, special.expit(z) >= least) > best - 0.01
