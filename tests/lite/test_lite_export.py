"""The light export as a user meets it: its folder, its checks, and the answers of whole texts."""

import concurrent.futures
import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lab import ROOT
from light import assert_alike, steps_of_encoder
from tiny import write_case

import tfseq
import tfseq.lite
from tfseq.core.errors import ConfigError, DataError, RunError
from tfseq.jobs import lite_export
from tfseq.serving.window_graphs import split_after_encoder
from tfseq.tasks.base import Task

TEXTS = ["an old cat sees Rex", "", "né far . " * 50, "a dog runs home", "zebra \x00 \udc80"]
INT8 = ("--model=run", "--format=litert", "--int8")


def run_of_case():
    return tfseq.load_run(tfseq.load_config("config.py", {"dev": None}))


def test_the_folder_answers_without_tfseq_and_tensorflow(lab, shared):
    path = shared.lite_export("multi_label").rename("moved")
    files = sorted(path.rglob("*"))
    script = """
import json, sys
sys.modules.update(dict.fromkeys(["tfseq", "tensorflow", "keras", "scipy", "h5py", "fcntl"]))
sys.path.insert(0, "moved")
import numpy
heavy = {"tqdm", "numpy.random", "jinja2"} - set(sys.modules)  # NumPy 1 imports its own.
import tfseq_lite
model = tfseq_lite.load("moved")
print(json.dumps([model.predict(["a dog runs"]), model.predict("dev.labels", top_k=2)]))
assert not heavy & set(sys.modules), "they delay the first answer"
try:
    model.predict([[1, 2]])
except tfseq_lite.DataError:
    sys.exit(0)
sys.exit(1)
"""
    answers = json.loads(subprocess.check_output([sys.executable, "-B", "-c", script]))
    run = run_of_case()
    assert_alike(answers, [run.predict(["a dog runs"]), run.predict("dev.labels", top_k=2)])
    assert sorted(path.rglob("*")) == files
    assert not [x for x in files if x.is_file() and str(lab.folder).encode() in x.read_bytes()]


@pytest.mark.parametrize(
    "module, problem",
    [
        ("lite/graphs.py", "an import of tfseq"),
        ("lite/tasks/multi_label.py", "import of tfseq halted"),
    ],
)
def test_a_runtime_that_needs_tfseq_is_not_published(shared, module, problem):
    """The first module is imported at once, and the second only when a model is loaded."""
    folder = shutil.copytree(shared.lite_export("multi_label"), Path("copy"))
    with open(folder / "tfseq_lite" / module, "a") as file:
        file.write("import tfseq\n")
    with pytest.raises(RunError, match=f"was not published: .*{problem}"):
        lite_export._answers_of_copy(folder, [])


def test_threads_get_their_own_answers(shared):
    model = tfseq.lite.load(shared.lite_export("multi_label"), threads=2)
    requests = [[" ".join(TEXTS[:4])[: 7 * n]] * (1 + n % 3) for n in range(60)]
    alone = [model.predict(texts, top_k=2) for texts in requests]
    fresh = tfseq.lite.load("served")
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda texts: fresh.predict(texts, top_k=2), requests * 5))
    assert_alike(together, alone * 5)


def test_a_bad_request_is_refused_with_the_reason(shared):
    top_k = tfseq.lite.load(shared.lite_export("multi_label")).signatures["top_k"]
    assert top_k.inputs["k"].dtype == np.int32 and top_k.inputs["text"].shape == (None,)
    for request, problem in [
        ({"text": ["a"]}, "top_k: takes text, k, but got text"),
        ({"text": [1], "k": [1]}, "text: expected strings, got 1"),
        ({"text": "a", "k": [1]}, r"text: expected the shape \[None\], got \[\]"),
        ({"text": ["a"], "k": [1.5]}, "k: expected int32"),
        ({"text": ["a"], "k": [2**40]}, "k: has a number that does not fit int32"),
        ({"text": ["a"], "k": [1, 2]}, "its inputs differ in their rows"),
        ({"text": ["a", "b" * 2**25], "k": [1, 1]}, "row 2: a text is too long"),
    ]:
        with pytest.raises(DataError, match=problem):
            top_k(**request)


def test_a_folder_that_is_no_whole_export_is_refused(lab, shared):
    path = shared.lite_export("multi_label")
    for name in ("model.json", "model.tflite", "preprocessor.bin"):
        shutil.copytree(path, name + ".copy")
        damaged = Path(name + ".copy", name)
        damaged.write_bytes(damaged.read_bytes()[:-9])
        with pytest.raises(DataError, match=f"{name}: .*export the run again"):
            tfseq.lite.load(damaged.parent)
    for other, problem in [("run", "is no light export"), ("nowhere", "is no folder")]:
        with pytest.raises(DataError, match=problem):
            tfseq.lite.load(other)
    with pytest.raises(ConfigError, match="threads"):
        tfseq.lite.load(path, threads=0)


