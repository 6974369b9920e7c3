"""`load` keeps what was learned, and makes room for what is new."""

import json

import numpy as np
import pytest

import tfseq
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import NumberScale

CLASSIFIER = """
train = {"class": "LabelledText", "path": "old.csv", "ngrams": True, "held_out": 0}
network = {
    "embed": {"class": "linear", "n_out": 2},
    "mean": {"class": "reduce", "mode": "mean", "from": "embed"},
    "conv": {"class": "softmax", "from": "mean", "loss": "ce"},
    "output": {
        "class": "bag", "from": "data:ngrams", "values": "data:ngram_values",
        "loss": "squared_hinge",
    },
}
model, max_seqs, optimizer, learning_rate, num_steps = "old", 20, "adam", 0.1, 3
"""
OLD = "text,label\n" + "my card,card\na loan,loan\nlost card,card\nloan rate,loan\n" * 2
NEW = "text,label\n" + "money back,back\nmy card,card\nmoney due,back\nnew card,card\n" * 2


def stored(lab, model, key, part):
    return json.loads((lab.folder / model / "vocabularies.json").read_text())[key][part]


@pytest.fixture
def old_run(lab):
    lab.write("config.py", CLASSIFIER)
    lab.write("old.csv", OLD)
    lab.write("new.csv", NEW)
    lab.train()


def test_new_words_ngrams_and_classes_join_the_learned_ones(lab, old_run):
    lab.train(model="grown", load="old", train__path="new.csv", num_steps=0)
    old_words = stored(lab, "old", "data", "words")
    words = stored(lab, "grown", "data", "words")
    assert words == [*old_words, "money", "back", "due", "new"]
    assert stored(lab, "grown", "classes", "labels") == ["card", "loan", "back"]

    old, grown = lab.weights("old"), lab.weights("grown")
    unknown_rows = old["embed/W"][[words.index("<unk>")] * 4]
    np.testing.assert_array_equal(grown["embed/W"], np.vstack([old["embed/W"], unknown_rows]))
    for name in ("conv/W", "conv/b", "output/b"):
        np.testing.assert_array_equal(grown[name][..., :2], old[name])
        np.testing.assert_allclose(grown[name][..., 2], old[name].mean(-1), atol=1e-7)
    known = len(old["output/W"])
    np.testing.assert_array_equal(grown["output/W"][:known, :2], old["output/W"])
    assert len(grown["output/W"]) > known and not grown["output/W"][known:].any()

    texts = ["my card", "a loan"]
    answers = [tfseq.load_run(model).predict(texts) for model in ("old", "grown")]
    assert [[x["label"] for x in each] for each in answers] == [["card", "loan"]] * 2

    assert "what it learned would be lost" in lab.refusal(
        "train", model="wide", load="old", network__embed__n_out=3
    )
    assert "would stay random" in lab.refusal(
        "train",
        model="frozen",
        load="old",
        network__extra={"class": "linear", "from": "mean", "n_out": 2, "trainable": False},
        network__conv__from="extra",
    )
    assert "`load` brings a vocabulary" in lab.refusal(
        "train", model="lower", load="old", train__lowercase=True
    )
    assert "began from" in lab.refusal(
        "train", model="grown", load="wide", train__path="new.csv", num_steps=0
    )


@pytest.mark.slow
def test_the_new_is_learned_and_the_run_resumes_without_the_old(lab, old_run):
    settings = dict(model="grown", load="old", train__path="new.csv")
    lab.train(num_steps=4, **settings)
    (lab.folder / "old").rename(lab.folder / "gone")
    assert "resuming from step 4" in lab.train(num_steps=8, **settings).log
    answers = tfseq.load_run("grown").predict(["money", "card"])
    assert [answer["label"] for answer in answers] == ["back", "card"]


