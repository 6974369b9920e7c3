"""Language models in the light runtime, against their checkpoints."""

import re

import numpy as np
import pytest
from lab import ROOT, TEXT
from small_llamas import write_chat_llama
from small_models import write_model

import tfseq
import tfseq.lite
from tfseq.core.errors import DataError
from tfseq.serving.answerer import strings

LONG = TEXT[:700].decode()
TEXTS = ["the cat", "", "é", LONG, LONG[:129], "a"]
RUNS = {
    "rhn": ("config.py", {"network.hidden.initial_state": "var"}),
    "cache": ("lstm_cache", {"data": "text.txt"}),
    "window": ("transformer_lm", {"data": "text.txt", "width": 8, "network.blocks.num_layers": 1}),
    "linear": ("linear_rnn_lm", {"data": "text.txt", "width": 8, "depth": 1}),
    "words": (
        "config.py",
        dict.fromkeys(
            ["train", "dev"],
            {"class": "WordCorpus", "path": "text.txt", "layout": "packed", "seq_len": 9},
        ),
    ),
    "gpt2": ("gpt2", {"pretrained": "gpt2", "data": "text.txt"}),
    "chat": ("lm_pretrained", {"pretrained": "llama", "train.path": "pairs.csv"}),
}


def assert_alike(actual, expected):
    assert actual.keys() == expected.keys()
    for name, x in expected.items():
        if np.asarray(x).dtype.kind == "f":
            np.testing.assert_allclose(actual[name], x, 1e-4, 1e-4, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], x, name)


@pytest.mark.slow
@pytest.mark.parametrize("name", RUNS)
def test_every_method_and_signature_answers_as_the_run_does(lab, name):
    write_model(lab.folder / "gpt2", "gpt2")
    write_chat_llama(lab.folder / "llama")
    lab.write("pairs.csv", "".join(f"is it {n},it is {n}\n" for n in range(30)))
    config, settings = RUNS[name]
    run = tfseq.train(tfseq.load_config(config, {**settings, "num_steps": 3, "model": "run"}))
    model = tfseq.lite.load(run.export("served", format="litert"))
    predictor = run._task.predictor

    for actual, expected in zip(model.score(TEXTS), run.score(TEXTS), strict=True):
        assert_alike(actual, expected)
    assert model.predict([]) == []
    prompts = ["the cat", "", "a"]
    for options in [{}, {"seed": 5, "top_k": 9, "stop": "e"}]:
        expected = run.generate(prompts, length=40, **options)
        assert model.generate(prompts, length=40, **options) == expected
        assert "".join(model.stream(prompts[0], length=40, **options)) == expected[0]["text"]
    assert model.sample("the", 40, top_k=4, seed=2) == run.sample("the", 40, top_k=4, seed=2)

    state = np.zeros((3, predictor._model.state_size), np.float32)
    for texts in [("the", "", "a"), ("a", "", "b"), ("a", "b", "c"), (" a", " b", " cat")]:
        request = {"text": strings(*texts), "state": state}
        outputs = model.signatures["step"](**request)
        assert_alike(outputs, predictor.ask("step", request))
        state = outputs["state"]
    if name in ("gpt2", "chat"):
        with pytest.raises(DataError, match="row 2: has too many steps"):
            model.signatures["step"](text=["", LONG, ""], state=state)
    state[2, -2] = -7
    with pytest.raises(DataError, match="row 3: the state is none that this model has given"):
        model.signatures["step"](text=["a"] * 3, state=state)

    dev = run._experiment.data.open("dev", run._task.preprocessor)
    metrics = run._task.lite_metrics(model._predictor, dev)
    expected = run.evaluate()
    assert_alike(metrics, {key: expected[key] for key in metrics})


@pytest.mark.slow
def test_int8_is_measured_and_a_row_does_not_depend_on_its_batch(lab):
    config = f"--config={ROOT}/configs/transformer_lm.py"
    lab.train(config, model="run", data="text.txt", width=32, network__blocks__num_layers=1)
    result = lab.run("export", "--model=run", "--output=served", "--format=litert", "--int8")
    figures = re.search(r"score on dev is (\S+) in int8, and (\S+) in float32", result.log)
    assert 0 < abs(float(figures[1]) - float(figures[2])) < 0.05
    model = tfseq.lite.load("served")
    assert model.score(TEXTS) == model.score(TEXTS, 1)
    start = model.signatures["start"]
    alone = [start(text=[text])["log_probs"][0] for text in TEXTS]
    np.testing.assert_array_equal(start(text=TEXTS)["log_probs"], alone)
    assert model.generate(TEXTS, length=30, seed=1) == model.generate(TEXTS, 1, length=30, seed=1)