@pytest.mark.parametrize(
    "flags, problem",
    [
        (["--int8"], "--int8: is for LiteRT; add --format litert"),
        (["--format=onnx"], "--format: "),
        (["--format=litert", "--data=test"], "--data: is for int8; add --int8"),
        (["--format=litert", "--int8", "--max_loss=-1"], "--max_loss: expected a number"),
    ],
)
def test_flags_that_do_not_fit_are_refused(lab, flags, problem):
    assert problem in lab.refusal("export", "--output=served", *flags)


@pytest.mark.slow
@pytest.mark.parametrize("case", ["classifier", "multi_label", "pretrained_windows"])
def test_a_classifier_gives_what_its_run_gives(lab, shared, case):
    model = tfseq.lite.load(shared.lite_export(case))
    run = run_of_case()
    texts = [*TEXTS, "An old cat sees Rex. " * 900]
    assert_alike(model.predict(texts, 4), run.predict(texts))
    lab.write("new.csv", '\ufeffid,text\r\n7,"a dog, far"\r\n8,Rex\r\n')
    options = {"keep": ["id"], "top_k": 2}
    assert_alike(model.predict("new.csv", **options), run.predict("new.csv", **options))
    [found], [expected] = (x.predict(TEXTS[:1], explain=True) for x in (model, run))
    assert_alike(weights_of(found), weights_of(expected))
    assert model.symbols() == run.symbols()
    with pytest.raises(ConfigError, match="score: does not apply"):
        model.score(TEXTS)


@pytest.mark.slow
def test_a_long_text_goes_through_the_encoder_in_parts(shared):
    model = tfseq.lite.load(shared.lite_export("pretrained_windows"))
    texts = ["An old cat sees Rex. Far. A dog! " * 200]
    with steps_of_encoder(model) as steps:
        assert_alike(model.vectors(texts), run_of_case().vectors(texts))
    assert max(steps) <= 256 and sum(steps) > 10 * 256


@pytest.mark.slow
@pytest.mark.parametrize(
    "change",
    [
        {"network.block1.span": None, "network.block1.offsets": None},
        {"network.reduced.from": "block1"},
    ],
)
def test_an_encoder_that_is_wired_otherwise_stays_in_its_network(lab, change):
    write_case(lab.folder, "pretrained_windows")
    run = tfseq.train(tfseq.load_config("config.py", {"dev": None, "num_steps": 1, **change}))
    assert split_after_encoder(run._task.predictor) == {}


def weights_of(answer):
    entries = [entry for entry in answer["explanation"] if abs(entry["weight"]) > 1e-5]
    return {(entry["word"], entry["label"]): entry["weight"] for entry in entries}


@pytest.mark.slow
@pytest.mark.parametrize("case", ["regressor", "pretrained_pairs"])
def test_a_model_of_pairs_gives_what_its_run_gives(shared, case):
    model = tfseq.lite.load(shared.lite_export(case))
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    assert_alike(model.predict(pairs), run_of_case().predict(pairs))


@pytest.mark.slow
def test_an_encoder_gives_the_vectors_of_its_prompts(lab):
    write_case(lab.folder, "sentence_vectors")
    prompts = {"prompts": {"query": "the ", "document": "a dog "}}
    lab.write("bert/config_sentence_transformers.json", json.dumps(prompts))
    modules = [
        {"type": f"sentence_transformers.models.{kind}", "path": path}
        for kind, path in [("Transformer", ""), ("Pooling", "1_Pooling")]
    ]
    lab.write("bert/modules.json", json.dumps(modules))
    lab.write("bert/1_Pooling/config.json", "{}")
    run = tfseq.train(tfseq.load_config("config.py", {"dev": None, "num_steps": 1}))
    model = tfseq.lite.load(run.export("served", format="litert"))
    names = (None, "query", "document")
    vectors = [model.vectors(TEXTS, prompt_name=name) for name in names]
    assert_alike(vectors, [run.vectors(TEXTS, prompt_name=name) for name in names])
    assert np.abs(vectors[1] - vectors[2]).max() > 1e-3
    assert model.vectors([]).shape == (0, vectors[0].shape[1])


@pytest.mark.slow
def test_a_classifier_abstains_where_its_run_does(lab):
    write_case(lab.folder, "classifier")
    run = tfseq.train(tfseq.load_config("config.py", {"familiarity": True, "calibration": True}))
    confidences = sorted({answer["confidence"] for answer in run.predict("dev.labels")})
    threshold = (confidences[20] + confidences[21]) / 2
    run = tfseq.load_run("run", overrides={"abstain_below": threshold})
    answers = tfseq.lite.load(run.export("served", format="litert")).predict("dev.labels")
    assert_alike(answers, run.predict("dev.labels"))
    assert {bool(answer["label"]) for answer in answers} == {True, False}


