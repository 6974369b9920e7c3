"""Training, fine-tuning and using taggers."""

import json
import random

import numpy as np
import pytest
from lab import ROOT, assert_same
from seqeval import metrics

from tfseq.answers.spans import marks_spans, span_tags, spans_of
from tfseq.tasks.span_scores import SpanScores
from tfseq.training.rate import Plateau

TINY = """
model, max_seqs, learning_rate, num_steps = "run", 8, 0.03, 2
network["words"]["n_out"], network["spelling"]["units"] = 6, 4
train["path"], dev["path"] = "train.txt", "dev.txt"
"""
SMALL = dict(units=5, depth=1)


def sentences(count, seed):
    """Capitals mark names, so that only its spelling tells an unknown word's label."""
    rng = random.Random(seed)
    for _ in range(count):
        words = [rng.choice("aAb") + str(rng.randrange(200)) for _ in range(rng.randint(1, 7))]
        names = [False] + [word[0] == "A" for word in words]
        pairs = zip(names, names[1:], strict=False)
        yield words, [("I-N" if before else "B-N") if name else "O" for before, name in pairs]


def write(lab, name, rows, rename=str):
    blocks = ("".join(f"{w}\t{rename(t)}\n" for w, t in zip(*row, strict=True)) for row in rows)
    lab.write(name, "\n".join(blocks))


@pytest.fixture
def lab(lab):
    lab.write("config.py", (ROOT / "configs" / "tagger.py").read_text() + TINY)
    write(lab, "train.txt", sentences(80, 0))
    write(lab, "dev.txt", sentences(30, 1))
    return lab


def test_evaluation_prediction_and_export_agree(lab):
    lab.train(num_steps=25, eval_steps=25, crf=True, **SMALL)
    dev, gold = lab.evaluate("--model=run"), list(sentences(30, 1))
    printed = b"\n".join(lab.predict("--model=run", "--input=dev.txt", "--probabilities")).decode()
    rows = [[line.split("\t") for line in block.split("\n")] for block in printed.split("\n\n")]
    words, found, shares = ([[cells[n] for cells in row] for row in rows] for n in range(3))
    assert words == [row[0] for row in gold]
    true = [row[1] for row in gold]
    assert 0.3 < dev["span_f1"] == pytest.approx(metrics.f1_score(true, found))
    assert dev["accuracy"] == pytest.approx(metrics.accuracy_score(true, found))
    known = {word.lower() for row in sentences(80, 0) for word in row[0]}
    flat = zip(*(sum(x, []) for x in (words, true, found)), strict=True)
    right = [a == b for word, a, b in flat if word.lower() not in known]
    assert dev["unknown_accuracy"] == pytest.approx(np.mean(right))

    line = "né  A1\u00a0A22 b3"
    lab.write("lines/1.txt", f"{line}\n\n")
    named, empty = map(json.loads, lab.predict("--model=run", "--input=lines", "--jsonl"))
    assert named["tokens"] == ["né", "A1", "A22", "b3"] and empty["spans"] == []
    offsets = [(0, 2), (4, 6), (7, 10), (11, 13)]
    found_spans = metrics.sequence_labeling.get_entities(named["tags"])
    expected = [(kind, offsets[a][0], offsets[b][1]) for kind, a, b in found_spans]
    assert expected and [(x["label"], x["start"], x["end"]) for x in named["spans"]] == expected
    assert all(x["text"] == line[x["start"] : x["end"]] for x in named["spans"])
    lab.write("table", f'id,text\n1,"{line}"\n')
    assert [json.loads(x) for x in lab.predict("--model=run", "--input=table", "--jsonl")] == [
        named
    ]

    texts = ["\u00a0".join(words[0]), *map(" ".join, words[1:]), "", "x " * 3000]
    [served] = lab.serve(lab.export("--model=run"), ("serving_default", {"text": texts}))
    assert served["length"].tolist() == [*map(len, words), 0, 3000]
    for row, tags in enumerate(found):
        assert served["tags"][row, : len(tags) + 1].tolist() == [*map(str.encode, tags), b""]
        expected = np.float32(shares[row])
        np.testing.assert_allclose(served["probabilities"][row, : len(tags)], expected, atol=2e-6)


@pytest.mark.slow
def test_a_named_dev_set_selects_the_best_and_steers_the_rate(lab):
    write(lab, "other.txt", sentences(9, 2), lambda tag: "NEW")
    settings = dict(
        eval_datasets={"other": {"path": "other.txt", "allow": "unseen_labels"}}, **SMALL
    )
    settings.update(learning_rate_schedule="constant", warmup=0, log_steps=1, eval_steps=3)
    settings.update(num_steps=None, num_epochs=1.5, max_seq_length=4, crf=True)
    settings.update(train__allow="too_long")
    plateau = {"patience": 1, "factor": 0.1, "min_factor": 0.05}
    log = lab.train(best_metric="other/accuracy", learning_rate_plateau=plateau, **settings).log
    assert "labels that training has not seen" in log and "the best is step 3" in log
    short = sum(len(row[0]) <= 4 for row in sentences(80, 0))
    last = np.ceil(1.5 * np.ceil(short / 8))
    assert [line["step"] for line in lab.metrics("other")] == [*range(3, int(last), 3), last]
    rates = [line["learning_rate"] for line in lab.metrics("train")]
    assert len(rates) > 6 and rates == pytest.approx(
        ([0.03] * 6 + [0.003] * 3 + [0.0015] * 3)[: len(rates)]
    )
    assert "load: has no effect" in lab.refusal("train", load="run", **settings)
    assert "unknown dev set" in lab.refusal("train", best_metric="news/accuracy")
    for name in ("train.txt", "dev.txt"):
        lab.write(name, "a\tX\nb\tY\n")
    assert "span_f1 needs labels" in lab.refusal("train", model="new", best_metric="span_f1")


