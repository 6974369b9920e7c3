"""Cross-validation in place of a small dev set, and abstaining by precision and familiarity."""

import json
from unittest import mock

import numpy as np
import pytest
from lab import ROOT, assert_same
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity

import tfseq
from tfseq.data.folds import NO_FOLD, choose_folds
from tfseq.runs.directory import RunDirectory
from tfseq.sklearn import TextClassifier
from tfseq.tasks.abstention import NEVER, Abstention
from tfseq.tasks.familiarity import Examples, familiarity, fit_curve, texts_to_remember

CONFIG = """
model, max_seqs, num_epochs, save_steps = "run", 20, 6, 10
train = {"class": "LabelledText", "path": "train.csv"}
network = {
    "embed": {"class": "linear", "n_out": 64},
    "words": {"class": "reduce", "from": "embed", "mode": "sum"},
    "output": {"class": "softmax", "from": "words", "loss": "ce", "dropout": 0.1},
}
optimizer, learning_rate, weight_averaging = "adam", 0.05, {"class": "exponential", "decay": 0.5}
calibration = familiarity = True
cross_validation = {"enough_examples": 30}
"""
KEYS = ["apple", "brick", "cloud", "dream"]
TEXTS = [f"{KEYS[n % 4]} {KEYS[n % 4]} w{n % 7} v{n % 11}" for n in range(80)]
LABELS = [KEYS[n % 4] for n in range(80)]
NEW_TEXTS = ["apple apple w1 v5", "unheard of"]


def prepare(lab, texts=TEXTS):
    lab.write("config.py", CONFIG)
    rows = [f"{text},{label}\n" for text, label in zip(texts, LABELS, strict=True)]
    lab.write("train.csv", "text,label\n" + "".join(rows))


def test_folds_keep_copies_together_and_classes_even():
    rng = np.random.default_rng(0)
    fingerprints = rng.integers(1 << 62, size=31).astype(np.uint64)
    classes = np.array([0] * 10 + [1] * 20 + [2])
    rows = np.r_[np.arange(31), 3, 30]
    folds = choose_folds(fingerprints[rows], classes[rows], 5, 0)
    assert np.bincount(folds[:10]).tolist() == [2] * 5
    assert np.bincount(folds[10:30]).tolist() == [4] * 5
    assert folds[30:].tolist() == [NO_FOLD, folds[3], NO_FOLD]
    rows = rng.permutation(31)
    assert choose_folds(fingerprints[rows], classes[rows], 5, 0).tolist() == folds[rows].tolist()


def test_a_threshold_keeps_its_precision_on_new_answers():
    rng = np.random.default_rng(0)
    confidences = rng.random((2, 4000)).astype(np.float32)
    is_right = rng.random(confidences.shape) < confidences
    abstention = Abstention()
    abstention.fit(confidences[0], is_right[0], None)
    for precision in (0.8, 0.9):
        threshold = abstention.threshold_for(precision)
        assert precision <= is_right[1][confidences[1] >= threshold].mean() < precision + 0.03
        answered = is_right[0][confidences[0] >= threshold]
        interval = stats.binomtest(answered.sum(), len(answered)).proportion_ci(0.6827, "wilson")
        assert interval.low == pytest.approx(precision, abs=1e-3)
    assert abstention.threshold_for(0.6) == 0.5
    abstention.fit(np.full(19, 0.9), np.ones(19, bool), None)
    assert abstention.threshold_for(0.94) == pytest.approx(0.9)
    assert abstention.threshold_for(0.96) == NEVER


def test_familiarity_is_a_logistic_regression_on_the_nearest_cosine():
    rng = np.random.default_rng(0)
    classes = np.arange(300) % 3
    vectors = rng.normal(size=(300, 16)) + 3 * np.eye(16)[classes]
    vectors = np.float32(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))
    examples = Examples.of_vectors(vectors[:27], classes[:27])
    means = [vectors[number:27:3].mean(axis=0) for number in range(3)]
    cosines = cosine_similarity(vectors[100:], means)
    restored = Examples.from_text(examples.to_text())
    np.testing.assert_allclose(restored.cosines(vectors[100:]), cosines, atol=0.01)

    nearest = examples.nearest(vectors[100:], classes[100:])
    of_others = np.where(classes[100:, None] == np.arange(3), -1, cosines).max(axis=1)
    np.testing.assert_allclose(nearest[:, 1], of_others, atol=0.01)
    inputs = stats.zscore(nearest.ravel())[:, None]
    known = LogisticRegression(tol=1e-8).fit(inputs, [1, 0] * 200).predict_proba(inputs)[:, 1]
    found = familiarity(nearest.ravel(), fit_curve(nearest))
    np.testing.assert_allclose(found, np.minimum(2 * known, 1), atol=1e-3)


