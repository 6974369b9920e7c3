"""A document gets the answers of its sentences, from a tagger and from a translator."""

import itertools
import json

import numpy as np
import pytest
import tensorflow as tf
from tiny import write_case

import tfseq
from tfseq.answers.spans import Tagged
from tfseq.layers import CRF
from tfseq.tasks.paragraphs import join_beams
from tfseq.tasks.span_offsets import locate_spans

SENTENCES = ["Rex sees an old cat.", "An old dog runs né far!", "Rex\r\nruns", "A cat sees Rex."]
DOCUMENT = " {} {}\r\n\r\n{}\n\n\n{}\r\n".format(*SENTENCES)


def test_a_crfs_span_probability_sums_all_paths_with_its_tags():
    labels = ["O", "B-X", "I-X"]
    crf = CRF(3)
    logits = crf(tf.random.stateless_normal([2, 6, 4], [1, 2]), logits=True)
    rng = np.random.default_rng(0)
    for weight in (crf.transitions, crf.first, crf.last):
        weight.assign(rng.normal(size=weight.shape))
    transitions, first, last = crf.transitions.numpy(), crf.first.numpy(), crf.last.numpy()
    tags = np.int32([[1, 2, 2, 0, 1, 2], [0, 1, 1, 2, -1, -1]])
    mask = tags >= 0

    expected = []
    for row, start, end in [(0, 0, 3), (0, 4, 6), (1, 1, 2), (1, 2, 4)]:
        length = mask[row].sum()
        paths = np.array(list(itertools.product(range(3), repeat=length)))
        scores = logits.numpy()[row, np.arange(length), paths].sum(1)
        scores += first[paths[:, 0]] + last[paths[:, -1]]
        scores += transitions[paths[:, :-1], paths[:, 1:]].sum(1)
        has_tags = (paths[:, start:end] == tags[row, start:end]).all(1)
        expected.append(np.exp(scores[has_tags]).sum() / np.exp(scores).sum())

    marginals = crf.marginals(logits, mask).numpy()[mask][np.arange(10), tags[mask]]
    tagged = Tagged(tags[mask], marginals, crf.conditionals(logits, tags, mask)[mask])
    sentences = tf.ragged.constant([[list("abcdef"), list("ghij")]])
    spans = locate_spans(tf.constant(["abcdef ghij"]), sentences, tagged, labels)
    assert spans["span_texts"].numpy().tolist() == [[b"abc", b"ef", b"h", b"ij"]]
    np.testing.assert_allclose(spans["span_probabilities"][0], expected, rtol=1e-5)


def test_a_span_ends_with_its_sentence():
    sentences = tf.ragged.constant([[["a", "b"], ["c"]]])
    halves = tf.fill([3], 0.5)
    tagged = Tagged(tf.constant([1, 1, 1]), halves, halves)
    spans = locate_spans(tf.constant(["a b c"]), sentences, tagged, ["O", "I-X"])
    assert spans["span_texts"].numpy().tolist() == [[b"a b", b"c"]]
    assert spans["span_probabilities"].numpy().tolist() == [[0.25, 0.5]]


def test_translations_are_joined_as_their_script_and_paragraphs_want():
    sentences = tf.ragged.constant([["a", " b", " \n \nc", " d"], [""], ["e", "f", "g"]])
    translations = ["A.", "B.", "", "D.", "", "好。", "好 。", "好"]
    scores = [-1.0, -2.0, -3.0, -6.0, 0.0, -1.0, -1.0, -4.0]
    beams = {"translations": tf.constant(translations), "scores": tf.constant(scores)}
    joined = join_beams(sentences, {name: x[:, None] for name, x in beams.items()})
    texts = [text.decode() for text in joined["translations"].numpy()[:, 0]]
    assert texts == ["A. B.\n\nD.", "", "好。好 。 好"]
    assert joined["scores"].numpy()[:, 0].tolist() == [-3, 0, -2]


def train_on_sentences(lab, case, **settings):
    """The tiny data has a period as a word anywhere, which would make passages of its examples."""
    write_case(lab.folder, case)
    for path in lab.folder.glob("train.*"):
        path.write_text(path.read_text().replace(".", "far"))
    lab.train(dev=None, train__held_out=0, **settings)
    return tfseq.load_run("run")


