"""The words for and against an answer, held against models whose true weights are known."""

import json

import numpy as np
import pytest
from scipy.special import logit

import tfseq
from tfseq.jobs.experiment import Experiment
from tfseq.serving.explanations import explain
from tfseq.serving.flags import checked_flags

WEIGHTS = {"fine": 2.0, "warm": 0.5, "cold": -1.25, "soup": 0.0}


class WordSum:
    """Adds up the weights of a text's words, and notes all that it reads."""

    def __init__(self, weights):
        self.weights = weights
        self.texts = []

    def __call__(self, variants):
        texts = [" | ".join(sides) for sides in variants]
        self.texts += texts
        return np.array([[sum(self.weights.get(x, 0) for x in text.split())] for text in texts])


def test_a_linear_model_gets_its_own_weights_back():
    [words] = explain(["cold soup warm fine fine"], WordSum(WEIGHTS), 5)
    assert [(x.word, x.weight) for x in words] == [("fine", 4), ("warm", 0.5), ("cold", -1.25)]
    [words] = explain(["cold soup", "warm fine"], WordSum(WEIGHTS), 1)
    assert words == [(1, "fine", 2), (0, "cold", -1.25)]
    assert explain([" "], WordSum(WEIGHTS), 5) == [[]]


@pytest.mark.parametrize(
    "text, variants",
    [
        ("It's ok, it's", ["ok,", "It's, it's", "It's ok it's"]),
        ("a-b\n", ["-b\n", "a b\n", "a-\n"]),
        ("好吃", ["吃", "好"]),
        ("हिन्दी भाषा", ["भाषा", "हिन्दी"]),
    ],
)
def test_only_the_word_is_left_out(text, variants):
    model = WordSum({})
    explain([text], model, 5)
    assert model.texts == [text, *variants]


def test_a_long_text_is_not_scored_once_for_each_word():
    words = [f"w{n}" for n in range(20_000)]
    model = WordSum({"w17": 3.0, "w19999": 1.0, "w9000": -2.0})
    [listed] = explain([" ".join(words)], model, 5)
    assert [(x.word, x.weight) for x in listed] == [("w17", 3), ("w19999", 1), ("w9000", -2)]
    assert len(model.texts) < 250


def test_a_bag_of_words_with_set_weights(lab):
    lab.write("train.csv", "text,label\n" + "fine warm soup,good\ncold soup,bad\n" * 5)
    settings = {
        "train": {"class": "LabelledText", "path": "train.csv", "held_out": 0},
        "max_seqs": 4,
        "network": {
            "embed": {"class": "linear", "n_out": 1, "with_bias": False},
            "sum": {"class": "reduce", "mode": "sum", "from": "embed"},
            "output": {"class": "softmax", "from": "sum", "loss": "ce"},
        },
    }
    experiment = Experiment(tfseq.load_config(settings))
    task = experiment.build_task(experiment.fit_preprocessor())
    # The logit of "good" is 20 times the sum, so its probability rounds to 1.
    table = [[WEIGHTS.get(word, 0)] for word in task.vocabularies["data"].names()]
    is_good = [20.0 * (label == "good") for label in task.vocabularies["classes"].names()]
    task.network.layers["embed"].set_weights([np.array(table)])
    task.network.layers["output"].set_weights([np.array([is_good]), np.zeros(2)])

    flags = checked_flags(task.predictor.flags, {"explain": True})
    texts = [b"cold soup but warm and fine fine", b"", b"cold warm"]
    answers = list(task.predictor.predict(flags, texts, 8))
    assert answers[0]["probability"] == 1
    lines = [task.predictor.line(flags, b"", answer) for answer in answers]
    assert lines[0] == b"good\tgood: fine +80, warm +10, cold -25"
    assert answers[1]["explanation"] == []
    assert lines[2] == b"bad\tbad: cold +25, warm -10"


def test_each_of_several_labels_is_explained_whatever_the_batch(lab, shared):
    shared.train("multi_label")
    run = tfseq.load_run("run")
    texts = ["old dog runs", "a cat sees Rex far home " * 3]
    answer = run.predict(texts, explain=True, top_k=3)[0]
    assert (
        run.predict(texts[:1], 1, explain=True, top_k=3)[0]["explanation"]
        == (answer["explanation"])
    )
    assert len(answer["explanation"]) == 9

    def log_odds(text, label):
        [row] = run.predict([text], top_k=3)
        return logit(row["probabilities"][row["labels"].index(label)])

    for entry in answer["explanation"]:
        rest = " ".join(word for word in texts[0].split() if word != entry["word"])
        expected = log_odds(texts[0], entry["label"]) - log_odds(rest, entry["label"])
        assert entry["weight"] == pytest.approx(expected, abs=1e-4)
    with pytest.raises(tfseq.ConfigError, match="explain_words: needs --explain"):
        run.predict(texts, explain_words=2)


@pytest.mark.slow
def test_a_pair_of_pretrained_pieces(lab, shared):
    shared.train("pretrained_pairs")
    lab.write("new.csv", "text,other\nthe cat,the\n")
    [line] = lab.predict("--model=run", "--input=new.csv", "--explain", "--jsonl")
    answer = json.loads(line)
    rests = {("text", "the"): ("cat", "the"), ("text", "cat"): ("the", "the")}
    rests["text_pair", "the"] = ("the cat", "")
    values = tfseq.load_run("run").predict(list(rests.values()))
    expected = {key: answer["value"] - x["value"] for key, x in zip(rests, values, strict=True)}
    weights = {(x["side"], x["word"]): x["weight"] for x in answer["explanation"]}
    assert weights == pytest.approx(expected, abs=1e-5)
