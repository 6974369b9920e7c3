"""A classifier reads a long text sentence by sentence, as if each were a text of its own."""

import json

import numpy as np
import pytest
import tensorflow as tf
from scipy.special import softmax
from small_models import POSITIONS, Reference, framed, pieces_of, start_from, stored, write_model
from suites import slow_except

import tfseq
from tfseq.layers.windows import WindowPool
from tfseq.preprocess.texts import TextPieces

CONFIG = """
model, pretrained, num_steps, learning_rate, max_seqs = "run", "source", 1, 0, 4
train = {"class": "LabelledPieces", "path": "train.csv", "held_out": 0}
network = {"output": {"class": "softmax", "from": "pooled", "loss": "ce"}}
"""
SENTENCES = ["The cat.", "The old cat!", "An aa<pad> cat.", "Far."]
LONG = " ".join(SENTENCES)


def prepare(lab, family="bert"):
    lab.write("config.py", CONFIG)
    lab.write("train.csv", "text,label\n" + f"the cat,yes\n{LONG},no\n" * 2)
    return Reference(write_model(lab.folder / "source", family), family)


def windows_of(folder, texts, **config):
    """Returns each text's windows without their frames, and the pieces that it has lost."""
    start = start_from(write_model(folder / str(len(texts)), "bert"))
    pieces = TextPieces(vocabularies=start.vocabularies, framing=start.framing, **config)
    encoded = stored(pieces)(tf.constant(texts, tf.string))
    found = []
    for ids, offsets in zip(*(x.numpy() for x in encoded.sequences.values()), strict=True):
        windows = np.split(ids, np.flatnonzero(offsets == 0)[1:])
        assert list(offsets) == [n for window in windows for n in range(len(window))]
        assert all((window[0], window[-1]) == (2, 3) for window in windows)
        found.append([window[1:-1].tolist() for window in windows])
    return found, encoded.notes["cut"].numpy().tolist()


def test_only_a_text_that_does_not_fit_is_split(tmp_path):
    texts = ["Cat. Dog.", "", "The old cat. The old dog!", "a " * 13]
    found, cut = windows_of(tmp_path, texts, window=8)
    expected = [["Cat. Dog."], [""], ["The old cat.", "The old dog!"], ["a " * 4] * 2 + ["a " * 5]]
    assert found == [[pieces_of("bert", part) for part in parts] for parts in expected]
    assert cut == [0] * 4
    assert windows_of(tmp_path, [], window=8) == ([], [])


def test_a_limit_cuts_the_whole_text(tmp_path):
    found, cut = windows_of(tmp_path, ["The old cat. The old dog! Far.", "a"], window=8, limit=6)
    assert found[0] == [pieces_of("bert", "The old cat."), pieces_of("bert", "The old")]
    assert cut == [4, 0]


@pytest.mark.parametrize("mode", ["mean", "max", "first"])
def test_the_pool_follows_its_equations(mode):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(2, 7, 3)).astype(np.float32)
    offsets = np.array([[0, 1, 0, 1, 2, 0, 0], [0, 0, 0, 0, 0, 0, 0]], np.int32)
    layer = WindowPool(mode)
    layer.build(x.shape)
    relevance = rng.normal(size=5)
    layer.relevance.assign(relevance)
    found = layer(x, offsets=offsets, mask=tf.sequence_mask([6, 0], 7))

    pool = {"mean": lambda w: w.mean(0), "max": lambda w: w.max(0), "first": lambda w: w[0]}[mode]
    windows = np.split(x[0, :6], [2, 5])
    vectors = np.array([pool(window) for window in windows])
    energies = []
    for n, (window, v) in enumerate(zip(windows, vectors, strict=True)):
        features = [*v / np.linalg.norm(v), 1 / (1 + n), 1 / (3 - n)]
        energies.append(np.log(len(window)) + relevance @ features)
    np.testing.assert_allclose(found, [softmax(energies) @ vectors, np.zeros(3)], atol=1e-5)


@pytest.mark.parametrize("family", slow_except(["bert", "distilbert", "roberta"], "roberta"))
def test_each_sentence_is_encoded_alone(lab, family):
    reference = prepare(lab, family)
    lab.train()

    def states(text):
        if family == "roberta":  # Its positions do not count this token.
            before, pad, after = text.partition("<pad>")
            ids = [*pieces_of(family, before), *[1] * bool(pad), *pieces_of(family, after)]
            return reference.encode(*framed(family, ids))
        return reference.encode(*framed(family, pieces_of(family, text)))

    run = tfseq.load_run("run")
    expected = [np.vstack([states(x) for x in SENTENCES]).mean(0), states("a cat").mean(0)]
    np.testing.assert_allclose(run.vectors([LONG, "a cat"]), expected, atol=1e-5)
    np.testing.assert_allclose(run.vectors(["a cat"]), expected[1:], atol=1e-5)
    if family == "bert":
        [served] = lab.serve(lab.export(), ("vectors", {"text": [LONG, "a cat"]}))
        np.testing.assert_allclose(served["vector"], expected, atol=1e-5)
        assert list(served["cut"]) == [0, 0]


@pytest.mark.slow
def test_a_run_that_cuts_goes_on_cutting(lab):
    prepare(lab)
    lab.train(train__window=False)
    stored_settings = lab.folder / "run" / "config.json"
    settings = json.loads(stored_settings.read_text())
    del settings["train"]["window"]  # So it is in a run from before the option.
    stored_settings.write_text(json.dumps(settings))
    lab.train(num_steps=2)
    [answer] = tfseq.load_run("run").predict([LONG])
    assert answer["cut"] == len(pieces_of("bert", LONG)) + 2 - POSITIONS
    assert "this model cuts long texts" in lab.refusal("train", num_steps=3, train__window=8)


@pytest.mark.slow
def test_a_models_own_head_reads_every_window(lab):
    prepare(lab)
    folder = write_model(lab.folder / "with head", "bert", "Sequence", labels=("no", "yes"))
    lab.train(pretrained=str(folder), train__window=8)
    texts = ["The cat. The old dog! Far.", "The cat. Far far far. An."]
    first, second = tfseq.load_run("run").predict(texts)
    assert abs(first["probability"] - second["probability"]) > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("window", [False, 8])
def test_a_run_reads_texts_as_the_one_that_it_loads(lab, window):
    prepare(lab)
    lab.train(train__window=window)
    lab.train(model="later", load="run", num_steps=0)
    [before] = tfseq.load_run("run").predict([LONG])
    [after] = tfseq.load_run("later").predict([LONG])
    assert after == before