@pytest.mark.slow
def test_a_tied_language_model_and_a_crf_grow_on_every_axis_of_symbols(lab):
    lab.write("a.txt", "one two three\n" * 9)
    lab.write("b.txt", "one two four five\n" * 9)
    corpus = {"class": "WordCorpus", "path": "a.txt", "seq_len": 4, "held_out": 0}
    network = {
        "embed": {"class": "linear", "n_out": 5, "with_bias": False},
        "output": {"class": "softmax", "from": "embed", "loss": "ce", "tie_to": "embed"},
    }
    common = dict(train=corpus, dev=None, network=network, max_seqs=2)
    lab.train(model="a", num_steps=2, **common)
    lab.train(model="b", num_steps=0, load="a", **common, train__path="b.txt")
    old, grown = lab.weights("a"), lab.weights("b")
    for name in ("embed/W", "output/b"):
        np.testing.assert_array_equal(grown[name][:5], old[name])
        np.testing.assert_allclose(grown[name][5:], [old[name].mean(0)] * 2, atol=1e-7)

    lab.write("a.conll", "dogs\tN\nbark\tV\n\ncats\tN\nmew\tV\n\n" * 3)
    lab.write("b.conll", "big\tA\ndogs\tN\nbark\tV\n\nold\tA\ncats\tN\n\n" * 3)
    network["embed"]["n_out"] = 2
    network["output"] = {"class": "crf", "from": "embed", "loss": "ce"}
    common["train"] = {"class": "TaggedText", "path": "a.conll", "held_out": 0}
    lab.train(model="c", num_steps=2, **common)
    lab.train(model="d", num_steps=0, load="c", **common, train__path="b.conll")
    old, grown = lab.weights("c"), lab.weights("d")
    for name in (name for name in old if name.startswith("output/")):
        assert grown[name].shape[-1] == 3
        np.testing.assert_array_equal(grown[name][tuple(map(slice, old[name].shape))], old[name])


def test_labels_and_scales_are_kept_unless_the_new_ones_are_of_another_task():
    tags = LabelVocabulary(["B-LOC", "B-PER", "I-PER", "O"])
    assert tags.extended(LabelVocabulary(["B-ORG", "O"])).labels == [*tags.labels, "B-ORG"]
    others = LabelVocabulary(["ADJ", "NOUN", "O", "VERB"])
    assert tags.extended(others) is others
    assert others.ids_in(tags).tolist() == [-1, -1, 3, -1]
    stars = NumberScale(3.1, 1.2)
    assert stars.extended(NumberScale(3.4, 1.0)) is stars
    assert stars.extended(NumberScale(62.0, 24.0)).mean == 62


@pytest.mark.slow
def test_a_model_of_numbers_answers_the_same_after_a_load_on_newer_data(lab):
    lab.write("config.py", CLASSIFIER.replace("squared_hinge", "mse"))
    lab.extend_config('train["labels"] = "number"\ndel network["embed"], network["mean"]')
    lab.extend_config('del network["conv"]')
    lab.write("old.csv", "text,rating\ngood,5\nfair,3\nbad,1\n")
    lab.write("new.csv", "text,rating\ngood,5\nfair,4\nbad,2\n")
    lab.train()
    lab.train(model="newer", load="old", train__path="new.csv", num_steps=0)
    before, after = (tfseq.load_run(model).predict(["good", "bad"]) for model in ("old", "newer"))
    assert after == before


@pytest.mark.slow
def test_ids_without_names_keep_their_weights_when_more_are_added(lab):
    rng = np.random.default_rng(0)
    for classes in (3, 4):
        np.savez(
            f"{classes}.npz", data=rng.random((24, 2, 3), "f"), classes=np.arange(24) % classes
        )
    network = {
        "mean": {"class": "reduce", "mode": "mean"},
        "output": {"class": "softmax", "from": "mean", "loss": "ce"},
    }
    common = dict(network=network, dev=None, train={"class": "Arrays", "normalize": True})
    lab.train(model="old", num_steps=2, **common, train__files="3.npz")
    lab.train(model="grown", num_steps=0, load="old", **common, train__files="4.npz")
    grown = lab.weights("grown")["output/W"]
    assert grown.shape == (3, 4)
    np.testing.assert_array_equal(grown[:, :3], lab.weights("old")["output/W"])