def test_the_rate_falls_after_each_run_of_evaluations_without_a_gain():
    costs = [5, 4, 4, 6, 3, 3, 3, 3, 3, np.inf]
    ranks = [(cost, 1.0) for cost in costs]
    found = [Plateau(patience=2).scale(ranks[:n]) for n in range(11)]
    assert found == [1, 1, 1, 1, 0.5, 0.5, 0.5, 0.25, 0.25, 0.125, 0.125]


@pytest.mark.slow
def test_pretraining_then_fine_tuning(lab):
    lab.write("masked.py", (ROOT / "configs" / "masked_words.py").read_text() + TINY)
    lab.train("--config=masked.py", model="masked", network__guess__n_out=6, **SMALL)
    lab.write("gaps", "a1 <mask>  b2<mask>\n\nA3\n")
    first, *others = lab.predict("--model=masked", "--input=gaps")
    assert first.split()[::2] == [b"a1", b"b2"] and b"<" not in first and others == [b"", b"A3"]

    frozen = {f"network__{name}__trainable": False for name in ("words", "spelling")}
    log = lab.train(load="masked", **frozen, **SMALL).log
    assert "afresh: output/W (not there); output/b (another vocabulary for 'classes')" in log
    assert "no place for guess/W, guess/b" in log
    before, after = lab.weights("masked"), lab.weights()
    same = {name for name in after if np.array_equal(after[name], before.get(name))}
    assert same == {name for name in after if name.startswith(("words", "spelling"))}

    alone = dict(dev=None, train__held_out=0, **frozen, **SMALL)
    # As many labels, but others: the output layer must not carry over.
    write(lab, "train.txt", sentences(80, 0), lambda tag: f"{tag}-NEW")
    assert "output/W, output/b (another" in lab.train("--dry_run", load="run", **alone).log
    write(lab, "train.txt", sentences(9, 3), lambda tag: tag.replace("I-", "B-"))
    lab.train(model="same", load="run", learning_rate=0, **alone)
    assert_same(lab.weights("same"), after)
    lab.extend_config(
        "network = {'output': {'class': 'softmax', 'loss': 'ce', 'with_bias': False}}"
    )
    assert "no weight of" in lab.refusal("train", model="none", load="run")


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_span_scores_equal_seqeval(prefixes):
    labels = ["O", *(f"{p}-{kind}" for p in prefixes for kind in ("PER", "creative-work"))]
    rng, scores = np.random.default_rng(0), SpanScores(labels)
    true = [rng.integers(len(labels), size=rng.integers(1, 9)) for _ in range(400)]
    found = [np.where(rng.random(len(x)) < 0.2, rng.permutation(x), x) for x in true]
    for pair in zip(true, found, strict=True):
        scores.add(*pair)
    named = [[[labels[n] for n in row] for row in side] for side in (true, found)]
    expected = [
        f(*named) for f in (metrics.precision_score, metrics.recall_score, metrics.f1_score)
    ]
    assert list(scores.metrics().values()) == pytest.approx(expected) and expected[2] < 0.95
    assert marks_spans(labels) and not marks_spans(["INTJ", "SYM"]) and not marks_spans(["O", "S"])


@pytest.mark.parametrize(
    "labels",
    [
        "O B-X M-X E-X S-X",
        "O B-X M-X E-X W-X",
        "O B-X I-X L-X U-X",
        "o b_X i_X e_X s_X",
        "O X-B X-I X-E X-S",
    ],
)
def test_every_scheme_gives_the_same_spans(labels):
    tags = span_tags(labels.split())
    assert marks_spans(labels.split())
    assert spans_of(tags[n] for n in (1, 2, 3, 4, 0, 1, 3)) == [
        ("X", 0, 3),
        ("X", 3, 4),
        ("X", 5, 7),
    ]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"network__words__from": "data:bytes"}, "no other layer can"),
        ({"network__spelling__from": "data"}, "reads 'data:bytes'"),
        ({"network__level0__word_dropout": 0.1}, "belongs on a layer that embeds"),
        ({"crf": True, "network__output__loss_opts": {"label_smoothing": 0.1}}, "no label_smooth"),
        ({"dev__lowercase": True}, "set it in train"),
    ],
)
def test_mistakes_are_named(lab, settings, message):
    assert message in lab.refusal("train", **settings)