@pytest.mark.slow
def test_a_tagger_answers_a_document_as_it_does_the_sentences(lab):
    run = train_on_sentences(lab, "tagger", num_steps=40, learning_rate=0.05)
    alone = run.spans(SENTENCES)
    expected = []
    for sentence, answer in zip(SENTENCES, alone, strict=True):
        shift = DOCUMENT.index(sentence)
        for span in answer["spans"]:
            moved = {"start": span["start"] + shift, "end": span["end"] + shift}
            expected.append(
                span | moved | {"probability": pytest.approx(span["probability"], 1e-4)}
            )
    assert len(expected) > 4

    lab.write("texts/a.txt", "\ufeff" + DOCUMENT)
    lab.write("texts/b.txt", "")
    lab.write("texts/c.txt", DOCUMENT * 200)  # It has more sentences than one block.
    flags = ["--input=texts", "--format=files"]
    first, empty, long = map(json.loads, lab.predict(*flags, "--jsonl"))
    assert first["file"] == "texts/a.txt" and first["text"] == DOCUMENT
    assert first["spans"] == expected == run.predict("texts", format="files")[0]["spans"]
    assert first["sentence_lengths"] == [len(answer["tokens"]) for answer in alone]
    assert empty["file"] == "texts/b.txt" and empty["spans"] == empty["sentence_lengths"] == []
    assert long["tags"] == first["tags"] * 200

    columns = b"\n".join(lab.predict("--input=texts/a.txt", "--format=files")).decode()
    blocks = [map("\t".join, zip(x["tokens"], x["tags"], strict=True)) for x in alone]
    assert columns == "# file = texts/a.txt\n" + "\n\n".join(map("\n".join, blocks)) + "\n"

    # Tokens are one sentence, whatever they hold, and so is a text that is kept whole.
    [tokens] = run.spans([first["tokens"]])
    [whole] = lab.predict("--input=texts/a.txt", "--format=files", "--jsonl", "--keep_whole")
    assert tokens["sentence_lengths"] == [len(first["tokens"])]
    assert json.loads(whole)["probabilities"] == pytest.approx(tokens["probabilities"], 1e-4)
    assert "--keep_tokens" in lab.refusal("predict", *flags, "--keep_tokens")

    [served] = lab.serve(lab.export(), ("spans", {"text": ["cat", DOCUMENT, ""]}))
    assert served["span_count"][1:].tolist() == [len(expected), 0]
    assert served["span_starts"][1].tolist() == [span["start"] for span in expected]
    assert served["span_probabilities"][1].tolist() == [span["probability"] for span in expected]


@pytest.mark.slow
def test_a_translator_loses_no_sentence(lab):
    run = train_on_sentences(lab, "translator", num_steps=150, learning_rate=0.03)
    alone = run.predict(SENTENCES)
    translations = [answer["translation"] for answer in alone]
    assert all(translations)
    expected = "{} {}\n\n{}\n\n{}".format(*translations)
    score = pytest.approx(np.mean([answer["score"] for answer in alone]), 1e-4)
    short, long = run.predict([DOCUMENT, (DOCUMENT + "\n") * 500])
    assert short == {"translation": expected, "score": score}
    assert long["translation"] == "\n\n".join([expected] * 500)

    lab.write("a.txt", DOCUMENT)
    flags = ["--input=a.txt", "--format=files"]
    assert lab.predict(*flags) == [expected.replace("\n", r"\n").encode()]
    assert "\n" not in json.loads(lab.predict(*flags, "--jsonl", "--keep_whole")[0])["translation"]
    [served] = lab.serve(lab.export(), ("serving_default", {"text": ["", DOCUMENT]}))
    assert served["translation"].tolist() == [b"", expected.encode()]


@pytest.mark.slow
def test_a_tagger_that_was_trained_on_paragraphs_reads_them_whole(lab):
    write_case(lab.folder, "tagger")
    texts = [f"{name} ran. We saw it ran far. Then {name} sat." for name in ("Rex", "Ada", "Bob")]
    records = [json.dumps({"text": text, "label": [[0, 3, "N"]]}) + "\n" for text in texts]
    lab.write("train.jsonl", "".join(records))
    lab.train(train__path="train.jsonl", train__held_out=0, dev=None, num_steps=1)
    paragraph, document = tfseq.load_run("run").spans([texts[0], " ".join(texts * 9)])
    assert paragraph["sentence_lengths"] == [13]
    assert 13 < max(document["sentence_lengths"]) <= 64
