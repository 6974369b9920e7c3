"""Training, scoring and serving text classifiers."""

import numpy as np
import pytest
from lab import ROOT, assert_same
from sklearn import metrics
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.projector.projector_plugin import ProjectorPlugin

from tfseq.tasks.scores import AreaUnderCurve, Confusions

CONFIG = (
    (ROOT / "configs" / "text_cnn.py").read_text()
    + """
model, max_seqs, num_epochs, learning_rate, train["path"] = "run", 10, 2, 0.02, "train.tsv"
optimizer["epsilon"], train["lowercase"] = 1e-4, True
for layer in list(network.values())[:-1]:
    layer["n_out"] = 8
"""
)
RNN = """
rnn = {"class": "rec", "from": "embed", "n_out": 8}
network = {
    "embed": network["embed"], "ahead": rnn, "back": {**rnn, "unit": "gru", "direction": -1},
    "last": {"class": "get_last_hidden_state", "from": ["ahead", "back"]},
    "conv": {"class": "conv", "from": "embed", "filter_size": (3,), "n_out": 4},
    "mean": {"class": "reduce", "from": "conv", "mode": "mean"},
    "output": {"class": "softmax", "from": ["last", "mean"], "loss": "ce"},
}
"""


def examples(count, seed):
    """Sorted by class; a text's class shows in one word, most of the time."""
    rng = np.random.default_rng(seed)
    for label in np.sort(rng.integers(7, size=count)):
        words = [f"w{n}" for n in rng.integers(30, size=rng.integers(9))]
        words += [f"Key{label}!"] * (rng.random() < 0.85)
        yield f"c{label}", " ".join(rng.permutation(words))


@pytest.fixture
def lab(lab):
    lab.write("config.py", CONFIG)
    lab.write("train.tsv", "".join(f"{a}\t{b}\n" for a, b in examples(230, 0)))
    return lab


@pytest.mark.slow
@pytest.mark.parametrize("network", ["", RNN], ids=["cnn", "rnn"])
@pytest.mark.grappler
def test_evaluation_prediction_and_export_agree(lab, network):
    lab.extend_config(network)
    labels, texts = zip(*examples(60, 1), ("new", "w1 W2"), ("c0", ""), strict=True)
    lab.write("dev.csv", "".join(f"{b},{a}\n" for a, b in zip(labels, texts, strict=True)))
    log = lab.train(dev__path="dev.csv", num_epochs=5).log
    assert "1 texts have 1 labels that training has not seen" in log and "'new'" in log
    found = lab.evaluate("--model=run", "--report=report.txt")
    assert found == max(lab.metrics("dev"), key=lambda line: (line["accuracy"], -line["score"]))
    assert found["accuracy"] > 0.7 and found["count"] == 62
    assert "new (unseen)" in (lab.folder / "report.txt").read_text()

    lab.write("texts", "".join(f"{text}\n" for text in texts))
    rows = [line.decode().split("\t") for line in lab.predict("--input=texts", "--top_k=9")]
    alone = [line.decode() for line in lab.predict("--input=texts", "--batch_size=1")]
    assert alone == [row[0] for row in rows]
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(labels, alone))
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(labels, alone, average="macro"))
    in_top = [label in row[:10] for label, row in zip(labels, rows, strict=True)]
    assert found["top_5_accuracy"] == pytest.approx(np.mean(in_top))
    p = [dict(zip(row[::2], map(float, row[1::2]), strict=True)) for row in rows]
    areas = [metrics.roc_auc_score(np.equal(labels, c), [x[c] for x in p]) for c in p[0]]
    assert found["auc"] == pytest.approx(np.mean(areas), abs=2e-3)
    surprises = [-np.log(x[label]) for x, label in zip(p, labels, strict=True) if label in x]
    assert found["score"] == pytest.approx(np.mean(surprises), rel=1e-3)

    requests = [["serving_default", {"text": chosen}] for chosen in (texts, [""], texts[3:4])]
    together, empty, single = lab.serve(lab.export(), *requests)
    assert [label.decode() for label in together["label"]] == alone
    np.testing.assert_allclose(together["probability"], [float(r[1]) for r in rows], atol=1e-5)
    for answer, place in ((empty, -1), (single, 3)):
        assert answer["probability"] == pytest.approx([together["probability"][place]], abs=1e-5)


