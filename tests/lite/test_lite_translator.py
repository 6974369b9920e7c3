"""Translators answer without TensorFlow as their runs do."""

import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT
from plain_forms import plain_form
from small_t5 import write_t5

import tfseq
import tfseq.lite
from tfseq.lite import paragraphs as plain_paragraphs
from tfseq.preprocess.base import Preprocessor
from tfseq.serving.answerer import strings
from tfseq.serving.export import agree
from tfseq.serving.outputs import finite
from tfseq.tasks import paragraphs
from tfseq.vocab.closed import ByteVocabulary

TEXTS = ["an old cat sees Rex far home .", "a dog", "", " ", "A cat runs. Rex sees!\n\nNé. 東京"]
PAIRS = [("a dog", "dog a"), ("an old cat sees", "sees"), ("a cat", ""), ("", "né x")]
OPTIONS = [
    {},
    {"n_best": 7},
    {"beam_size": 1},
    {"keep_whole": True},
    {"seed": 5},
    {"temperature": 0.7, "top_k": 4, "top_p": 0.9, "keep_whole": True},
]


def assert_close(answers, expected):
    for answer, other in zip(answers, expected, strict=True):
        assert list(answer) == list(other)
        for name, value in other.items():
            assert answer[name] == pytest.approx(value, abs=1e-4), name


def assert_answers_as(model, run):
    for options in OPTIONS:
        assert_close(model.predict(TEXTS, **options), run.predict(TEXTS, **options))
    assert_close(model.score(PAIRS), run.score(PAIRS))
    assert model.sample("a dog", seed=2) == run.sample("a dog", seed=2)

    for name, request in run._answerer.example_requests().items():
        for rows in (slice(0), slice(1, 2)):  # No text at all, and only an empty one.
            part = {key: x[rows] for key, x in request.items()}
            outputs = model.signatures[name](**part)
            for key, x in run._answerer.ask(name, part).items():
                assert agree(outputs[key], finite(x)), (name, key)
    with pytest.raises(tfseq.DataError, match="row 2: a text is too long; the limit is 10,000"):
        model.signatures["score"](text=["a", "a"], translation=["a", "a" * 10_001])


def test_paragraphs_are_joined_as_in_ops(tmp_path):
    sentences = [[b"a", b" b", b"\n\nc", b" d"], [b""], [b"e", b" \n \nf"]]
    parts = ["A", "", "", "B。", "C。", "", "D", "D", "", "", "", "E", "F", ""]
    scores = np.random.default_rng(0).random((7, 2), np.float32)
    beams = {"translations": strings(*parts).reshape(7, 2), "scores": scores}
    tensors = {name: tf.constant(x) for name, x in beams.items()}
    expected = paragraphs.join_beams(tf.ragged.constant(sentences), tensors)
    plain = plain_form(Preprocessor(vocabularies={"data": ByteVocabulary()}), tmp_path)
    joined = plain_paragraphs.join_beams(sentences, beams, plain.unicode)
    assert joined["translations"][0].tolist() == ["A\n\nC。D".encode(), "B。\n\nD".encode()]
    assert all(agree(joined[name], x.numpy()) for name, x in expected.items())


@pytest.mark.slow
@pytest.mark.parametrize("case", ["translator", "transformer_translate"])
def test_a_translator_from_scratch(lab, shared, case):
    model = tfseq.lite.load(shared.lite_export(case))
    assert_answers_as(model, tfseq.load_run("run"))


@pytest.mark.slow
def test_t5_with_adapters(lab):
    write_t5(lab.folder / "source", is_flan=True)
    lab.write("pairs.tsv", "cat\tdog\ndog\tcat\n" * 20)
    settings = {"train.path": "pairs.tsv", "dev.path": "pairs.tsv", "pretrained_opts.lora": 2}
    settings |= {"num_steps": 5, "learning_rate": 0.01, "network.output.max_seq_len": 9}
    config = f"--config={ROOT}/configs/translate_pretrained.py"
    lab.train(config, model="run", pretrained="source", prefix="go", **settings)
    run = tfseq.load_run("run")
    assert_answers_as(tfseq.lite.load(run.export("served", format="litert")), run)


@pytest.mark.slow
def test_int8_is_checked_by_a_fitting_metric_and_keeps_rows_apart(lab):
    lab.write("pairs.tsv", "cat\tdog\ndog\tcat\n" * 20)
    settings = {"train.path": "pairs.tsv", "dev.path": "pairs.tsv", "train.subwords": "characters"}
    settings |= {"units": 32, "width": 16, "num_steps": 40, "learning_rate": 0.02, "dropout": 0}
    lab.train(f"--config={ROOT}/configs/translate.py", model="run", **settings)
    result = lab.run("export", "--model=run", "--output=served", "--format=litert", "--int8")
    assert "exact_match on dev is" in result.log  # BLEU would be 0 either way.
    model = tfseq.lite.load("served")
    texts = [*TEXTS, "cat", "dog", "cog"]
    for options in ({"n_best": 3}, {"seed": 1}):
        assert model.predict(texts, **options) == model.predict(texts, batch_size=1, **options)
    assert model.score(PAIRS) == model.score(PAIRS, batch_size=1)
