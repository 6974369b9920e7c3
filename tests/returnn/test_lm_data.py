"""LmDataset, in configs that are spelled as RETURNN's published ones are."""

import gzip
import json
import os
import random

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same

from tfseq.config.loader import load_config
from tfseq.config.overrides import Override
from tfseq.core.errors import DataError
from tfseq.returnn.datasets.symbol_files import read_symbol_list
from tfseq.returnn.datasets.symbols import ListedSymbols
from tfseq.training.progress import Progress
from tfseq.training.rate import RateController

WORDS = ["<sb>", "<unk>", "a", "né", "[A B]", "cat", "dog"]
CONFIG = """
import os
from Util import cleanup_env_var_path

cleanup_env_var_path("SOME_PATH", "/old")
def corpus(name, order, parts):
    return {
        "class": "LmDataset", "corpus_file": lambda: [name], "orth_symbols_map_file": "symbols",
        "orth_replace_map_file": "", "word_based": True, "seq_end_symbol": "<sb>",
        "unknown_symbol": "<unk>", "add_delayed_seq_data": True, "seq_ordering": order,
        "delayed_seq_data_start_symbol": "<sb>", "partition_epoch": parts,
    }
train, dev = corpus("train.gz", "laplace:.9", 2), corpus("dev", "sorted", 1)
num_outputs = {key: {"dim": 7, "sparse": True, "dtype": "int32"} for key in ("data", "delayed")}
target, _user = "data", os.getlogin()
network = {"output": {"class": "rec", "from": ["data:delayed"], "target": "data", "unit": {
    "embed": {"class": "linear", "from": ["data:source"], "n_out": 4, "param_device": "CPU"},
    "scaled": {"class": "eval", "from": ["embed"], "eval": "source(0) * 2"},
    "att": {"class": "self_attention", "from": ["scaled"], "n_out": 4, "num_heads": 2,
            "total_key_dim": 4, "attention_left_only": True, "reuse_params": None},
    "sum": {"class": "combine", "kind": "add", "from": ["att", "embed"], "n_out": 4},
    "output": {"class": "softmax", "from": ["sum"], "loss": "ce"},
}}}
model, batch_size, max_seqs, num_epochs, learning_rate = "run", 22, 5, 5, 0.02
calculate_exp_loss, learning_rate_control = True, "newbob_abs"
learning_rate_control_error_measure = "dev_score_output/output:exp"
"""


@pytest.fixture
def lab(lab):
    rng = random.Random(0)
    lines = [" ".join(rng.choices(WORDS[2:], k=rng.randint(1, 7))) for _ in range(40)]
    lab.write("config.py", CONFIG)
    lab.write("symbols", repr({word: n for n, word in enumerate(WORDS)}))
    lab.write("train.gz", gzip.compress("\n".join(lines).encode()))
    lab.write("dev", "\ufeffa (cat) [a b]\r\n\r\nné  dog\r\n")
    return lab


def split(line, words, brackets, upper):
    found, depth = [""], 0
    for letter in " ".join(line.translate(dict.fromkeys(b"(){}")).split()):
        if not depth and (not words or letter == " " or (brackets and letter == "[")):
            found.append("")
        depth += brackets and letter == "["
        found[-1] += letter.upper() if depth and upper else letter * (bool(depth) or letter != " ")
        found[-1] += " " * (letter == " " and not depth and not words)
        depth -= bool(depth) and letter == "]"
    return list(filter(None, found))


@pytest.mark.parametrize("rules", list(np.ndindex(2, 2, 2)))
def test_lines_are_split_as_a_plain_loop_does(rules):
    rng = random.Random(0)
    lines = ["".join(rng.choices("aéb [[]](\t\u00a0", k=n % 12)) for n in range(400)]
    found = ListedSymbols(["a"], 0, 0, 0, {}, *rules).split(tf.constant(lines)).to_list()
    assert [[x.decode() for x in row] for row in found] == [split(x, *rules) for x in lines]


@pytest.mark.slow
@pytest.mark.grappler
def test_epochs_of_unequal_length_resume_and_every_way_of_scoring_agrees(lab, monkeypatch):
    monkeypatch.setenv("SOME_PATH", "/old:/older:/old/lib")
    log = lab.train(model="whole", network__output__dropout=0.0).log
    assert os.environ["SOME_PATH"] == "/older" and "forgets" not in log
    assert "param_device (each replica holds all weights)" in log
    ends = [line["step"] for line in lab.metrics("dev", "whole")]
    assert len(ends) == 5 and len(set(np.diff(ends))) > 1
    lab.train_until(ends[2] + 1, network__output__dropout=0.0)
    lab.train(network__output__dropout=0.0)
    assert_same(lab.weights(), lab.weights("whole"))

    result = lab.evaluate("--model=run")
    lab.write("lines", "a (cat) [a b]\nné dog\n")
    os.remove("symbols")
    scored = [
        json.loads(x) for x in lab.predict("--model=run", "--score", "--jsonl", "--input=lines")
    ]
    assert scored[0]["tokens"] == ["a", "cat", "[A B]", "<sb>"] and result["count"] == 7
    assert -sum(x["log_prob"] for x in scored) / 7 == pytest.approx(result["score"], rel=1e-5)
    assert lab.evaluate("--model=run", "--data=lines")["score"] == pytest.approx(result["score"])
    assert lab.export("--model=run").name == "1"