def test_examples_cover_every_class_and_stand_for_no_single_text():
    classes = np.concatenate([np.arange(20_000) % 2, [2] * 3, [4] * 20])
    is_taken = texts_to_remember(classes)
    assert np.bincount(classes[is_taken]).tolist() == [2036, 2036, 3, 0, 20]

    vectors = np.eye(40, dtype=np.float32)
    cosines = Examples.of_vectors(vectors, np.arange(40) // 23).cosines(vectors).numpy()
    assert sorted((cosines > 0).sum(axis=0)) == [5, 6, 6, 6, 8, 9]


def test_a_small_run_cross_validates_and_abstains(lab):
    prepare(lab)
    log = lab.train().log
    assert "fold 1 of 2\n" in log and "fold 2 of 2; about " in log
    assert "texts/s" in log and "(cross-validated)" in log
    assert "overrides" not in lab.run("eval", "--model=run", "--config=config.py").log
    assert "with the overrides" in lab.run("eval", max_seqs=4).log
    assert lab.evaluate("--data=train.csv")["overlap"] == 80
    [logged] = lab.metrics("dev")
    assert logged == lab.evaluate("--model=run")
    assert (logged["count"], logged["folds"], logged["accuracy"]) == (32, 2, 1)

    lab.write("lines", "\n".join(NEW_TEXTS))
    flags = ("--model=run", "--input=lines", "--jsonl")
    near, far = map(json.loads, lab.predict(*flags, abstain_precision=0.9))
    assert (near["label"], near["familiarity"], far["label"]) == ("apple", 1, "")
    assert far["familiarity"] < 0.5
    assert far["confidence"] == pytest.approx(far["probability"] * far["familiarity"])
    result = lab.run("predict", "--input=lines", abstain_precision=0.99)
    assert result.out == b"\n\n" and "a precision of at most 0.96" in result.log
    assert "began with cross-validation" in lab.refusal("train", early_stopping=2)
    assert "fitted in the run" in lab.refusal("train", familiarity=False, num_epochs=99)


@pytest.mark.slow
def test_no_fold_has_seen_the_texts_that_it_scores(lab):
    prepare(lab, [f"word{n}" for n in range(80)])
    lab.train(cross_validation=True)
    assert lab.evaluate("--data=train.csv")["accuracy"] > 0.9
    found = lab.evaluate("--report=report.txt")
    assert found["count"] == 80 and found["accuracy"] < 0.5
    assert "train.csv:" in (lab.folder / "report.txt").read_text()


@pytest.mark.slow
def test_the_folds_leave_no_trace_and_survive_a_kill(lab):
    prepare(lab)
    lab.train(model="plain", train__held_out=0)
    assert "calibrated on held-out texts" in lab.refusal(
        "predict", "--model=plain", "--input=train.csv", abstain_precision=0.9
    )
    lab.train(model="whole")
    assert_same(lab.weights("whole"), lab.weights("plain"))

    write = RunDirectory.write_out_of_fold

    def write_and_die(run, results):
        write(run, results)
        raise KeyboardInterrupt

    with mock.patch.object(RunDirectory, "write_out_of_fold", write_and_die):
        lab.train(status=130)
    log = lab.train_until(5).log
    assert "fold 1 of" not in log and "interrupted in cross-validation" in log
    with mock.patch.object(RunDirectory, "write_out_of_fold", write_and_die):
        lab.train(status=130)
    lab.train_until(23, kill=True)
    assert "resuming from step 20" in lab.train().log
    assert_same(lab.checkpoint()["averaged"], lab.checkpoint("whole")["averaged"])
    assert lab.record()["fitted"] == lab.record("whole")["fitted"]
    assert lab.metrics("dev") == lab.metrics("dev", "whole")

    lab.train(model="replicas", replicas=2)
    [found] = lab.metrics("dev", "replicas")
    assert found == pytest.approx(lab.metrics("dev")[0], abs=1e-3)


@pytest.mark.slow
def test_a_run_with_a_dev_set_keeps_it_and_its_export_abstains(lab):
    prepare(lab)
    lab.train(cross_validation=False, num_epochs=3)
    assert "has begun" in lab.refusal("train", cross_validation=True)
    lab.train()
    assert {line["count"] for line in lab.metrics("dev")} == {8}
    settings = {"abstain_below": 0.5}
    expected = tfseq.load_run("run", "best", settings).predict(NEW_TEXTS)
    [served] = lab.serve(lab.export(**settings), ("serving_default", {"text": NEW_TEXTS}))
    assert served["label"].tolist() == [b"apple", b""]
    np.testing.assert_allclose(served["confidence"], [x["confidence"] for x in expected], atol=1e-5)
    assert "confidence" in tfseq.load_run("run", "last:2").predict(NEW_TEXTS)[0]


@pytest.mark.slow
@pytest.mark.parametrize("labels", ["multiple", "number"])
def test_the_default_config_cross_validates_any_kind_of_label(lab, labels):
    lab.write("config.py", (ROOT / "configs" / "classify.py").read_text())
    cells = [[KEYS[n % 4]] if labels == "multiple" else n % 4 for n in range(80)]
    rows = [json.dumps({"text": text, "label": x}) for text, x in zip(TEXTS, cells, strict=True)]
    lab.write("train.jsonl", "\n".join(rows))
    lab.train(model="run", train__path="train.jsonl", train__labels=labels, fast=True)
    found = lab.evaluate("--model=run")
    assert found["folds"] == 5 and found.get("macro_f1", found.get("pearson")) > 0.9


@pytest.mark.slow
def test_an_estimator_gives_confidences_and_thresholds(lab):
    prepare(lab)
    estimator = TextClassifier("config.py").fit(TEXTS, LABELS)
    near, far = estimator.confidence(NEW_TEXTS)
    assert far < estimator.threshold_for(0.9) < near
    with pytest.raises(tfseq.ConfigError, match="below 1"):
        estimator.threshold_for(95)
