"""Python objects in place of files."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from lab import TEXT, assert_same
from tiny import write_case

import tfseq
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.objects import Objects

TEXTS, LABELS = [f"text {n % 5}, été {n}" for n in range(20)], [n % 3 for n in range(20)]
FRAME = pd.DataFrame({"id": range(20), "text": TEXTS, "label": LABELS}, index=range(20, 0, -1))


def digests(config, data=None):
    """Equal data and vocabularies give equal weights."""
    experiment = Experiment(Objects(config).replacing(data) if data else config)
    preprocessor = experiment.fit_preprocessor()
    datasets = [experiment.data.open(key, preprocessor) for key in ("train", "dev")]
    return [x.digest for x in datasets], preprocessor.vocabulary_digests()


@pytest.mark.parametrize(
    "objects",
    [
        FRAME,
        FRAME.astype({"label": "category", "text": "string"}),
        FRAME.to_dict("records"),
        FRAME.to_dict("list"),
        FRAME.to_records(index=False),
        FRAME.itertuples(index=False),
        list(zip(TEXTS, LABELS, strict=True)),
        (np.array(TEXTS), np.float32(LABELS)),
        FRAME[["label", "text"]].to_numpy(),
        (FRAME[["text"]], FRAME["label"]),
        (TEXTS, tf.constant(LABELS)),
    ],
    ids=range(11),
)
def test_every_form_is_the_same_data_as_the_file(lab, objects):
    FRAME.to_csv("train.csv")
    config = tfseq.load_config("text_cnn", {"train.path": "train.csv"})
    assert digests(config, {"train": objects}) == digests(config)


def test_the_other_tasks_take_objects_too(lab):
    config = tfseq.load_config("rhn_small", {"data": "text.txt"})
    for text in (TEXT[:3000], TEXT[:3000].decode(), np.array([*TEXT[:3000]])):
        assert digests(tfseq.load_config("rhn_small"), {"train": text}) == digests(config)
    tokens, tags = [text.split() for text in TEXTS], [["A", "B", "A", "A"]] * 20
    pairs = zip(tokens, tags, strict=True)
    lab.write("tags", "\n".join("".join(map("{}\t{}\n".format, *pair)) for pair in pairs))
    lab.write("lines", "\n".join(TEXTS))
    lab.write("pairs", "".join(f"{text}\t{text[::-1]}\n" for text in TEXTS))
    for name, path, objects in [
        ("tagger", "tags", pd.DataFrame({"tokens": tokens, "tags": tags})),
        ("tagger", "tags", (tokens, tags)),
        ("tagger", "tags", [list(zip(*x, strict=True)) for x in zip(tokens, tags, strict=True)]),
        ("lstm_sentences", "lines", FRAME),
        ("masked_words", "lines", tokens),
        ("translate", "pairs", {"source": TEXTS, "target": [text[::-1] for text in TEXTS]}),
    ]:
        expected = digests(tfseq.load_config(name, {"train.path": path, "dev.path": path}))
        assert digests(tfseq.load_config(name), {"train": objects, "dev": objects}) == expected


@pytest.mark.slow
def test_a_run_on_a_frame_resumes_evaluates_and_predicts(lab):
    write_case(lab.folder, "classifier")
    FRAME.to_csv("train.csv")
    settings = tfseq.load_config("config.py", {"train.path": "train.csv", "dev": None}).values()
    settings.update(learning_rate_schedule="constant", cache_dir="cache")
    tfseq.train(tfseq.load_config(settings, {"model": "file"}))
    tfseq.train(tfseq.load_config(settings, {"num_steps": 2}), {"train": FRAME})
    config = tfseq.load_config(settings)
    with pytest.raises(tfseq.ConfigError, match="the data has changed"):
        tfseq.train(config, {"train": FRAME[1:]})
    with pytest.raises(tfseq.DataError, match=r"^data\['train'\]\[2\]: the label is ''"):
        tfseq.train(config, {"train": {"text": TEXTS[:3], "label": [1, 2, float("nan")]}})
    run = tfseq.train(config, data={"train": FRAME.to_dict("records")})
    assert_same(lab.weights(), lab.weights("file"))
    assert len(list(lab.folder.glob("cache/objects/*/train/*"))) == 1
    assert run.evaluate(FRAME) == {**run.evaluate("train.csv"), "split": "data"}

    shutil.rmtree("cache")
    run = tfseq.load_run("run")
    expected = run.predict(TEXTS)
    assert (
        run.predict(FRAME) == run.predict(FRAME["text"]) == run.predict(np.array(TEXTS)) == expected
    )
    printed = lab.predict("--model=run", "--input=train.csv", "--jsonl")
    assert [json.loads(line) for line in printed] == expected
    with pytest.raises(tfseq.DataError, match=r"texts\[0\]: cannot tell which of"):
        run.predict({"a": TEXTS, "b": TEXTS})
    with pytest.raises(tfseq.DataError, match=r"texts\[0\]: is longer than 16 MiB"):
        run.predict(["x" * (17 << 20)])
    with pytest.raises(tfseq.ConfigError, match="^checkpoint: nowhere does not exist"):
        tfseq.load_run("run", "nowhere")


def test_arrays_of_floats_train_a_generic_model(lab):
    x = np.random.default_rng(0).normal(size=(30, 4, 2)).astype(np.float32)
    keys = {"data": {"dtype": "float32", "time": "data", "shape": [2]}, "y": {"dtype": "float32"}}
    network = {
        "mean": {"class": "reduce", "mode": "mean"},
        "output": {"class": "linear", "from": "mean", "loss": "mse", "target": "y"},
    }
    settings = dict(model="run", train={"class": "Records", "keys": keys}, network=network)
    settings.update(max_seqs=10, num_steps=30, learning_rate=0.05)
    data = x, x[..., 0].mean(1)
    run = tfseq.train(tfseq.load_config(settings), {"train": data, "dev": data})
    assert run.evaluate()["score"] == run.evaluate(data)["score"] < 1e-3
    assert [row["values"] for row in run.predict(x)] == pytest.approx(data[1], abs=0.05)
