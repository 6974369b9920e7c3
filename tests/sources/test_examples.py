"""Sources of the user's own, and the generic task."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from tiny import EXAMPLES

import tfseq
from tfseq import DataError, Field
from tfseq.formats.examples import checked_example

MIXED = """
import json
from tfseq import ExampleSource, Field, register_source

shift = config.int("shift", 0)

@register_source("Mixed")
class Mixed(ExampleSource):
    task = config.value("kind", "generic")

    def __init__(self, path: str):
        self.path = path

    def fields(self):
        return {
            "data": Field("int32", "words"),
            "level": Field("float32", "words"),
            "side": Field("int32", classes=2),
            "classes": Field("int32"),
            "size": Field("float32"),
        }

    def examples(self):
        with open(self.path) as file:
            for record in map(json.loads, file):
                yield {**record, "size": len(record["level"]) + shift}

train = dev = {"class": "Mixed", "path": "data.jsonl"}
network = {
    "embed": {"class": "linear", "n_out": 4},
    "sum": {"class": "reduce", "mode": "sum", "from": ["embed", "data:level", "data:side"]},
    "output": {"class": "softmax", "from": "sum", "loss": "ce"},
    "size": {"class": "linear", "from": "sum", "loss": "mse", "target": "size"},
}
model, max_seqs, optimizer, learning_rate, num_steps = "run", 4, "adam", 0.05, 100
eval_steps = 100
"""
RECORDS = [
    {"data": text, "level": [0.5] * len(text.split()), "side": n % 2, "classes": text[0]}
    for n, text in enumerate(["a x", "b x x", "a", "b x", "a x x", "b"])
]


@pytest.fixture
def mixed(lab):
    lab.write("config.py", MIXED)
    lab.write("data.jsonl", "".join(f"{json.dumps(record)}\n" for record in RECORDS))
    return lab


@pytest.mark.slow
def test_the_documented_source_learns_and_serves_from_its_directory_alone(lab):
    lab.write("config.py", EXAMPLES + "model, max_seqs, optimizer = 'run', 32, 'adam'")
    lab.train(learning_rate=0.01, num_epochs=2, replicas=2)
    assert lab.metrics("dev")[-1]["score"] < 0.05  # The noise alone has 0.09.
    assert "error" not in lab.metrics("dev")[-1]
    inputs = [{"data": [[0.0, 1.0], [0.3, 0.9]]}, {"data": []}]
    expected = tfseq.load_run("run").predict(inputs)
    assert [np.shape(row["values"]) for row in expected] == [(2, 2), (0,)]

    lab.write("in.jsonl", "".join(f"{json.dumps(x)}\n" for x in inputs))
    program = """
from tfseq.cli import evaluate, export, predict
assert evaluate.main(["--model=run"]) == 2
assert predict.main(["--model=run", "--input=in.jsonl"]) == 0
assert export.main(["--model=run", "--output=served"]) == 0
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0 and "'NoisyWaves'; if the run's config file" in done.stderr
    found = json.loads(done.stdout.splitlines()[0])
    np.testing.assert_allclose(found["values"], expected[0]["values"], atol=1e-5)


def test_fields_of_every_kind_train_and_decode(mixed):
    mixed.train()
    found = tfseq.load_run("run").predict([*RECORDS, {**RECORDS[1], "data": ["b", "x", "new"]}])
    assert [row["labels"] for row in found] == [*"ababab", "b"]
    assert [row["values_size"] for row in found[:6]] == pytest.approx([2, 3, 1, 2, 3, 1], abs=0.3)
    assert "the data has changed" in mixed.refusal("train", shift=1)
    mixed.write("other.jsonl", json.dumps({**RECORDS[0], "classes": "c"}))
    assert mixed.evaluate("--data=other.jsonl")["error"] == 1
    mixed.write("other.jsonl", json.dumps({**RECORDS[0], "side": 2}))
    assert "other.jsonl:1: 'side' is 2" in mixed.refusal("predict", "--input=other.jsonl")


def test_the_cache_follows_the_files(mixed):
    assert "6 examples" in mixed.train("--dry_run").log
    entries = set(os.listdir(os.environ["XDG_CACHE_HOME"] + "/tfseq"))
    mixed.train("--dry_run")
    assert set(os.listdir(os.environ["XDG_CACHE_HOME"] + "/tfseq")) == entries
    for count in (150, 151):  # The first hundred stay the same.
        mixed.write("data.jsonl", "".join(f"{json.dumps(x)}\n" for x in (RECORDS * 30)[:count]))
        assert f"{count} examples" in mixed.train("--dry_run").log


def test_a_source_can_choose_the_classifier(mixed):
    mixed.train(kind="classifier", network__sum__from="embed")
    assert mixed.metrics("dev")[-1]["macro_f1"] == 1
    assert tfseq.load_run("run").predict(["b x"])[0]["label"] == "b"


@pytest.mark.parametrize(
    "example, message",
    [
        ([1], "expected a dict"),
        ({"x": [[1, 2]]}, "lacks 'y'"),
        ({"x": [1, 2], "y": [0, 1]}, r"the shape \[steps, 2\]"),
        ({"x": [["1", "2"]], "y": [0]}, "give numbers"),
        ({"x": [[1, np.nan]], "y": [0]}, "finite"),
        ({"x": [[1, 1e39]], "y": [0]}, "finite"),
        ({"x": [[1, 2]], "y": [3]}, "from 0 to 2"),
        ({"x": [[1, 2]], "y": [0.5]}, "whole numbers"),
        ({"x": [[1, 2]], "y": [0, 1]}, "'x' has 1 steps and 'y' 2"),
    ],
)
def test_a_bad_example_is_named(example, message):
    fields = {"x": Field("float32", "t", (2,)), "y": Field("int32", "t", classes=3)}
    with pytest.raises(DataError, match=f"^here: .*{message}"):
        checked_example(example, fields, "here")


def test_options_count_whatever_the_source_calls_them(mixed):
    renamed = "def __init__(self, path: str, limit: int):\n        self.n = limit"
    config = MIXED.replace("def __init__(self, path: str):", renamed)
    mixed.write("config.py", config.replace("loads, file)", "loads, list(file)[: self.n])"))
    mixed.extend_config("train, dev = {**train, 'limit': 150}, {**dev, 'limit': 120}")
    mixed.write("data.jsonl", "".join(f"{json.dumps(x)}\n" for x in RECORDS * 30))
    assert "dev: 120 examples" in mixed.train("--dry_run").log


def test_a_vector_per_row_is_not_cut_to_a_sequences_length(mixed):
    config = MIXED.replace('"size": Field("float32")', '"size": Field("float32", shape=3)')
    mixed.write("config.py", config.replace('len(record["level"]) + shift', "[1, 2, 3]"))
    mixed.extend_config("network['output'] = {'class': 'linear', 'loss': 'mse', 'target': 'level'}")
    mixed.train(num_steps=1)
    [found] = tfseq.load_run("run").predict([RECORDS[2]])
    assert (len(found["values"]), len(found["values_size"])) == (1, 3)