@pytest.mark.slow
def test_four_replicas_and_a_restart_reach_the_same_weights(lab, monkeypatch):
    # Tables are saved and restored in blocks.
    monkeypatch.setattr("tfseq.core.rows._MAX_UNSPLIT_ELEMENTS", 200)
    monkeypatch.setattr("tfseq.core.rows._ELEMENTS_PER_BLOCK", 90)
    monkeypatch.setattr("tfseq.training.averaging._HELD_IN_MEMORY", 1000)
    assert "23 texts" in lab.train_and_copy(25, "run", model="whole", save_steps=25).log
    assert "resuming from step 25" in lab.train(save_steps=25).log
    lab.train(model="four", replicas=4, train__vocabulary__max_size=999)
    whole = lab.checkpoint("whole")
    for group in ("weights", "averaged"):
        assert_same(lab.checkpoint()[group], whole[group])
        assert_same(lab.checkpoint("four")[group], whole[group], 1e-5)
    assert np.abs(whole["averaged"]["output/W"] - whole["weights"]["output/W"]).max() > 0.01
    assert lab.metrics("train", "four")[0]["bytes_exchanged"] > 0

    lab.write("new.tsv", "other\tsome text\nother\tand more text\n" * 25)
    assert "100% of its labels" in lab.refusal("eval", "--model=run", dev__path="new.tsv")
    found = lab.evaluate(
        "--model=run", dev__path="new.tsv", dev__allow=["unseen_labels", "unknown_words"]
    )
    assert (found["count"], found["accuracy"], found["score"]) == (50, 0, None)
    assert "network.output.target" in lab.refusal("train", network__output__target="data")

    context = TBContext(logdir=str(lab.folder / "run" / "tensorboard" / "train"))
    plugin = ProjectorPlugin(context)
    plugin._update_configs()
    [embedding] = plugin._configs["."].embeddings
    assert embedding.tensor_name == "embed" and list(embedding.tensor_shape) == [40, 8]


@pytest.mark.slow
def test_averaging_and_padding_leave_the_raw_weights_alone(lab):
    lab.write("vectors", "w3 " + "7 " * 8)
    lab.train(model="plain", weight_averaging=None, num_steps=8, network__embed__vectors="vectors")
    lab.train(eval_steps=3, num_steps=8, network__embed__vectors="vectors")
    assert_same(lab.weights(), lab.weights("plain"))
    assert np.sum(lab.weights()["embed/W"] > 6) == 8
    moments = lab.checkpoint()["optimizer"]["embed/W/3"]
    assert not moments[0].any() and moments[2:].any()  # Id 0 fills the padding.


@pytest.mark.parametrize("classes, tolerance", [(2, 1e-4), (4225, 2e-3)])
def test_auc_equals_scikit_learn(classes, tolerance):
    rng = np.random.default_rng(0)
    targets = rng.integers(2, size=600) * (classes - 1)
    logits = 3 * (rng.normal(size=(600, classes)) + (np.arange(classes) == targets[:, None]))
    p = np.exp(logits) / np.exp(logits).sum(1, keepdims=True)
    curves = AreaUnderCurve(classes)
    for part in np.split(np.arange(600), 4):
        curves.add(np.log(p[part] / (1 - p[part])), targets[part])
    expected = [metrics.roc_auc_score(targets == c, p[:, c]) for c in (0, classes - 1)]
    np.testing.assert_allclose(curves.areas()[[0, -1]], expected, atol=tolerance)
    assert np.isnan(curves.areas()[1:-1]).all()


def test_labels_stay_text_and_the_picture_is_bounded():
    labels = [f"${n}\\frac{{$\x1b[2J中" for n in range(500)]
    confusions = Confusions(labels, [])
    confusions.add(np.arange(500), np.arange(500) // 2)
    assert "\x1b" not in confusions.report() and len(confusions.report().splitlines()) == 501
    picture = confusions.picture()
    assert max(picture.shape) < 1200 and picture.std() > 0
