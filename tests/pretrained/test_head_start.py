"""New layers start from fits on the frozen encoder's vectors."""

import numpy as np
import pytest
from lab import ROOT, assert_same
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from small_models import write_model

import tfseq
from tfseq.tasks.linear_probes import Windows, fit_relevance, fit_softmax


def test_the_head_is_a_logistic_regression_at_any_scale():
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    vectors = np.float32(rng.normal(size=(90, 6)) + np.eye(6)[classes])
    weights = np.float32(rng.uniform(0.5, 2, 90))
    standardised = (vectors - vectors.mean(0)) / np.sqrt(vectors.var(0).sum())
    reference = LogisticRegression(C=1 / 0.3).fit(standardised, classes, weights)
    moved = 7 * vectors + 3
    matrix, bias = fit_softmax(moved, classes, weights, 3)
    found = softmax(moved @ matrix + bias, axis=1)
    np.testing.assert_allclose(found, reference.predict_proba(standardised), atol=5e-3)


@pytest.mark.parametrize("num_telling, least, most", [(1, 0.35, 1), (8, 0.1, 0.15)])
def test_relevance_finds_the_windows_that_tell_the_class(num_telling, least, most):
    rng = np.random.default_rng(0)
    targets = np.eye(3, dtype=np.float32)[np.arange(60) % 3]
    vectors = rng.normal(size=(60, 8, 10)).astype(np.float32)
    vectors[:, :num_telling, :3] += 3 * targets[:, None]
    vectors[:, :num_telling, 3] += 4
    flat = vectors.reshape(480, 10)
    features = flat / np.linalg.norm(flat, axis=1, keepdims=True)
    windows = Windows(flat, features, np.ones(480, np.float32), np.arange(480) // 8)
    weights = softmax((features @ fit_relevance(windows, targets)).reshape(60, 8), axis=1)
    assert least < weights[:, 0].mean() < most


@pytest.mark.slow
def test_a_request_after_small_talk_is_found_before_any_update(lab):
    write_model(lab.folder / "source", "bert")
    lab.write("config.py", (ROOT / "configs" / "classify_pretrained.py").read_text())
    lab.extend_config("model, pretrained, train['path'] = 'run', 'source', 'train.csv'")
    lab.extend_config("batch_size, save_steps, cross_validation = 400, 1, {'enough_examples': 9}")
    rng = np.random.default_rng(0)
    words = "the an old see home far a b c d e f".split()

    def ticket(request):
        talk = [" ".join(rng.choice(words, 3)).capitalize() + "." for _ in range(8)]
        return " ".join([*talk, f"{request.capitalize()} {request}!"])

    labels = ["cat", "dog"] * 24
    lab.write("train.csv", "text,label\n" + "".join(f"{ticket(x)},{x}\n" for x in labels))
    settings = dict(num_epochs=1, learning_rate=1e-5)
    lab.train(model="whole", **settings)
    progress = lab.record("whole")["progress"]
    assert progress["step"] == np.ceil(progress["batches_per_epoch"] / 2)  # For 16 texts each.
    answers = tfseq.load_run("whole").predict([ticket(x) for x in labels])
    assert np.mean([x["label"] == y for x, y in zip(answers, labels, strict=True)]) > 0.8
    assert lab.weights("whole")["reduced/relevance"][-1] > 1  # The last window counts most.

    lab.copy("whole", "run")
    for step in lab.steps():
        (lab.folder / "run" / "checkpoints" / f"step-{step:08d}.npz").unlink()
    lab.train(**settings)  # It has its folds, and so fits the new layers only once.
    assert_same(lab.weights(), lab.weights("whole"))