@pytest.mark.slow
def test_a_row_past_a_layers_limit_is_refused_as_by_its_run(lab):
    write_case(lab.folder, "classifier")
    placed = {"class": "learned_positions", "from": "embed", "max_length": 64}
    settings = {"network.placed": placed, "network.conv.from": "placed", "num_steps": 1}
    run = tfseq.train(tfseq.load_config("config.py", settings))
    messages = []
    for model in (run, tfseq.lite.load(run.export("served", format="litert"))):
        with pytest.raises(DataError, match="input 3: has too many steps") as error:
            model.predict(TEXTS)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.slow
def test_an_int8_text_gets_the_same_answer_alone_and_in_a_batch(lab):
    write_case(lab.folder, "multi_label")
    network = {
        "embed": {"class": "linear", "n_out": 32},
        "blocks": {"class": "transformer", "from": "embed", "num_layers": 1, "num_heads": 2},
        "mean": {"class": "reduce", "from": "blocks", "mode": "mean"},
        "output": {"class": "linear", "from": "mean", "loss": "bin_ce"},
    }
    lab.extend_config(f"network = {network}\ncalibration = False")
    run = tfseq.train(tfseq.load_config("config.py", {"num_steps": 1}))
    model = tfseq.lite.load(run.export("served", format="litert", int8=True, max_loss=math.inf))
    texts = ["a old cat " * n + end for n in (0, 3, 30, 42, 43, 60) for end in ("Rex", "far")]
    assert model.predict(texts, top_k=2) == [model.predict([x], top_k=2)[0] for x in texts]


@pytest.mark.slow
def test_int8_is_measured_and_a_high_loss_is_refused(lab, monkeypatch):
    write_case(lab.folder, "multi_label")
    lab.train()
    exact = lab.evaluate()["macro_f1"]
    log = lab.run("export", "--output=served", *INT8).log
    figures = re.search(r"macro_f1 on dev is (\S+) in int8, and (\S+) in float32", log)
    assert float(figures[2]) == pytest.approx(exact, abs=1e-4)
    assert float(figures[1]) == pytest.approx(exact, abs=0.01)
    assert tfseq.lite.load("served").int8

    monkeypatch.setattr(Task, "lite_metrics", lambda *_: {"macro_f1": exact - 0.02})
    log = lab.run("export", "--output=served", *INT8, status=1).log
    assert "not published" in log and "raise max_loss from 0.01" in log
    assert [path.name for path in Path("served").iterdir()] == ["1"]
    assert lab.export(*INT8, "--max_loss=0.03", "--data=train.labels").name == "2"

    Path("dev.labels").unlink()
    assert "add --data FILE, or --max_loss inf" in lab.refusal("export", "--output=served", *INT8)
    assert tfseq.load_run("run").export("served", format="litert", int8=True, max_loss=math.inf)
    log = lab.run("export", "--output=served", *INT8, "--max_loss=inf").log
    assert "nothing has measured" in log and "only its float32 form was verified" in log
    lab.train(model="no_dev", dev=None, train__held_out=0, num_steps=1)
    flags = ["--model=no_dev", "--output=served", "--format=litert", "--int8"]
    assert "which this run lacks" in lab.refusal("export", *flags)


@pytest.mark.slow
def test_int8_is_measured_on_all_the_data_of_a_cross_validation(lab):
    lab.write("rows.csv", "text,label\n" + "".join(f"word {n},c{n % 2}\n" for n in range(40)))
    config = f"--config={ROOT}/configs/classify.py"
    lab.train(config, model="run", train__path="rows.csv", fast=True)
    log = lab.run("export", "--output=served", *INT8).log
    assert "train: 40 texts" in log and "accuracy on train is" in log and "held out" not in log


@pytest.mark.slow
@pytest.mark.parametrize("case", ["ctc", "generic", "regressor", "sentence_vectors", "classifier"])
def test_the_runtime_scores_dev_as_the_evaluation_does(lab, shared, case):
    predictor = lite_export.open_predictor(shared.lite_export(case))
    run = tfseq.load_run(tfseq.load_config("config.py"))
    dev = run._experiment.data.open("dev", run._task.preprocessor)
    metrics = run._task.lite_metrics(predictor, dev)
    expected = run.evaluate()
    assert metrics == pytest.approx({name: expected[name] for name in metrics}, rel=2e-3)


@pytest.mark.slow
def test_an_export_that_answers_otherwise_is_not_published(lab, shared, monkeypatch):
    shared.train("multi_label")
    monkeypatch.setattr("tfseq.kernels.lite.LiteOps.bag", shifted(tfseq.kernels.lite.LiteOps.bag))
    log = lab.run("export", "--output=served", "--model=run", "--format=litert", status=1).log
    assert "was not published: serving_default gives another" in log
    assert not list(Path("served").iterdir())


def shifted(function):
    return lambda *arguments: function(*arguments) + 0.01
