"""Taggers and masked words answer without TensorFlow as their runs do."""

import random

import numpy as np
import pytest
from lab import ROOT
from light import steps_of_encoder
from plain_forms import LINES, mixed_texts
from small_models import write_model
from tiny import write_case

import tfseq
import tfseq.lite
from tfseq.answers.tagger import BLOCK_SENTENCES
from tfseq.formats.conll import MAX_TOKENS
from tfseq.serving.answerer import strings
from tfseq.serving.export import agree

pytestmark = pytest.mark.slow

TEXTS = [text for text in mixed_texts(seed=0, count=12) if len(text) < 60]
VALID_TEXTS = [text.decode(errors="replace") for text in TEXTS]
DOCUMENTS = [*VALID_TEXTS, "\n\n".join(VALID_TEXTS), "The cat ran. " * 2500]
TOKENS = strings("a b", "", "né", "", "", "", "", "", "the", "cat", "\xa0", "x" * 40).reshape(3, 4)


def assert_close(actual, expected):
    """Compares answers, in which floats may differ by rounding."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        assert_close(list(actual.values()), list(expected.values()))
    elif isinstance(expected, list):
        for pair in zip(actual, expected, strict=True):
            assert_close(*pair)
    elif isinstance(expected, float):
        assert actual == pytest.approx(expected, abs=1e-4)
    else:
        assert actual == expected


def assert_same_outputs(model, run, signature, **request):
    outputs = model.signatures[signature](**request)
    expected = run._answerer.ask(signature, request)
    assert outputs.keys() == expected.keys()
    for name, x in expected.items():
        assert outputs[name].dtype == x.dtype and agree(outputs[name], x), (signature, name)


def assert_same_signatures(model, run):
    for texts in (strings(*TEXTS), strings(""), strings()):
        assert_same_outputs(model, run, "serving_default", text=texts)
        assert_same_outputs(model, run, "spans", text=texts)
    for tokens in (TOKENS, TOKENS[:1], TOKENS[:, :0], TOKENS[:0]):
        for signature in model.signatures.keys() & {"tokens", "outputs"}:
            assert_same_outputs(model, run, signature, tokens=tokens)
        length = np.array([2, -1, 9], np.int32)[: len(tokens)]
        assert_same_outputs(model, run, "counted_tokens", tokens=tokens, length=length)


def assert_same_error(model, run, method, *arguments):
    with pytest.raises(tfseq.DataError) as expected:
        getattr(run, method)(*arguments)
    with pytest.raises(tfseq.DataError) as actual:
        getattr(model, method)(*arguments)
    assert str(actual.value) == str(expected.value)


def test_a_crf_finds_the_spans_that_its_run_finds(shared):
    model = tfseq.lite.load(shared.lite_export("tagger"))
    answers = model.spans(DOCUMENTS)
    assert_close(answers, tfseq.load_run("run").spans(DOCUMENTS))
    assert len(answers[-1]["sentence_lengths"]) > BLOCK_SENTENCES and answers[-2]["spans"]
    assert_close([model.spans([text])[0] for text in DOCUMENTS], answers)


def test_signatures_files_and_errors_are_those_of_the_run(lab, shared):
    model = tfseq.lite.load(shared.lite_export("tagger"))
    run = tfseq.load_run("run")
    assert_same_signatures(model, run)

    inputs = [*TEXTS, ["a b", "né"], {"tokens": ["the", "cat"]}]
    assert_close(model.predict(inputs), run.predict(inputs))
    assert_close(model.spans(inputs), run.spans(inputs))
    lines = lab.write("lines.txt", "The cat ran. It is né.\r\n\r\nOne\xa0more, now\r\n")
    for path, options in [
        (lab.folder / "dev.tags", {}),
        (lines, {"format": "text"}),
        (lines, {"format": "text", "keep_tokens": True}),
        (lines, {"format": "text", "keep_whole": True}),
        (lines, {"format": "files"}),
    ]:
        assert_close(model.predict(path, **options), run.predict(path, **options))

    too_many_steps = ["One. Two. Three.", "a " * 65, "b"]
    for method in ("predict", "spans"):
        assert_same_error(model, run, method, too_many_steps)
        assert_same_error(model, run, method, [["a"] * (MAX_TOKENS + 1)])
        assert_same_error(model, run, method, ["a", {"tokens": ["b", " "]}])
    too_many_tokens = strings("a", "a " * (MAX_TOKENS + 1))
    with pytest.raises(tfseq.DataError, match="row 2: a sentence is too long; the limit is 100,"):
        model.signatures["serving_default"](text=too_many_tokens)
    with pytest.raises(tfseq.DataError, match="row 1: a sentence is too long; the limit is 100,"):
        model.signatures["tokens"](tokens=np.full((1, MAX_TOKENS + 1), b"a", object))
    with pytest.raises(tfseq.DataError, match="row 2: has too many steps: .* at most 64"):
        model.signatures["spans"](text=strings(*too_many_steps))


def test_a_second_head_has_its_outputs(lab):
    write_case(lab.folder, "tagger")
    lab.extend_config("network['other'] = {'class': 'softmax', 'from': 'words', 'loss': 'ce'}")
    lab.train(num_steps=2, dev=None)
    model = tfseq.lite.load(lab.export("--model=run", "--format=litert"))
    assert "outputs" in model.signatures
    assert_same_signatures(model, tfseq.load_run("run"))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_pretrained_tagger_reads_long_sentences_in_windows(lab, family):
    write_case(lab.folder, "tagger")
    write_model(lab.folder / "source", family)
    lab.write("config.py", (ROOT / "configs/tagger_pretrained.py").read_text())
    lab.extend_config("model, pretrained = 'run', 'source'")
    lab.train(num_steps=2, train__path="train.tags", dev__path="dev.tags")
    run = tfseq.load_run("run")
    model = tfseq.lite.load(run.export("served", format="litert"))
    assert_same_signatures(model, run)
    texts = [*VALID_TEXTS, b" ".join(LINES[:20]).decode()]
    huge = [["a," * 100] * 500]  # Attention between all its 100,000 pieces would take 80 GB.
    with steps_of_encoder(model) as steps:
        assert_close(model.predict(huge), run.predict(huge))
    assert max(steps) <= 256 and sum(steps) > 100 * 256
    assert_close(model.predict(texts), run.predict(texts))
    assert_close(model.spans(texts), run.spans(texts))

    small = tfseq.lite.load(run.export("served", format="litert", int8=True, max_loss=0.05))
    assert [small.predict([text])[0] for text in texts] == small.predict(texts)


def test_masked_words_are_filled_in_as_by_the_run(shared):
    model = tfseq.lite.load(shared.lite_export("masked_words"))
    run = tfseq.load_run("run")
    rng = random.Random(0)
    parts = [*TEXTS, *[b"<mask>", b" the ", b" cat "] * 10]
    texts = [b"".join(rng.choices(parts, k=rng.randrange(6))) for _ in range(60)]
    for request in (strings(*texts), strings("nothing hidden"), strings()):
        assert_same_outputs(model, run, "serving_default", text=request)
    valid_texts = [text.decode(errors="replace") for text in texts]
    assert model.predict(valid_texts) == run.predict(valid_texts)
    assert_same_error(model, run, "predict", ["a " * (MAX_TOKENS + 1)])

    assert tfseq.lite.load(run.export("served", format="litert", int8=True, data="dev.txt")).int8
