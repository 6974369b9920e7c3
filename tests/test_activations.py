"""`Run.activations` gives each input's own outputs and gates."""

import numpy as np
import pytest
from lab import assert_same
from weights import sigmoid

import tfseq
from tfseq import ConfigError, DataError

TEXTS = ["an old cat sees Rex far home .", "", "a dog"]


def test_a_language_model_has_a_row_for_each_token_that_it_scores(lab, shared):
    shared.train_bytes()
    run = tfseq.load_run("run")
    texts = ["the type of", "", "an"]
    names = ["embed", "hidden/transform_gate_0", "hidden", "output"]
    found = run.activations(texts, names)
    w = {name: x.numpy() for name, x in run._task.network.parameters().items()}
    for text, arrays in zip(texts, found, strict=True):
        assert list(arrays) == names and arrays["hidden"].shape == (len(text), 9)
        assert_same(run.activations([text], names)[0], arrays, 1e-6)
        before = np.concatenate([np.zeros((1, 9)), arrays["hidden"]])[:-1]
        a = (
            arrays["embed"] @ w["hidden/cell/W"]
            + w["hidden/cell/b"]
            + before @ w["hidden/cell/R_0"]
        )
        np.testing.assert_allclose(arrays["hidden/transform_gate_0"], sigmoid(a[:, 9:]), atol=1e-5)
    ids = [run.symbols().index(symbol) for symbol in texts[0]]
    log_probs = np.log(found[0]["output"][range(len(ids)), ids])
    np.testing.assert_allclose(log_probs, run.score(texts)[0]["token_log_probs"], atol=1e-5)

    choices = "embed, hidden, output, hidden/transform_gate_0, hidden/transform_gate_1$"
    with pytest.raises(ConfigError, match=f"^layers: unknown layer 'hidden/gate'.* {choices}"):
        run.activations(texts, ["hidden/gate"])
    with pytest.raises(DataError, match="is a single input"):
        run.activations("the", names)
    assert run.activations([], names) == []


@pytest.mark.slow
def test_a_classifier_has_layers_with_and_without_a_time_axis(lab, shared):
    shared.train("classifier")
    run = tfseq.load_run("run")
    names = ["conv", "mean", "back/forget_gate"]
    found = run.activations({"text": TEXTS}, names)
    assert [x["back/forget_gate"].shape for x in found] == [(8, 4), (0, 4), (2, 4)]
    np.testing.assert_allclose(found[2]["mean"], found[2]["conv"].mean(0), atol=1e-6)
    for alone, arrays in zip(run.activations(TEXTS, names, batch_size=1), found, strict=True):
        assert_same(alone, arrays, 1e-6)


@pytest.mark.slow
def test_a_decoder_reads_the_given_translation_or_else_its_own(lab, shared):
    shared.train("translator")
    run = tfseq.load_run("run")
    names = ["encoder", "decoder", "decoder/context", "decoder/state/update_gate"]
    inputs = [("a dog", "dog a cat"), {"source": "a dog", "target": "dog a cat"}, "an old cat"]
    pair, record, alone = run.activations(inputs, names)
    assert_same(pair, record, 1e-6)
    assert [pair[name].shape for name in names] == [(3, 4), (4,), (4, 4), (4, 4)]
    assert [run.symbols()[n] for n in pair["decoder"][:-1]] == ["dog", "a", "cat"]
    translation = run.predict(["an old cat"])[0]["translation"]
    assert [run.symbols()[n] for n in alone["decoder"][:-1]] == translation.split()
    assert list(run.keras_inputs(inputs)) == ["data", "data_length", "classes", "classes_length"]