@pytest.mark.slow
def test_state_passes_from_line_to_line(lab):
    lab.extend_config("""
network = {
    "lstm": {"class": "rec", "from": "data:delayed", "n_out": 3, "unit": "lstmp",
             "initial_state": "keep_over_epoch"},
    "output": {"class": "softmax", "from": "lstm", "loss": "ce"},
}
max_seqs, num_epochs = 1, 1""")
    assert "default_every_n" in lab.refusal("train", max_seqs=2)
    lab.train(dev__seq_ordering="default")
    lab.write("joined", "a cat [a b] <sb> né dog")
    scores = [lab.evaluate("--model=run", f"--data={x}")["score"] for x in ("dev", "joined")]
    assert scores[0] == pytest.approx(scores[1], rel=1e-5)


def test_unknown_symbols_replacements_and_long_lines(lab):
    def dev(**settings):
        log = lab.train("--dry_run", **{f"dev__{k}": x for k, x in settings.items()}).log
        return "\n".join(line for line in log.splitlines() if "dev: " in line)

    lab.write("dev", "a cat\n\na cow dog\n")
    assert "dev:3: 'cow' is not in the vocabulary" in lab.refusal("train")
    assert "unknown-word rate 14.29%" in dev(auto_replace_unknown_symbol=True)
    assert "1 lines have an unknown symbol" in dev(error_on_invalid_seq=False)
    lab.write("replaced", '{"cow": "a (dog) a", "cat": ""}')
    assert "2 sequences with 8 steps" in dev(orth_replace_map_file="replaced")
    lab.write("dev", "a cat\na a a a a a a a a\n")
    log = lab.train("--dry_run", max_seq_length=8).log
    assert "dev: max_seq_length leaves out 1 sequences" in log


@pytest.mark.parametrize(
    "symbols, message",
    [
        ("<sb> 0\na 2\n", "no symbol with the id 1"),
        ("<sb> 0\na\n", "symbols:2: got 'a'"),
        ("<sb> 0\na 1\na 2\n", "gives 'a' the ids 1 and 2"),
        ("{'a': open('marker', 'w')}", "is not a dict of symbols"),
        ("a 0\n", "train.seq_end_symbol: '<sb>' is not in"),
    ],
)
def test_a_bad_vocabulary_is_refused(lab, symbols, message):
    lab.write("symbols", symbols)
    assert message in lab.refusal("train")


@pytest.mark.parametrize("key, rate", [("dev_score_output/output", 1), ("dev_score_output", 0.5)])
def test_newbob_follows_the_perplexity_only_if_returnn_has_that_key(lab, key, rate):
    measure = Override("learning_rate_control_error_measure", f"{key}:exp")
    rates = RateController(load_config("config.py", [measure]))
    for epoch, score in enumerate([4.0, 3.995]):
        rates.observe(epoch, "dev", {"score": score})
    assert rates.rate(Progress(1, 2, 2), 9) == pytest.approx(0.02 * rate)


def test_all_that_is_unsupported_is_listed_at_once(lab):
    lab.extend_config("pretrain, start_epoch, network['x'] = 'default', 3, {'class': 'window'}")
    log = lab.train(status=2, train__phone_info={}).log
    assert all(x in log for x in ("pretrain:", "start_epoch:", "network.x.class", "phone_info"))
    lab.write("config.py", CONFIG + "train['corpus_file'] = lambda: 1 / 0")
    assert "train.corpus_file: its function failed" in lab.refusal("train")
    lab.train("--dry_run", train__corpus_file="dev")


@pytest.mark.slow
def test_a_word_outside_the_vocabulary_is_not_shown_as_another(lab):
    lab.train(num_epochs=1)
    result = lab.run("predict", "--score", "--jsonl", "--input", lab.write("new", "a zebra\n"))
    assert json.loads(result.out)["tokens"] == ["a", "", "<sb>"] and "a zebra" in result.log


def test_empty_lines_in_a_list_of_symbols_are_named(lab):
    with pytest.raises(DataError, match="list:4: is a second empty line"):
        read_symbol_list(lab.write("list", "a\n\nb\n\n"))


def test_a_run_whose_training_never_began_says_so(lab):
    lab.write("train.gz", gzip.compress(b"a zebra"))
    lab.refusal("train")
    assert "holds no model" in lab.refusal("predict", "--model=run")
